"""Restores 16-bit audio that has lost single bytes, as happens when it is transferred as text.

After a lost byte, each sample joins the halves of two neighbours and the signal becomes full-scale noise, until the
next loss. Reading the same bytes one position later gives the speech again, which is far smoother than the noise.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from recrep.audio.reader import AudioReader
from recrep.types import FloatArray

_BLOCK_SAMPLES = 1 << 18
_WINDOW_SAMPLES = 64
_MIN_NOISE_DIFFERENCE = 15_000  # The mean absolute difference of uniform 16-bit noise is 21,845.
_MIN_SMOOTHNESS_RATIO = 4.0
_MIN_SHIFTED_WINDOWS = 5
_MAX_QUANTIZED_VALUES = 256


def has_shifted_bytes(audio: AudioReader) -> bool:
    """Return whether mono `audio` has full-scale noise that becomes smooth when it is read one byte later."""
    if audio.channels > 1 or audio.is_compressed:
        return False
    for samples in _iterate_blocks(audio):
        differences = _compute_window_differences(samples)
        is_noise = differences > _MIN_NOISE_DIFFERENCE
        # Shifting also smooths audio that has few distinct values, because it is clipped or was converted from 8 bits.
        if is_noise.any() and len(np.unique(samples)) > _MAX_QUANTIZED_VALUES:
            is_smoother = _MIN_SMOOTHNESS_RATIO * _compute_window_differences(_shift_bytes(samples)) < differences
            if (is_noise & is_smoother).sum() >= _MIN_SHIFTED_WINDOWS:
                return True
    return False


def write_restored_audio(audio: AudioReader, path: Path) -> None:
    """Write `audio` to the WAV file `path`, with the smoother of the two readings at each sample."""
    with soundfile.SoundFile(path, "w", audio.rate, 1, "PCM_16", format="RF64") as file:
        for samples in _iterate_blocks(audio):
            shifted = _shift_bytes(samples)
            log_ratios = np.log1p(_compute_differences(samples)) - np.log1p(_compute_differences(shifted))
            file.write(np.where(uniform_filter1d(log_ratios, _WINDOW_SAMPLES) > 0, shifted, samples))


def _iterate_blocks(audio: AudioReader) -> Iterator[NDArray[np.int16]]:
    for start in range(0, audio.num_samples, _BLOCK_SAMPLES):
        samples = audio.read(start, min(start + _BLOCK_SAMPLES, audio.num_samples))
        yield samples.clip(-32768, 32767).astype("<i2")


def _shift_bytes(samples: NDArray[np.int16]) -> NDArray[np.int16]:
    """Return the samples that start at the odd bytes of `samples`. The last is repeated, to keep the length."""
    shifted = samples.view(np.uint8)[1:-1].view("<i2")
    return np.pad(shifted, (0, 1), "edge") if len(shifted) else samples


def _compute_differences(samples: NDArray[np.int16]) -> FloatArray:
    return np.asarray(np.abs(np.diff(samples.astype(np.float32), prepend=samples[:1])))


def _compute_window_differences(samples: NDArray[np.int16]) -> FloatArray:
    """Return the mean absolute difference between neighbouring `samples`, for each whole window."""
    differences = _compute_differences(samples)[: len(samples) // _WINDOW_SAMPLES * _WINDOW_SAMPLES]
    return np.asarray(differences.reshape(-1, _WINDOW_SAMPLES).mean(axis=1))
