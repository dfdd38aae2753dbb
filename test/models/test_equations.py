"""The loss of each of the paper's models, against its equation written out step by step."""

import math

import pytest
import torch
from corpus_fixtures import generate_sentences
from helpers import ROOT, TINY_SETTINGS
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import ctc_loss

import recrep
from recrep.data.batches import Batch
from recrep.io.conll import Sentence
from recrep.io.vectors import WordVectors
from recrep.models.speech_model import SpeechModel
from recrep.nn import decoders
from recrep.tasks.tagger.batches import make_text_batch
from recrep.tasks.tagger.data import Sentences, build_vocabulary
from recrep.tasks.tagger.model import Tagger

ALPHA, BETA, SIGMA_X, SIGMA_U, STEPS = 0.7, 3, 0.5, 0.8, 5
SINGLE_VIEW = ["stoccon", "stoccon_p", "stoccon_b_p", "recrep_delta0", "recrep", "recrep_h", "recrep_p", "recrep_h_p"]
MULTI_VIEW = ["stocconvccap_p", "vccap", "recvccap_delta0", "recvccap", "recvccap_p", "recvccap_h", "recvccap_h_p"]
NO_NOISE = [
    "encoder={dropout: 0, window_dims: [5]}",
    "augment={freq_masks: 0, time_masks_per_second: 0}",
    "tagger={input_dropout: 0, word_dropout: 0, decoder_words: 4}",
    f"recrep={{alpha: {ALPHA}, beta: {BETA}, sigma: {SIGMA_X}}}",
    f"view.sigma={SIGMA_U}",
]


def load_variant(variant, *overrides):
    torch.manual_seed(0)
    return recrep.load_config(ROOT / f"egs/conf/{variant}.yaml", overrides=[*TINY_SETTINGS, *NO_NOISE, *overrides])


@pytest.fixture
def get_target_indices(monkeypatch):
    """Fix the step k that each t reconstructs. test_decoders.py checks that draws follow Eq. 5."""

    def get_indices(config, steps):
        return [max(t - 1, 0) if config.recrep.delta else t for t in range(steps)]

    monkeypatch.setattr(
        decoders, "draw_target_indices", lambda _, steps, __: (torch.arange(steps)[None] - 1).clamp(min=0)
    )
    return get_indices


def record_samples(model):
    """Return a dictionary that the next forward pass fills with each latent's sample at each step."""
    samples = {}
    model.encoder.register_forward_hook(
        lambda _, __, out: samples.update({name: latent.value[0] for name, latent in out.latents.items()})
    )
    return samples


def set_prior(model, encoder):
    """Under +P, make `encoder` the prior of `model`."""
    model.on_phase_start()
    if model.config.recrep.update_prior:
        model.objectives["elbo"].prior_updater.prior = encoder


def get_conditional(layer, connections, h, sample, t):
    """Return q(z_t | h_t) of Eq. 2; for StocCon, also given the neighbouring sample."""

    def get_parameters(chain, values, neighbour):
        parameters = chain.head(h[t])
        if neighbour in range(len(h)):
            parameters = parameters + chain.transition(values[neighbour].tanh())
        return parameters.chunk(2)

    if connections == "both":
        first, second = sample.chunk(2, dim=1)
        halves = get_parameters(layer.forward_chain, first, t - 1), get_parameters(layer.backward_chain, second, t + 1)
        mean, log_var = map(torch.cat, zip(*halves, strict=True))
    else:
        mean, log_var = get_parameters(layer, sample, t - 1 if connections == "forward" else None)
    return Normal(mean, (log_var / 2).exp())


def list_posteriors(encoder, config, x, u, samples):
    lengths = torch.tensor([x.size(1)])
    h = encoder.shared(x, lengths)[0][0]
    head_inputs = dict.fromkeys(samples, h)
    if config.view.enabled:
        head_inputs |= {
            "z": encoder.private.z(x, lengths)[0][0],
            "o": encoder.private.o(u.nan_to_num(0), lengths)[0][0],
        }
    if config.recrep.hierarchical:
        head_inputs |= {name: torch.cat([head_inputs[name], samples["y"]], dim=1) for name in samples if name != "y"}
    return [
        get_conditional(encoder.heads[name], config.recrep.connections, head_inputs[name], samples[name], t)
        for name in samples
        for t in range(len(h))
    ]


def sum_kl_terms(config, q, p):
    priors = p if config.recrep.update_prior else [Normal(0, 1)] * len(q)
    return sum(kl_divergence(*pair).sum() for pair in zip(q, priors, strict=True))


@pytest.mark.parametrize("variant", SINGLE_VIEW + MULTI_VIEW)
def test_speech_loss_matches_its_equation(variant, get_target_indices):
    config = load_variant(variant, "encoder.strides=[2, 1, 1]")
    view_dim = 2 if config.view.enabled else 0
    radius = config.encoder.window // 2
    model = SpeechModel(config, 3, 4, view_dim)
    prior = SpeechModel(config, 3, 4, view_dim).encoder.eval()
    x = torch.randn(1, 2 * STEPS, 3)
    u = torch.randn(1, 2 * STEPS, 2)
    lengths = torch.tensor([2 * STEPS])
    u[0, 3:6, 0] = math.nan
    batch = Batch(["a"], x, lengths, [[2, 3]], u if view_dim else None)
    set_prior(model, prior)
    samples = record_samples(model)

    def compute_elbo():
        assert "".join(samples) == ("yzo" if view_dim else "yz" if config.recrep.hierarchical else "z")
        log_lik = 0
        for name, observed, sigma in [("z", x, SIGMA_X), ("o", u, SIGMA_U)][: 1 + bool(view_dim)]:
            for t, k in enumerate(get_target_indices(config, STEPS)):
                code = samples[name][t]
                if view_dim and not config.recrep.hierarchical:  # Eq. 9 has p(x | z, y); its +H form has p(x | z).
                    code = torch.cat([code, samples["y"][t]])
                window = [min(max(step, 0), STEPS - 1) for step in range(k - radius, k + radius + 1)]
                target = observed.view(STEPS, -1)[window].flatten()
                is_observed = ~target.isnan()
                mean = model.objectives["elbo"].decoders[name].network(code)
                log_lik += Normal(mean[is_observed], sigma).log_prob(target[is_observed]).sum()
        q, p = (list_posteriors(encoder, config, x, u, samples) for encoder in (model.encoder, prior))
        return log_lik - BETA * sum_kl_terms(config, q, p)

    loss = model.compute_loss(batch).terms["loss"]
    logits = model.output(model.upper_encoder(samples.get("y", samples["z"])[None], torch.tensor([STEPS]))[0])
    ctc = ctc_loss(logits[0].log_softmax(-1), torch.tensor([2, 3]), [STEPS], [2], reduction="sum")
    torch.testing.assert_close(loss, -(1 - ALPHA) * compute_elbo() + ALPHA * ctc, rtol=1e-5, atol=0)
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    unlabelled = model.compute_loss(batch._replace(targets=[])).terms["loss"]
    torch.testing.assert_close(unlabelled, -(1 - ALPHA) * compute_elbo(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("variant", ["stoccon", "stoccon_p", "recrep_p", "recrep_h_p"])
def test_tagger_loss_matches_its_equation(variant, get_target_indices):
    config = load_variant(variant, "task=tagger", "encoder={strides: [1, 1], latent_layer: 1, cell: gru}")
    text = [Sentence([list(row) for row in rows], 1) for rows in generate_sentences(20)]
    vocabulary = build_vocabulary(text, False, "")
    data = Sentences(text, vocabulary, WordVectors(["ada", "in"], torch.randn(2, 3).numpy()))
    index = max(data.lengths, key=data.lengths.get)
    model = Tagger(config, 3, vocabulary)
    prior = Tagger(config, 3, vocabulary).encoder.eval()
    set_prior(model, prior)
    decoder = model.word_decoder
    for values in decoder.vectors, decoder.bias.data:
        values.normal_()
    batch = make_text_batch(data, [index], torch.device("cpu"))
    labels = torch.from_numpy(data.labels[index])
    samples = record_samples(model)
    loss = model.compute_loss(batch._replace(labels=labels[None])).terms["loss"]

    normalized = [word.lower().replace("1", "0").replace("-lrb-", "(") for word in text[index].words]
    words = [vocabulary.words.index(word) + 1 if word in vocabulary.words[:4] else 0 for word in normalized]
    log_lik = 0
    for t, k in enumerate(get_target_indices(config, len(words))):
        word_logits = decoder.vectors @ decoder.network(samples["z"][t]) / math.sqrt(3) + decoder.bias
        log_lik += (word_logits[words[k]].exp() / word_logits.exp().sum()).log()
    q, p = (
        list_posteriors(encoder, config, encoder.embed_words(batch), None, samples)
        for encoder in (model.encoder, prior)
    )
    logits = model.output(model.upper_encoder(samples.get("y", samples["z"])[None], batch.lengths)[0])[0].log_softmax(
        -1
    )
    tag_loss = -sum(logits[t, tag] for t, tag in enumerate(labels[:, 0]))
    expected = -(1 - ALPHA) * (log_lik - BETA * sum_kl_terms(config, q, p)) + ALPHA * tag_loss
    torch.testing.assert_close(loss, expected, rtol=1e-5, atol=0)
