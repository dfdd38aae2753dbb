"""Training and running the tagger, and the hyperparameter search."""

import corpus_fixtures
import pytest
import torch
from helpers import ROOT, make_tiny_config, write_files

import recrep
from recrep import RecrepError
from recrep.errors import DivergenceError
from recrep.pipelines import hyperparameter_search


def build_config(*overrides):
    shape = "encoder={cell: gru, strides: [1, 1], latent_layer: 1, hidden_dim: 16, dropout: 0}", "recrep.y_dim=16"
    return make_tiny_config(
        "task=tagger", *shape, "tagger={epochs: 1, batch_words: 100, learning_rate: 0.02}", *overrides
    )


@pytest.fixture
def text_directory(tmp_path):
    corpus_fixtures.write_glove(tmp_path / "glove")
    return write_files(tmp_path, train=corpus_fixtures.format_conll(150), dev=corpus_fixtures.format_conll(30, 1))


@pytest.mark.parametrize("ngpu", [0, 1] if torch.cuda.is_available() else [0])
@pytest.mark.parametrize("extras", ["seed=0", "tagger={crf: true, helper_weight: 0.3, word_dim: 3}"])
def test_the_tagger_learns_from_the_words_alone(text_directory, extras, ngpu):
    settings = build_config("tagger.epochs=8", "recrep.prior_update_epochs=6", extras)
    recrep.train_model(
        settings,
        text_directory / "train",
        text_directory / "model",
        embeddings=text_directory / "glove",
        ngpu=ngpu,
        nj=1,
    )
    (text_directory / "glove").unlink()
    write_files(text_directory, words=corpus_fixtures.format_conll(30, 1, "{0}\n"))
    for name in ("dev", "words"):
        recrep.decode_data(
            text_directory / "model", text_directory / name, text_directory / f"{name}_out", ngpu=ngpu, nj=1
        )
    assert recrep.score_spans(text_directory / "dev", text_directory / "words_out").compute_metrics()["f1"] > 90
    tagged, words_only = (
        (text_directory / f"{name}_out/tags.conll").read_text().split("\n") for name in ("dev", "words")
    )
    assert [line.rpartition(" ")[0] for line in tagged] == (text_directory / "dev").read_text().split("\n")
    assert [line.split()[-1:] for line in tagged] == [line.split()[-1:] for line in words_only]
    assert {line.split()[-1][0] for line in words_only if line} == {"B", "I", "O"}


def test_a_launcher_gives_the_same_tags(text_directory, monkeypatch):
    monkeypatch.chdir(text_directory)
    recrep.train_model(build_config(), "dev", "model", embeddings="glove", nj=1)
    launched = recrep.decode_data("model", "dev", "launched", cmd=str(ROOT / "utils/run_local.sh"))
    assert (
        launched == recrep.decode_data("model", "dev", "plain")
        and (text_directory / "log/launched.model.1.log").exists()
    )


def test_a_tagger_takes_no_audio(text_directory, data):
    recrep.train_model(
        build_config(), text_directory / "dev", text_directory / "model", embeddings=text_directory / "glove", nj=1
    )
    with pytest.raises(RecrepError, match="is a text tagger"):
        recrep.extract_features(text_directory / "model", data / "dev", text_directory / "out")


def test_an_interrupted_search_resumes_to_the_same_result(text_directory, monkeypatch, caplog):
    def run_search(out):
        grid = {"tagger.learning_rate": [1e-6, 0.02], "recrep.beta": [0.1, 1]}
        options = {"dev": text_directory / "dev", "embeddings": text_directory / "glove", "nj": 1}
        return recrep.search_settings(
            build_config("tagger.epochs=2"), text_directory / "train", text_directory / out, grid=grid, **options
        )

    def train_or_interrupt(settings, data, out, **options):
        if out.name == "trial3":
            raise KeyboardInterrupt
        return recrep.train_model(settings, data, out, **options)

    best = run_search("whole")
    assert (
        best["tagger.learning_rate"]
        == recrep.load_config(text_directory / "whole/best.yaml").tagger.learning_rate
        == 0.02
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(hyperparameter_search, "train_model", train_or_interrupt)
        run_search("broken")
    caplog.set_level("INFO", "recrep")
    caplog.clear()
    assert run_search("broken") == best and caplog.text.count("already trained") == 2
    rows = (text_directory / "broken/trials.tsv").read_text()
    assert rows == (text_directory / "whole/trials.tsv").read_text()
    assert len({tuple(row.split("\t")[2:]) for row in rows.splitlines()[1:]}) == 4


def test_the_paper_grid_search_converges_despite_diverged_trials(tmp_path, monkeypatch):
    tried_deltas = []

    def train_mock(settings, *_, **__):
        tried_deltas.append(settings.recrep.delta)
        if settings.recrep.sigma == 0.1:
            raise DivergenceError("training diverged")
        history = [{"dev_error": abs(settings.recrep.delta - 4) + abs(settings.recrep.alpha - 0.9)}]
        return type("Metadata", (), {"training": type("Training", (), {"history": history, "best_epoch": 1})})

    monkeypatch.setattr(hyperparameter_search, "train_model", train_mock)
    best = recrep.search_settings(make_tiny_config(), "train", tmp_path, dev="dev", trials=60)
    assert len(tried_deltas) == 60 and best["recrep.delta"] == 4 and best["recrep.sigma"] != 0.1
    assert tried_deltas.count(4) > 60 / 9


def test_the_command_searches_with_pretraining(data, tmp_path, cli):
    tiny = [f"--set={setting}" for setting in ("encoder.hidden_dim=4", "asr.epochs=1", "augment.speeds=[1]")]
    arguments = "search", *tiny, "--nj=1", "--dev", data / "test_fbank", "--pretrain", data / "dev_fbank"
    assert cli(*arguments, "--vary", "recrep.delta=[0,4]", data / "dev_fbank", tmp_path)[0] == 0
    assert {recrep.load_model(tmp_path / f"trial{n}/pretrain")[1].config.recrep.delta for n in (1, 2)} == {0, 4}
    assert (
        "recrep.beta cannot be -1" in cli(*arguments, "--vary", "recrep.beta=[1,-1]", data / "dev_fbank", tmp_path)[2]
    )
