"""The file `lines`: transcripts without times. Each line has a recording id and some words, in spoken order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from recrep.io.text import read_lines, split_words, write_lines

LINES_FILE = "lines"
ORIGINAL_LINES_FILE = "lines_original"  # The same lines as the user wrote them, before normalization.


class TranscriptLine(NamedTuple):
    """One line of a recording's transcript."""

    words: list[str]
    location: str  # `path:line`, for messages.


def read_transcript_lines(directory: Path, file_name: str = LINES_FILE) -> dict[str, list[TranscriptLine]]:
    """Return the non-empty lines of each recording in the file `file_name` of `directory`."""
    path = directory / file_name
    lines_by_recording = defaultdict(list)
    for line_number, line in read_lines(path):
        recording_id, *transcript = line.split(maxsplit=1)
        if transcript:
            words = split_words(transcript[0])
            lines_by_recording[recording_id].append(TranscriptLine(words, f"{path}:{line_number}"))
    return dict(lines_by_recording)


def write_transcript_lines(directory: Path, lines: Mapping[str, Sequence[str]], file_name: str = LINES_FILE) -> None:
    """Write the `lines` of each recording to the file `file_name` of `directory`, unless there are none."""
    rows = [f"{recording_id} {line}" for recording_id in sorted(lines) for line in lines[recording_id]]
    if rows:
        write_lines(directory / file_name, rows)
