import logging
import shutil
import signal
import subprocess
import sys
from itertools import pairwise

import kaldiio
import numpy as np
import pytest
import soundfile
import torch
from helpers import (
    SMALL_UNIT_SETTINGS,
    generate_noise,
    make_unit_config,
    read_scp_matrices,
    read_table_dict,
    write_audio_directory,
    write_files,
)
from praatio import textgrid
from torch.distributions import Normal

import recrep
from recrep import RecrepError
from recrep.io.ctm import read_ctm
from recrep.tasks.units.frames import Frames
from recrep.tasks.units.model import UnitModel
from recrep.tasks.units.svi_module import SviModule

PLAIN = ("units.encoder=identity", "units.silence=false", "units.delta_order=0")


def write_feature_directory(directory, features):
    write_files(directory, utt2spk="".join(f"{name} s\n" for name in features))
    kaldiio.save_ark(
        str(directory / "a.ark"),
        {name: np.float32(m) for name, m in features.items()},
        scp=str(directory / "feats.scp"),
    )
    return directory


def write_synthetic_data(directory, num_units=6, num_utterances=40, length=12, seed=0):
    """Draws from a loop of three-state units, and writes the reference to ref.ctm."""
    rng = np.random.default_rng(seed)
    means, features, reference_lines = rng.normal(0, 2, (num_units, 3, 6)), {}, []
    for name in (f"s-{index:03}" for index in range(num_utterances)):
        unit_sequence, durations = rng.integers(num_units, size=length), rng.geometric(0.35, (length, 3))
        clean = means[unit_sequence].reshape(-1, 6).repeat(durations.ravel(), axis=0)
        features[name] = clean + rng.normal(0, 0.7, clean.shape)
        spans = zip(unit_sequence, durations.sum(1).cumsum() / 100, durations.sum(1) / 100, strict=True)
        reference_lines += [f"{name} 1 {end - size:.2f} {size:.2f} p{unit}\n" for unit, end, size in spans]
    return write_files(write_feature_directory(directory, features), **{"ref.ctm": "".join(reference_lines)})


def train_and_score(config, data, ref, directory, **options):
    recrep.train_model(config, data, directory / "model", **options)
    recrep.decode_data(directory / "model", data, directory / "out", ngpu=options.get("ngpu"))
    return recrep.score_units(ref, directory / "out/units.ctm").metrics


@pytest.mark.parametrize("num_units", [4, 9])
def test_the_bayesian_loop_finds_the_true_number_of_units(tmp_path, num_units):
    data = write_synthetic_data(tmp_path / "data", num_units, num_utterances=60)
    config = recrep.load_config(overrides=["task=units", *PLAIN])
    metrics = train_and_score(config, data, data / "ref.ctm", tmp_path)
    assert config.units.count == 100 and abs(metrics["units"] - num_units) <= 1 and metrics["nmi_sym"] > 95


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("bayesian", [True, False])
def test_the_elbo_never_decreases_in_full_batch_steps_of_size_one(tmp_path, covariance, bayesian):
    batch = ["units.svi_rate=1", "units.batch_frames=99999", "units.epochs=12", "units.min_updates=0"]
    config = make_unit_config(*PLAIN, *batch, f"units.covariance={covariance}", f"units.bayesian={bayesian}")
    history = recrep.train_model(config, write_synthetic_data(tmp_path / "data"), tmp_path / "model").training.history
    elbo = [epoch["elbo"] for epoch in history]
    assert min(np.diff(elbo)) > -1e-5 and elbo[-1] > elbo[0] + 0.5


def build_tiny_module(*overrides):
    torch.manual_seed(0)
    model = UnitModel(make_unit_config(*PLAIN, "units.count=2", "units.states=2", "units.min_updates=0", *overrides), 2)
    frames = Frames(torch.randn(8, 2), torch.tensor([0, 5, 8]), torch.tensor([0, 0]), torch.ones(8, dtype=torch.bool))
    model.loop.initialize_states(torch.randn(40, 2), torch.arange(40) % 4, 8)
    return model, frames, SviModule(model, frames, 1)


def compute_responsibilities(model, x):
    """The E step of variational Bayes, on a dense transition matrix and in Bishop's terms."""
    kappa, mean, dof, scatter = (tensor.flatten(1) for tensor in model.loop.gaussians.compute_posterior())
    a, b = dof / 2, scatter / 2
    distance = a / b * (x[:, None].double() - mean) ** 2 + 1 / kappa
    likelihood = (0.5 * (a.digamma() - b.log() - np.log(2 * np.pi) - distance)).sum(-1).exp()
    unit_counts, transition_counts = model.loop.units.statistics + 0.1, model.loop.transitions.statistics.view(4, 2) + 1
    initial = (unit_counts.digamma() - unit_counts.sum().digamma()).exp()
    self_loop, forward = (transition_counts.digamma() - transition_counts.sum(1, keepdim=True).digamma()).exp().T
    matrix = self_loop.diag()
    matrix[:2, 2:], matrix[2:, :2] = forward[:2].diag(), forward[2:].outer(initial)
    alphas, betas = [torch.cat([initial, torch.zeros(2)]) * likelihood[0]], [torch.ones(4).double()]
    for t in range(1, len(x)):
        alphas.append(alphas[-1] @ matrix * likelihood[t])
        betas.insert(0, matrix @ (likelihood[-t] * betas[0]))
    return torch.stack(alphas) * torch.stack(betas) / alphas[-1].sum()


def test_a_full_batch_step_of_size_one_is_batch_variational_bayes():
    model, frames, module = build_tiny_module("units.svi_rate=1")
    gamma = torch.cat([compute_responsibilities(model, tensor) for tensor in frames.values.split([5, 3])])
    x, count = frames.values.double(), gamma.sum(0)[:, None]
    centre = gamma.T @ x / count
    scatter = (gamma[..., None] * (x[:, None] - centre) ** 2).sum(0)
    (step,) = module.plan_epoch(np.random.default_rng(0))
    module.run_step(step, 0)
    expected = 1 + count, count * centre / (1 + count), 2 + count, 2 + scatter + count / (1 + count) * centre**2
    for actual, expected_value in zip(model.loop.gaussians.compute_posterior(), expected, strict=True):
        np.testing.assert_allclose(actual.flatten(1), expected_value, rtol=1e-4, atol=1e-6)


def test_a_minibatch_step_moves_part_of_the_way_to_its_scaled_statistics():
    model, frames, module = build_tiny_module("units.svi_rate=0.25")
    before = model.loop.gaussians.statistics[:, 0].clone()
    counts = compute_responsibilities(model, frames.values[5:]).sum(0)
    module.run_step([np.array([[5, 8]])], 0)
    np.testing.assert_allclose(model.loop.gaussians.statistics[:, 0], 0.75 * before + 0.25 * 8 / 3 * counts, rtol=1e-4)


def test_the_three_terms_of_a_standard_vae_add_up_to_its_elbo():
    settings = "units.encoder=vae", "vae.latent_dim=2", "units.bayesian=false", "units.count=1", "units.states=1"
    model = UnitModel(make_unit_config(*PLAIN, *settings), 2)
    frames = Frames(torch.randn(6, 2), torch.arange(7), torch.zeros(6), torch.ones(6, dtype=torch.bool))
    torch.manual_seed(1)
    with torch.no_grad():
        q = model.vae.compute_posterior(frames.values)
        reconstruction = Normal(model.vae.decoder(q.sample()), model.vae.sigma).log_prob(frames.values).sum().item()
    torch.manual_seed(1)
    terms = SviModule(model, frames, 1).run_step([frames.split_into_chunks(9)], 0.5)
    assert terms["reconstruction"] == pytest.approx(reconstruction, rel=1e-5)
    assert terms["entropy"] == pytest.approx(Normal(q.mean, (q.log_var / 2).exp()).entropy().sum().item(), rel=1e-5)
    assert terms["elbo"] == pytest.approx(reconstruction - q.compute_kl().sum().item(), rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        "units.encoder=matched",
        "units.encoder=identity units.bayesian=false",
        "units.encoder=identity units.init=pretrain",
        "units.encoder=vae units.bayesian=false units.covariance=full units.init=cluster",
        "units.encoder=vae units.init=pretrain",
    ],
)
@pytest.mark.parametrize("ngpu", [0, 1] if torch.cuda.is_available() else [0])
def test_each_model_finds_the_phones_of_synthetic_speech(data, tmp_path, settings, ngpu):
    config = make_unit_config(*settings.split(), "units.min_updates=60")
    ref = data.parent / "downloads/corpus/train/phones.ctm"
    assert train_and_score(config, data / "train_fbank", ref, tmp_path, ngpu=ngpu)["nmi_sym"] > 45


@pytest.fixture(scope="module")
def unit_model(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("units")
    recrep.train_model(make_unit_config(), data / "train_fbank", directory, ngpu=0)
    return directory


def test_new_audio_gets_a_ctm_textgrids_and_posteriorgrams(unit_model, data, tmp_path):
    text = recrep.decode_data(unit_model, data / "test", tmp_path)
    ctm, posteriors = read_ctm(tmp_path / "units.ctm"), read_scp_matrices(tmp_path / "posteriorgrams/feats.scp")
    labels = np.array(list(read_table_dict(tmp_path / "units.txt")))
    for name, frames in read_table_dict(data / "test_fbank/utt2num_frames").items():
        segments = ctm[name]
        assert segments[0].label == segments[-1].label == "sil" and text[name] == " ".join(s.label for s in segments)
        assert all(a.end == b.start and a.label != b.label for a, b in pairwise(segments))
        grid = textgrid.openTextgrid(str(tmp_path / f"textgrids/{name}.TextGrid"), False).getTier("units").entries
        assert [(a, b, label) for a, b, label in grid] == [(a, pytest.approx(b), label) for a, b, label in segments]
        by_frame = np.repeat(text[name].split(), [round(100 * (s.end - s.start)) for s in segments])
        assert posteriors[name].shape == (int(frames), len(labels)) and len(by_frame) == int(frames)
        np.testing.assert_allclose(posteriors[name].sum(1), 1, atol=1e-4)
        assert (labels[posteriors[name].argmax(1)] == by_frame).mean() > 0.9


def test_quiet_and_muted_recordings_of_a_speaker(unit_model, data, tmp_path):
    paths = [path for name, path in read_table_dict(data / "train/wav.scp").items() if name.startswith("s01")]
    signals = {f"a-{index}": soundfile.read(path, dtype="int16")[0] for index, path in enumerate(paths)}
    signals |= {"a-quiet": signals["a-0"] // 20, "a-muted": np.pad(signals["a-0"], (0, 32000))}
    signals |= {"a-zeros": np.zeros(16000, np.int16), "a-hiss": generate_noise(1) // 100}
    text = recrep.decode_data(unit_model, write_audio_directory(tmp_path / "data", signals), tmp_path / "out")
    assert text["a-zeros"] == text["a-hiss"] == "sil"
    ctm = read_ctm(tmp_path / "out/units.ctm")
    speech = {name: sum(s.end - s.start for s in segments if s.label != "sil") for name, segments in ctm.items()}
    assert speech["a-quiet"] == pytest.approx(speech["a-0"], rel=0.2)
    assert speech["a-muted"] == pytest.approx(speech["a-0"], rel=0.2)


def test_segments_keep_the_times_of_their_recording(unit_model, data, tmp_path):
    audio = next(iter(read_table_dict(data / "test/wav.scp").values()))
    segmented = write_files(
        tmp_path / "cut", wav_scp=f"a/b {audio}\n", utt2spk="x s\ny t\n", segments="x a/b .1 .7\ny a/b .4 1\n"
    )
    recrep.decode_data(unit_model, segmented, tmp_path / "out")
    rows = [line.split() for line in (tmp_path / "out/units.ctm").read_text().splitlines()]
    assert {row[0] for row in rows} == {"a/b"} and rows[0][2] == "0.100"
    assert max(float(row[2]) + float(row[3]) for row in rows) == pytest.approx(0.98)
    assert textgrid.openTextgrid(str(tmp_path / "out/textgrids/a%2Fb.TextGrid"), False).tierNames == (
        "units",
        "units 2",
    )


def test_a_model_on_recrep_features_needs_nothing_else(model, data, tmp_path):
    source = shutil.copytree(model, tmp_path / "recrep")
    recrep.train_model(make_unit_config("units.source=recrep"), data / "train_fbank", tmp_path / "units", init=source)
    shutil.rmtree(source)
    text = recrep.decode_data(tmp_path / "units", data / "test", tmp_path / "a")
    assert text == recrep.decode_data(tmp_path / "units", data / "test_fbank", tmp_path / "b")
    recrep.extract_features(tmp_path / "units", data / "test", tmp_path / "codes")
    assert read_table_dict(tmp_path / "codes/utt2num_frames") == read_table_dict(data / "test_fbank/utt2num_frames")
    assert {matrix.shape[1] for matrix in read_scp_matrices(tmp_path / "codes/feats.scp").values()} == {3 * 4}


def test_windowed_labelling_matches_a_single_pass(tmp_path, monkeypatch):
    data = write_synthetic_data(tmp_path / "data", num_utterances=1, length=2500)
    metrics = train_and_score(make_unit_config(*PLAIN), data, data / "ref.ctm", tmp_path)
    assert metrics["frames"] > 20_000 and metrics["purity"] > 95
    monkeypatch.setattr("recrep.tasks.units.model.iterate_windows", lambda frames: [(slice(0, frames), slice(None))])
    recrep.decode_data(tmp_path / "model", data, tmp_path / "whole")
    assert read_ctm(tmp_path / "out/units.ctm") == read_ctm(tmp_path / "whole/units.ctm")
    segmented, unsegmented = (
        read_scp_matrices(tmp_path / name / "posteriorgrams/feats.scp")["s-000"] for name in ("out", "whole")
    )
    np.testing.assert_allclose(segmented, unsegmented, atol=1e-4)


KILL_SCRIPT = """
import os, signal, sys
from recrep.cli.main import main
from recrep.training import trainer

trainer.CHECKPOINT_SECONDS = 0
open_atomic = trainer.open_atomic
remaining_saves = int(sys.argv[1])

def open_or_kill(path):
    global remaining_saves
    remaining_saves -= 1
    return open_atomic(path) if remaining_saves else os.kill(os.getpid(), signal.SIGKILL)

trainer.open_atomic = open_or_kill
sys.exit(main(sys.argv[2:]))
"""


def test_a_run_killed_in_each_phase_resumes_to_identical_weights(unit_model, data, tmp_path):
    arguments = [
        "train",
        "--ngpu=0",
        *(f"--set={setting}" for setting in SMALL_UNIT_SETTINGS),
        data / "train_fbank",
        tmp_path,
    ]
    for kill_at_save, status in [(20, -signal.SIGKILL), (55, -signal.SIGKILL), (-1, 0)]:
        run = subprocess.run(
            [sys.executable, "-c", KILL_SCRIPT, str(kill_at_save), *arguments], capture_output=True, text=True
        )
        assert run.returncode == status, run.stderr
    assert "loop:\nresuming from epoch" in run.stderr
    assert (tmp_path / "weights.safetensors").read_bytes() == (unit_model / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("samples", [np.zeros(48000, np.int16), generate_noise(3)], ids=["zeros", "noise"])
def test_silence_is_refused_in_training_and_labelled_as_silence(unit_model, tmp_path, samples):
    quiet = write_audio_directory(tmp_path / "quiet", {"a-1": samples})
    with pytest.raises(RecrepError, match="is it silence, or steady noise"):
        recrep.train_model(make_unit_config(), quiet, tmp_path / "model")
    assert recrep.decode_data(unit_model, quiet, tmp_path / "out") == {"a-1": "sil"}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.full((500, 4), 3.3), "its features are constant"),
        (np.eye(40), "has 40 frames of speech, and units need 100"),
    ],
)
def test_unusable_features_are_rejected(tmp_path, features, message):
    with pytest.raises(RecrepError, match=message):
        recrep.train_model(
            make_unit_config(*PLAIN), write_feature_directory(tmp_path / "data", {"s-1": features}), tmp_path / "model"
        )


@pytest.mark.parametrize("encoder", ["identity", "vae", "matched"])
@pytest.mark.parametrize("bayesian", [True, False])
def test_few_frames_with_a_constant_dimension_stay_finite(tmp_path, encoder, bayesian):
    rng = np.random.default_rng(0)
    features = {f"s-{n}": np.column_stack([rng.normal(size=(n, 2)), np.ones(n)]) for n in (1, 2, 110)}
    data = write_feature_directory(tmp_path / "data", features)
    settings = f"units.encoder={encoder}", f"units.bayesian={bayesian}", "units.covariance=full", "units.count=100"
    recrep.train_model(make_unit_config(*PLAIN, *settings), data, tmp_path / "model")
    assert all(recrep.decode_data(tmp_path / "model", data, tmp_path / "out").values())
    for posteriors in read_scp_matrices(tmp_path / "out/posteriorgrams/feats.scp").values():
        np.testing.assert_allclose(posteriors.sum(1), 1, atol=1e-4)


def test_a_collapse_is_reported(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        recrep.train_model(
            make_unit_config(*PLAIN, "units.count=100", "units.min_updates=60"),
            write_synthetic_data(tmp_path / "data", num_units=2),
            tmp_path / "m",
        )
    assert "only 2 of 100 units are in use" in caplog.text


def test_skipped_utterances_are_listed(tmp_path):
    recrep.train_model(
        make_unit_config(*PLAIN, "units.max_hours=0.005"), write_synthetic_data(tmp_path / "data"), tmp_path / "m"
    )
    assert 20 < len(read_table_dict(tmp_path / "m/set_aside")) < 26


def test_features_of_an_unknown_type_get_units_but_no_silence(tmp_path, caplog):
    data = write_synthetic_data(tmp_path / "data")
    assert train_and_score(make_unit_config("units.encoder=identity"), data, data / "ref.ctm", tmp_path)["purity"] > 90
    assert "pauses will get units" in caplog.text and "sil" not in read_table_dict(tmp_path / "out/units.txt")
