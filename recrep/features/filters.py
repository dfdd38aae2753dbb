"""The constant matrices of the front end: the window, the mel filters and the cepstral transform."""

import numpy as np

from recrep.errors import RecrepError
from recrep.features.options import MfccOptions, SpectralOptions
from recrep.types import FloatArray


def build_window(options: SpectralOptions) -> FloatArray:
    """Return the window function (window_size,) that `options` name."""
    phase = np.linspace(0, 2 * np.pi, options.window_size)
    hann = 0.5 - 0.5 * np.cos(phase)
    coefficient = options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(phase),
        "sine": np.sin(phase / 2),
        "blackman": coefficient - 0.5 * np.cos(phase) + (0.5 - coefficient) * np.cos(2 * phase),
        "rectangular": np.ones_like(phase),
    }[options.window_type]


def build_mel_filters(options: SpectralOptions) -> FloatArray:
    """Return the filter bank (FFT bins, mel bins): unnormalized triangles, equally spaced on the mel scale."""
    boundaries = np.linspace(_hertz_to_mel(options.low_freq), _hertz_to_mel(options.top_freq), options.num_mel_bins + 2)
    if options.vtln_warp != 1:
        boundaries = _hertz_to_mel(_warp_frequencies(_mel_to_hertz(boundaries), options))
    left, center, right = boundaries[:-2], boundaries[1:-1], boundaries[2:]
    bin_mels = _hertz_to_mel(np.fft.rfftfreq(options.fft_size, 1 / options.sample_frequency))[:, None]
    rising = (bin_mels - left) / (center - left)
    falling = (right - bin_mels) / (right - center)
    filters = np.minimum(rising, falling).clip(min=0)
    filters[-1] = 0  # Kaldi omits the Nyquist bin.
    if not filters.any(axis=0).all():
        raise RecrepError(
            f"num_mel_bins={options.num_mel_bins} leaves some bins empty. Use fewer, or a longer frame_length."
        )
    return filters


def build_cepstral_transform(options: MfccOptions) -> FloatArray:
    """Return the matrix (mel bins, cepstra) of an orthonormal DCT-II followed by the lifter."""
    bin_count = options.num_mel_bins
    orders = np.arange(options.num_ceps)
    dct = np.sqrt(2 / bin_count) * np.cos(np.pi / bin_count * np.outer(np.arange(bin_count) + 0.5, orders))
    if not options.htk_compat:  # HTK's C0 lacks the factor that makes the transform orthonormal.
        dct[:, 0] /= np.sqrt(2)
    if lifter := options.cepstral_lifter:
        dct *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
    return dct


def _hertz_to_mel(hertz: FloatArray | float) -> FloatArray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def _mel_to_hertz(mel: FloatArray) -> FloatArray:
    return 700 * np.expm1(mel / 1127)


def _warp_frequencies(hertz: FloatArray, options: SpectralOptions) -> FloatArray:
    """Apply vocal tract length normalization: scale the middle of the range linearly, and keep its ends fixed."""
    warp = options.vtln_warp
    low, high = options.low_freq, options.top_freq
    vtln_high = options.vtln_high + (options.nyquist if options.vtln_high < 0 else 0)
    lower_knee = options.vtln_low * max(1, warp)
    upper_knee = vtln_high * min(1, warp)
    if not (low < options.vtln_low and lower_knee < upper_knee and vtln_high < high):
        raise RecrepError(f"vtln_low and vtln_high must lie in order between {low:g} and {high:g} Hz.")
    return np.interp(hertz, [low, lower_knee, upper_knee, high], [low, lower_knee / warp, upper_knee / warp, high])
