"""Text files beside a recording (.txt, .lab): plain transcripts, and labels with times."""

import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from recrep.errors import RecrepError
from recrep.importer.transcript_entry import TranscriptEntry
from recrep.io.text import read_lines

TEXT_SUFFIXES = (".lab", ".txt")

_NUMBER = r"-?(?:[0-9]+[.,][0-9]+(?:[eE][-+]?[0-9]{1,2})?|0|[1-9][0-9]{0,3})"
_LABEL = re.compile(rf"({_NUMBER})\s+({_NUMBER})(?:\s+(.*))?")
_POINT_LABEL = re.compile(r"(-?[0-9]+[.,][0-9]{6})()\t(.*)")  # Old versions of Audacity write one time.
# A spreadsheet that saves Audacity's labels again may change the delimiter and add quotes.
_RESAVED_LABEL = re.compile(r'^"?([0-9]+[.,][0-9]{6})"?[;,\t]"?([0-9]+[.,][0-9]{6})"?[;,\t](?:(?<=".)"(.*)"|(.*))$')
_FREQUENCY_ROW = re.compile(r"\\\s+-?[0-9][0-9.,]*\s+-?[0-9][0-9.,]*")  # Follows a label with a spectral selection.
_TICK_LABEL = re.compile(r"(0|[1-9][0-9]{0,14})\s+([1-9][0-9]{3,14})\s+(\S.*)")
_HTK_TICKS_PER_SECOND = 10_000_000

_Lines = dict[str, str]  # By location.


def read_text_sidecar(path: Path, audio: Path, encoding: str) -> list[TranscriptEntry]:
    """Return the entries of `path`, the transcript of `audio`. Text that merely starts with numbers stays text."""
    lines = {f"{path}:{line_number}": line for line_number, line in read_lines(path, encoding)}
    is_lab = path.suffix.lower() == ".lab"
    labels = _parse_labels_in_seconds(lines, is_lab)
    if labels is not None:
        return labels
    lines = _remove_ticks(lines, audio, is_lab)
    return [TranscriptEntry(line, location) for location, line in lines.items()]


def _parse_labels_in_seconds(lines: _Lines, is_lab: bool) -> list[TranscriptEntry] | None:
    """Return labels as Audacity and WaveSurfer write them, or None if `lines` are not such labels."""
    rows = {
        location: _RESAVED_LABEL.sub(r"\1\t\2\t\3\4", line)
        for location, line in lines.items()
        if not _FREQUENCY_ROW.fullmatch(line)
    }
    matches = {
        location: match
        for location, line in rows.items()
        if (match := _LABEL.fullmatch(line) or _POINT_LABEL.match(line))
    }
    entries = []
    for location, match in matches.items():
        start = float(match[1].replace(",", "."))
        end = float((match[2] or match[1]).replace(",", "."))
        entries.append(TranscriptEntry(match[3] or "", location, times=(max(start, 0), max(end, 0))))

    # Prose has neither tabs nor four decimals in its first number.
    unmistakable_count = sum(bool(re.match(r"\S+\t|\S+[.,][0-9]{4}", match[0])) for match in matches.values())
    if len(matches) < len(rows):
        if 2 * unmistakable_count >= len(rows):
            location = next(location for location in rows if location not in matches)
            raise RecrepError(f"{location}: expected a start and an end in seconds before the text, as on other lines.")
        return None
    if unmistakable_count < len(rows):
        times = [entry.times or (0, 0) for entry in entries]
        has_decimals = all(re.search("[.,]", match[2]) for match in matches.values())
        is_plausible = len(rows) > 1 or is_lab or times[0][0] == 0
        if not (has_decimals and is_plausible and all(start <= end for start, end in times)):
            return None
    return [entry for entry in entries if entry.text]


def _remove_ticks(lines: _Lines, audio: Path, is_lab: bool) -> _Lines:
    """Remove the times of HTK's and TIMIT's labels, which are integers in units that the file does not state."""
    matches = {location: match for location, line in lines.items() if (match := _TICK_LABEL.fullmatch(line))}
    ticks = [int(value) for match in matches.values() for value in match.group(1, 2)]
    if not lines or len(matches) < len(lines) or any(earlier > later for earlier, later in pairwise(ticks)):
        return lines
    is_contiguous = len(lines) > 1 and ticks[1:-1:2] == ticks[2::2]
    if (ticks[0] == 0 and (is_lab or is_contiguous)) or _is_near_end(ticks[-1], audio):
        return {location: match[3] for location, match in matches.items()}
    return lines


def _is_near_end(tick: int, audio: Path) -> bool:
    """Return whether `tick`, in samples or in HTK's units, lies near the end of `audio`."""
    from recrep.audio.reader import AudioReader  # Slow to import, and rarely needed.

    with suppress(RecrepError), AudioReader(str(audio), may_be_command=False) as reader:
        lengths = (reader.num_samples, reader.duration * _HTK_TICKS_PER_SECOND)
        return any(0.6 * length <= tick <= 1.05 * length for length in lengths)
    return False
