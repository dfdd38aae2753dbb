"""The audio, text and data directories that benchmarks run on."""

import random
from collections.abc import Sequence
from itertools import accumulate, cycle
from pathlib import Path

import soundfile

import recrep
from recrep.datadir.directory import write_tables

SMALL_UTTERANCE_COUNT = 10


def list_wav_files(corpus: Path | None, work_directory: Path, utterances: int = 400) -> list[Path]:
    """Return the WAV files of `corpus`, or else synthesise the demo corpus with `utterances` for each speaker."""
    if corpus is None:
        corpus = work_directory / "synthetic"
        recrep.synthesise(corpus, utterances)
    files = sorted(corpus.resolve().rglob("[!.]*.[wW][aA][vV]"))
    if not files:
        raise recrep.RecrepError(f"{corpus}: holds no WAV file.")
    return files


def select_by_duration(files: Sequence[Path], hours: float) -> list[Path]:
    """Return the first `files`, repeated if necessary, that last `hours` in total."""
    selected_files = []
    remaining_seconds = 3600 * hours
    candidates = cycle(files)
    while remaining_seconds > 0:
        selected_files.append(next(candidates))
        remaining_seconds -= soundfile.info(selected_files[-1]).duration
    return selected_files


def generate_sentences(count: int, mean_length: int, seed: int = 0) -> list[list[str]]:
    """Return `count` sentences of about `mean_length` words, from a Zipf distribution over 5000 words."""
    rng = random.Random(seed)
    vocabulary_rng = random.Random(0)
    vocabulary = [
        "".join(vocabulary_rng.choices("abcdefghijklmnopqrstuvwxyz", k=vocabulary_rng.randint(2, 7)))
        for _ in range(5000)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    return [
        rng.choices(vocabulary, cum_weights=weights, k=rng.randint(mean_length // 2, 3 * mean_length // 2))
        for _ in range(count)
    ]


def write_data_directory(directory: Path, files: Sequence[Path]) -> Path:
    """Write a data directory of `files`, with one speaker for each 200 files and random transcripts."""
    utterance_ids = [f"s{index // 200:05}-{index:08}" for index in range(len(files))]
    directory.mkdir()
    tables = {
        "wav.scp": dict(zip(utterance_ids, map(str, files), strict=True)),
        "utt2spk": {key: key[:6] for key in utterance_ids},
        "text": dict(zip(utterance_ids, map(" ".join, generate_sentences(len(utterance_ids), 4)), strict=True)),
    }
    write_tables(directory, tables)
    return directory
