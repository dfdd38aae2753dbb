from functools import cache
from itertools import permutations, product
from statistics import fmean

import kaldiio
import numpy as np
import pytest
from helpers import write_files

from recrep import RecrepError, score_abx


def write_corpus(directory, draw_features):
    """Write one triphone for each utterance, with the features `draw_features(speaker, phone, frames)`."""
    rng = np.random.default_rng(0)
    items, lines = {}, []
    for speaker, context, phone, repetition in product("st", "xy", "abc", range(2)):
        utterance_id, length = f"{speaker}-{context}{phone}{repetition}", int(rng.integers(1, 4))
        items[utterance_id] = np.float32(draw_features(speaker, phone, length + 2))
        lines += [f"{utterance_id} 1 0 .01 {context}", f"{utterance_id} 1 .01 {length / 100} {phone}"]
        lines.append(f"{utterance_id} 1 {(length + 1) / 100} .01 z")
    write_files(
        directory,
        utt2spk="".join(f"{utterance_id} {utterance_id[0]}\n" for utterance_id in items),
        ctm="\n".join(lines),
    )
    kaldiio.save_ark(str(directory / "a.ark"), items, scp=str(directory / "feats.scp"))
    return items


def compute_distance(x, y):
    angles = np.arccos((x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))).clip(-1, 1))

    @cache
    def list_paths(i, j):
        predecessors = [(i - a, j - b) for a, b in ((1, 0), (0, 1), (1, 1)) if i >= a and j >= b]
        return [(*path, angles[i, j]) for cell in predecessors for path in list_paths(*cell)] or [(angles[0, 0],)]

    return fmean(min(list_paths(len(x) - 1, len(y) - 1), key=sum))


def test_abx_matches_enumeration_of_triples_and_warping_paths(tmp_path):
    rng = np.random.default_rng(1)
    items = write_corpus(
        tmp_path, lambda _, phone, frames: rng.normal(size=(frames, 3)) + np.eye(3)["abc".index(phone)]
    )
    errors = {True: [], False: []}
    for a, b, x in permutations(items, 3):
        if a[0] == b[0] and a[2] == b[2] == x[2] and a[3] == x[3] != b[3]:
            errors[a[0] == x[0]].append(compute_distance(items[x], items[a]) > compute_distance(items[x], items[b]))
    score = score_abx(tmp_path / "ctm", tmp_path)
    assert (score.within, score.across) == pytest.approx((100 * fmean(errors[True]), 100 * fmean(errors[False])))
    assert 0 < score.across < 50


@pytest.mark.parametrize(
    ("vector", "expected"),
    [
        (lambda speaker, phone: np.eye(3)["abc".index(phone)], (0, 0)),
        (lambda speaker, phone: np.eye(6)["abc".index(phone) + 3 * (speaker == "s")], (0, 50)),
        (lambda speaker, phone: np.full(3, 0.3), (50, 50)),
        (lambda speaker, phone: np.zeros(3), (50, 50)),
    ],
    ids=["phonetic", "speaker-bound", "constant", "zero"],
)
def test_abx_matches_closed_form_cases(tmp_path, vector, expected):
    write_corpus(tmp_path, lambda speaker, phone, frames: np.tile(vector(speaker, phone), (frames, 1)))
    score = score_abx(tmp_path / "ctm", tmp_path)
    assert (score.within, score.across) == expected


def test_other_ids_are_refused(tmp_path):
    write_corpus(tmp_path, lambda speaker, phone, frames: np.ones((frames, 2)))
    with pytest.raises(RecrepError, match="Are the ids the same"):
        score_abx(write_files(tmp_path, other="r 1 0 1 a\n") / "other", tmp_path)
