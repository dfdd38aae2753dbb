"""What a recogniser contributes to the index: a cost for each symbol at each step, and word posteriors."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from recrep.data.phones import PhoneSet, Pronouncer
from recrep.io.lexicon import Pronunciations
from recrep.types import FloatArray

# The columns of a cost matrix are GAP, the symbols in the order of their `PhoneSet` ids, BLANK, START and END.
GAP = 0  # Silence, or the space between words.
BLANK = -3  # CTC's blank.
START = -2  # The cost of a word starting at the step.
END = -1  # The cost of a word ending with the step.
COST_UNITS_PER_NAT = 16
MAX_SYMBOL_COST = 8.0  # Nats. It is also the cost of one inserted or substituted step.
MAX_BOUNDARY_COST = 3.0
_BOUNDARY_EXPONENT = 0.6  # Hypotheses are overconfident about the boundaries of words that they got wrong.
# `start` and `end` are steps, and `is_best` marks the words of the best hypothesis.
WORD_RECORD = np.dtype([("word", "<i4"), ("start", "<i4"), ("end", "<i4"), ("posterior", "<f4"), ("is_best", "?")])


class Alphabet(msgspec.Struct):
    """The phones or letters that a recogniser scores, and the arguments of the `Pronouncer` that maps words to them."""

    symbols: list[str]
    lexicon: Pronunciations = {}
    words_are_phones: bool = False
    names_letters: bool = False

    @property
    def num_columns(self) -> int:
        """The number of columns of a cost matrix."""
        return 1 + len(self.symbols) - BLANK

    def create_phone_set(self) -> PhoneSet:
        """Return the phone set whose ids are the columns of a cost matrix."""
        return PhoneSet(self.symbols, Pronouncer(self.lexicon, self.words_are_phones, names_letters=self.names_letters))


class WordPosterior(NamedTuple):
    """A word that some hypothesis has from `start_frame` up to `end_frame`."""

    word: str
    start_frame: int
    end_frame: int
    posterior: float
    is_best: bool  # Whether it is in the best hypothesis.

    def convert_to_steps(self, frames_per_step: int, num_steps: int) -> tuple[int, int]:
        """Return the nearest non-empty, half-open interval of steps within an utterance of `num_steps`."""
        start = min(round(self.start_frame / frames_per_step), num_steps - 1)
        return start, min(max(round(self.end_frame / frames_per_step), start + 1), num_steps)


class UtteranceScores(NamedTuple):
    """A recogniser's output for one utterance."""

    utterance_id: str
    posteriors: FloatArray  # (num_frames, num_symbols + 2): the columns GAP, the symbols and BLANK.
    words: list[WordPosterior]


class TranscriptScores(NamedTuple):
    """The result of `Task.compute_transcript_scores`."""

    alphabet: Alphabet
    utterances: Iterable[UtteranceScores]  # Lazily, and in any order.


def average_frames(values: FloatArray, frames_per_step: int) -> FloatArray:
    """Return the means (num_steps, D) of consecutive groups of rows of `values` (num_frames, D)."""
    first_frames = np.arange(0, len(values), frames_per_step)
    frame_counts = np.diff(first_frames, append=len(values)).astype(np.float32)
    means: FloatArray = np.add.reduceat(values, first_frames) / frame_counts[:, None]
    return means


def compute_costs(posteriors: FloatArray, words: Sequence[WordPosterior], frames_per_step: int) -> NDArray[Any]:
    """Return the uint8 cost matrix (num_steps, num_symbols + 4) of the fields of an `UtteranceScores`.

    A symbol's cost is its negative log posterior, relative to that of the step's most probable symbol.
    """
    step_posteriors = average_frames(posteriors, frames_per_step)
    num_steps = len(step_posteriors)
    ratios = step_posteriors / step_posteriors.max(axis=1, keepdims=True).clip(min=1e-10)
    boundary_probs = np.zeros((num_steps, 2), np.float32)
    for word in words:
        start, end = word.convert_to_steps(frames_per_step, num_steps)
        # A boundary may be off by one step.
        boundary_probs[max(start - 1, 0) : start + 2, 0] += word.posterior
        boundary_probs[max(end - 2, 0) : end + 1, 1] += word.posterior
    boundary_probs **= _BOUNDARY_EXPONENT
    probs = np.hstack([ratios.clip(np.exp(-MAX_SYMBOL_COST), 1), boundary_probs.clip(np.exp(-MAX_BOUNDARY_COST), 1)])
    costs: NDArray[Any] = np.rint(-COST_UNITS_PER_NAT * np.log(probs)).astype(np.uint8)
    return costs
