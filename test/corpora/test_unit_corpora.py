"""Mboshi, TIMIT and Xitsonga: miniatures in their real layouts, and the real labels where they are available."""

import io
import shutil
import tarfile

import corpus_fixtures
import pytest
import soundfile
from corpus_fixtures import write_mboshi, write_timit, write_xitsonga
from helpers import SMALL_UNIT_SETTINGS, generate_noise, get_shared_path, read_table_dict, write_files
from recipe_runner import run_recipe

import recrep
from recrep import RecrepError
from recrep.io.ctm import read_ctm

SMALL = [
    *(setting for setting in SMALL_UNIT_SETTINGS if setting != "task=units"),
    "encoder.hidden_dim=12",
    "asr.epochs=1",
]


@pytest.mark.parametrize(
    ("corpus", "set_name", "variants"), [("timit", "test", ["bhmmvae", "dpc1"]), ("xitsonga", "all", ["recrep_input"])]
)
def test_a_miniature_goes_through_every_stage(data, tmp_path, corpus, set_name, variants):
    getattr(corpus_fixtures, f"write_{corpus}")(tmp_path / "corpus", data)
    run_recipe(corpus, tmp_path, SMALL, "--corpus", "corpus", *(f"--variant={name}" for name in variants))
    exp = tmp_path / "work/exp" / "+".join(variants)
    metrics = read_table_dict(exp / f"units/decode_{set_name}/score_units/scores")
    assert float(metrics["nmi_ref"]) > 30 and float(metrics["coverage"]) > 95
    assert f"| {set_name} " in (exp / "RESULTS.md").read_text() and (exp / f"export/{set_name}/feats.scp").exists()


def test_mboshi_units_do_not_depend_on_labels(data, tmp_path):
    write_mboshi(tmp_path / "corpus", data)
    options = "--corpus", "corpus", "--skip-stages", "4 5", "--stop-stage", "7"
    assert "nmi_sym" in run_recipe("mboshi", tmp_path, SMALL, *options)
    assert set(read_table_dict(tmp_path / "work/data/dev/text").values()) == {"wó twε"}
    with_labels = (tmp_path / "work/exp/default/units/decode_dev/units.ctm").read_bytes()

    shutil.rmtree(tmp_path / "corpus/forced_alignments_supervised_spkr")
    for transcript in list(tmp_path.glob("corpus/*/*/*.cleaned")):
        transcript.unlink()
    output = run_recipe("mboshi", tmp_path, SMALL, *options, "--tag", "blind")
    assert "units cannot be scored" in output and "nmi_sym" not in output
    assert (tmp_path / "work/exp/blind/units/decode_dev/units.ctm").read_bytes() == with_labels


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit_has_its_sets_and_39_phones(data, tmp_path, case):
    write_timit(tmp_path, data, case)
    first = next(tmp_path.glob(case("timit/train/dr1/*/sx0.wav")))
    shutil.copy(first, f"{first}.wav")
    first.with_suffix(case(".phn")).write_text("0 800 h#\n800 1600 q\n1600 2400 ax-h\n2400 3200 epi\n")
    recrep.prepare("timit", tmp_path, tmp_path / "data")
    recrep.prepare_alignments("timit", tmp_path, tmp_path / "ctm")
    speakers = {
        name: list(read_table_dict(tmp_path / f"data/{name}/spk2utt").values()) for name in ("train", "dev", "test")
    }
    assert speakers["train"] == ["fxyz0_sx0 fxyz0_sx1 fxyz0_sx2", "mxyz1_sx3 mxyz1_sx4 mxyz1_sx5"]
    assert (speakers["dev"], speakers["test"]) == (
        ["faks0_sx6 faks0_sx7 faks0_sx8"],
        ["mdab0_sx10 mdab0_sx11 mdab0_sx9"],
    )
    assert read_table_dict(tmp_path / "data/train/text")["fxyz0_sx0"] == "sil ah sil"
    assert read_ctm(tmp_path / "ctm/train.ctm")["fxyz0_sx0"] == [
        (0, 0.05, "sil"),
        (0.1, 0.15, "ah"),
        (0.15, 0.2, "sil"),
    ]


def test_missing_xitsonga_audio_is_named(data, tmp_path):
    write_xitsonga(tmp_path, data)
    next(tmp_path.rglob("*_0002.wav")).unlink()
    with pytest.raises(RecrepError, match=r"xitsonga_vad.txt:3: nchlt_tso_000f_0002.wav is not in"):
        recrep.prepare("xitsonga", tmp_path, tmp_path / "data")


def test_the_real_mboshi_alignment_is_read(tmp_path):
    recrep.unpack(get_shared_path("corpora/mboshi-sample.tar.gz"), tmp_path)
    recrep.prepare("mboshi", tmp_path / "corpus", tmp_path / "data")
    recrep.prepare_alignments("mboshi", tmp_path / "corpus", tmp_path / "ctm")
    assert [len(read_table_dict(tmp_path / f"data/{name}/utt2spk")) for name in ("train", "dev", "all")] == [
        79,
        45,
        124,
    ]
    phones = read_ctm(tmp_path / "ctm/dev.ctm")
    for name, path in read_table_dict(tmp_path / "data/dev/wav.scp").items():
        assert phones[name][0].start == 0 and 0 < soundfile.info(path).duration - phones[name][-1].end < 0.05


def test_the_real_xitsonga_labels_are_read(tmp_path):
    with tarfile.open(get_shared_path("corpora/xitsonga-labels.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    soundfile.write(audio := io.BytesIO(), generate_noise(0.01), 16000, format="WAV")
    write_files(
        tmp_path / "audio", **dict.fromkeys(read_table_dict(tmp_path / "xitsonga/xitsonga_files.txt"), audio.getvalue())
    )
    recrep.prepare("xitsonga", tmp_path, tmp_path / "data")
    recrep.prepare_alignments("xitsonga", tmp_path, tmp_path / "ctm")
    assert [len(read_table_dict(tmp_path / "data/all" / name)) for name in ("segments", "spk2utt")] == [4058, 24]
    metrics = recrep.score_units(tmp_path / "ctm/all.ctm", tmp_path / "ctm/all.ctm").metrics
    assert [metrics[name] for name in ("nmi_sym", "boundary_f", "per", "units")] == pytest.approx([100, 100, 0, 51])
    assert metrics["frames"] / 360_000 == pytest.approx(2.49, abs=0.01)
