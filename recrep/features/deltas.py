"""Time derivatives, as Kaldi's add-deltas computes them."""

import numpy as np

from recrep.types import FloatArray


def add_deltas(features: FloatArray, order: int = 2, window: int = 2) -> FloatArray:
    """Append the derivatives up to `order` to `features` (T, D), which gives (T, D * (order + 1)).

    A derivative is a regression over `window` frames on each side. Each order is one filter over the static features,
    whose first and last frames are repeated.
    """
    if order == 0:
        return features
    offsets = np.arange(-window, window + 1)
    slope_filter = offsets / (offsets @ offsets)
    radius = order * window
    frame_count = len(features)
    padded = features[np.arange(-radius, frame_count + radius).clip(0, frame_count - 1)] if frame_count else features
    taps = np.ones(1)
    blocks = [features]
    for _ in range(order):
        taps = np.convolve(taps, slope_filter)
        delta = np.zeros_like(features)
        for start, tap in enumerate(taps.tolist(), radius - len(taps) // 2):
            delta += tap * padded[start : start + frame_count]
        blocks.append(delta)
    return np.hstack(blocks)
