import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from helpers import read_scp_matrices, read_table_dict, run_kaldi, skip_unless, write_audio_directory, write_files
from stored_model_fixtures import WORDS, copy_stored_example, generate_tones

import recrep
from recrep.io.ctm import read_ctm
from recrep.io.specifiers import read_matrices
from recrep.io.textgrid import read_textgrid

RATE = 8000


@pytest.fixture
def features(tmp_path, monkeypatch):
    """Make the working directory, with `recogniser`, `audio`, `features` and their export `expected`."""
    monkeypatch.chdir(tmp_path)
    model = copy_stored_example("recogniser", tmp_path)
    signals = {
        key: generate_tones(WORDS[index:], RATE, index) for index, key in enumerate(["a-1", "a-2", "b-1", "b-2"])
    }
    options = recrep.load_model(model)[1].features.options
    recrep.compute_features(write_audio_directory(tmp_path / "audio", signals, RATE), "features", options, nj=1)
    recrep.extract_features(model, "features", "expected", nj=1)
    return tmp_path / "features"


def assert_equals_directory_form(rspecifier):
    expected = read_scp_matrices("expected/feats.scp")
    actual = dict(read_matrices(rspecifier))
    assert list(actual) == list(expected)
    for utterance_id, matrix in expected.items():
        np.testing.assert_allclose(actual[utterance_id], matrix, atol=1e-5)


def test_a_pipe_through_kaldi_gives_the_values_of_the_directory_form(features):
    skip_unless(shutil.which("copy-feats"), "Kaldi's copy-feats on PATH")
    extract = f"{shlex.quote(sys.executable)} -m recrep extract --utt2spk ark:features/utt2spk recogniser ark:- ark:-"
    pipeline = f"copy-feats scp:features/feats.scp ark:- | {extract} | copy-feats ark:- ark:out.ark"
    subprocess.run(["bash", "-o", "pipefail", "-c", pipeline], check=True)
    assert_equals_directory_form("ark:out.ark")


def test_a_specifier_on_one_side_gives_the_values_of_the_directory_form(features):
    recrep.extract_features("recogniser", "audio", "ark,scp:out.ark,out.scp", nj=1)
    assert_equals_directory_form("scp:out.scp")
    recrep.extract_features("recogniser", "scp:features/feats.scp", "out", utt2spk="ark:features/utt2spk", nj=1)
    assert_equals_directory_form("scp:out/feats.scp")
    assert read_table_dict("out/spk2utt") == read_table_dict("features/spk2utt")


@pytest.mark.parametrize(("byte_count", "message"), [(-10, "truncated"), (0, "holds no features")])
def test_a_truncated_stream_is_an_error(features, tmp_path, cli, byte_count, message):
    run_kaldi("copy-feats", "scp:features/feats.scp", "ark:in.ark")
    (tmp_path / "in.ark").write_bytes((tmp_path / "in.ark").read_bytes()[:byte_count])
    status, _, stderr = cli("extract", "recogniser", "ark:in.ark", "ark:out.ark")
    assert status == 1 and message in stderr
    assert not (tmp_path / "out.ark").exists()


def test_a_speakers_directory_is_normalised_together_and_its_mono_copies_are_kept(features, tmp_path):
    (tmp_path / "speaker").mkdir()
    for name in ("a-1", "a-2"):
        samples, _ = soundfile.read(f"audio/{name}.wav", dtype="int16")
        soundfile.write(f"speaker/{name}.wav", np.column_stack([samples, samples]), RATE)
    recrep.extract_features("recogniser", "speaker", "out", nj=1)
    expected = list(read_scp_matrices("expected/feats.scp").values())[:2]
    np.testing.assert_allclose(
        np.vstack(list(read_scp_matrices("out/feats.scp").values())), np.vstack(expected), atol=1e-5
    )
    assert "valid" in recrep.validate("out", nj=1)
    assert list(recrep.decode_data("recogniser", "speaker", "decoded", nj=1)) == ["a-1", "a-2"]


def test_aligning_imported_recordings_shows_the_original_text(tmp_path):
    original = "Hi, lo lo hi lo."
    corpus = write_files(tmp_path / "corpus", **{f"{name}.txt": original for name in "ab"})
    for name in "ab":
        soundfile.write(corpus / f"{name}.wav", generate_tones(WORDS, RATE), RATE)
    recrep.align_data(copy_stored_example("recogniser", tmp_path), corpus, tmp_path / "out", nj=1)
    assert [word.label for word in read_ctm(tmp_path / "out/words.ctm")["b"]] == WORDS
    tiers = dict(read_textgrid(tmp_path / "out/annotations/a.TextGrid"))
    assert [segment.label for segment in tiers["phones"]] == list("".join(WORDS))
    assert [segment.label for segment in tiers["words"]] == original.split()


def test_bad_arguments_are_refused_before_torch_loads(features, tmp_path):
    expected_messages = {
        "decode missing audio out": "not a model",
        "decode recogniser missing out": "Expected a data directory",
        "decode recogniser audio ark:-": "expected an output directory",
        "decode recogniser ark:- out": "takes no specifier",
        "decode recogniser audio features": "holds features",
        "decode --lm missing recogniser audio out": "expects an ARPA",
        "decode --beam 99999 recogniser audio out": "run from 1 to",
        "decode --tier x recogniser audio out": "is a data directory",
        "extract --layer 9 recogniser audio out": "has no layer",
        "extract --dim 999 recogniser audio out": "--dim is 999",
        "extract recogniser ark:missing ark:-": "missing",
        "extract --utt2spk ark:audio/utt2spk recogniser audio out": "goes with an rspecifier",
        "align recogniser audio out": "holds no transcript",
        "align recogniser audio ark:-": "expected an output directory",
    }
    script = """
import contextlib, io, json, sys
from recrep.cli.main import main
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = main(command.split())
    print(json.dumps([status, stderr.getvalue(), sorted({"torch", "numba"} & set(sys.modules))]))
"""
    paths_before = sorted(tmp_path.iterdir())
    output = subprocess.check_output([sys.executable, "-c", script, *expected_messages], text=True)
    for (command, message), line in zip(expected_messages.items(), output.splitlines(), strict=True):
        status, stderr, heavy_modules = json.loads(line)
        assert (status, heavy_modules) == (1, []) and message in stderr, (command, stderr)
    assert sorted(tmp_path.iterdir()) == paths_before
