import os
import shutil
import subprocess

import pytest
from helpers import ROOT, read_table_dict, skip_unless
from recipe_runner import find_redone_steps, run_script

import recrep
from recrep import RecrepError


def test_a_copy_runs_by_itself_with_the_shared_variants(data, tmp_path):
    recrep.new_recipe("demo", copy_directory := tmp_path / "my demo")
    options = "--corpus", data.parent / "downloads/corpus", "--variant", "baseline", "--stop-stage", "1"
    environment = {"PATH": os.defpath + os.pathsep + os.path.dirname(shutil.which("bash"))}
    result = subprocess.run([copy_directory / "run.sh", *options], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "enabled: false" in (copy_directory / "exp/baseline/conf/asr.yaml").read_text()
    assert read_table_dict(copy_directory / "data/dev/text") == read_table_dict(data / "dev/text")
    with pytest.raises(RecrepError, match="run.sh: exists already"):
        recrep.new_recipe("own", copy_directory)


CORPUS_MODULE = """
from recrep.corpora.corpus import Corpus


def read(source):
    paths = {path.stem: str(path.resolve()) for path in sorted(source.rglob("*.wav"))[:%d]}
    tables = {"wav.scp": paths, "utt2spk": {key: key for key in paths}, "text": dict.fromkeys(paths, "ba")}
    return Corpus({"train": tables})
"""


def test_a_copy_prepares_its_own_corpus_module_again_when_that_changes(data, tmp_path):
    recrep.new_recipe("demo", tmp_path / "copy")
    (tmp_path / "copy/local").mkdir()
    options = "--corpus", data.parent / "downloads/corpus", "--stop-stage", "1"
    for utterance_count, expected_redone in (2, set()), (2, set()), (3, {"data"}):
        (tmp_path / "copy/local/corpus.py").write_text(CORPUS_MODULE % utterance_count)
        output = run_script(tmp_path / "copy/run.sh", tmp_path, "work", *options)
        assert find_redone_steps(output) == expected_redone
        assert len(read_table_dict(tmp_path / "work/data/train/text")) == utterance_count


def test_the_kaldi_comparison_prints_both_systems(trained_model, data, tmp_path):
    skip_unless(shutil.which("gmm-est"), "Kaldi on PATH")
    (tmp_path / "exp/default").mkdir(parents=True)
    (tmp_path / "exp/default/asr").symlink_to(trained_model)
    (tmp_path / "data").symlink_to(data)
    for name in ("train", "dev", "test"):
        recrep.extract_features(trained_model, data / f"{name}_fbank", tmp_path / "exp/default/export" / name, dim=8)
    lines = subprocess.check_output([ROOT / "egs/an4/local/kaldi_compare.sh", tmp_path], text=True).splitlines()
    assert [line.split()[:2] for line in lines] == [["MFCCs:", "%WER"], ["recrep:", "%WER"]]
    assert all(float(line.split()[2]) < 60 for line in lines)
    labels = read_table_dict(tmp_path / "exp/default/kaldi/mfcc/frame_labels")
    assert {name: str(len(row.split())) for name, row in labels.items()} == read_table_dict(
        data / "train_fbank/utt2num_frames"
    )
