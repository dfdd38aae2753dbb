"""CMU's AN4: spelled names, addresses and numbers."""

import re
from pathlib import Path
from typing import NamedTuple

from recrep.corpora.corpus import Corpus, find_root
from recrep.datadir.directory import Tables
from recrep.errors import ErrorCollector
from recrep.io.text import read_lines

_TRANSCRIPT_LINE = re.compile(r"(?P<words>.*)\((?P<prompt>\w+)-(?P<speaker>[fm]\w+)-(?P<microphone>\w+)\)")
_DEV_STRIDE = 8  # One training speaker in this many is held out for dev.


class _Utterance(NamedTuple):
    audio_path: Path
    speaker_id: str
    transcript: str


def read(source: Path) -> Corpus:
    """Return the sets `train`, `dev` and `test`, which share no speaker, and the lexicon."""
    root = find_root(source, "etc/an4_train.transcription")
    errors = ErrorCollector()
    train = _read_set(root, "train", errors)
    test = _read_set(root, "test", errors)
    errors.raise_if_any()
    # mdcs2 may be another session of the speaker mdcs, so both go into the same set.
    utterance_to_person = {key: utterance.speaker_id.rstrip("0123456789") for key, utterance in train.items()}
    people = sorted(set(utterance_to_person.values()))
    held_out = set(people[_DEV_STRIDE // 2 :: _DEV_STRIDE] or people[-1:])
    dev = {key: train.pop(key) for key, person in utterance_to_person.items() if person in held_out}
    lexicon = [re.sub(r"\(\d+\)", "", " ".join(line.split())) for _, line in read_lines(root / "etc/an4.dic")]
    return Corpus({"train": _build_tables(train), "dev": _build_tables(dev), "test": _build_tables(test)}, lexicon)


def _read_set(root: Path, set_name: str, errors: ErrorCollector) -> dict[str, _Utterance]:
    """Return the utterances of the corpus's set `set_name`, by id."""
    stems = {Path(line).name: root / "wav" / line for _, line in read_lines(root / f"etc/an4_{set_name}.fileids")}
    transcript_path = root / f"etc/an4_{set_name}.transcription"
    utterances = {}
    for line_number, line in read_lines(transcript_path):
        match = _TRANSCRIPT_LINE.fullmatch(line)
        if match is None:
            errors.add_message(f"{transcript_path}:{line_number}: expected words, then an id such as (an251-fash-b).")
            continue
        words, prompt, speaker, microphone = match.groups()
        file_id = f"{prompt}-{speaker}-{microphone}"
        stem = stems.pop(file_id, None)
        if stem is None:
            errors.add_message(
                f"{transcript_path}:{line_number}: {file_id} is transcribed twice, or is not in an4_{set_name}.fileids."
            )
        elif audio := next(filter(Path.is_file, map(stem.with_suffix, (".wav", ".sph", ".flac"))), None):
            # The speaker goes first, so that ids sort as Kaldi needs.
            utterances[f"{speaker}-{prompt}-{microphone}"] = _Utterance(audio, speaker, re.sub("</?s>", "", words))
        else:
            errors.add_message(f"{transcript_path}:{line_number}: {stem}.wav is missing.")
    for file_id in stems:
        errors.add_message(f"{transcript_path}: has no line for {file_id}, which an4_{set_name}.fileids lists.")
    return utterances


def _build_tables(utterances: dict[str, _Utterance]) -> Tables:
    return {
        "wav.scp": {key: str(utterance.audio_path) for key, utterance in utterances.items()},
        "utt2spk": {key: utterance.speaker_id for key, utterance in utterances.items()},
        "text": {key: utterance.transcript for key, utterance in utterances.items()},
        "spk2gender": {utterance.speaker_id: utterance.speaker_id[0] for utterance in utterances.values()},
    }
