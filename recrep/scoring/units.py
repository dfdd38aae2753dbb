"""How well discovered units match the phones of a reference alignment."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from recrep.errors import RecrepError, format_truncated_list
from recrep.io.atomic_output import check_output_complete
from recrep.io.ctm import Alignments, Segment, read_ctm
from recrep.scoring.wer import count_errors, sum_counts
from recrep.types import FloatArray, IntArray, StrPath

log = logging.getLogger(__name__)

FRAME_SECONDS = 0.01  # Seconds.
TOLERANCE_SECONDS = 0.02
_ROUNDING = 1e-6
_LOW_COVERAGE = 95
_DEFINITIONS = (
    "nmi_sym is 2I/(H(phones) + H(units)), nmi_ref is I/H(phones), "
    f"and boundaries match within {1000 * TOLERANCE_SECONDS:g} ms"
)


@dataclass(frozen=True)
class UnitScore:
    """The metrics of discovered units, and their confusion matrix with the phones."""

    metrics: dict[str, float]  # In per cent, but for `units`, `frames` and `bitrate` (bits a second).
    phones: list[str]
    units: list[str]
    confusion: IntArray  # Frames, (phones, units).

    def as_dict(self) -> dict[str, float]:
        """Return the metrics by name."""
        return self.metrics

    def __str__(self) -> str:
        return "\n".join(f"{name:20}{round(value, 2)}" for name, value in self.metrics.items())


def score_units(reference: StrPath, hypothesis: StrPath) -> UnitScore:
    """Score the CTM file of units `hypothesis` against the CTM file of phones `reference`.

    Only the 10 ms frames that both label are scored. Silence counts as any other label.
    """
    check_output_complete(Path(hypothesis).parent)
    references = read_ctm(reference)
    hypotheses = read_ctm(hypothesis)
    if missing := sorted(references.keys() - hypotheses.keys()):
        raise RecrepError(
            f"{hypothesis}: lacks {len(missing)} of the recordings in {reference}: {format_truncated_list(missing)}."
        )
    if extra := sorted(hypotheses.keys() - references.keys()):
        log.warning("not in %s, and so not scored (%d): %s", reference, len(extra), format_truncated_list(extra))
    hypotheses = {
        name: _clip_segments(hypotheses[name], phone_segments[0].start, phone_segments[-1].end)
        for name, phone_segments in references.items()
    }
    phones = _list_labels(references)
    units = _list_labels(hypotheses)
    confusion = _compute_confusion(references, hypotheses, phones, units)
    num_frames = int(confusion.sum())
    if not num_frames:
        raise RecrepError(f"{hypothesis}: labels none of the times that {reference} does.")
    coverage = (
        100
        * num_frames
        / sum(int(np.diff(_convert_to_frames(phone_segments)).sum()) for phone_segments in references.values())
    )
    if coverage < _LOW_COVERAGE:
        log.warning("%s: labels only %.1f%% of the reference's frames; the rest is not scored", hypothesis, coverage)

    phone_entropy = _compute_entropy(confusion.sum(1))
    unit_entropy = _compute_entropy(confusion.sum(0))
    mutual_information = max(phone_entropy + unit_entropy - _compute_entropy(confusion), 0)
    unit_to_phone = {unit: phones[row] for unit, row in zip(units, confusion.argmax(0), strict=True)}
    metrics = {
        "nmi_sym": _compute_percentage(2 * mutual_information, phone_entropy + unit_entropy),
        "nmi_ref": _compute_percentage(mutual_information, phone_entropy),
        "per": _compute_equivalent_per(references, hypotheses, unit_to_phone),
        **_compute_boundary_metrics(references, hypotheses),
        "purity": _compute_percentage(confusion.max(0).sum(), num_frames),
        "units": len(units),
        "bitrate": _compute_bitrate([segment for unit_segments in hypotheses.values() for segment in unit_segments]),
        "frames": num_frames,
        "coverage": coverage,
    }
    log.info(_DEFINITIONS)
    return UnitScore(metrics, phones, units, confusion)


def _list_labels(alignments: Alignments) -> list[str]:
    return sorted({segment.label for segments in alignments.values() for segment in segments})


def _clip_segments(segments: list[Segment], start: float, end: float) -> list[Segment]:
    clipped = (Segment(max(first, start), min(last, end), label) for first, last, label in segments)
    return [segment for segment in clipped if segment.end - segment.start > _ROUNDING]


def _convert_to_frames(segments: Sequence[Segment]) -> FloatArray:
    """Return each segment's start frame and exclusive end frame, as (N, 2)."""
    times = np.array([segment[:2] for segment in segments]).reshape(-1, 2)
    return np.floor((times + _ROUNDING) / FRAME_SECONDS + 0.5)


def _compute_confusion(references: Alignments, hypotheses: Alignments, phones: list[str], units: list[str]) -> IntArray:
    confusion = np.zeros((len(phones), len(units)), np.int64)
    phone_indices = {phone: index for index, phone in enumerate(phones)}
    unit_indices = {unit: index for index, unit in enumerate(units)}
    for name, phone_segments in references.items():
        if unit_segments := hypotheses[name]:
            boundaries = np.union1d(_convert_to_frames(phone_segments), _convert_to_frames(unit_segments))
            rows = _look_up_labels(boundaries[:-1], phone_segments, phone_indices)
            columns = _look_up_labels(boundaries[:-1], unit_segments, unit_indices)
            is_labelled = (rows >= 0) & (columns >= 0)
            np.add.at(
                confusion, (rows[is_labelled], columns[is_labelled]), np.diff(boundaries)[is_labelled].astype(np.int64)
            )
    return confusion


def _look_up_labels(frames: FloatArray, segments: list[Segment], label_indices: dict[str, int]) -> IntArray:
    """Return the label index at each of `frames`, or -1 between segments."""
    starts, ends = _convert_to_frames(segments).T
    segment_indices = starts.searchsorted(frames, side="right") - 1
    labels = np.array([label_indices[segment.label] for segment in segments])
    return np.where((segment_indices >= 0) & (frames < ends[segment_indices]), labels[segment_indices], -1)


def _compute_equivalent_per(references: Alignments, hypotheses: Alignments, unit_to_phone: dict[str, str]) -> float:
    """Return the PER with repetitions removed on both sides, so that the reference scores 0 against itself."""
    counts = []
    for name, phone_segments in references.items():
        expected = [phone for phone, _ in groupby(segment.label for segment in phone_segments)]
        actual = [phone for phone, _ in groupby(unit_to_phone[segment.label] for segment in hypotheses[name])]
        counts.append(count_errors(expected, actual))
    return sum_counts(counts).rate


def _compute_boundary_metrics(references: Alignments, hypotheses: Alignments) -> dict[str, float]:
    num_matches = num_expected = num_actual = 0
    for name, phone_segments in references.items():
        expected = _list_inner_boundaries(phone_segments)
        actual = _list_inner_boundaries(hypotheses[name])
        num_matches += _count_matches(expected, actual)
        num_expected += len(expected)
        num_actual += len(actual)
    return {
        "boundary_precision": _compute_percentage(num_matches, num_actual),
        "boundary_recall": _compute_percentage(num_matches, num_expected),
        "boundary_f": _compute_percentage(2 * num_matches, num_expected + num_actual),
    }


def _list_inner_boundaries(segments: list[Segment]) -> list[float]:
    return sorted({time for segment in segments for time in segment[:2]})[1:-1]


def _count_matches(first: list[float], second: list[float]) -> int:
    """Return the size of a maximum matching of two sorted lists of times. Greedy pairing from the left is optimal."""
    num_matches = i = j = 0
    while i < len(first) and j < len(second):
        if abs(first[i] - second[j]) <= TOLERANCE_SECONDS + _ROUNDING:
            num_matches += 1
            i += 1
            j += 1
        elif first[i] < second[j]:
            i += 1
        else:
            j += 1
    return num_matches


def _compute_bitrate(segments: list[Segment]) -> float:
    """Return the segments per second times the entropy of their labels, in bits."""
    counts = np.unique([segment.label for segment in segments], return_counts=True)[1]
    return len(segments) * _compute_entropy(counts) / sum(end - start for start, end, _ in segments)


def _compute_entropy(counts: IntArray) -> float:
    probabilities = counts[counts > 0] / counts.sum()
    return float(probabilities @ np.log2(1 / probabilities))


def _compute_percentage(numerator: float, denominator: float) -> float:
    return float(100 * numerator / denominator) if denominator else 0.0
