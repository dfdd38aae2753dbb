"""Token times and a score for one line, by ctc-segmentation. This is the only module that imports that library."""

import logging
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from recrep.data.tokens import BLANK
from recrep.errors import RecrepError
from recrep.types import FloatArray

# The library cannot put a token on the first two steps or on the last, so blank steps are added there.
_LEFT_PADDING = 2
_RIGHT_PADDING = 1
_MIN_LOG_PROB = -20.0  # Keeps the library's sums within float32 precision, on which its backtracking depends.


def import_ctc_segmentation() -> ModuleType:
    """Return the optional ctc_segmentation module, or raise `RecrepError` with installation instructions."""
    try:
        import ctc_segmentation
    except ImportError:
        raise RecrepError(
            "aligning needs ctc-segmentation, which needs a C compiler to install. "
            "Install one, and then run: pip install 'ctc-segmentation>=1.7.5'"
        ) from None
    library: ModuleType = ctc_segmentation
    return library


def align_tokens(log_probs: FloatArray, tokens: Sequence[int]) -> tuple[list[int], float]:
    """Return the step of each of `tokens` in `log_probs` (num_steps, num_tokens), and a score.

    The score is the mean log-probability of the worst 30 consecutive steps. `num_steps` must be at least `len(tokens)`.
    """
    library = import_ctc_segmentation()
    columns, targets = np.unique([BLANK, *tokens], return_inverse=True)
    line_log_probs = log_probs[:, columns].clip(min=_MIN_LOG_PROB)
    padded = np.pad(line_log_probs, ((_LEFT_PADDING, _RIGHT_PADDING), (0, 0)), constant_values=_MIN_LOG_PROB)
    padded[:_LEFT_PADDING, BLANK] = 0
    padded[-_RIGHT_PADDING:, BLANK] = 0
    # The window covers the whole segment, so that the library does not slide it, and the path runs from end to end.
    parameters = library.CtcSegmentationParameters(
        char_list=list(map(str, columns)),
        index_duration=1.0,
        min_window_size=len(padded),
        preamble_transition_cost_zero=False,
        backtrack_from_max_t=True,
    )
    ground_truth, offsets = library.prepare_token_list(parameters, [targets[1:]])
    null_handler = logging.NullHandler()  # Without a handler, the library would configure the root logger.
    logging.root.addHandler(null_handler)
    try:
        timings, step_log_probs, _ = library.ctc_segmentation(parameters, padded, ground_truth)
    finally:
        logging.root.removeHandler(null_handler)
    ((_, _, score),) = library.determine_utterance_segments(parameters, offsets, step_log_probs, timings, [tokens])
    steps = (timings[offsets[0] + 1 : offsets[1]] - _LEFT_PADDING).clip(0, len(log_probs) - 1)
    return steps.astype(int).tolist(), max(float(score), _MIN_LOG_PROB)
