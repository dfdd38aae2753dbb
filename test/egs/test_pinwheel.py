import os
import subprocess
import sys

from helpers import ROOT, read_table_dict


def test_the_gmm_vae_finds_the_arms_and_is_drawn_before_and_after(tmp_path):
    (tmp_path / "short.yaml").write_text("units:\n  epochs: 3\n  min_updates: 1200\n")
    command = [ROOT / "egs/pinwheel/run.sh", "--work", tmp_path, "--config", tmp_path / "short.yaml"]
    result = subprocess.run(command, env=os.environ | {"RECREP_VENV": sys.prefix}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    metrics = read_table_dict(tmp_path / "exp/default/units/decode_train/score_units/scores")
    assert float(metrics["purity"]) > 95 and int(metrics["units"]) < 15
    before, after = (tmp_path / f"exp/default/pictures/{name}/spaces.png" for name in ("before", "after"))
    assert before.read_bytes() != after.read_bytes()
