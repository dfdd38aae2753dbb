"""Augmentation that replaces words by other words of the same speaker."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from recrep.types import IntArray


class SpliceSegment(NamedTuple):
    """A segment of an utterance. Its bounds are fractions of the length, and so hold at any speed."""

    utterance_id: str
    start: float
    end: float
    word: str | None  # None for a pause.

    def get_rows(self, num_frames: int) -> slice:
        """Return the segment's frames in a copy of the utterance that has `num_frames`."""
        return slice(round(self.start * num_frames), round(self.end * num_frames))


def list_segments(utterance_id: str, word_indices: IntArray, words: Sequence[str]) -> list[SpliceSegment]:
    """Return the words and pauses of an utterance. `word_indices` has each frame's index into `words`, or -1."""
    boundaries = np.flatnonzero(np.diff(word_indices, prepend=-2, append=-2)).tolist()
    segments = []
    for start, end in pairwise(boundaries):
        word = words[word_indices[start]] if word_indices[start] >= 0 else None
        segments.append(SpliceSegment(utterance_id, start / len(word_indices), end / len(word_indices), word))
    return segments


class WordSplicer:
    """Draws new word sequences, which keeps a network from memorising those of a small training set."""

    def __init__(self, segments: Mapping[str, Sequence[SpliceSegment]], utt2spk: Mapping[str, str]) -> None:
        """`segments` has the words and pauses of each aligned utterance."""
        self._utt2spk = utt2spk
        self._utterance_segments = segments
        self._speaker_words: dict[str, list[SpliceSegment]] = defaultdict(list)
        for utterance_id in segments:
            self._speaker_words[utt2spk[utterance_id]] += filter(attrgetter("word"), segments[utterance_id])

    def draw_segments(self, utterance_id: str, probability: float, rng: np.random.Generator) -> list[SpliceSegment]:
        """Return the utterance's segments, each word replaced with `probability`; none if it was not aligned."""
        candidates = self._speaker_words[self._utt2spk[utterance_id]]
        return [
            candidates[rng.integers(len(candidates))] if segment.word and rng.random() < probability else segment
            for segment in self._utterance_segments.get(utterance_id, [])
        ]
