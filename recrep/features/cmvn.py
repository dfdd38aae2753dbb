"""Cepstral mean and variance normalization, with statistics in Kaldi's layout."""

import numpy as np

from recrep.types import FloatArray

_VARIANCE_FLOOR = 1e-10


def cmvn_stats(features: FloatArray) -> FloatArray:
    """Return the statistics (2, D + 1) of `features` (T, D), which can be added to those of other utterances.

    The first row has the sums and then the frame count; the second has the sums of squares and then 0.
    """
    values = features.astype(np.float64)
    ones = np.ones(len(values))
    stats = np.zeros((2, values.shape[1] + 1))
    stats[0, :-1] = ones @ values
    stats[0, -1] = len(values)
    stats[1, :-1] = ones @ np.square(values, out=values)
    return stats


def compute_mean_and_std(stats: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean (D,) and the floored standard deviation (D,) that `stats` (2, D + 1) describe."""
    mean, mean_square = stats[:, :-1] / stats[0, -1]
    return mean, np.sqrt(np.maximum(mean_square - mean**2, _VARIANCE_FLOOR))


def apply_cmvn(features: FloatArray, stats: FloatArray, norm_vars: bool = False) -> FloatArray:
    """Subtract the mean in `stats` from `features` (T, D). With `norm_vars`, also divide by the standard deviation."""
    mean, std = compute_mean_and_std(stats)
    normalized = features - mean
    if norm_vars:
        normalized = normalized / std
    return normalized.astype(np.float32)
