"""WSJ, XRMB, the text corpora, the semi-supervised sets and noisy copies."""

import corpus_fixtures
import numpy as np
import pytest
import soundfile
from helpers import generate_noise, get_shared_path, read_scp_matrices, read_table_dict, write_audio_directory

import recrep
from recrep import RecrepError
from recrep.corpora.wsj import normalize_transcript
from recrep.io.conll import read_conll


def read_utterance_ids(data, name):
    return set(read_table_dict(data / name / "utt2spk"))


@pytest.mark.parametrize("merged", [False, True])
def test_wsj_is_split_into_its_sets(data, tmp_path, merged):
    corpus_fixtures.write_wsj(tmp_path / "csr/wsj0", data, merged)
    recrep.prepare("wsj", tmp_path / "csr", output_directory := tmp_path / "data")
    assert [read_utterance_ids(output_directory, name) for name in ("dev", "test", "test_5k")] == [
        {"4k0c0301"},
        {"440c0401"},
        {"440c0201"},
    ]
    assert read_table_dict(output_directory / "eighth/text") == dict.fromkeys(
        ["011c0201", "46ac0204"], "<NOISE> MR. DOE SELLS"
    )
    assert (
        len(read_utterance_ids(output_directory, "unlabelled")) == 7
        and not (output_directory / "unlabelled/text").exists()
    )
    next(tmp_path.rglob("011c0202.wv1")).unlink()
    with pytest.raises(RecrepError, match=r"tr_s_wv1.ndx:4: wsj0/si_tr_s/011/011c0202.wv1 is missing"):
        recrep.prepare("wsj", tmp_path / "csr", output_directory)


def test_wsj_transcripts_are_normalized():
    transcript = r"[<pop] [tap>] [ring/] [/ring] ~ . \%percent \.point \-\-dash doesn\'t [cough] <so> \.period"
    assert normalize_transcript(transcript) == "PERCENT POINT -DASH DOESN'T <NOISE> SO .PERIOD"


def test_xrmb_has_folds_and_articulator_tracks(data, tmp_path):
    corpus_fixtures.write_xrmb(tmp_path / "corpus", data)
    recrep.prepare("xrmb", tmp_path / "corpus", output_directory := tmp_path / "data")
    test_ids = read_utterance_ids(output_directory, "test")
    assert len(test_ids) == 12 and not test_ids & read_utterance_ids(output_directory, "view")
    for k in range(1, 7):
        sets = [read_utterance_ids(output_directory, name) for name in (f"fold{k}", f"part{k}", f"part{k % 6 + 1}")]
        assert [*map(len, sets)] == [8, 2, 2] and set().union(*sets) == test_ids
    assert (
        not {"sp", "AA1"} & (phones := {*" ".join(read_table_dict(output_directory / "test/text").values()).split()})
        and "aa" in phones
    )
    track, centres = (
        read_scp_matrices(output_directory / "view/feats.scp")["jw11-tp001"][:, 0],
        12.5 + 10 * np.arange(98),
    )
    assert np.isnan(track[20:29]).all() and np.isnan(track).sum() <= 11
    np.testing.assert_allclose(track[~np.isnan(track)], centres[~np.isnan(track)], atol=0.01)


def test_xrmb_release_has_the_published_split(tmp_path):
    corpus_fixtures.write_xrmb_release(tmp_path / "corpus", count=2357, frames=2)
    recrep.prepare("xrmb", tmp_path / "corpus", tmp_path / "data")
    sizes = [len(read_utterance_ids(tmp_path / "data", name)) for name in ("train", "dev", "part1", "part5", "part6")]
    assert sizes == [1500, 236, 104, 104, 101]


def test_mboshi_training_and_tuning_sets_are_disjoint(tmp_path):
    recrep.unpack(get_shared_path("corpora/mboshi-sample.tar.gz"), tmp_path)
    recrep.prepare("mboshi", tmp_path / "corpus", output_directory := tmp_path / "data")
    parts = [read_utterance_ids(output_directory, name) for name in ("eighth", "unlabelled", "tune")]
    assert [*map(len, parts)] == [10, 64, 5] and set().union(*parts) == read_utterance_ids(output_directory, "train")
    assert (
        read_utterance_ids(output_directory, "transcribed") == parts[0] | parts[1]
        and not (output_directory / "unlabelled/text").exists()
    )


@pytest.mark.parametrize(
    ("corpus", "sizes", "words"), [("conll2000", [7936, 1000, 2012], 259_104), ("wnut17", [3394, 1009, 1287], 101_857)]
)
def test_the_real_text_corpora_have_their_published_sizes(tmp_path, corpus, sizes, words):
    recrep.prepare(corpus, get_shared_path(f"corpora/{corpus}"), tmp_path)
    sets = [read_conll(tmp_path / name) for name in ("train", "dev", "test")]
    assert [*map(len, sets)] == sizes and sum(
        len(sentence.rows) for sentences in sets for sentence in sentences
    ) == words


def test_noise_has_the_requested_snr_and_no_delay(tmp_path):
    clean = {"a-1": generate_noise(1), "a-2": 2 * generate_noise(0.3, seed=1)}
    recrep.add_noise(
        write_audio_directory(tmp_path / "clean", clean, text="a-1 x\na-2 y\n"), tmp_path / "noisy", snr=12
    )
    assert read_table_dict(tmp_path / "noisy/text") == {"a-1": "x", "a-2": "y"}
    for name, path in read_table_dict(tmp_path / "noisy/wav.scp").items():
        added = soundfile.read(path)[0] * 2**15 - clean[name]
        assert 20 * np.log10(clean[name].std() / added.std()) == pytest.approx(12, abs=0.01)
