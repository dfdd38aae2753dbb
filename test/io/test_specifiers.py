import shutil
import subprocess

import numpy as np
import pytest
from helpers import run_kaldi, skip_unless

from recrep import RecrepError
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.specifiers import is_specifier, open_matrix_writer, read_matrices, read_text_table

MATRICES = {
    "é-1": np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32),
    "empty": np.zeros((0, 0), np.float32),
    "a-2": np.float32([[0, 1e-5, 2]]),
}


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_matrices("ark,scp:a.ark,a.scp")
    return tmp_path / "a.ark"


def write_matrices(wspecifier):
    with open_matrix_writer(wspecifier) as writer:
        for key, matrix in MATRICES.items():
            writer.write(key, matrix)


def assert_matrices_equal(rspecifier, tolerance=0):
    actual = dict(read_matrices(rspecifier))
    assert list(actual) == list(MATRICES)
    for key, expected in MATRICES.items():
        np.testing.assert_allclose(actual[key], expected, rtol=0, atol=tolerance, strict=True)


def is_accepted_by_kaldi(rspecifier, wspecifier):
    skip_unless(shutil.which("copy-feats"), "Kaldi's copy-feats on PATH")
    return subprocess.run(["copy-feats", rspecifier, wspecifier], capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize(
    ("wspecifier", "rspecifier"),
    [
        ("ark:b", "ark,s,cs,o:b"),
        ("ark,t:b", "ark:b"),
        ("t,ark,scp,f:b,c", "scp:c"),
        ("ark:| gzip > b", "ark,bg:gunzip < b |"),
        ("ark,scp:b,| cat > c", "scp:cat c |"),
    ],
)
def test_matrices_round_trip_exactly(wspecifier, rspecifier):
    write_matrices(wspecifier)
    assert_matrices_equal(rspecifier)


@pytest.mark.parametrize(("options", "tolerance"), [("ark:-", 0), ("ark,t:-", 1e-6), ("ark:- --compress", 0.03)])
def test_matrices_pass_through_kaldi(options, tolerance):
    run_kaldi("copy-feats", "--help")
    wspecifier, *flags = options.split()
    write_matrices("ark,t:text.ark")
    assert_matrices_equal(f"ark:copy-feats {' '.join(flags)} ark:text.ark {wspecifier} |", tolerance)


@pytest.mark.parametrize(
    "rspecifier",
    ["scp,p,np:a.scp", "t,ark,ns,ncs,no:a.ark", "ark:a.ark:0", "ark,x:a.ark", "ark,f:a.ark", "ark,scp:a.ark,a.scp"]
    + ["ark,,s:a.ark", "ark:a.ark ", "ark:| cat", "ark:ark:a.ark", "a.ark", "ark:a.scp", "ark:missing", "ark:false |"],
)
def test_rspecifiers_are_accepted_as_by_kaldi(rspecifier):
    if is_accepted_by_kaldi(rspecifier, "ark:/dev/null"):
        assert_matrices_equal(rspecifier)
    else:
        with pytest.raises(RecrepError):
            list(read_matrices(rspecifier))


@pytest.mark.parametrize(
    "wspecifier",
    ["ark,t,b,nf,p:b", "ark:/dev/null", "ark,scp:b,-", "scp,ark:b,c", "ark,scp:b", "ark,ark:b", "ark,s:b", "ark:b:12"]
    + ["ark:cat |", "ark:missing/b", "scp:missing", "ark: b", "b"],
)
def test_wspecifiers_are_accepted_as_by_kaldi(wspecifier):
    if is_accepted_by_kaldi("ark:a.ark", wspecifier):
        write_matrices(wspecifier)
    else:
        with pytest.raises(RecrepError):
            write_matrices(wspecifier)


@pytest.mark.parametrize("wspecifier", ["ark:b", "ark,t:b"])
def test_an_archive_that_is_cut_inside_an_entry_is_an_error(tmp_path, wspecifier):
    with open_matrix_writer(wspecifier) as writer:
        writer.write("key", MATRICES["a-2"])
    content = (tmp_path / "b").read_bytes()
    for size in range(1, len(content.rstrip(b"\n"))):
        (tmp_path / "b").write_bytes(content + content.replace(b"key", b"two")[:size])
        with pytest.raises(RecrepError, match="b: the archive is truncated"):
            list(read_matrices("ark:b"))
        assert list(dict(read_matrices("ark,p:b"))) == ["key"]


@pytest.mark.parametrize(
    ("rspecifier", "message"),
    [
        ("ark:(cat a.ark; exit 3) | cat |", "failed with status 3"),
        ("ark:head -c 30 a.ark; exit 4 |", "failed with status 4"),
        ("ark:cat a.ark a.ark |", "'é-1' occurs twice"),
        ("ark:echo 'a [ nan ]' |", "'a' contains NaN"),
        ("scp:echo a missing |", ":1: 'a': missing: No such file"),
    ],
)
def test_bad_input_names_its_cause(rspecifier, message):
    with pytest.raises(RecrepError, match=message):
        list(read_matrices(rspecifier))


def test_a_failure_leaves_the_previous_files(tmp_path, archive):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ZeroDivisionError), open_matrix_writer("ark,scp:a.ark,new.scp") as writer:
        writer.write("a", MATRICES["a-2"])
        raise ZeroDivisionError
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(RecrepError, match="failed with status 5"):
        write_matrices("ark:| cat > /dev/null; exit 5")


def test_a_script_alone_names_a_file_for_each_key(tmp_path):
    (tmp_path / "files").write_text("".join(f"{key} {key}.mat\n" for key in MATRICES), encoding="utf-8")
    write_matrices("scp:files")
    assert_matrices_equal("scp:files")


def test_a_table_is_read_from_a_command():
    assert read_text_table("ark,t:printf 'b s\\r\\na\\tt\\n' |") == {"b": "s", "a": "t"}


@pytest.mark.parametrize("name", ["ark:-", "ark,scp:a/b,c", "scp:x", "ark,t:| gzip"])
def test_a_specifier_never_becomes_a_directory(tmp_path, name):
    for path in (tmp_path / name, (tmp_path / name).relative_to(tmp_path)):
        with pytest.raises(RecrepError, match="Kaldi specifier"), stage_output(path, ArtifactType.FEATURES, ()):
            pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ark", "a.scp"]
    assert not any(map(is_specifier, ["park:1", "data/ark", "ark", "run:2", None]))
