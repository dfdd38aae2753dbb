"""The tokens and text of a recogniser that is trained on prose, or that starts from another recogniser."""

import logging

import pytest
from stored_model_fixtures import PLAIN_SETTINGS, write_tone_directory

import recrep
from recrep.data import tokens
from recrep.io.graphemes import GraphemeSplitter
from recrep.tasks.asr import text_resources

SETTINGS = [
    *PLAIN_SETTINGS,
    "tokens.unit=char",
    "encoder={hidden_dim: 2, strides: [2], latent_layer: 1}",
    "recrep.enabled=false",
    "asr.epochs=2",
]


def write_data(directory, text):
    """Write a data directory of two utterances, whose transcripts are both `text`."""
    write_tone_directory(directory, {"a": ["hi", "lo"], "b": ["lo", "hi"]})
    (directory / "text").write_text(f"a {text}\nb {text}\n")
    return directory


def train_recogniser(data, output_directory, **options):
    return recrep.train_model(recrep.load_config(overrides=SETTINGS), data, output_directory, ngpu=0, nj=1, **options)


def use_format_2_tokens(patch):
    """Make training build its tokens as model format 2 did: from code points, and without inheriting any."""
    patch.setattr(text_resources, "build_tokenizer", lambda *arguments: tokens.build_tokenizer(*arguments[:3]))
    patch.setattr(GraphemeSplitter, "split_word", lambda _, word: list(word))


def test_init_keeps_the_letters_that_the_new_data_lacks(tmp_path):
    train_recogniser(write_data(tmp_path / "first", "ab cd"), tmp_path / "base")
    metadata = train_recogniser(write_data(tmp_path / "second", "ab e"), tmp_path / "adapted", init=tmp_path / "base")
    assert metadata.tokenizer.symbols[2:] == list(" abcde")


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_run_that_began_under_format_2_keeps_its_tokens(tmp_path, monkeypatch, caplog, is_finished):
    train_recogniser(write_data(tmp_path / "first", "ab cd"), tmp_path / "base")
    arguments = write_data(tmp_path / "second", "ab ɛ́"), tmp_path / "adapted"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        use_format_2_tokens(patch)
        if is_finished:
            train_recogniser(*arguments, init=tmp_path / "base")
        else:
            patch.setattr("recrep.tasks.asr.training._save_recogniser", interrupt)
            with pytest.raises(KeyboardInterrupt):
                train_recogniser(*arguments, init=tmp_path / "base")
    caplog.set_level(logging.INFO)
    caplog.clear()
    metadata = train_recogniser(*arguments, init=tmp_path / "base")
    assert metadata.tokenizer.symbols[2:] == list(" abɛ́")
    assert "epoch 1/2" not in caplog.text


@pytest.mark.parametrize(("text", "expects_warning"), [("Ba du.", True), ("ba du", False), ("BA DU", False)])
def test_prose_in_a_data_directory_is_reported(tmp_path, caplog, text, expects_warning):
    train_recogniser(write_data(tmp_path / "data", text), tmp_path / "model")
    assert ("have capitals or punctuation" in caplog.text) == expects_warning
