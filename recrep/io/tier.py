"""A tier of time-aligned labels, as ELAN files and TextGrids have them."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Protocol

from recrep.io.ctm import Segment

_TOLERANCE = 1e-6  # Seconds; segments that share a boundary up to rounding do not overlap.


class Tier(NamedTuple):
    """The labels of one tier, with times in seconds from the start of the recording."""

    name: str
    participant: str  # Empty if unknown.
    segments: list[Segment]  # In order of time.
    parent: str = ""  # The name of the tier that this one depends on.


class AnnotationDocument(Protocol):
    """An annotation file in memory. Whatever `update_tier` does not touch is written back as it was read."""

    def list_tiers(self, include_empty: bool = False) -> list[Tier]:
        """Return the tiers of intervals. With `include_empty`, annotations without text are listed too."""

    def update_tier(
        self, name: str, added: Sequence[Segment], removed: Collection[Segment] = (), participant: str = ""
    ) -> None:
        """Remove and add segments in the tier `name`, which is created, for `participant`, if it does not exist."""

    def write(self, path: Path) -> None:
        """Write the document to `path`."""


class SegmentIndex:
    """Finds the segments that overlap an interval, in logarithmic time."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self._segments = sorted(segments)
        self._starts = [segment.start for segment in self._segments]
        self._latest_ends = list(accumulate((segment.end for segment in self._segments), max))

    def find_overlapping(self, start: float, end: float) -> list[Segment]:
        """Return the segments that overlap the interval from `start` to `end` seconds, in order of time."""
        first = bisect_right(self._latest_ends, start + _TOLERANCE)
        last = bisect_left(self._starts, end - _TOLERANCE)
        return [segment for segment in self._segments[first:last] if segment.end > start + _TOLERANCE]

    def find_centered(self, start: float, end: float) -> list[Segment]:
        """Return the segments whose midpoints lie between `start` and `end` seconds, in order of time."""
        overlapping = self.find_overlapping(start, end)
        return [segment for segment in overlapping if start <= (segment.start + segment.end) / 2 < end]

    def find_nearest(self, time: float) -> Segment:
        """Return the segment that is nearest to `time`, in seconds. The index must not be empty."""
        index = bisect_left(self._starts, time)
        neighbors = self._segments[max(index - 1, 0) : index + 1]
        return min(neighbors, key=lambda segment: max(segment.start - time, time - segment.end))
