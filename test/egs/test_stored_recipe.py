"""A copy of egs/own that release 0.3.0 made and ran, with its corpus and work directory.

It was made by `recrep new own .` and `./run.sh` with the options below, on 24 recordings of two tones each.
"""

import re
import shutil
import tarfile

import pytest
from helpers import ROOT, read_table_dict
from recipe_runner import find_redone_steps, run_script

OPTIONS = "--corpus", "corpus", "--config", "tiny.yaml", "--nj", "1", "--skip-stages", "6 7", "--stop-stage", "8"


@pytest.fixture
def work_directory(tmp_path):
    with tarfile.open(ROOT / "test/stored/0.3_recipe/own.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("uses_copy", [True, False])
def test_no_finished_stage_is_redone(work_directory, uses_copy):
    script = work_directory / "run.sh"
    if not uses_copy:
        # The present scripts, with the stored settings: a release may choose better defaults.
        shutil.copytree(ROOT / "utils", work_directory / "utils", dirs_exist_ok=True)
        script.write_text((ROOT / "egs/own/run.sh").read_text().replace("/../../utils/", "/utils/"))
    output = run_script(script, work_directory, ".", *OPTIONS)
    assert find_redone_steps(output) == set() and output.count("up to date") == 20


def test_the_copy_retrains_on_a_grown_corpus_with_the_same_dev_and_test(work_directory):
    expected = {name: read_table_dict(work_directory / "data" / name / "text") for name in ("dev", "test")}
    for index, source in enumerate(sorted(work_directory.glob("corpus/a/*.wav"))):
        audio = source.read_bytes()
        source.with_name(f"new{index}.wav").write_bytes(audio[:-1] + bytes([audio[-1] ^ 1]))
        shutil.copy(source.with_suffix(".txt"), source.with_name(f"new{index}.txt"))
    output = run_script(work_directory / "run.sh", work_directory, ".", *OPTIONS, "--stop-stage", "9")
    assert "exp/default/asr" in find_redone_steps(output)
    assert re.search(r"\| 1 +\| default \(replaced\) .*\| 66.67% +\| 50.00% ", output)  # As release 0.3.0 scored.
    assert re.search(r"\| 2 +\| default +\| +\| 30 +\| [\d.]+% \([-+]", output)
    assert {name: read_table_dict(work_directory / "data" / name / "text") for name in ("dev", "test")} == expected
    assert len(read_table_dict(work_directory / "data/train/text")) == 18 + 12
