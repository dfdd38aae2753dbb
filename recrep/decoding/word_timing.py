"""Word times and confidences from the token steps of a CTC hypothesis."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from recrep.decoding.ctc_decoder import Hypothesis
from recrep.types import FloatArray

# CTC emits a token at a single step of its duration, so a word is extended by up to this many frames on each side.
_MAX_PADDING_FRAMES = 20


class WordFrames(NamedTuple):
    """A word `label` from frame `start` up to frame `end`, with a `confidence` between 0 and 1."""

    start: int
    end: int
    label: str
    confidence: float


def compute_word_frames(
    hypothesis: Hypothesis, log_probs: FloatArray, stride: float, start: int, end: int, offset: float = 0
) -> Iterator[WordFrames]:
    """Yield the words of `hypothesis`, within the frames from `start` to `end`.

    Step i of `log_probs` (num_steps, num_tokens) is at frame `offset` + i × `stride`. The confidence of a word is the
    product of the highest probability of each of its tokens, unless the hypothesis has confidences of its own.
    """
    if hypothesis.confidences:
        for word, bounds, confidence in zip(hypothesis.words, hypothesis.frames, hypothesis.confidences, strict=True):
            yield WordFrames(*bounds, word, confidence)
        return
    token_log_probs = []
    step_ranges = pairwise([*hypothesis.steps, len(log_probs)])
    for token, (step, next_step) in zip(hypothesis.tokens, step_ranges, strict=True):
        token_log_probs.append(log_probs[step : max(next_step, step + 1), token].max())
    frames = hypothesis.frames or _estimate_word_boundaries(hypothesis, stride, start, end, offset)
    for word, span, (start_frame, end_frame) in zip(hypothesis.words, hypothesis.spans, frames, strict=True):
        confidence = math.exp(sum(token_log_probs[index] for index in span))
        yield WordFrames(start_frame, end_frame, word, confidence)


def _estimate_word_boundaries(
    hypothesis: Hypothesis, stride: float, start: int, end: int, offset: float
) -> list[tuple[int, int]]:
    """Pad the frames from each word's first token to its last, at most halfway to the adjacent words."""
    token_extents = []
    for span in hypothesis.spans:
        start_frame = round(offset + hypothesis.steps[span[0]] * stride)
        end_frame = round(offset + (hypothesis.steps[span[-1]] + 1) * stride)
        token_extents.append((start_frame, end_frame))
    limits = [start, *((previous[1] + following[0]) // 2 for previous, following in pairwise(token_extents)), end]
    return [
        (max(start_frame - _MAX_PADDING_FRAMES, limits[index]), min(end_frame + _MAX_PADDING_FRAMES, limits[index + 1]))
        for index, (start_frame, end_frame) in enumerate(token_extents)
    ]
