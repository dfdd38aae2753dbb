"""SubRip (.srt) and WebVTT (.vtt) subtitles."""

import html
import re
from pathlib import Path

from recrep.errors import RecrepError
from recrep.importer.transcript_entry import TranscriptEntry
from recrep.io.text import read_text

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_TIMESTAMP = r"(?:([0-9]+):)?([0-9]{1,2}):([0-9]{1,2}(?:[.,][0-9]+)?)"
_TIMING = re.compile(rf"{_TIMESTAMP}\s*-->\s*{_TIMESTAMP}(?:\s.*)?")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
# Other text in angle brackets, such as <unk>, belongs to the transcript.
_MARKUP = re.compile(r"</?(?:[ibucv]|font|lang|ruby)(?:[ .][^<>]*)?>|<rt>.*?</rt>|<[0-9:.]+>|\{\\[^{}]*\}", re.I)
_WEBVTT_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")


def read_subtitles(path: Path, encoding: str) -> list[TranscriptEntry]:
    """Return an entry for each cue with text, without its markup. A WebVTT voice tag names the speaker."""
    lines = [line.lstrip("\ufeff").strip() for line in re.split(r"\r\n?|\n", read_text(path, encoding))]
    is_webvtt = path.suffix.lower() == ".vtt"
    cues: list[tuple[str, tuple[float, float], list[str]]] = []
    is_in_cue = False
    for index, line in enumerate(lines):
        location = f"{path}:{index + 1}"
        starts_block = index == 0 or not lines[index - 1]
        precedes_timing = index + 1 < len(lines) and "-->" in lines[index + 1]
        is_identifier = precedes_timing and (starts_block or line.isdecimal())
        if "-->" in line:
            cues.append((location, _parse_timing(line, location), []))
            is_in_cue = True
        elif is_webvtt and starts_block and _WEBVTT_BLOCK.match(line):
            is_in_cue = False
        elif is_in_cue and not is_identifier:
            cues[-1][2].append(line)
    if not cues and not is_webvtt and any(lines):
        raise RecrepError(f"{path}: has no subtitle. Expected lines such as 00:00:01,500 --> 00:00:03,000.")

    entries = []
    for location, times, cue_lines in cues:
        payload = " ".join(cue_lines)
        voices = set(_VOICE.findall(payload))
        text = _MARKUP.sub("", payload).strip()
        if text:
            speaker = voices.pop().strip() if len(voices) == 1 else ""
            entries.append(TranscriptEntry(html.unescape(text) if is_webvtt else text, location, speaker, times))
    return entries


def _parse_timing(line: str, location: str) -> tuple[float, float]:
    match = _TIMING.fullmatch(line)
    if match is None:
        raise RecrepError(f"{location}: expected times such as 00:00:01,500 --> 00:00:03,000, got {line!r}.")
    values = [float((group or "0").replace(",", ".")) for group in match.groups()]
    start = 3600 * values[0] + 60 * values[1] + values[2]
    end = 3600 * values[3] + 60 * values[4] + values[5]
    return start, end
