"""Compares scores with reference implementations. The comparison with seqeval is in test_spans.py."""

import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import run_kaldi, skip_unless, write_files
from sklearn.metrics import homogeneity_score, normalized_mutual_info_score

import recrep


@pytest.fixture(scope="module")
def transcript_pairs():
    """Few words, so that alignments often tie. Half of the hypotheses are unrelated to their references."""
    rng, sentence_pairs = random.Random(0), {}
    for number in range(10_000):
        vocabulary = "abcdefgh"[: rng.randint(2, 8)]
        reference, hypothesis = (rng.choices(vocabulary, k=rng.randrange(13)) for _ in range(2))
        if number % 2:
            edits = ([[word], [], [other := rng.choice(vocabulary)], [word, other]] for word in reference)
            hypothesis = [word for choices in edits for word in rng.choices(choices, [7, 1, 1, 1])[0]]
        sentence_pairs[f"s-{number:05}"] = " ".join(reference), " ".join(hypothesis)
    return sentence_pairs


def write_pairs(directory, transcript_pairs, line="{name} {words}\n"):
    ref, hyp = (
        "".join(line.format(name=key, words=transcript_pairs[key][side]) for key in transcript_pairs) for side in (0, 1)
    )
    write_files(directory, ref=ref, hyp=hyp)
    return directory / "ref", directory / "hyp"


def count_edits(directory, transcript_pairs):
    total = recrep.score_wer(*write_pairs(directory, transcript_pairs)).total
    return np.array([total.insertions, total.deletions, total.substitutions])


def test_compute_wer_counts_the_same_edits(tmp_path, transcript_pairs):
    actual = count_edits(tmp_path, transcript_pairs)
    expected = run_kaldi("compute-wer", "--text", f"ark:{tmp_path}/ref", f"ark:{tmp_path}/hyp")
    assert "{} ins, {} del, {} sub ]".format(*actual) in expected


def run_sclite(directory, transcript_pairs):
    """Insertions, deletions and substitutions by utterance."""
    skip_unless(shutil.which("sctk"), "sclite, as `sctk sclite`")
    ref, hyp = write_pairs(directory, transcript_pairs, "{words} ({name})\n")
    command = ["sctk", "sclite", "-r", ref, "trn", "-h", hyp, "trn", "-i", "rm", "-o", "pralign", "stdout"]
    matches = re.findall(
        r"id: \((\S+)\)\nScores: \(#C #S #D #I\) \d+ (\d+) (\d+) (\d+)", subprocess.check_output(command, text=True)
    )
    return {key: np.array(counts[::-1], int) for key, *counts in matches}


def compute_edit_distance(reference, hypothesis):
    row = list(range(len(hypothesis) + 1))
    for word in reference:
        above, row = row, [row[0] + 1]
        for column, other in enumerate(hypothesis):
            row.append(min(above[column] + (word != other), above[column + 1] + 1, row[-1] + 1))
    return row[-1]


def test_sclite_differs_only_where_its_costs_favour_more_errors(tmp_path, transcript_pairs):
    """sclite minimises 3 ins + 3 del + 4 sub, which is 3 errors + sub. recrep and Kaldi minimise the errors."""
    expected = run_sclite(tmp_path, transcript_pairs)
    assert expected.keys() == transcript_pairs.keys()
    excess = {
        key: expected[key].sum() - compute_edit_distance(*map(str.split, transcript_pairs[key]))
        for key in transcript_pairs
    }
    differing_ids = [key for key in transcript_pairs if excess[key]]
    assert 0 < len(differing_ids) < len(transcript_pairs) / 50

    # No alignment has fewer than the fewest errors, so equal totals mean agreement on every one of these pairs.
    agreeing_pairs = {key: transcript_pairs[key] for key in transcript_pairs if not excess[key]}
    actual, total = count_edits(tmp_path, agreeing_pairs), sum(expected[key] for key in agreeing_pairs)
    assert actual.sum() == total.sum() and actual[0] - actual[1] == total[0] - total[1] and actual[2] >= total[2]

    # Each further error of sclite's must save it three substitutions.
    for key in differing_ids:
        actual = count_edits(tmp_path, {key: transcript_pairs[key]})
        assert expected[key].sum() - actual.sum() == excess[key] > 0
        assert actual[2] - expected[key][2] >= 3 * excess[key]


@pytest.mark.parametrize("seed", range(10))
def test_nmi_is_scikit_learns(tmp_path, seed):
    rng = np.random.default_rng(seed)
    phones, others = (
        rng.integers(0, size, 900).repeat(rng.integers(2, 9, 900))[:1500] for size in rng.integers(2, 60, 2)
    )
    units = np.where((rng.random(150) < seed / 10).repeat(10), phones, others)

    def format_ctm(labels):
        for key, frames in enumerate(labels.reshape(3, -1)):
            starts = np.flatnonzero(np.diff(frames, prepend=-1))
            for start, length in zip(starts, np.diff(starts, append=len(frames)), strict=True):
                yield f"r{key} 1 {start / 100} {length / 100} {frames[start]}\n"

    write_files(tmp_path, ref="".join(format_ctm(phones)), hyp="".join(format_ctm(units)))
    metrics = recrep.score_units(tmp_path / "ref", tmp_path / "hyp").metrics
    assert metrics["nmi_sym"] == pytest.approx(100 * normalized_mutual_info_score(phones, units))
    assert metrics["nmi_ref"] == pytest.approx(100 * homogeneity_score(phones, units))
