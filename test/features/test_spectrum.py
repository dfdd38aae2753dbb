import numpy as np
import pytest

from recrep import feature_options
from recrep.features import filters
from recrep.features.spectrum import MelSpectrum


@pytest.mark.parametrize("size", [62, 128, 200, 256, 400, 512, 1102])
@pytest.mark.parametrize("count", [0, 1, 9, 401])
def test_the_compiled_transform_is_numpys_at_any_size_and_frame_count(size, count):
    plain = {
        "dither": 0,
        "remove_dc_offset": False,
        "preemphasis_coefficient": 0,
        "window_type": "hamming",
        "use_energy": True,
    }
    options = feature_options(
        "fbank", frame_length=(size + 0.5) / 16, round_to_power_of_two=False, num_mel_bins=5, **plain
    )
    signal = np.random.default_rng(0).normal(size=160 * max(count - 1, 0) + size).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(signal, size)[::160][:count]
    mel, energy = MelSpectrum(options)(signal, count, 0)
    expected = np.abs(np.fft.rfft(frames * filters.build_window(options))) ** 2 @ filters.build_mel_filters(options)
    np.testing.assert_allclose(mel, expected, rtol=1e-4)
    np.testing.assert_allclose(energy, np.square(frames).sum(1), rtol=1e-4)
