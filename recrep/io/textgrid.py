"""Praat TextGrids, in the long and the short text format."""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from recrep.errors import RecrepError
from recrep.io.ctm import Segment, check_times
from recrep.io.text import decode_text, read_bytes
from recrep.io.tier import Tier

# Both formats are the same strings and numbers. The long one puts field names between them, which Praat skips.
# praatio's reader searches for those names instead, also inside labels, and accepts a truncated file.
_TOKEN = re.compile(r'("(?:[^"]++|"")*+")|([-+.0-9][^\s"!]*)|![^\r\n]*|\[[ 0-9]*\]|[^\s"=!]+')
_INTERVAL_TIER = "IntervalTier"


class _StoredTier(NamedTuple):
    """A tier as the file has it: with empty intervals, and with the white space of its labels."""

    tier_class: str
    name: str
    start: float
    end: float
    entries: list[Segment]  # The start of a point equals its end.


class TextGridDocument:
    """A TextGrid in memory. It is an `AnnotationDocument`."""

    def __init__(self, path: Path | None = None, encoding: str = "utf-8", duration: float = 0) -> None:
        """Read `path`, or start an empty document. New tiers last at least `duration` seconds."""
        self._start = 0.0
        self._end = duration
        self._tiers: list[_StoredTier] = []
        self._has_byte_order_mark = False
        if path is not None:
            self._read_tiers(path, encoding)

    def list_tiers(self, include_empty: bool = False) -> list[Tier]:
        """Return the interval tiers. An empty interval is a gap and not an annotation, so it is never listed."""
        tiers = []
        for tier in self._tiers:
            if tier.tier_class == _INTERVAL_TIER:
                segments = [entry._replace(label=" ".join(entry.label.split())) for entry in tier.entries]
                tiers.append(Tier(tier.name, "", [segment for segment in segments if segment.label]))
        return tiers

    def update_tier(
        self, name: str, added: Sequence[Segment], removed: Collection[Segment] = (), participant: str = ""
    ) -> None:
        """Remove and add intervals in the tier `name`, which is created if necessary. `participant` is unused."""
        keys = [(tier.tier_class, tier.name) for tier in self._tiers]
        if (_INTERVAL_TIER, name) not in keys:
            keys.append((_INTERVAL_TIER, name))
            self._tiers.append(_StoredTier(_INTERVAL_TIER, name, self._start, self._end, []))
        index = keys.index((_INTERVAL_TIER, name))
        removed_times = {(segment.start, segment.end) for segment in removed}
        kept = [entry for entry in self._tiers[index].entries if entry[:2] not in removed_times and entry.label.strip()]
        labeled = sorted([*kept, *added])
        if labeled:
            self._start = min(self._start, labeled[0].start)
            self._end = max(self._end, labeled[-1].end)
        entries = _fill_gaps(labeled, self._start, self._end)
        self._tiers[index] = _StoredTier(_INTERVAL_TIER, name, self._start, self._end, entries)

    def write(self, path: Path) -> None:
        """Write the long text format to `path`, in UTF-8, with a byte-order mark if the original had one."""
        lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
        lines += _format_fields(0, xmin=self._start, xmax=self._end)
        lines += ["tiers? <exists> ", *_format_fields(0, size=len(self._tiers)), "item []: "]
        for number, tier in enumerate(self._tiers, 1):
            lines.append(f"    item [{number}]:")
            lines += _format_tier(tier)
        path.write_bytes("\n".join([*lines, ""]).encode("utf-8-sig" if self._has_byte_order_mark else "utf-8"))

    def _read_tiers(self, path: Path, encoding: str) -> None:
        content = read_bytes(path)
        if content.startswith(b"ooBinaryFile"):
            raise RecrepError(f"{path}: is a binary TextGrid. Open it in Praat and choose Save > Save as text file.")
        self._has_byte_order_mark = content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        tokens = (match[0] for match in _TOKEN.finditer(decode_text(content, path, encoding)) if match.lastindex)
        try:
            if not _parse_string(tokens).startswith("ooTextFile") or _parse_string(tokens) != "TextGrid":
                raise ValueError
            self._start = float(next(tokens))
            self._end = max(self._end, float(next(tokens)))
            for _ in range(int(next(tokens))):
                self._tiers.append(_parse_tier(tokens))
            if next(tokens, None):
                raise ValueError
        except (StopIteration, ValueError):
            raise RecrepError(f"{path}: not a whole TextGrid in one of Praat's text formats.") from None
        for tier in self.list_tiers():
            check_times(tier.segments, path)


def read_textgrid(path: Path, encoding: str = "utf-8") -> list[tuple[str, list[Segment]]]:
    """Return the name and the labelled intervals of each interval tier in `path`."""
    return [(tier.name, tier.segments) for tier in TextGridDocument(path, encoding).list_tiers()]


def read_tier(path: Path, tier: str) -> list[Segment]:
    """Return the labelled intervals of the interval tier named `tier` in `path`."""
    segments = dict(read_textgrid(path)).get(tier)
    if segments is None:
        raise RecrepError(f"{path}: not a TextGrid with an interval tier named {tier!r}.")
    return segments


def _parse_string(tokens: Iterator[str]) -> str:
    token = next(tokens)
    if not token.startswith('"'):
        raise ValueError
    return token[1:-1].replace('""', '"')


def _parse_tier(tokens: Iterator[str]) -> _StoredTier:
    tier_class = _parse_string(tokens)
    name = _parse_string(tokens)
    tier = _StoredTier(tier_class, name, float(next(tokens)), float(next(tokens)), [])
    for _ in range(int(next(tokens))):
        start = float(next(tokens))
        end = float(next(tokens)) if tier_class == _INTERVAL_TIER else start
        tier.entries.append(Segment(start, end, _parse_string(tokens)))
    return tier


def _fill_gaps(segments: Sequence[Segment], start: float, end: float) -> list[Segment]:
    """Add empty intervals, since Praat requires that those of a tier cover it from `start` to `end`."""
    intervals = []
    time = start
    for segment in segments:
        if segment.start > time:
            intervals.append(Segment(time, segment.start, ""))
        intervals.append(segment)
        time = segment.end
    if time < end:
        intervals.append(Segment(time, end, ""))
    return intervals


def _format_tier(tier: _StoredTier) -> list[str]:
    entry_type = "intervals" if tier.tier_class == _INTERVAL_TIER else "points"
    header: dict[str, str | float] = {"class": tier.tier_class, "name": tier.name, "xmin": tier.start, "xmax": tier.end}
    header[f"{entry_type}: size"] = len(tier.entries)
    lines = _format_fields(2, **header)
    for number, entry in enumerate(tier.entries, 1):
        lines.append(f"        {entry_type} [{number}]:")
        if tier.tier_class == _INTERVAL_TIER:
            lines += _format_fields(3, xmin=entry.start, xmax=entry.end, text=entry.label)
        else:
            lines += _format_fields(3, number=entry.start, mark=entry.label)
    return lines


def _format_fields(depth: int, **fields: str | float) -> list[str]:
    lines = []
    for name, value in fields.items():
        text = '"' + value.replace('"', '""') + '"' if isinstance(value, str) else repr(float(value)).removesuffix(".0")
        lines.append(f"{'    ' * depth}{name} = {text} ")
    return lines
