"""The demo corpus: an artificial language, spoken by synthetic voices."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recrep.audio.reader import encode_wav
from recrep.corpora.corpus import Corpus, find_root, select_utterances
from recrep.corpora.voice import RATE, SHIFT, SILENCE, Voice, synthesise_speech
from recrep.errors import RecrepError
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.ctm import Alignments, read_ctm
from recrep.io.table import read_table, write_table
from recrep.io.text import read_lines, write_lines
from recrep.runtime.process_pool import map_in_processes
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

SPEAKERS = {"train": range(1, 13), "dev": range(13, 15), "test": range(15, 17)}
# Spelled one letter to a phone. Words share syllables, as sentencepiece units need.
_STEMS = ("ba", "dile", "fu", "kami", "lo", "mesu", "nik", "pol", "sa", "tuna", "xe", "zibo")
WORDS = [stem + ending for stem in _STEMS for ending in ("", "ta", "mos")]


class _SpeakerJob(NamedTuple):
    directory: Path
    speaker_number: int
    num_utterances: int


def synthesise(out: StrPath, utterances: int = 40, nj: int | None = None) -> None:
    """Write the demo corpus to `out/corpus`, with `utterances` for each speaker, in `nj` processes.

    The result is deterministic.
    """
    with stage_output(Path(out), ArtifactType.CORPUS, ("corpus",)) as staging_directory:
        root = staging_directory / "corpus"
        for set_name, speakers in SPEAKERS.items():
            (root / set_name).mkdir(parents=True)
            jobs = [_SpeakerJob(root / set_name, number, utterances) for number in speakers]
            results = list(map_in_processes(_synthesise_speaker, jobs, nj))
            write_table(root / set_name / "text", {key: line for text, _ in results for key, line in text.items()})
            write_lines(root / set_name / "phones.ctm", (line for _, ctm in results for line in ctm))
        write_table(root / "lexicon.txt", {word: " ".join(word) for word in WORDS})
    log.info("%s: %d synthetic utterances", Path(out, "corpus"), utterances * sum(map(len, SPEAKERS.values())))


def _synthesise_speaker(job: _SpeakerJob) -> tuple[dict[str, str], list[str]]:
    """Write one speaker's audio and articulator tracks. Return the transcripts by id, and the CTM lines."""
    rng = np.random.default_rng(job.speaker_number)
    voice = Voice.draw_random(rng)
    text = {}
    ctm = []
    for number in range(1, job.num_utterances + 1):
        utterance_id = f"s{job.speaker_number:02}-{number:04}"
        words = rng.choice(WORDS, rng.integers(2, 6)).tolist()
        phones = [SILENCE]
        for position, word in enumerate(words, 1):
            phones += [*word, SILENCE] if position == len(words) or rng.random() < 0.2 else word
        speech = synthesise_speech(phones, voice, rng)
        (job.directory / f"{utterance_id}.wav").write_bytes(encode_wav(speech.samples, RATE))
        np.save(job.directory / f"{utterance_id}.npy", speech.tracks.astype(np.float32))
        text[utterance_id] = " ".join(words)
        seconds = np.array(speech.durations) * SHIFT / RATE
        starts = seconds.cumsum() - seconds
        ctm += [
            f"{utterance_id} 1 {start:.2f} {duration:.2f} {phone}"
            for start, duration, phone in zip(starts, seconds, phones, strict=True)
        ]
    return text, ctm


def read(source: Path) -> Corpus:
    """Return `train`, `dev`, `test`, `few` (one training speaker) and `view` (articulator tracks), and the lexicon."""
    root = find_root(source, "train/phones.ctm")
    sets = {}
    for set_name in SPEAKERS:
        text = read_table(root / set_name / "text")
        if invalid_ids := [utterance for utterance in text if "/" in utterance]:
            raise RecrepError(f"{text.get_location(invalid_ids[0])}: an id names its files, so it cannot hold a slash.")
        sets[set_name] = {
            "text": text,
            "wav.scp": {utterance: str(root / set_name / f"{utterance}.wav") for utterance in text},
            "utt2spk": {utterance: utterance.partition("-")[0] for utterance in text},
        }
    speakers = sets["train"]["utt2spk"]
    first_speaker = min(speakers.values(), default=None)
    sets["few"] = select_utterances(
        sets["train"], [key for key, speaker in speakers.items() if speaker == first_speaker]
    )
    sets["view"] = {"utt2spk": speakers | sets["dev"]["utt2spk"]}
    tracks = {
        key: _load_tracks(root / set_name / f"{key}.npy")
        for set_name in ("train", "dev")
        for key in sets[set_name]["utt2spk"]
    }
    return Corpus(sets, [line for _, line in read_lines(root / "lexicon.txt")], {"view": tracks})


def _load_tracks(path: Path) -> FloatArray:
    try:
        return np.array(np.lib.format.open_memmap(path, "r"))  # Mapping checks the header against the size.
    except Exception:  # numpy reads the header as Python, which can fail in many ways.
        raise RecrepError(f"{path}: missing or damaged. Synthesise the corpus again.") from None


def alignments(source: Path) -> dict[str, Alignments]:
    """Return the phone segments of `train`, `dev` and `test`."""
    root = find_root(source, "train/phones.ctm")
    return {name: read_ctm(root / name / "phones.ctm") for name in SPEAKERS}
