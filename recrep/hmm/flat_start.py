"""Monophone Gaussians from transcripts alone, by Baum-Welch training with deterministic annealing.

Viterbi training from equal segments keeps many of its first errors. Posteriors under a small acoustic
scale commit to no alignment until the Gaussians differ enough to support one.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from recrep.hmm.forced_alignment import (
    TYPICAL_SELF_LOOP_PROB,
    AcousticModel,
    center_band,
    compute_state_posteriors,
    expand_states,
)
from recrep.hmm.gmm import MapFunction, estimate_gaussians, expand_features
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE, create_monophone_tying
from recrep.hmm.transcript_graph import TranscriptGraph
from recrep.types import FloatArray, IntArray

_ACOUSTIC_SCALES = np.geomspace(0.05, 0.4, 14)
_TIED_STATE_ITERATIONS = 5
_VARIANCE_PRIOR_FRAMES = 1e9
_EDGE_FRAMES = 5
_BAND_RADIUS = 512
_SILENCE_SELF_LOOP_PROB = 0.9


def train_flat_start(
    features: Sequence[FloatArray], graphs: Sequence[TranscriptGraph], num_phones: int, map_function: MapFunction = map
) -> AcousticModel:
    """Return a model with one Gaussian for each monophone state.

    Each utterance has float32 `features` (T, D) with at least the `min_frames` of its graph. Silence
    starts from the first and last frames of the utterances, and all other phones from the global mean.
    """
    tying = create_monophone_tying(num_phones)
    is_silence = np.arange(tying.num_pdfs) // STATES_PER_PHONE == SILENCE_PHONE
    self_loop_probs = np.where(is_silence, _SILENCE_SELF_LOOP_PROB, TYPICAL_SELF_LOOP_PROB).astype(np.float32)
    edges = np.concatenate([edge for frames in features for edge in (frames[:_EDGE_FRAMES], frames[-_EDGE_FRAMES:])])
    edge_moments = expand_features(edges).sum(axis=0, dtype=np.float64)
    global_moments = expand_features(np.concatenate(features)).sum(axis=0, dtype=np.float64)
    moments = np.where(is_silence[:, None], edge_moments, global_moments)
    utterances = list(zip(features, graphs, strict=True))
    for iteration, acoustic_scale in enumerate(_ACOUSTIC_SCALES):
        if iteration < _TIED_STATE_ITERATIONS:
            # While the states of a phone share a Gaussian, none of them can model a neighboring phone.
            phone_moments = moments.reshape(num_phones, STATES_PER_PHONE, -1).sum(axis=1)
            moments = np.repeat(phone_moments, STATES_PER_PHONE, axis=0)
        model = AcousticModel(tying, estimate_gaussians(moments, _VARIANCE_PRIOR_FRAMES), self_loop_probs)
        # The global term keeps the estimate defined if no utterance has a path within its band.
        moments = np.tile(1e-3 * global_moments / global_moments[0], (tying.num_pdfs, 1))
        for pdfs, pdf_moments in map_function(partial(_accumulate_utterance, model, acoustic_scale), utterances):
            moments[pdfs] += pdf_moments
    return AcousticModel(tying, estimate_gaussians(moments, _VARIANCE_PRIOR_FRAMES), self_loop_probs)


def _accumulate_utterance(
    model: AcousticModel, acoustic_scale: float, utterance: tuple[FloatArray, TranscriptGraph]
) -> tuple[IntArray, FloatArray]:
    """Return the distinct pdfs of an utterance and their posterior-weighted moments."""
    features, graph = utterance
    hmm = expand_states(graph, model)
    num_states = len(hmm.pdfs)
    diagonal = np.linspace(0, num_states - 1, len(features)).astype(np.int64)
    starts, width = center_band(diagonal, _BAND_RADIUS, num_states)
    is_noise = np.zeros(len(features), np.bool_)
    posteriors = compute_state_posteriors(hmm, model.gmms, features, is_noise, starts, width, acoustic_scale)
    frames, indices = np.divmod(np.flatnonzero(posteriors > 1e-4), width)
    pdfs, state_rows = np.unique(hmm.pdfs, return_inverse=True)
    rows = state_rows[starts[frames] + indices]
    occupancies = np.bincount(rows * len(features) + frames, posteriors[frames, indices], len(pdfs) * len(features))
    return pdfs, occupancies.reshape(len(pdfs), -1) @ expand_features(features)
