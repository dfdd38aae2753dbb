"""Reads and validates the queries of a search."""

from collections.abc import Sequence
from os import fspath
from pathlib import Path

from recrep.audio.reader import AudioReader
from recrep.data.input_source import Waveform
from recrep.errors import RecrepError
from recrep.io.text import read_lines, split_words
from recrep.types import StrPath

MIN_EXAMPLE_SECONDS = 0.1
MAX_EXAMPLE_SECONDS = 15.0


def list_written_queries(queries: Sequence[str], path: StrPath | None, encoding: str) -> list[str]:
    """Return the distinct `queries` and lines of the text file `path`, in order, in NFC and with single spaces."""
    if not all(map(split_words, queries)):
        raise RecrepError("--query is empty; expected a word or a phrase.")
    lines = []
    if path is not None:
        if not Path(path).exists() or Path(path).is_dir():
            raise RecrepError(f"{path}: no such file. --queries expects a word or phrase on each line of a text file.")
        lines = [line for _, line in read_lines(path, encoding)]
        if not lines:
            raise RecrepError(f"{path}: is empty; expected a word or phrase on each line.")
    for query in queries:
        if any("\ud800" <= character <= "\udfff" for character in query):
            raise RecrepError(f"--query {query!r} is not valid UTF-8.")
    return list(dict.fromkeys(" ".join(split_words(query)) for query in [*queries, *lines]))


def read_example(path: StrPath) -> Waveform:
    """Return the audio of the spoken example at `path`, with its channels mixed."""
    if not Path(path).is_file():
        raise RecrepError(f"{path}: no such file. --example expects a recording of one word or phrase.")
    with AudioReader(fspath(path), may_be_command=False) as audio:
        if not MIN_EXAMPLE_SECONDS <= audio.duration <= MAX_EXAMPLE_SECONDS:
            raise RecrepError(
                f"{path}: lasts {audio.duration:.2f} s, but an example must last from {MIN_EXAMPLE_SECONDS:g} to "
                f"{MAX_EXAMPLE_SECONDS:g} s. Save only the word or phrase."
            )
        samples = audio.read(0, audio.num_samples, None)
    if samples.min() == samples.max():
        raise RecrepError(f"{path}: is silent; expected a recording of one word or phrase.")
    return Waveform(samples, audio.rate)
