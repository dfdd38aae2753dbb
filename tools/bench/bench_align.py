"""Training an aligner and aligning, in CPU seconds, against `mfa train` of the Montreal Forced Aligner.

The corpus has a directory for each speaker, with a .lab or .txt file beside each WAV file. Both aligners use the
lexicon.txt in it or beside it, and otherwise letters.
"""

import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import peers
import soundfile
from timing import Row, measure_cpu_seconds

import recrep
from recrep.datadir.directory import DataDir
from recrep.io.text import read_text, write_lines

WIDE_BEAM_OPTIONS = ("--beam", 100, "--retry_beam", 400)  # Its default beam leaves some files unaligned.
_LARGE_SECONDS = 1800
_LARGE_TIME_FACTOR = 5  # On a large corpus, the peer is stopped at this multiple of recrep's time.


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. The TextGrids of both aligners are written into `work_directory`."""
    mfa = Path(peers.find_program("mfa"))
    corpus = _synthesise_corpus(work_directory) if corpus is None else corpus.resolve()
    lexicon = _find_lexicon(corpus, work_directory)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    model = work_directory / "model"
    commands = (
        ["train", "--nj", 1, "--set", "task=aligner", "--lexicon", lexicon, corpus, model],
        ["align", "--nj", 1, model, corpus, work_directory / "recrep"],
    )
    recrep_s = sum(measure_cpu_seconds([sys.executable, "-m", "recrep", *command], environment) for command in commands)

    is_large = sum(soundfile.info(path).duration for path in corpus.rglob("*.wav")) > _LARGE_SECONDS
    limit = _LARGE_TIME_FACTOR * recrep_s if is_large else math.inf
    environment["PATH"] = f"{mfa.parent}{os.pathsep}{os.environ['PATH']}"
    environment["MFA_ROOT_DIR"] = str(work_directory / "mfa")
    size = "large" if is_large else "small"
    arguments = ["--no_use_postgres", "--clean", "-j", 1, corpus, lexicon, work_directory / "mfa_model.zip"]
    command = [mfa, "train", *arguments, "--output_directory", work_directory / "default_beam"]
    training_s = measure_cpu_seconds(command, environment, limit)
    if training_s >= limit:
        yield Row("default beam, stopped unfinished", size, "MFA", recrep_s, training_s)
        return
    yield Row("default beam", size, "MFA", recrep_s, training_s)
    command = [mfa, "align", *arguments, work_directory / "wide_beam", *WIDE_BEAM_OPTIONS]
    yield Row(
        "aligned again with beam 100", size, "MFA", recrep_s, training_s + measure_cpu_seconds(command, environment)
    )


def _synthesise_corpus(work_directory: Path) -> Path:
    recrep.synthesise(work_directory / "downloads")
    recrep.prepare("demo", work_directory / "downloads", work_directory / "data")
    tables = DataDir(work_directory / "data/train").tables
    for utterance_id, speaker_id in tables["utt2spk"].items():
        speaker_directory = work_directory / "corpus" / speaker_id
        speaker_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(tables["wav.scp"][utterance_id], speaker_directory / f"{utterance_id}.wav")
        write_lines(speaker_directory / f"{utterance_id}.lab", [tables["text"][utterance_id]])
    return work_directory / "corpus"


def _find_lexicon(corpus: Path, work_directory: Path) -> Path:
    """Return the corpus's lexicon, or else write one that spells each word."""
    for directory in (corpus, corpus.parent):
        if (directory / "lexicon.txt").is_file():
            return directory / "lexicon.txt"
    transcripts = [*corpus.rglob("*.lab"), *corpus.rglob("*.txt")]
    words = sorted({word for path in transcripts for word in read_text(path).lower().split()})
    write_lines(path := work_directory / "lexicon.txt", (f"{word}\t{' '.join(word)}" for word in words))
    return path
