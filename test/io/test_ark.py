import pickle

import numpy as np
import pytest
from helpers import read_scp_matrices, run_kaldi

from recrep import RecrepError, read_matrix
from recrep.io.ark import append_matrix

MATRIX = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)


@pytest.fixture
def location(tmp_path):
    with (tmp_path / "a.ark").open("wb") as file:
        return append_matrix(file, "clé", MATRIX, tmp_path / "a.ark")


@pytest.mark.parametrize("method", range(1, 8))
def test_compressed_archives_read_as_kaldi_reads_them(tmp_path, location, method):
    root = tmp_path
    (root / "a.scp").write_text(f"clé {location}\n")
    run_kaldi(
        "copy-feats",
        "--compress",
        f"--compression-method={method}",
        f"scp:{root}/a.scp",
        f"ark,scp:{root}/c.ark,{root}/c.scp",
    )
    run_kaldi("copy-feats", f"ark:{root}/c.ark", f"ark,t,scp:{root}/t.ark,{root}/t.scp")
    np.testing.assert_allclose(
        read_scp_matrices(root / "c.scp")["clé"], read_scp_matrices(root / "t.scp")["clé"], atol=1e-5
    )


def test_kaldi_reads_a_written_archive(tmp_path, location):
    rows = run_kaldi("copy-feats", f"ark:{tmp_path}/a.ark", "ark,t:-").replace("]", "").splitlines()
    assert rows[0].split() == ["clé", "["]
    np.testing.assert_allclose(np.loadtxt(rows[1:]), MATRIX, rtol=1e-5)


def test_ranges_include_both_ends(location):
    np.testing.assert_array_equal(read_matrix(f"{location}[2:4]"), MATRIX[2:5])
    np.testing.assert_array_equal(read_matrix(f"{location}[:,1:2]"), MATRIX[:, 1:3])
    np.testing.assert_array_equal(read_matrix(f"{location}[18:21,0:0]"), MATRIX[18:, :1])
    with pytest.raises(RecrepError, match="does not fit"):
        read_matrix(f"{location}[0:30]")


def test_text_matrices_that_look_like_integers_are_read(tmp_path):
    (tmp_path / "t.ark").write_text("a  [\n 0 1.5\n 1e-05 2 ]\n")
    np.testing.assert_array_equal(read_matrix(f"{tmp_path}/t.ark:2"), [[0, 1.5], [1e-5, 2]])


def test_an_archive_cut_anywhere_is_refused(tmp_path, location):
    content = (tmp_path / "a.ark").read_bytes()
    for size in range(len(content)):
        (tmp_path / "a.ark").write_bytes(content[:size])
        with pytest.raises(RecrepError, match=r"a\.ark:5: no complete matrix"):
            read_matrix(location)


def test_a_pickle_is_not_loaded(tmp_path):
    (tmp_path / "p.ark").write_bytes(b"a PKL" + pickle.dumps(MATRIX))
    with pytest.raises(RecrepError, match="no complete matrix"):
        read_matrix(f"{tmp_path}/p.ark:2")
