"""CTM files: `recording channel start duration label`, with times in seconds."""

import unicodedata
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from recrep.errors import ErrorCollector, RecrepError
from recrep.io.text import read_lines, write_lines
from recrep.types import StrPath

MAX_SECONDS = 10_000_000  # The maximum of any time in a label file, which is 115 days.
# Starts and durations are rounded separately, often to 10 ms, so adjacent segments may overlap or leave a gap.
# This is the tolerance for both, in seconds.
_TOLERANCE = 0.0101


class Segment(NamedTuple):
    """A labelled interval, in seconds."""

    start: float
    end: float
    label: str


class CtmWord(NamedTuple):
    """A recognized word, with its interval in seconds and its confidence from 0 to 1."""

    start: float
    end: float
    label: str
    confidence: float


Alignments = dict[str, list[Segment]]  # By recording, in order of time.


def read_ctm(path: StrPath, may_overlap: bool = False) -> Alignments:
    """Read the segments of each recording in `path`. They may leave gaps, but overlap only if `may_overlap`."""
    errors = ErrorCollector()
    numbered_segments: dict[str, list[tuple[Segment, int]]] = {}
    for line_number, line in read_lines(path):
        if line.startswith(";;"):
            continue
        try:
            recording_id, _, start, duration, label, *confidence = line.split()
            start_seconds, duration_seconds, *_ = map(float, (start, duration, *confidence))
            if not (start_seconds >= 0 and duration_seconds >= 0) or len(confidence) > 1:
                raise ValueError
        except ValueError:
            errors.add_message(
                f"{path}:{line_number}: expected a recording, a channel, start and duration (as 1.5), and a label."
            )
            continue
        if start_seconds + duration_seconds > MAX_SECONDS:
            errors.add_message(
                f"{path}:{line_number}: ends after the limit of {MAX_SECONDS:,} s. Are the times in seconds?"
            )
        elif duration_seconds:
            segment = Segment(start_seconds, start_seconds + duration_seconds, unicodedata.normalize("NFC", label))
            numbered_segments.setdefault(recording_id, []).append((segment, line_number))
    if not (numbered_segments or errors.messages):
        errors.add_message(f"{path}: holds no segment.")
    alignments: Alignments = {}
    for recording_id, entries in numbered_segments.items():
        entries.sort()
        segments = alignments[recording_id] = []
        for (segment, previous_line), (next_segment, line_number) in pairwise(entries):
            overlaps = segment.end > next_segment.start + _TOLERANCE or segment.start == next_segment.start
            if overlaps and not may_overlap:
                errors.add_message(
                    f"{path}:{line_number}: this segment of {recording_id!r} overlaps the one on line {previous_line}."
                )
            touches = segment.end > next_segment.start - _TOLERANCE and not overlaps
            segments.append(segment._replace(end=next_segment.start) if touches else segment)
        segments.append(entries[-1][0])
    errors.raise_if_any()
    return alignments


def check_times(segments: Iterable[Segment], path: StrPath) -> None:
    """Raise a RecrepError that names `path` if a time of `segments` exceeds MAX_SECONDS or is NaN."""
    for start, end, label in segments:
        if not (abs(start) <= MAX_SECONDS and abs(end) <= MAX_SECONDS):
            raise RecrepError(f"{path}: {label!r} runs from {start:g} to {end:g} s. The limit is {MAX_SECONDS:,} s.")


def write_ctm(path: Path, alignments: Mapping[str, Iterable[Segment | CtmWord]]) -> None:
    """Write `alignments` to `path`, sorted by recording and time, with times in seconds to three decimals."""
    write_lines(
        path,
        (
            f"{recording_id} 1 {start:.3f} {round(end, 3) - round(start, 3):.3f} {label}"
            + "".join(f" {value:.3f}" for value in confidence)
            for recording_id in sorted(alignments)
            for start, end, label, *confidence in sorted(alignments[recording_id])
        ),
    )
