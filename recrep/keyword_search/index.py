"""The index of a corpus: its files, and the conversion of its steps to times in the recordings.

A step is a group of frames. The steps of all utterances are concatenated, and the arrays are memory-mapped.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from recrep.errors import RecrepError
from recrep.io.atomic_output import is_finished
from recrep.io.records import Record, load_record
from recrep.keyword_search.transcript_scores import WORD_RECORD, Alphabet

INDEX_DIRECTORY = "index"
RECORD_FILE = "index.json"
COSTS_FILE = "costs.npy"
WORDS_FILE = "words.npy"
VECTORS_FILE = "vectors.npy"
EXAMPLE_ENCODER_FILE = "example_encoder.safetensors"
AUDIO_DIRECTORY = "audio"
INDEX_FILES = (RECORD_FILE, COSTS_FILE, WORDS_FILE, VECTORS_FILE, EXAMPLE_ENCODER_FILE, AUDIO_DIRECTORY)


class IndexedUtterance(msgspec.Struct, array_like=True):
    """The position of an utterance in its recording, in seconds, and its length in the index."""

    recording_id: str
    start: float
    end: float
    num_steps: Annotated[int, msgspec.Meta(ge=1)]


class IndexRecord(Record, kw_only=True):
    """The content of index.json."""

    key: str  # The result of `compute_index_key`.
    frames_per_step: Annotated[int, msgspec.Meta(ge=1)]
    frame_shift: Annotated[float, msgspec.Meta(gt=0)]  # Seconds.
    utterances: list[IndexedUtterance]
    audio_paths: dict[str, str]  # By recording id: a file that browsers play, absolute or relative to the index.
    skipped_utterances: dict[str, str]
    alphabet: Alphabet | None = None  # None unless the model is a recogniser.
    vocabulary: list[str] = []  # The words of words.npy, by id.


class Hit(NamedTuple):
    """An occurrence of `query` from `start` to `end` seconds of `recording`. A higher `score` is better."""

    query: str
    recording: str
    start: float
    end: float
    score: float


class SearchIndex:
    """The index in `directory`, whose index.json holds `record`.

    Attributes:
        offsets: The first step of each utterance, and the total number of steps.
        vectors: The int8 vectors (num_steps, dim) that spoken examples are compared with.
        costs: With a recogniser, the matrices of `compute_costs`.
        words: With a recogniser, WORD_RECORD records, sorted by their start.
    """

    def __init__(self, directory: Path, record: IndexRecord) -> None:
        self.directory = directory
        self.record = record
        self.offsets = compute_offsets(record.utterances)
        num_steps = int(self.offsets[-1])
        self.vectors = self._load_array(VECTORS_FILE, np.int8, 2)
        # The kernels do not check bounds.
        self._check_condition(len(self.vectors) == num_steps, VECTORS_FILE)
        self.words = np.zeros(0, WORD_RECORD)
        if record.alphabet is not None:
            self.costs = self._load_array(COSTS_FILE, np.uint8, 2)
            self._check_condition(self.costs.shape == (num_steps, record.alphabet.num_columns), COSTS_FILE)
            self.words = self._load_array(WORDS_FILE, WORD_RECORD, 1)
            self._check_condition(bool((self.words["word"] < len(record.vocabulary)).all()), WORDS_FILE)

    def find_utterances(self, steps: NDArray[Any]) -> NDArray[Any]:
        """Return the index in `record.utterances` of the utterance of each of `steps`."""
        return np.searchsorted(self.offsets, steps, "right") - 1

    def iterate_hits(self, query: str, starts: NDArray[Any], ends: NDArray[Any], scores: NDArray[Any]) -> Iterator[Hit]:
        """Yield the matches of `query` from the steps `starts` up to `ends`, with times in their recordings."""
        utterance_indices = self.find_utterances(starts)
        step_seconds = self.record.frames_per_step * self.record.frame_shift
        times = (np.column_stack([starts, ends]) - self.offsets[utterance_indices, None]) * step_seconds
        for index, (start, end), score in zip(utterance_indices.tolist(), times.tolist(), scores.tolist(), strict=True):
            utterance = self.record.utterances[index]
            start = round(utterance.start + start, 3)
            end = round(min(utterance.start + end, utterance.end), 3)
            yield Hit(query, utterance.recording_id, start, end, round(score, 3))

    def _load_array(self, name: str, dtype: Any, ndim: int) -> NDArray[Any]:
        array = None
        with suppress(ValueError, EOFError):
            array = np.asarray(np.load(self.directory / name, mmap_mode="r"))
        self._check_condition(array is not None and array.dtype == dtype and array.ndim == ndim, name)
        assert array is not None
        return array

    def _check_condition(self, is_valid: bool, name: str) -> None:
        if not is_valid:
            raise build_damage_error(self.directory / name)


def build_damage_error(path: Path) -> RecrepError:
    """Return the error for the damaged index file at `path`."""
    return RecrepError(f"{path}: damaged. Delete {path.parent}, and run the command again to rebuild it.")


def compute_offsets(utterances: list[IndexedUtterance]) -> NDArray[Any]:
    """Return the first step of each of `utterances`, followed by the total number of steps."""
    return np.cumsum([0, *(utterance.num_steps for utterance in utterances)], dtype=np.int64)


def open_index(directory: Path, key: str) -> SearchIndex | None:
    """Return the index in `directory` if it is complete and was built for `key`; otherwise None."""
    if not is_finished(directory):
        return None
    record = load_record(directory / RECORD_FILE, IndexRecord)
    return SearchIndex(directory, record) if record.key == key else None
