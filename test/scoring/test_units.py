import json
from collections import Counter
from functools import cache
from math import log2

import numpy as np
import pytest
from helpers import write_files

from recrep import RecrepError, score_units


def format_ctm(**recordings):
    """Each character is a frame of 10 ms, and a space is a gap."""
    lines = []
    for name, frames in recordings.items():
        starts = [t for t in range(len(frames)) if t == 0 or frames[t] != frames[t - 1]]
        for start, end in zip(starts, [*starts[1:], len(frames)], strict=True):
            if frames[start] != " ":
                lines.append(f"{name} 1 {start / 100} {(end - start) / 100} {frames[start]}\n")
    return "".join(lines)


def compute_metrics(directory, ref, hyp):
    write_files(directory, ref=ref, hyp=hyp)
    return score_units(directory / "ref", directory / "hyp").metrics


def test_metrics_equal_a_hand_computed_example(tmp_path):
    metrics = compute_metrics(tmp_path, format_ctm(r="aaaaaaaabbbbbbbb"), format_ctm(r="1111222233333333"))
    expected = {"nmi_sym": 80, "nmi_ref": 100, "per": 0, "purity": 100, "units": 3, "frames": 16, "coverage": 100}
    boundaries = {"boundary_precision": 50, "boundary_recall": 100, "boundary_f": 200 / 3}
    assert metrics == pytest.approx(expected | boundaries | {"bitrate": 3 * log2(3) / 0.16})


def test_the_equivalent_per_maps_each_unit_to_its_most_frequent_phone(tmp_path):
    assert (
        compute_metrics(tmp_path, format_ctm(r="aaaabbcccccddd"), format_ctm(r="11111122222221"))["per"] == 50
    )  # a c a, for a b c d.


def test_only_what_the_reference_labels_is_scored(tmp_path):
    metrics = compute_metrics(
        tmp_path, format_ctm(r="     aaaaa     bbbbb"), format_ctm(r="9991111111777772222222888", extra="1")
    )
    assert (metrics["nmi_ref"], metrics["frames"], metrics["boundary_f"]) == pytest.approx((100, 10, 100))


@pytest.mark.parametrize("seed", range(20))
def test_random_cases_against_counting_by_frame_and_exhaustive_matching(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ref, hyp = (
        "".join(rng.choice(list(labels), 30).repeat(rng.integers(2, 6, 30)))[:60] for labels in ("abc", "12345")
    )
    metrics = compute_metrics(tmp_path, format_ctm(r=ref), format_ctm(r=hyp))

    def compute_entropy(items):
        return -sum(n / 60 * log2(n / 60) for n in Counter(items).values())

    phones, units = Counter(ref), Counter(hyp)
    pairs = Counter(zip(ref, hyp, strict=True))
    information = sum(n / 60 * log2(60 * n / phones[p] / units[u]) for (p, u), n in pairs.items())
    assert metrics["nmi_ref"] == pytest.approx(100 * information / compute_entropy(ref))
    assert metrics["nmi_sym"] == pytest.approx(200 * information / (compute_entropy(ref) + compute_entropy(hyp)))

    expected_boundaries, actual_boundaries = (
        [t for t in range(1, 60) if side[t] != side[t - 1]] for side in (ref, hyp)
    )

    @cache
    def count_max_pairs(index, used):
        if index == len(expected_boundaries):
            return 0
        candidates = (t for t in actual_boundaries if abs(t - expected_boundaries[index]) <= 2 and t not in used)
        return max(
            [count_max_pairs(index + 1, used), *(1 + count_max_pairs(index + 1, used | {t}) for t in candidates)]
        )

    assert metrics["boundary_f"] == pytest.approx(
        200 * count_max_pairs(0, frozenset()) / (len(expected_boundaries) + len(actual_boundaries))
    )


def test_one_label_on_both_sides_gives_zeros_and_no_nan(tmp_path):
    metrics = compute_metrics(tmp_path, format_ctm(r="aaa"), format_ctm(r="111"))
    assert metrics["nmi_sym"] == metrics["nmi_ref"] == metrics["boundary_f"] == metrics["bitrate"] == 0


def test_a_recording_without_units_is_refused(tmp_path):
    with pytest.raises(RecrepError, match="lacks 1 of the recordings in .*: s"):
        compute_metrics(tmp_path, format_ctm(r="ab", s="ab"), format_ctm(r="12"))


def test_the_command_prints_json_and_draws_labels_as_they_are(tmp_path, cli):
    write_files(tmp_path, ref="r 1 0 1 $\\x$\nr 1 1 1 ɓ\n", hyp="r 1 0 1 u1\nr 1 1 1 u2\n")
    status, stdout, _ = cli("score", "units", "--json", "--details", tmp_path / "d", tmp_path / "ref", tmp_path / "hyp")
    assert status == 0 and json.loads(stdout)["nmi_sym"] == 100
    assert (tmp_path / "d/units_by_phones.png").read_bytes().startswith(b"\x89PNG")
