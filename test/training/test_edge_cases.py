"""Training on data of marginal size, and on data that makes it diverge."""

import logging
import re

import kaldiio
import numpy as np
import pytest
import torch
from helpers import make_tiny_config, make_unit_config, read_table_dict, write_files
from stored_model_fixtures import (
    PLAIN_SETTINGS,
    WORDS,
    copy_stored_example,
    resume_stored_training,
    write_tone_directory,
)

import recrep
from recrep import RecrepError

PHONE_LOOP_ONLY = "units={encoder: identity, silence: false, delta_order: 0, epochs: 1, min_updates: 0}"


def write_feature_directory(directory, frames, **files):
    write_files(directory, utt2spk="".join(f"{name} s\n" for name in frames), **files)
    values = {name: np.random.default_rng(0).normal(size=(count, 2)) for name, count in frames.items()}
    kaldiio.save_ark(str(directory / "a.ark"), values, scp=str(directory / "feats.scp"))
    return directory


def test_a_repeated_token_needs_an_extra_step(tmp_path):
    data = write_feature_directory(tmp_path / "in", {"u": 6, "v": 8, "w": 6}, text="u a a b\nv a a b\nw a b a\n")
    config = make_tiny_config(
        *PLAIN_SETTINGS, "encoder={strides: [2], latent_layer: 1}", "asr.epochs=1", "search.lm=none"
    )
    (epoch,) = recrep.train_model(config, data, tmp_path / "model", ngpu=0, nj=1).training.history
    assert read_table_dict(tmp_path / "model/set_aside") == {
        "u": "needs 4 steps for its tokens, but has 3 after subsampling"
    }
    assert 0 < epoch["ctc"] < np.inf


def test_divergence_names_the_utterance_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    copy_stored_example("features", tmp_path)
    checkpoint = copy_stored_example("unfinished", tmp_path) / ".partial/.checkpoint1.pt"
    before, loss = checkpoint.read_bytes(), torch.nn.functional.ctc_loss
    monkeypatch.setattr("torch.nn.functional.ctc_loss", lambda *args, **options: loss(*args, **options) * torch.nan)
    with pytest.raises(RecrepError, match="diverged"):
        resume_stored_training()
    assert "not finite a\n" in caplog.text and checkpoint.read_bytes() == before


def test_unit_ids_do_not_depend_on_the_other_utterances(tmp_path):
    model = copy_stored_example("units", tmp_path)
    single_data = write_tone_directory(tmp_path / "single", {"a": WORDS})
    full_data = write_tone_directory(tmp_path / "full", {"a": WORDS, "b": ["lo", "hi"] * 3, "c": ["hi", "lo"]})
    single_labels = recrep.decode_data(model, single_data, tmp_path / "single_out", nj=1)
    full_labels = recrep.decode_data(model, full_data, tmp_path / "full_out", nj=1)
    assert single_labels["a"] == full_labels["a"]
    assert read_table_dict(tmp_path / "single_out/units.txt") == read_table_dict(tmp_path / "full_out/units.txt")


@pytest.mark.parametrize(
    ("units", "frames"),
    [(100, 60), (500, 150)],
)
def test_more_units_than_frames_are_refused_with_both_numbers(tmp_path, units, frames):
    data = write_feature_directory(tmp_path / "in", {"a": frames})
    with pytest.raises(RecrepError, match=f"has {frames} frames.* {units}"):
        recrep.train_model(
            make_unit_config(PHONE_LOOP_ONLY, f"units.count={units}"), data, tmp_path / "model", ngpu=0, nj=1
        )


def test_training_logs_the_mean_unit_duration(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    data = write_feature_directory(tmp_path / "in", {"a": 300})
    recrep.train_model(make_unit_config(PHONE_LOOP_ONLY, "units.count=3"), data, tmp_path / "model", ngpu=0, nj=1)
    match = re.search(r"\d+ units in use.* (\d+) frames", caplog.text)
    labels = recrep.decode_data(tmp_path / "model", data, tmp_path / "out", nj=1)["a"].split()
    assert match and int(match[1]) == round(300 / len(labels))
