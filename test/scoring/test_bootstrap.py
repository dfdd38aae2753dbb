import json
import re

import numpy as np
import pytest
from helpers import run_kaldi, write_files

import recrep


@pytest.fixture
def text_directory(tmp_path):
    rng = np.random.default_rng(0)
    references = [rng.integers(20, size=rng.integers(1, 9)) for _ in range(400)]
    first = [np.where(rng.random(len(words)) < 0.2, 99, words) for words in references]
    second = [
        words if index % 8 else reference
        for index, (words, reference) in enumerate(zip(first, references, strict=True))
    ]
    files = {"ref": references, "first": first, "second": second}
    lines = {
        name: [f"u{n:03} {' '.join(map(str, words))}\n" for n, words in enumerate(rows)] for name, rows in files.items()
    }
    return write_files(tmp_path, **{name: "".join(rows) for name, rows in lines.items()})


def test_interval_matches_compute_wer_bootci(text_directory):
    stdout = run_kaldi("compute-wer-bootci", f"ark:{text_directory}/ref", f"ark:{text_directory}/first")
    low, high = map(float, re.search(r"\[ ([\d.]+), ([\d.]+) \]", stdout).groups())
    (estimate,) = recrep.compare_systems(text_directory / "ref", [[text_directory / "first"]]).means
    assert (estimate.low, estimate.high) == pytest.approx((low, high), abs=0.15)


def test_paired_interval_is_narrower_than_unpaired_intervals(text_directory, cli):
    paired_runs = f"{text_directory}/first,{text_directory}/second"
    status, stdout, _ = cli(
        "score",
        "compare",
        "--json",
        text_directory / "ref",
        text_directory / "first",
        text_directory / "second",
        paired_runs,
    )
    first, second, mean = json.loads(stdout)["systems"]
    assert status == 0 and first["rate"] == pytest.approx(
        recrep.score_wer(text_directory / "ref", text_directory / "first").total.rate
    )
    assert second["high"] > first["low"] and second["change"]["high"] < 0
    assert mean["rate"] == pytest.approx((first["rate"] + second["rate"]) / 2)
