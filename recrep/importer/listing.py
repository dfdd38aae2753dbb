"""Listings: CSV or TSV tables of recordings and their transcripts."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings

from recrep.errors import ErrorCollector, RecrepError
from recrep.importer.listed_paths import PathResolver
from recrep.importer.transcript_entry import SpeakerSource, TranscriptEntry
from recrep.io.text import read_bytes, read_text

LISTING_SUFFIXES = (".csv", ".tsv")

# The titles of each field, without separators. If a listing has several of them, the first is used.
_COLUMN_TITLES = {
    "path": "path filepath audiopath audiofilepath wavpath filename audiofilename wavfilename audiofile wavfile "
    "soundfile file audio wav recording",
    "text": "text sentence transcript transcription orthography",
    "speaker": "speaker speakerid clientid spk spkid speakername participant talker",
    "start": "start starttime begin begintime onset tmin xmin offset",
    "end": "end endtime stop stoptime tmax xmax",
    "duration": "duration dur",
}
_TIME_FIELDS = ("start", "end", "duration")
_SECONDS_PER_UNIT = dict.fromkeys(["", "s", "sec", "secs", "seconds", "ssmsec", "hhmmssms"], 1.0)
_SECONDS_PER_UNIT |= dict.fromkeys(["ms", "msec", "milliseconds"], 0.001)
_MAX_TITLE_ROWS = 20
_MAX_HEADER_LENGTH = 9999
_TIME = re.compile(r"(?:(?:([0-9]+):)?([0-9]+):)?([0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|\.[0-9]+)", re.IGNORECASE)


class Listing(NamedTuple):
    """The contents of a listing."""

    recordings: dict[Path, list[TranscriptEntry]]
    unused_columns: list[str]


class _Column(NamedTuple):
    position: int
    seconds_per_unit: float


class _Header(NamedTuple):
    line_index: int
    delimiter: str
    titles: list[str]
    columns: dict[str, _Column]  # By field.

    def list_unused_titles(self) -> list[str]:
        used_positions = {column.position for column in self.columns.values()}
        return [title for position, title in enumerate(self.titles) if title and position not in used_positions]

    def get_cell(self, cells: list[str], field: str) -> str:
        column = self.columns.get(field)
        return cells[column.position].strip() if column and column.position < len(cells) else ""


def is_listing(path: Path, encoding: str) -> bool:
    """Return whether `path`, which was found in a directory, lists recordings. Other spreadsheets raise no error."""
    if path.suffix.lower() not in LISTING_SUFFIXES:
        return False
    lines = _split_lines(webencodings.decode(read_bytes(path), encoding, errors="replace")[0])
    header = _find_header(lines)
    if header is None or not header.columns.keys() & {"text", "speaker"}:
        return False
    has_path_title = _simplify_title(header.titles[header.columns["path"].position]) == "path"
    if "text" not in header.columns and header.list_unused_titles() and not has_path_title:
        return False  # An inventory of the recordings.
    resolver = PathResolver(path.parent)
    cells = (header.get_cell(line.split(header.delimiter), "path") for line in lines[header.line_index + 1 :])
    return has_path_title or any(resolver.names_recording(cell.strip('"')) for cell in cells)


def read_listing(path: Path, encoding: str, errors: ErrorCollector) -> Listing:
    """Read the listing `path`, whose directory is resolved. Errors in single rows are added to `errors`."""
    lines = _split_lines(read_text(path, encoding))
    header = _find_header(lines)
    if header is None:
        raise RecrepError(
            f"{path}: has no header row. It needs the columns path and text, and may have speaker, start and end."
        )
    _check_header(header, f"{path}:{header.line_index + 1}")
    resolver = PathResolver(path.parent)
    rows = list(_iterate_rows(path, lines, header, resolver))
    # Some programs end every row, but not the header, with a delimiter.
    is_padded = len(rows) > 1 and len({len(cells) for _, cells in rows}) == 1
    entries = []
    for location, cells in rows:
        with errors.catch_error():
            _check_cell_count(cells, header, is_padded, location)
            entries.append((header.get_cell(cells, "path"), _parse_row(cells, header, location)))

    files = resolver.resolve_paths({cell for cell, _ in entries})
    recordings = defaultdict(list)
    for cell, entry in entries:
        file = files[cell]
        if isinstance(file, Path):
            recordings[file].append(entry)
        else:
            errors.add_message(f"{entry.location}: {file}")
    has_ends = bool(header.columns.keys() & {"end", "duration"})
    for file, file_entries in recordings.items():
        untimed = [entry for entry in file_entries if not (entry.times and has_ends)]
        if len(file_entries) > 1 and untimed:
            errors.add_message(
                f"{untimed[-1].location}: {file.name} has several rows, so each needs its start and end."
            )
    if not rows:
        errors.add_message(f"{path}: lists no recording.")
    return Listing(dict(recordings), header.list_unused_titles())


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def _simplify_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _find_header(lines: list[str]) -> _Header | None:
    """Return the row that names the most fields, including the path. Title rows may precede it."""
    headers = []
    for line_index, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        for delimiter in "\t;,|":
            cells = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True))
            titles = [cell.strip("\ufeff").strip() for cell in cells]
            columns = _map_columns(titles)
            if "path" in columns:
                headers.append(_Header(line_index, delimiter, titles, columns))
    return max(headers, key=lambda header: (len(header.columns), -header.line_index, len(header.titles)), default=None)


def _map_columns(titles: list[str]) -> dict[str, _Column]:
    positions = {_simplify_title(title): position for position, title in enumerate(titles)}
    columns: dict[str, _Column] = {}
    for field, names in _COLUMN_TITLES.items():
        units = _SECONDS_PER_UNIT if field in _TIME_FIELDS else {"": 1.0}
        candidates = names.split()
        # An offset is the start in NeMo's manifests, and the end where there is an onset.
        if field == "end" and any(title.startswith("onset") for title in positions):
            candidates.append("offset")
        for name in candidates:
            for unit, scale in units.items():
                if name + unit in positions:
                    columns.setdefault(field, _Column(positions[name + unit], scale))
    if "end" in columns or "start" not in columns:
        columns.pop("duration", None)
    return columns


def _check_header(header: _Header, location: str) -> None:
    titles = [_simplify_title(title) for title in header.titles]
    for column in header.columns.values():
        if titles.count(titles[column.position]) > 1:
            raise RecrepError(f"{location}: has two columns named {header.titles[column.position]}.")
    unused_titles = header.list_unused_titles()
    if "text" not in header.columns and unused_titles:
        raise RecrepError(
            f"{location}: has no column text. Rename the one that has it, or remove {', '.join(unused_titles)}."
        )


def _iterate_rows(
    path: Path, lines: list[str], header: _Header, resolver: PathResolver
) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each row that is neither empty nor a repeated header."""
    line_index = header.line_index + 1
    while line_index < len(lines):
        location = f"{path}:{line_index + 1}"
        cells, line_count = _read_record(lines, line_index, header, resolver, location)
        line_index += line_count
        if "".join(cells).strip() and [cell.strip("\ufeff").strip() for cell in cells] != header.titles:
            yield location, cells


def _read_record(
    lines: list[str], line_index: int, header: _Header, resolver: PathResolver, location: str
) -> tuple[list[str], int]:
    """Return the cells of the row that starts at `line_index`, and the number of lines that it takes.

    TSV files such as Common Voice's do not escape quotes, so a quote that opens no valid cell is text.
    """

    def iterate_record_lines() -> Iterator[str]:
        yield lines[line_index]
        for index in range(line_index + 1, len(lines)):
            if resolver.names_recording(header.get_cell(lines[index].split(header.delimiter), "path")):
                return  # A quoted cell may span lines, but must not swallow the next row.
            yield lines[index]

    reader = csv.reader(iterate_record_lines(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error as error:
        if header.delimiter in "\t|":
            return lines[line_index].rstrip("\n").split(header.delimiter), 1
        raise RecrepError(
            f"{location}: {error}. A cell that starts with a quote must end with one, and double those within it."
        ) from None


def _check_cell_count(cells: list[str], header: _Header, is_padded: bool, location: str) -> None:
    """Raise an error if a delimiter within the text has shifted the cells that follow it."""
    column_count = len(header.titles)
    is_shifted = bool("".join(cells[column_count:]).strip())
    if "text" in header.columns:
        next_position = header.columns["text"].position + 1
        if len(cells) > column_count and not is_padded:
            is_shifted |= bool("".join(cells[next_position:]).strip())
        if next_position < min(column_count, len(cells)) and not header.titles[next_position]:
            is_shifted |= bool(cells[next_position].strip())
    if is_shifted:
        raise RecrepError(
            f"{location}: has more cells than the header. Put quotes around text with {header.delimiter!r} in it."
        )


def _parse_row(cells: list[str], header: _Header, location: str) -> TranscriptEntry:
    if not header.get_cell(cells, "path"):
        raise RecrepError(f"{location}: has no path.")
    seconds = {
        field: _parse_seconds(cell, header.columns[field].seconds_per_unit, location)
        for field in _TIME_FIELDS
        if (cell := header.get_cell(cells, field))
    }
    start = seconds.get("start", 0.0)
    end = seconds.get("end", start + seconds.get("duration", math.inf))
    text = header.get_cell(cells, "text")
    speaker = header.get_cell(cells, "speaker")
    return TranscriptEntry(text, location, speaker, (start, end) if seconds else None, SpeakerSource.LISTING)


def _parse_seconds(cell: str, seconds_per_unit: float, location: str) -> float:
    match = _TIME.fullmatch(cell.replace(",", "."))
    if match is None:
        raise RecrepError(f"{location}: {cell!r} is no time. Write seconds, as 61.5, or 0:01:01.5.")
    hours, minutes, seconds = (float(group or 0) for group in match.groups())
    if ":" in cell:
        return 3600 * hours + 60 * minutes + seconds
    return seconds * seconds_per_unit
