"""Rescoring of a word sequence by the forced alignment of its phone states with the network's frame labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recrep.data.phones import PhoneSet, Pronouncer
from recrep.hmm.label_alignment import align_labels
from recrep.io.lexicon import Pronunciations
from recrep.types import FloatArray

MAX_FRAMES = 6000  # The time and memory of an alignment grow with the square of the length.


class ForcedAlignment(NamedTuple):
    """The best path of a word sequence through the frame labels.

    Attributes:
        score: Its log-probability, in nats.
        frames: The first frame of each word, and the frame after its last.
    """

    score: float
    frames: list[tuple[int, int]]


class Rescorer:
    """Aligns word sequences with frame labels over `phones`. The other arguments are those of `Pronouncer`."""

    def __init__(self, phones: Sequence[str], lexicon: Pronunciations, words_are_phones: bool) -> None:
        self._phone_set = PhoneSet(phones, Pronouncer(lexicon, words_are_phones, names_letters=True))

    def align_words(self, words: Sequence[str], log_probs: FloatArray) -> ForcedAlignment | None:
        """Align `words` with `log_probs` of shape (num_frames, num_labels).

        Return None if a word needs a phone that the model lacks, or if there are fewer frames than HMM states or more
        than MAX_FRAMES.
        """
        transcript = self._phone_set.encode_words(words)
        if transcript is None or len(log_probs) > MAX_FRAMES:
            return None
        alignment = align_labels(transcript, log_probs)
        if alignment is None:
            return None
        speech_frames = np.flatnonzero(alignment.word_indices >= 0)
        word_offsets = np.searchsorted(alignment.word_indices[speech_frames], np.arange(len(words) + 1))
        start_frames = speech_frames[word_offsets[:-1]]
        end_frames = speech_frames[word_offsets[1:] - 1] + 1
        score = log_probs[np.arange(len(log_probs)), alignment.labels].sum()
        return ForcedAlignment(float(score), list(zip(start_frames.tolist(), end_frames.tolist(), strict=True)))
