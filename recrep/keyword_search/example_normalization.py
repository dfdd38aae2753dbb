"""Speaker normalisation of a spoken example, which is too short for statistics of its own.

Subtracting the mean of one word would remove much of what identifies it. The offset of its speaker and microphone is
instead estimated under a GMM of the corpus.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recrep.features.voice_activity import estimate_log_energy
from recrep.hmm.gmm import compute_posteriors, create_gmms, estimate_gmms, expand_features
from recrep.types import FloatArray

_NUM_GAUSSIANS = 64
_MAX_GMM_FRAMES = 30_000
_EM_ITERATIONS = 5
_FRAME_WEIGHT = 0.1  # Adjacent frames are not independent.
_MIN_OFFSET_VARIANCE = 0.05  # Relative to a speaker's variance; for a corpus with few speakers or microphones.
_BACKGROUND_CHUNKS = 30
_CHUNK_FRAMES = 50
_PEAK_QUANTILE = 0.9
_MIN_PAUSE_FRAMES = 15
_MIN_PAUSE_DEPTH = 3.5  # Nats of energy below the peak, which is 15 dB.


class ExampleNormalizer(NamedTuple):
    """The statistics of a corpus's input features, which have D dimensions."""

    mean: FloatArray  # (D,) of the average speaker.
    std: FloatArray  # (D,) of the average speaker.
    offset_variance: FloatArray  # (D,) of the speakers' means, in units of `std`.
    weights: FloatArray  # (G,) of a GMM of speaker-normalised frames.
    means: FloatArray  # (G, D)
    variances: FloatArray  # (G, D)
    background: FloatArray  # (num_frames, D): speaker-normalised chunks from all over the corpus.

    def normalize_example(self, features: FloatArray, gain_direction: FloatArray | None) -> FloatArray:
        """Return `features` (T, D) as mean and variance normalisation over much speech of their speaker would.

        `gain_direction` is that of `get_gain_direction`. With it, the result does not depend on the example's level.
        """
        if gain_direction is not None:
            energies = (estimate_log_energy(x, gain_direction) for x in (self.denormalize(self.background), features))
            corpus_peak, example_peak = (np.quantile(energy, _PEAK_QUANTILE) for energy in energies)
            features = features + (corpus_peak - example_peak) * gain_direction
        standardized = ((features - self.mean) / self.std).astype(np.float32)
        gmm = create_gmms(np.array([len(self.weights)]), self.weights, self.means, self.variances)
        offset = np.zeros_like(self.mean)
        for _ in range(_EM_ITERATIONS):
            posteriors = _FRAME_WEIGHT * compute_posteriors(gmm, expand_features(standardized - offset))  # (G, T)
            counts = posteriors.sum(axis=1, keepdims=True)
            residuals = ((posteriors @ standardized - counts * self.means) / self.variances).sum(axis=0)
            offset = residuals / ((counts / self.variances).sum(axis=0) + 1 / self.offset_variance)
        normalized: FloatArray = (standardized - offset).astype(np.float32)
        return normalized

    def denormalize(self, normalized: FloatArray) -> FloatArray:
        """Return the input features (T, D) that the average speaker has for `normalized` (T, D)."""
        return self.mean + self.std * normalized

    def embed_in_background(self, normalized: FloatArray) -> tuple[FloatArray, slice]:
        """Return input features with the example `normalized` in the middle of the background, and its frames there.

        A model's own normalisation of this utterance is then about that of the corpus.
        """
        middle = len(self.background) // 2
        utterance = np.concatenate([self.background[:middle], normalized, self.background[middle:]])
        return self.denormalize(utterance), slice(middle, middle + len(normalized))


def estimate_example_normalizer(normalized: FloatArray, speaker_frames: Sequence[FloatArray]) -> ExampleNormalizer:
    """Fit to consecutive speaker-normalised frames `normalized` (T, D), and to raw `speaker_frames` of each speaker."""
    frame_counts = [len(frames) for frames in speaker_frames]
    speaker_means = np.array([frames.mean(axis=0) for frames in speaker_frames])
    mean = np.average(speaker_means, axis=0, weights=frame_counts)
    variance = np.average([frames.var(axis=0) for frames in speaker_frames], axis=0, weights=frame_counts) + 1e-6
    offset_variance = speaker_means.var(axis=0) / variance + _MIN_OFFSET_VARIANCE
    sample = np.ascontiguousarray(normalized[:: 1 + len(normalized) // _MAX_GMM_FRAMES])
    gmm = estimate_gmms(sample, np.zeros(len(sample), np.int32), 1, _NUM_GAUSSIANS)
    chunk_starts = np.linspace(0, len(normalized), _BACKGROUND_CHUNKS, endpoint=False, dtype=int)
    background = np.concatenate([normalized[start : start + _CHUNK_FRAMES] for start in chunk_starts])
    fields = mean, np.sqrt(variance), offset_variance, gmm.weights, gmm.means, 1 / gmm.precisions, background
    return ExampleNormalizer(*(np.ascontiguousarray(field, np.float32) for field in fields))


def trim_pauses(features: FloatArray, gain_direction: FloatArray | None) -> FloatArray:
    """Return `features` (T, D) without a pause at either end. A short quiet part may be a consonant, and stays."""
    if gain_direction is None:
        return features
    energy = estimate_log_energy(features, gain_direction)
    peak = energy.max()
    floor = max(np.quantile(energy, 0.1), peak - 3 * _MIN_PAUSE_DEPTH)
    loud_frames = np.flatnonzero(energy >= min(floor + (peak - floor) / 4, peak - _MIN_PAUSE_DEPTH))
    start = loud_frames[0] if loud_frames[0] >= _MIN_PAUSE_FRAMES else 0
    end = loud_frames[-1] + 1 if len(features) - loud_frames[-1] > _MIN_PAUSE_FRAMES else len(features)
    return features[start:end]
