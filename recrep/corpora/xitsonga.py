"""NCHLT Xitsonga: the ZeroSpeech 2015 subset, cut to its speech intervals. It is one set, `all`."""

import logging
from pathlib import Path

from recrep.corpora.corpus import Corpus, parse_timed_lines
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.ctm import Alignments, Segment
from recrep.io.walk import walk_files

log = logging.getLogger(__name__)

_INTERVALS_FILE, _PHONES_FILE = "xitsonga_vad.txt", "xitsonga.phn"


def read(source: Path) -> Corpus:
    """Return the set `all`, with one speech interval of each recording and no transcripts."""
    files = {path.name: path for path in walk_files(source)}
    if _INTERVALS_FILE not in files:
        raise RecrepError(f"{source}: holds no {_INTERVALS_FILE}. Put ZeroSpeech 2015's list beside the audio.")
    errors = ErrorCollector()
    audio_paths = {}
    speakers = {}
    segments = {}
    for location, (recording_id, *_), start, end in parse_timed_lines(files[_INTERVALS_FILE], "recording start end"):
        if f"{recording_id}.wav" not in files:
            errors.add_message(f"{location}: {recording_id}.wav is not in {source}.")
        elif recording_id in audio_paths:
            errors.add_message(f"{location}: {recording_id} is listed twice.")
        else:
            audio_paths[recording_id] = str(files[f"{recording_id}.wav"])
            segments[recording_id] = f"{recording_id} {start} {end}"
            speakers[recording_id] = recording_id.rpartition("_")[0]
    errors.raise_if_any()
    return Corpus({"all": {"wav.scp": audio_paths, "utt2spk": speakers, "segments": segments}})


def alignments(source: Path) -> dict[str, Alignments]:
    """Return the phone segments of `all`, or nothing if `source` lacks them."""
    files = {path.name: path for path in walk_files(source)}
    if _PHONES_FILE not in files:
        log.warning("%s: has no %s, so units cannot be scored", source, _PHONES_FILE)
        return {}
    recording_ids = read(source).sets["all"]["segments"]
    phones: Alignments = {}
    for _, (recording_id, phone), start, end in parse_timed_lines(files[_PHONES_FILE], "recording start end phone"):
        if recording_id in recording_ids:
            phones.setdefault(recording_id, []).append(Segment(start, end, phone))
    return {"all": phones}
