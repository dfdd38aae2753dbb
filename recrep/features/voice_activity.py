"""Voice activity detection on features, with an energy threshold for each speaker.

Durations are in frames of 10 ms, and log energies in nats.
"""

import numpy as np

from recrep.features.options import FeatureOptions, MfccOptions, SpectralOptions
from recrep.types import BoolArray, FloatArray

_DYNAMIC_RANGE = 12.0  # Below the loudest frames. Without this floor, only digital silence would count as a pause.
_MIN_CONTRAST = 0.7  # Between the loud and the quiet cluster; stationary noise stays below it.
_MIN_SPEECH_CONTRAST = 3.0  # Between the peak and the floor of an utterance that contains speech.
_PEAK_TOLERANCE = 1.0  # The usual variation of peaks among utterances that were recorded alike.
_SMOOTHING_RADIUS = 15  # Longer than a click or the closure of a stop.
_KMEANS_ITERATIONS = 20
HANGOVER_FRAMES = 10  # Covers weak sounds at the edges of speech.


def get_gain_direction(options: FeatureOptions | None, dim: int) -> FloatArray | None:
    """Return the vector (dim,) that one more nat of energy adds to a frame, or None unless the features are logs."""
    if not isinstance(options, SpectralOptions):
        return None
    direction = np.zeros(dim, np.float32)
    static = direction[: dim // (1 + options.delta_order)]  # A view; a constant gain leaves deltas unchanged.
    energy_index = -1 if options.htk_compat else 0
    if isinstance(options, MfccOptions):
        static[energy_index] = np.sqrt(options.num_mel_bins * (2 if options.htk_compat else 1))
    elif options.use_log_fbank:
        static[:] = 1 if options.use_power else 0.5
    else:
        return None
    if options.use_energy:
        static[energy_index] = 1
    return direction


def estimate_log_energy(features: FloatArray, direction: FloatArray) -> FloatArray:
    """Return the log energy (T,) of `features` (T, D), up to a constant, as their coordinate along `direction`."""
    return np.asarray(features @ direction / (direction @ direction))


def compute_gain_offsets(log_energies: list[FloatArray]) -> FloatArray:
    """Return the gain to add to each of one speaker's utterances, given the `log_energies` (T,) of each.

    It is 0 unless the utterance is much quieter or louder than the speaker's median.
    """
    floors, peaks = np.array([_compute_floor_and_peak(log_energy) for log_energy in log_energies]).T
    has_speech = peaks - floors > _MIN_SPEECH_CONTRAST  # Noise alone must not be raised to the level of speech.
    if not has_speech.any():
        return np.zeros(len(peaks), np.float32)
    differences = (np.median(peaks[has_speech]) - peaks) * has_speech
    return np.asarray(differences - differences.clip(-_PEAK_TOLERANCE, _PEAK_TOLERANCE), np.float32)


def _compute_floor_and_peak(log_energy: FloatArray) -> FloatArray:
    peak_quantile = np.clip(1 - _SMOOTHING_RADIUS / len(log_energy), 0.2, 0.98)  # Ignores clicks.
    return np.quantile(log_energy, [0.2, peak_quantile])


def detect_speech(log_energies: list[FloatArray]) -> list[BoolArray]:
    """Given the `log_energies` (T,) of one speaker's utterances, mark the frames whose neighbors are mostly loud."""
    values = np.concatenate(log_energies)
    values = values.clip(min=np.quantile(values, 0.99) - _DYNAMIC_RANGE)
    threshold = values.mean(dtype=np.float64)
    contrast = 0.0
    for _ in range(_KMEANS_ITERATIONS):  # K-means with two clusters.
        is_loud = values > threshold
        if is_loud.all() or not is_loud.any():
            break
        quiet_mean = values[~is_loud].mean()
        loud_mean = values[is_loud].mean()
        threshold = (quiet_mean + loud_mean) / 2
        contrast = loud_mean - quiet_mean
    if contrast < _MIN_CONTRAST:
        threshold = np.inf
    return [_compute_local_fraction(log_energy > threshold, _SMOOTHING_RADIUS) > 0.5 for log_energy in log_energies]


def detect_muted_frames(log_energy: FloatArray, is_speech: BoolArray) -> BoolArray:
    """Mark the frames (T,) where an utterance is muted, or all if it has no speech. Training may have seen none."""
    if not is_speech.any():
        return ~is_speech
    is_below_range = log_energy < np.quantile(log_energy[is_speech], 0.99) - _DYNAMIC_RANGE
    return np.asarray(is_below_range & ~dilate_mask(is_speech, HANGOVER_FRAMES))


def dilate_mask(mask: BoolArray, radius: int) -> BoolArray:
    """Extend each run of True in `mask` (T,) by `radius` frames on both sides."""
    return _compute_local_fraction(mask, radius) > 0


def _compute_local_fraction(mask: BoolArray, radius: int) -> FloatArray:
    """Return the fraction of True within `radius` frames of each frame of `mask`."""
    cumulative_counts = np.concatenate([[0], mask.cumsum()])
    frames = np.arange(len(mask))
    starts = (frames - radius).clip(min=0)
    ends = (frames + radius + 1).clip(max=len(mask))
    return np.asarray((cumulative_counts[ends] - cumulative_counts[starts]) / (ends - starts))
