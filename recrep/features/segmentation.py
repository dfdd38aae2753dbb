"""Splits long audio into utterances at its pauses. Times are in frames of 10 ms, and log energies in nats."""

import numpy as np

from recrep.audio.reader import AudioReader
from recrep.features.voice_activity import dilate_mask
from recrep.types import BoolArray, FloatArray

FRAMES_PER_SECOND = 100
MAX_SEGMENT_FRAMES = 1500
_MIN_SPLIT_FRAMES = MAX_SEGMENT_FRAMES // 5  # The shortest part that splitting a long segment may give.
_MARGIN_FRAMES = 25  # Kept on each side of speech, so a pause of under twice this does not split it.
_BLOCK_FRAMES = 6000
_MAX_THRESHOLD_ABOVE_NOISE = 2.0  # Low, so that a quiet speaker beside a loud one is kept.
_MIN_CONTRAST = 1.0  # Between the peak and the noise floor.
_DIGITAL_SILENCE = np.log(0.05)


def compute_log_energy(audio: AudioReader, channel: int | None) -> FloatArray:
    """Return the log energy (frames,) of `channel` of `audio`. A `channel` of None is the mix of all channels."""
    frame_count = audio.num_samples * FRAMES_PER_SECOND // audio.rate
    boundaries = np.arange(frame_count + 1) * audio.rate // FRAMES_PER_SECOND  # In samples.
    log_energy = np.empty(frame_count, np.float32)
    for start in range(0, frame_count, _BLOCK_FRAMES):
        block_boundaries = boundaries[start : start + _BLOCK_FRAMES + 1]
        samples = audio.read(block_boundaries[0], block_boundaries[-1], channel)
        power = np.square(np.diff(samples, prepend=samples[:1]))  # Differencing attenuates hum and rumble.
        frame_sums = np.add.reduceat(power, block_boundaries[:-1] - block_boundaries[0])
        log_energy[start : start + _BLOCK_FRAMES] = np.log(frame_sums / np.diff(block_boundaries) + 1e-3)
    return log_energy


def detect_voice_activity(log_energy: FloatArray) -> BoolArray:
    """Mark the frames of `log_energy` above the noise floor, or all but digital silence if there is no contrast."""
    has_signal = log_energy > _DIGITAL_SILENCE
    if not has_signal.any():
        return has_signal
    smoothed = _compute_moving_average(log_energy, 2)
    floor, peak = np.quantile(smoothed[has_signal], [0.1, 0.99])
    if peak - floor < _MIN_CONTRAST:
        return has_signal
    return np.asarray(smoothed > floor + min(_MAX_THRESHOLD_ABOVE_NOISE, 0.4 * (peak - floor)))


def split_at_pauses(log_energy: FloatArray, is_active: BoolArray) -> list[tuple[int, int]]:
    """Return the start and end frames of the segments around the frames that `is_active` marks.

    A segment of over MAX_SEGMENT_FRAMES is split where `log_energy` is lowest.
    """
    is_kept = dilate_mask(is_active, _MARGIN_FRAMES)
    runs = np.flatnonzero(np.diff(is_kept, prepend=False, append=False)).reshape(-1, 2)
    smoothed = _compute_moving_average(log_energy, 10)
    segments = []
    for start, end in runs.tolist():
        while end - start > MAX_SEGMENT_FRAMES:
            earliest = start + _MIN_SPLIT_FRAMES
            latest = min(start + MAX_SEGMENT_FRAMES, end - _MIN_SPLIT_FRAMES)
            split_frame = earliest + int(smoothed[earliest:latest].argmin())
            segments.append((start, split_frame))
            start = split_frame
        segments.append((start, end))
    return segments


def _compute_moving_average(values: FloatArray, radius: int) -> FloatArray:
    width = 2 * radius + 1
    return np.convolve(np.pad(values, radius, mode="edge"), np.full(width, 1 / width), "valid")
