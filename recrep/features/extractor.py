"""Converts samples to fbank or MFCC features, as Kaldi computes them."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recrep.errors import RecrepError
from recrep.features import filters
from recrep.features.deltas import add_deltas
from recrep.features.options import MfccOptions, SpectralOptions

Float32Array = NDArray[np.float32]

_EPSILON = float(np.finfo(np.float32).eps)
_SEED_STRIDE = 1024  # One sample in this many seeds the dither.


class Extractor:
    """Computes the fbank or MFCC features that `options` describe."""

    def __init__(self, options: SpectralOptions) -> None:
        from recrep.features.spectrum import MelSpectrum  # Imports the compiler, which most commands do not need.

        self.options = options
        self._mel_spectrum = MelSpectrum(options)
        if isinstance(options, MfccOptions):
            self._cepstral_transform = filters.build_cepstral_transform(options).astype(np.float32)

    def __call__(self, samples: ArrayLike, rate: float | None = None) -> Float32Array:
        """Return the features (frames, dimensions) of one channel of `samples`, on the 16-bit scale (±32768).

        If `rate`, in Hz, differs from the sample frequency of the options, the audio is resampled first.
        """
        signal = resample_signal(samples, rate, self.options.sample_frequency)
        # The audio seeds its own dither, so that features depend neither on its id nor on its position in a job.
        seed = zlib.crc32(signal[::_SEED_STRIDE].tobytes(), len(signal))
        signal, frame_count = self._align_to_frames(signal)
        mel_energies, frame_energies = self._mel_spectrum(signal, frame_count, seed)
        features = self._transform_energies(mel_energies, frame_energies)
        if self.options.subtract_mean and len(features):
            features -= features.mean(axis=0, dtype=np.float64)
        return add_deltas(features, self.options.delta_order, self.options.delta_window)

    def _align_to_frames(self, signal: Float32Array) -> tuple[Float32Array, int]:
        """Return `signal` from the start of its first frame, mirrored unless edges are snipped, and the frame count."""
        size = self.options.window_size
        shift = self.options.window_shift
        if self.options.snip_edges:
            return signal, max(0, 1 + (len(signal) - size) // shift)
        frame_count = (len(signal) + shift // 2) // shift
        if not frame_count:
            return signal, 0
        padded = np.pad(signal, size, mode="symmetric")
        return padded[size + shift // 2 - size // 2 :], frame_count

    def _transform_energies(self, mel_energies: Float32Array, frame_energies: Float32Array) -> Float32Array:
        """Apply the logarithm, the cepstral transform and the energy options. `mel_energies` is overwritten."""
        options = self.options
        is_mfcc = isinstance(options, MfccOptions)
        features = mel_energies
        if isinstance(options, MfccOptions) or options.use_log_fbank:
            np.maximum(features, _EPSILON, out=features)
            np.log(features, out=features)
        if is_mfcc:
            features = features @ self._cepstral_transform
        if options.use_energy:
            log_energy = np.log(np.maximum(frame_energies, max(_EPSILON, options.energy_floor)))
            features = np.column_stack([log_energy, features[:, 1:] if is_mfcc else features])
        if options.htk_compat and (is_mfcc or options.use_energy):
            features = np.roll(features, -1, axis=1)
        return features


def resample_signal(samples: ArrayLike, rate: float | None, target_rate: float) -> Float32Array:
    """Convert one channel of `samples` to float32 at `target_rate` Hz. A `rate` of None means it already is."""
    signal = np.ascontiguousarray(samples, np.float32)
    if signal.ndim != 1:
        raise RecrepError(f"expected the samples of one channel, got an array of shape {signal.shape}.")
    if rate is None or rate == target_rate:
        return signal
    import soxr  # Most corpora never need it.

    return np.asarray(soxr.resample(signal, rate, target_rate))
