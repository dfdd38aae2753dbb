"""Detection of sustained noise that masks the speech, such as music, machinery or damaged audio.

Forced alignment puts all of such noise into the one state that fits it best, and compresses the phones
that it masks. Those overlong states are the training examples, so the detector needs no labels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation, median_filter

from recrep.hmm.gmm import DiagonalGmms, compute_log_likelihoods, estimate_gmms
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE
from recrep.hmm.transcript_graph import TranscriptGraph
from recrep.types import BoolArray, FloatArray, IntArray

_OVERLONG_STATE_FRAMES = 40
_MIN_CLASS_FRAMES = 200
_MAX_CLASS_FRAMES = 20_000
_NUM_GAUSSIANS = 48
_MIN_LOG_RATIO = 5.0  # In nats per frame. A long vowel stays below it, because clean utterances have that vowel too.
_SMOOTHING_FRAMES = 15
_MARGIN_FRAMES = 4  # Deltas and splicing spread the noise this far.


def find_overlong_states(graph: TranscriptGraph, path: IntArray) -> BoolArray:
    """Return whether each frame of the state sequence `path` is in an implausibly long state of speech."""
    is_speech = graph.triphones[path // STATES_PER_PHONE, 1] != SILENCE_PHONE
    return is_speech & (np.bincount(path)[path] >= _OVERLONG_STATE_FRAMES)


def train_noise_detector(features: Sequence[FloatArray], suspect_masks: Sequence[BoolArray]) -> DiagonalGmms | None:
    """Return two mixtures: of the utterances without a suspect frame, and of the suspect frames.

    Each utterance has `features` (T, D) and a mask (T,). The result is None if either class has too few frames.
    """
    utterances = list(zip(features, suspect_masks, strict=True))
    clean = [frames for frames, mask in utterances if not mask.any()]
    suspect = [frames[mask] for frames, mask in utterances]
    if min(sum(map(len, clean)), sum(map(len, suspect))) < _MIN_CLASS_FRAMES:
        return None
    classes = [frames[:: 1 + len(frames) // _MAX_CLASS_FRAMES] for frames in map(np.concatenate, (clean, suspect))]
    labels = np.repeat(np.arange(2, dtype=np.int32), [len(frames) for frames in classes])
    return estimate_gmms(np.concatenate(classes), labels, 2, _NUM_GAUSSIANS)


def detect_noise(detector: DiagonalGmms | None, features: FloatArray) -> BoolArray:
    """Return whether each frame of `features` (T, D) is noise. Without a detector, none is."""
    if detector is None or not len(features):
        return np.zeros(len(features), np.bool_)
    clean, noise = compute_log_likelihoods(detector, features).T
    is_noise = median_filter(noise - clean, _SMOOTHING_FRAMES, mode="constant") > _MIN_LOG_RATIO
    return binary_dilation(is_noise, iterations=_MARGIN_FRAMES)
