"""Aligns the lines of one recording: the times of each line and of its words, and a score."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recrep.alignment.ctc_segmentation import align_tokens
from recrep.alignment.emissions import RecordingEmissions
from recrep.alignment.line_viterbi import MAX_TOKEN_PENALTY, TOKEN_REWARD, TokenizedLine, locate_lines
from recrep.data.tokens import BLANK, UNKNOWN, Tokenizer
from recrep.decoding.ctc_decoder import Hypothesis
from recrep.decoding.word_timing import WordFrames, compute_word_frames
from recrep.features.segmentation import FRAMES_PER_SECOND
from recrep.types import IntArray

# A CTC spike lies anywhere within its sound, so a line is extended from its outermost spikes while speech continues.
_MIN_EXTENSION_FRAMES = 5
_MAX_EXTENSION_FRAMES = 40
_MARGIN_FRAMES = 8
_DYNAMIC_RANGE = 5.0  # Frames count as speech up to this many nats below the line's peak energy,
_MIN_ENERGY_ABOVE_NOISE = 0.5  # and from this many nats above the local noise.
_MATCH_MARGIN = 1.5  # Nats per token below the median match of a recording's lines.


class AlignedLine(NamedTuple):
    """A line that was found in its recording. Times are in frames of 10 ms."""

    start: int
    end: int
    score: float
    words: list[WordFrames]


def tokenize_line(words: list[str], tokenizer: Tokenizer) -> TokenizedLine:
    """Tokenise `words` without the symbols that `tokenizer` lacks. A word with no known symbol becomes UNKNOWN."""
    separator = tokenizer.space_ids if tokenizer.unit == "char" else []
    tokens: list[int] = []
    spans = []
    for word in words:
        word_tokens = [token for token in tokenizer.encode([word]) if token != UNKNOWN]
        lacks_pronunciation = bool(tokenizer.lexicon) and word not in tokenizer.lexicon
        if lacks_pronunciation or set(word_tokens) <= set(tokenizer.space_ids):
            word_tokens = [UNKNOWN]
        if tokens:
            tokens += separator
        spans.append(range(len(tokens), len(tokens) + len(word_tokens)))
        tokens += word_tokens
    return TokenizedLine(words, tokens, spans)


def align_lines(emissions: RecordingEmissions, lines: Sequence[TokenizedLine]) -> Iterator[AlignedLine | None]:
    """Yield the alignment of each of `lines`, or None if it was not found. This overwrites the UNKNOWN column."""
    log_probs = emissions.log_probs
    # An unknown word matches any sound, with a lower score than the correct token would get.
    best_token_log_probs = log_probs[:, UNKNOWN:].max(1)
    log_probs[:, UNKNOWN] = np.maximum(best_token_log_probs - TOKEN_REWARD / 2, log_probs[:, BLANK] - TOKEN_REWARD)
    bounds = locate_lines(log_probs, emissions.pauses, lines)
    spike_steps = np.unique(np.r_[np.flatnonzero(log_probs.argmax(1) != BLANK), bounds[bounds >= 0]])
    aligned_lines = {}
    match_scores = {}
    for index, (first_step, last_step) in enumerate(bounds.tolist()):
        if first_step >= 0:
            result = _align_line(emissions, lines[index], first_step, last_step, spike_steps)
            aligned_lines[index], match_scores[index] = result
    # A line can partly match untranscribed speech by chance. The score of a true match depends on the recogniser and
    # the recording, so the threshold is relative to the other lines.
    threshold = np.median(list(match_scores.values()) or 0) - _MATCH_MARGIN
    for index, line in enumerate(lines):
        is_found = index in aligned_lines and (threshold - match_scores[index]) * len(line.tokens) < MAX_TOKEN_PENALTY
        yield aligned_lines[index] if is_found else None


def _align_line(
    emissions: RecordingEmissions, line: TokenizedLine, first_step: int, last_step: int, spike_steps: IntArray
) -> tuple[AlignedLine, float]:
    """Return the line's alignment, and the mean log-probability of its tokens relative to their steps' best."""
    stride = emissions.step_seconds * FRAMES_PER_SECOND
    log_probs = emissions.log_probs[first_step : last_step + 1]
    steps, score = align_tokens(log_probs, line.tokens)
    relative_log_probs = log_probs[steps, line.tokens] - log_probs[steps].max(1)
    match_score = relative_log_probs.clip(min=-MAX_TOKEN_PENALTY).mean()

    start = round(first_step * stride)
    end = round((last_step + 1) * stride)
    log_energy = emissions.log_energy[max(start - _MAX_EXTENSION_FRAMES, 0) : end + _MAX_EXTENSION_FRAMES]
    min_energy = float(np.quantile(log_energy, 0.95)) - _DYNAMIC_RANGE
    start = _extend_boundary(emissions, start, -1, _count_free_steps(spike_steps, first_step, -1) * stride, min_energy)
    end = _extend_boundary(emissions, end, 1, _count_free_steps(spike_steps, last_step, 1) * stride, min_energy)
    hypothesis = Hypothesis(line.words, line.spans, line.tokens, steps)
    words = compute_word_frames(hypothesis, log_probs, stride, start, end, first_step * stride)
    return AlignedLine(start, end, score, list(words)), match_score


def _count_free_steps(spike_steps: IntArray, step: int, direction: int) -> float:
    """Return half the number of steps between `step` and the next spike in `direction`, which is -1 or 1."""
    index = int(np.searchsorted(spike_steps, step)) + direction
    return (abs(spike_steps[index] - step) - 1) / 2 if 0 <= index < len(spike_steps) else np.inf


def _extend_boundary(
    emissions: RecordingEmissions, frame: int, direction: int, max_frames: float, min_energy: float
) -> int:
    """Move the boundary at `frame` in `direction` while speech continues, by at most `max_frames`."""
    if direction > 0:
        window = slice(frame, frame + _MAX_EXTENSION_FRAMES)
    else:
        window = slice(max(frame - _MAX_EXTENSION_FRAMES, 0), frame)
    log_energy = emissions.log_energy[window]
    local_noise = np.quantile(log_energy, 0.3) if len(log_energy) else 0
    threshold = max(min_energy, local_noise + _MIN_ENERGY_ABOVE_NOISE)
    is_speech = (emissions.voice_activity[window] & (log_energy > threshold))[::direction]
    speech_frames = _MIN_EXTENSION_FRAMES + int(np.r_[is_speech[_MIN_EXTENSION_FRAMES:], False].argmin())
    extension = int(min(speech_frames + _MARGIN_FRAMES, max_frames))
    return int(np.clip(frame + direction * extension, 0, emissions.duration * FRAMES_PER_SECOND))
