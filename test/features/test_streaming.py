import subprocess
import sys

import numpy as np
import pytest
from helpers import generate_noise, run_kaldi, write_audio_directory, write_files

import recrep
from recrep import RecrepError
from recrep.io.specifiers import read_matrices

OPTIONS = recrep.feature_options("mfcc")


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Write the directory `data` and the wave archive `wav.ark`, and return the features of the directory form."""
    monkeypatch.chdir(tmp_path)
    signals = {f"s{index // 4}-{index}": generate_noise(0.2, index) for index in range(8)} | {
        "short-0": generate_noise(0.01)
    }
    data = write_audio_directory(tmp_path / "data", signals)
    entries = [f"{key} ".encode() + (data / f"{key}.wav").read_bytes() for key in signals]
    (tmp_path / "wav.ark").write_bytes(b"".join(entries))
    recrep.compute_features("data", "reference", OPTIONS, nj=1)
    return dict(read_matrices("scp:reference/feats.scp"))


def assert_features_equal(rspecifier, expected):
    actual = dict(read_matrices(rspecifier))
    assert list(actual) == list(expected)
    for key, matrix in expected.items():
        np.testing.assert_array_equal(actual[key], matrix)


@pytest.mark.parametrize("source", ["data", "scp:data/wav.scp", "ark:wav.ark", "ark:cat wav.ark |"])
def test_every_form_gives_the_values_of_the_directory_form(expected, caplog, source):
    recrep.compute_features(source, "ark,t,scp:out.ark,out.scp", OPTIONS, nj=2)
    assert_features_equal("scp:out.scp", expected)
    assert "skipped short-0, which lasts 0.01 s" in caplog.text
    recrep.compute_features(source, "out", OPTIONS, nj=1)
    assert_features_equal("scp:out/feats.scp", expected)
    assert "valid; 8 utterances" in recrep.validate("out", nj=1)


def test_kaldis_wave_archives_are_read_directly_and_by_offset(expected):
    run_kaldi("wav-copy", "scp:data/wav.scp", "ark,scp:kaldi.ark,kaldi.scp")
    for source in ("ark:kaldi.ark", "scp:kaldi.scp"):
        recrep.compute_features(source, "ark:out.ark", OPTIONS, nj=1)
        assert_features_equal("ark:out.ark", expected)


def test_segments_are_written_in_sorted_order(expected, tmp_path):
    write_files(tmp_path / "data", segments="c s0-0 0.1 -1\nb s0-1 0 0.1\na s0-0 0 0.1\n", utt2spk="a a\nb b\nc c\n")
    recrep.compute_features("data", "reference", OPTIONS, nj=1)
    recrep.compute_features("data", "ark:out.ark", OPTIONS, nj=1)
    assert_features_equal("ark:out.ark", dict(read_matrices("scp:reference/feats.scp")))


def test_standard_output_has_only_the_archive(expected, tmp_path):
    command = [sys.executable, "-m", "recrep", "features", "mfcc", "ark:-", "ark:-"]
    waves = (tmp_path / "wav.ark").read_bytes()
    with open("out.ark", "wb") as output:
        subprocess.run(command, input=waves, stdout=output, check=True)
    assert_features_equal("ark:out.ark", expected)
    truncated = subprocess.run(command, input=waves[:-1], capture_output=True, check=False)
    assert truncated.returncode == 1 and b"truncated in the WAV file of 'short-0'" in truncated.stderr


def test_bad_audio_is_an_error_unless_the_input_is_permissive(expected, tmp_path):
    (tmp_path / "data/s1-5.wav").write_text("not audio")
    with pytest.raises(RecrepError, match="wav.scp:6: .*not readable"):
        recrep.compute_features("scp:data/wav.scp", "ark:out.ark", OPTIONS, nj=1)
    assert not (tmp_path / "out.ark").exists()
    recrep.compute_features("scp,p:data/wav.scp", "ark:out.ark", OPTIONS, nj=1)
    del expected["s1-5"]
    assert_features_equal("ark:out.ark", expected)


def test_bad_arguments_are_refused_before_torch_is_imported(expected):
    cases = {
        "missing out": "no such directory",
        "data/wav.scp out": "such as scp:wav.scp",
        "scp:missing ark:-": "no such file",
        "data ark:missing/a.ark": "does not exist",
        "data ark,x:-": "unknown option 'x'",
        "data wav.ark": "is a file",
        "--model ./missing data out": "expected a model directory",
        "--cmd run.pl data ark:-": "--cmd needs a data directory",
    }
    script = (
        "import sys; from recrep.cli.main import main; "
        "statuses = [main(['features', 'pretrained', *case.split()]) for case in sys.argv[1:]]; "
        "assert all(statuses) and not {'torch', 'transformers'} & sys.modules.keys()"
    )
    process = subprocess.run([sys.executable, "-c", script, *cases], capture_output=True, text=True, check=True)
    for message, line in zip(cases.values(), process.stderr.splitlines(), strict=True):
        assert message in line
