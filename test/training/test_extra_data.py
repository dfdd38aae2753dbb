"""Unlabelled audio and second views."""

import numpy as np
import pytest
import torch
from helpers import copy_with_edits, make_tiny_config, read_scp_matrices, read_table_dict

import recrep
from recrep import RecrepError, train_model
from recrep.config.schema import InputConfig
from recrep.data.dataset import Dataset
from recrep.data.second_view import SecondView
from recrep.io.ark import append_matrix
from recrep.training import trainer
from recrep.training.speech_module import SpeechTrainingModule

PSEUDO = "pseudo={rounds: 2, epochs: 1, bonus: 3}"


def make_config(*overrides):
    return make_tiny_config("augment.speeds=[1]", "asr.batch_frames=600", *overrides)


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


def write_view(path, tracks):
    with path.with_suffix(".ark").open("wb") as file:
        lines = [
            f"{name} {append_matrix(file, name, rows, path.with_suffix('.ark'))}\n" for name, rows in tracks.items()
        ]
    path.write_text("".join(lines))
    return path


@pytest.mark.parametrize("settings", [[], [PSEUDO, "recrep.enabled=false"]])
def test_unlabelled_audio_changes_the_weights_and_its_transcripts_are_never_read(data, tmp_path, settings):
    unreadable = copy_with_edits(data / "test_fbank", tmp_path / "unreadable")
    (unreadable / "text").write_bytes(b"\xff")
    for name, unlabelled in [("a", data / "test_fbank"), ("b", unreadable), ("c", data / "train_fbank")]:
        train_model(make_config(*settings), data / "dev_fbank", tmp_path / name, unlabelled=unlabelled, ngpu=0, nj=1)
    assert read_weights(tmp_path / "a") == read_weights(tmp_path / "b") != read_weights(tmp_path / "c")


def test_an_interrupted_round_of_pseudo_labels_resumes(data, tmp_path, monkeypatch):
    def train_with_pseudo_labels(name):
        settings = make_config(PSEUDO, "asr.learning_rate=1e-3", "encoder.cell=gru")
        train_model(settings, data / "dev_fbank", tmp_path / name, unlabelled=data / "test_fbank", ngpu=0, nj=1)

    def run_step(module, step, progress, original=SpeechTrainingModule.run_step):
        if module.unlabelled.targets and progress > 0.6:
            raise KeyboardInterrupt
        return original(module, step, progress)

    train_with_pseudo_labels("uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
        patch.setattr(SpeechTrainingModule, "run_step", run_step)
        train_with_pseudo_labels("interrupted")
    train_with_pseudo_labels("interrupted")
    assert read_weights(tmp_path / "interrupted") == read_weights(tmp_path / "uninterrupted")


def test_dev_audio_cannot_be_unlabelled_audio_too(data, tmp_path):
    with pytest.raises(RecrepError, match="is the same audio as"):
        train_model(make_config(), data / "dev_fbank", tmp_path, dev=data / "test_fbank", unlabelled=data / "test")


@pytest.mark.parametrize(
    ("setting", "option", "message"),
    [
        ("recrep.enabled=false", "unlabelled", "nothing would learn from --unlabelled"),
        ("task=pretrain", "unlabelled", "task pretrain takes no --unlabelled"),
        ("pseudo.rounds=1", "dev", "pseudo.rounds needs --unlabelled"),
        ("seed=0", "view", "view.enabled and --view SCP go together"),
        ("view.enabled=true", "dev", "view.enabled and --view SCP go together"),
        ("asr.freeze_encoder=true", "dev", "takes the encoder from --init"),
    ],
)
def test_an_input_that_would_be_ignored_is_refused(data, tmp_path, setting, option, message):
    with pytest.raises(RecrepError, match=message):
        train_model(make_config(setting), data / "dev_fbank", tmp_path, **{option: data / "test_fbank"})


def test_a_view_is_standardised_without_its_gaps_and_resampled_to_the_frames(data, tmp_path):
    dataset = Dataset(recrep.DataDir(data / "dev_fbank"), InputConfig())
    (absent, _), (name, frames), *_ = dataset.lengths.items()
    tracks = {key: np.linspace([0, 5], [1, 5], 3 * size) for key, size in dataset.lengths.items() if key != absent}
    tracks[name][30:60, 0], tracks[name][:3, 1] = np.nan, -np.inf
    view = SecondView(write_view(tmp_path / "view.scp", tracks), [dataset])
    speaker_values = np.concatenate([rows[:, 0] for key, rows in tracks.items() if key[:3] == name[:3]])
    expected = (tracks[name][1::3, 0] - np.nanmean(speaker_values)) / np.nanstd(speaker_values)
    np.testing.assert_allclose(view.read_frames(name, frames)[:, 0], expected, atol=1e-5)
    np.testing.assert_array_equal(view.read_frames(name, frames)[:2, 1], [np.nan, 0])
    assert np.isnan(view.read_frames(absent, 7)).all()

    tracks[name] = tracks[name][: 2 * frames]
    with pytest.raises(RecrepError, match=f"view.scp:1: '{name}' has {2 * frames} rows for {frames} frames"):
        SecondView(write_view(tmp_path / "view.scp", tracks), [dataset])
    with pytest.raises(RecrepError, match="has no values for any utterance"):
        SecondView(data / "test_fbank", [dataset])


@pytest.mark.parametrize("ngpu", [0, 1] if torch.cuda.is_available() else [0])
def test_the_shared_latent_learns_the_view_and_needs_none_afterwards(data, tmp_path, ngpu):
    """The view is the squared energy of a band, which an untrained encoder does not represent linearly."""
    features = Dataset(recrep.DataDir(data / "train_fbank"), InputConfig())
    tracks = {name: np.square(features[name][:, 3:8].mean(1, keepdims=True)) for name in features.lengths}
    view, errors = write_view(tmp_path / "view.scp", tracks), {}
    model_settings = (
        "recrep={hierarchical: false, update_prior: false, delta: 0}",
        "encoder={strides: [2], latent_layer: 1}",
    )
    for sigma in (0.1, 100):
        shared_settings = (
            *model_settings,
            f"view={{enabled: true, sigma: {sigma}, hidden_dim: 1}}",
            "pretrain={epochs: 6, learning_rate: 0.02}",
        )
        train_model(
            make_config("task=pretrain", "pretrain.batch_frames=500", *shared_settings),
            data / "train_fbank",
            tmp_path / "model",
            view=view,
            ngpu=ngpu,
            nj=1,
        )
        recrep.extract_features(tmp_path / "model", data / "train_fbank", tmp_path / "y", ngpu=ngpu, nj=1)
        y, u = (
            np.concatenate([matrices[name] for name in tracks])
            for matrices in (read_scp_matrices(tmp_path / "y/feats.scp"), tracks)
        )
        errors[sigma] = np.linalg.lstsq(y - y.mean(0), u - u.mean())[1].item()
    assert errors[0.1] < 0.7 * errors[100]

    frozen = make_config("asr.freeze_encoder=true", *shared_settings)
    train_model(frozen, data / "dev_fbank", tmp_path / "asr", init=tmp_path / "model", ngpu=ngpu, nj=1)
    before, after = (recrep.load_model(tmp_path / name)[0].encoder.state_dict() for name in ("model", "asr"))
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert (
        recrep.decode_data(tmp_path / "asr", data / "test", tmp_path / "out").keys()
        == read_table_dict(data / "test/text").keys()
    )
