import numpy as np
import pytest
from helpers import generate_noise, read_scp_matrices, read_table_dict, write_audio_directory, write_files

import recrep

OPTIONS = recrep.feature_options("mfcc", dither=0, num_ceps=7)


@pytest.mark.parametrize("has_same_audio", [True, False])
def test_a_subset_equals_features_computed_for_it(tmp_path, cli, has_same_audio):
    signals = {"a-1": generate_noise(), "a-2": generate_noise(seed=1), "a-3": generate_noise(0.01)}
    corpus = write_audio_directory(tmp_path / "all", signals)
    recrep.compute_features(corpus, tmp_path / "source", OPTIONS, nj=1)
    paths = read_table_dict(corpus / "wav.scp")
    wav_scp = f"a-1 {paths['a-1' if has_same_audio else 'a-2']}\na-3 {paths['a-3']}\n"
    subset = write_files(tmp_path / "subset", wav_scp=wav_scp, utt2spk="a-1 a\na-3 a\n", text="a-1 x\na-3 y\n")
    recrep.compute_features(subset, tmp_path / "expected", OPTIONS, nj=1)

    assert cli("recipe", "subset-features", "--nj", 1, tmp_path / "source", subset, tmp_path / "actual")[0] == 0
    assert (tmp_path / "actual/feats.1.ark").exists() != has_same_audio
    for name in ("feats.scp", "cmvn.scp"):
        actual = read_scp_matrices(tmp_path / "actual" / name)
        np.testing.assert_equal(actual, read_scp_matrices(tmp_path / "expected" / name))
    for name in ("text", "utt2dur", "utt2num_frames", "set_aside", "features.json", "frame_shift"):
        assert (tmp_path / "actual" / name).read_text() == (tmp_path / "expected" / name).read_text()
