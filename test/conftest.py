"""Fixtures that several test modules share."""

import pytest
from helpers import get_shared_path, make_tiny_config, train_small_recogniser

import recrep
from recrep.cli.main import main


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A miniature of the demo corpus: train, dev and test, each also with _fbank."""
    root_directory = tmp_path_factory.mktemp("demo")
    recrep.synthesise(root_directory / "downloads", utterances=3, nj=1)
    recrep.prepare("demo", root_directory / "downloads", root_directory / "data")
    for name in ("train", "dev", "test"):
        recrep.compute_features(
            root_directory / "data" / name,
            root_directory / "data" / f"{name}_fbank",
            recrep.feature_options("fbank"),
            1,
        )
    return root_directory / "data"


@pytest.fixture(scope="session")
def model(data, tmp_path_factory):
    """A recogniser that is barely trained, so that its hypotheses are not all blank."""
    model_directory = tmp_path_factory.mktemp("model")
    recrep.train_model(
        make_tiny_config("asr.epochs=1", "asr.learning_rate=1e-5"), data / "train_fbank", model_directory, ngpu=0
    )
    return model_directory


@pytest.fixture(scope="session")
def trained_model(data, tmp_path_factory):
    """A recogniser that transcribes its training set correctly."""
    train_small_recogniser(data, model_directory := tmp_path_factory.mktemp("searching"))
    return model_directory


@pytest.fixture(scope="session")
def an4(tmp_path_factory):
    """The data directories of the real AN4 corpus."""
    root_directory = tmp_path_factory.mktemp("an4")
    recrep.unpack(get_shared_path("corpora/an4.tar.gz"), root_directory / "downloads")
    recrep.prepare("an4", root_directory / "downloads", root_directory / "data")
    return root_directory / "data"


@pytest.fixture
def cli(capsys):
    """A function that runs `recrep ARGUMENTS` in this process, and returns (exit status, stdout, stderr)."""

    def run_command(*arguments):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit_request:
            status = exit_request.code
        return status, *capsys.readouterr()

    return run_command
