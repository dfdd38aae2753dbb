import pytest
import torch
from helpers import make_tiny_config

from recrep import add_deltas
from recrep.data.batches import Batch
from recrep.models.speech_model import SpeechModel

LENGTHS, TARGETS = [37, 18, 25], [[2, 3], [4], [3, 3]]
VARIANTS = [
    "recrep.enabled=false",
    "recrep.hierarchical=false",
    "seed=0",
    "encoder.latent_layer=1",
    "encoder.latent_layer=3",
    "encoder={cell: gru, delta_order: 2}",
    "encoder={window: 3, window_dims: [7]}",
    "recrep.connections=both",
]


def make_model_and_batch(*overrides, num_tokens=5):
    torch.manual_seed(0)
    model = SpeechModel(make_tiny_config(*overrides), input_dim=6, num_tokens=num_tokens).eval()
    model.input_scale.mean += 0.3
    return model, Batch(list("abc"), torch.randn(3, 41, 6), torch.tensor(LENGTHS), TARGETS)


def set_prior(model, encoder):
    model.on_phase_start()
    if "elbo" in model.objectives:
        model.objectives["elbo"].prior_updater.load_state_dict(encoder.state_dict())


def compute_terms_and_gradients(model, batch):
    model.zero_grad()
    terms = model.compute_loss(batch).terms
    terms["loss"].backward()
    return [*terms.values(), *(p.grad.clone() for p in model.parameters() if p.grad is not None)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_changes_no_result(variant):
    model, batch = make_model_and_batch(variant)
    set_prior(model, SpeechModel(model.config, 6).encoder)
    single_batches = [
        Batch(["u"], batch.features[row, None, :length], batch.lengths[row, None], [TARGETS[row]])
        for row, length in enumerate(LENGTHS)
    ]
    expected = [
        sum(values)
        for values in zip(*(compute_terms_and_gradients(model, single) for single in single_batches), strict=True)
    ]
    torch.testing.assert_close(compute_terms_and_gradients(model, batch), expected, atol=1e-3, rtol=1e-3)
    for method in (model.compute_log_probs, model.compute_representation):
        batched, step_lengths, *_ = method(batch.features, batch.lengths)
        for row, single in enumerate(single_batches):
            torch.testing.assert_close(
                batched[row, : step_lengths[row]], method(single.features, single.lengths)[0][0], atol=1e-4, rtol=0
            )


def test_padding_values_have_no_effect_in_training():
    model, batch = make_model_and_batch()
    results = []
    for fill_value in (0, 99):
        for row, length in enumerate(LENGTHS):
            batch.features[row, length:] = fill_value
        torch.manual_seed(1)
        results.append(compute_terms_and_gradients(model.train(), batch))
    torch.testing.assert_close(*results)


def test_a_fresh_copy_as_the_prior_leaves_no_kl():
    model, batch = make_model_and_batch()
    assert model.compute_loss(batch).terms["kl"] > 1
    set_prior(model, model.encoder)
    assert model.compute_loss(batch).terms["kl"].item() == pytest.approx(0, abs=1e-4)


def test_a_hierarchical_recogniser_reads_only_y():
    model, batch = make_model_and_batch()
    model.train().compute_loss(batch).terms["ctc"].backward()
    assert model.encoder.heads.y.head.weight.grad.any() and model.encoder.heads.z.head.weight.grad is None


def test_frame_labels_are_trained_without_transcripts():
    torch.manual_seed(0)
    model = SpeechModel(make_tiny_config("recrep.enabled=false", "labels.weight=0.5"), 6, 5, num_labels=4).eval()
    batch = Batch(["a"], torch.randn(1, 9, 6), torch.tensor([9]), [], labels=torch.randint(4, (1, 9)))
    terms = model.compute_loss(batch).terms
    _, _, label_log_probs = model.compute_log_probs(batch.features, batch.lengths)
    assert list(terms) == ["loss", "labels"]
    torch.testing.assert_close(terms["loss"], -0.5 * label_log_probs[0, range(9), batch.labels[0]].sum())


def test_each_phase_starts_from_the_standard_prior_which_is_not_in_the_weights():
    model, batch = make_model_and_batch()
    keys = list(model.state_dict())
    initial_kl = model.compute_loss(batch).terms["kl"]
    set_prior(model, model.encoder)
    assert list(model.state_dict()) == keys
    model.on_phase_start()
    assert model.compute_loss(batch).terms["kl"] == initial_kl


def test_the_time_derivatives_are_kaldis():
    model, batch = make_model_and_batch("encoder.delta_order=2")
    for row, x, length in zip(
        model._append_deltas(batch.features, batch.lengths), batch.features, LENGTHS, strict=True
    ):
        torch.testing.assert_close(row[:length], torch.from_numpy(add_deltas(x[:length].numpy())))
