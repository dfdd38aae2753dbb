import numpy as np
import pytest
from helpers import generate_noise

import recrep
from recrep.features.voice_activity import detect_speech, get_gain_direction


@pytest.mark.parametrize(
    ("feature_type", "options"),
    [
        ("mfcc", {}),
        ("mfcc", {"use_energy": False, "delta_order": 1}),
        ("mfcc", {"use_energy": False, "htk_compat": True}),
        ("fbank", {}),
        ("fbank", {"use_energy": True, "use_power": False, "htk_compat": True}),
    ],
)
def test_louder_audio_moves_features_along_the_gain_direction(feature_type, options):
    options = recrep.feature_options(feature_type, dither=0, **options)
    quiet, loud = (recrep.Extractor(options)(generate_noise() * gain) for gain in (1, np.exp(0.5)))
    np.testing.assert_allclose(loud, quiet + get_gain_direction(options, quiet.shape[1]), atol=2e-3)


def test_speech_spans_closures_but_not_clicks_and_digital_silence_moves_no_threshold():
    levels = np.repeat([-15.0, 8, 18, 8, 18, 8, 18, 8], [400, 50, 3, 47, 60, 8, 60, 100])
    (speech,) = detect_speech([levels])
    assert np.flatnonzero(speech).tolist() == list(range(500, 628))
