"""Detection and restoration of lost bytes."""

import numpy as np
import pytest
import soundfile

from recrep.alignment.byte_shift import has_shifted_bytes, write_restored_audio
from recrep.audio.reader import AudioReader

TIME = np.arange(16000) / 16000
TONE = (3000 * np.sin(2 * np.pi * 211 * TIME)).astype(np.int16)
NOISE = np.random.default_rng(0).integers(-32768, 32768, 16000).astype(np.int16)


def open_samples(samples):
    return AudioReader.from_samples(samples[:, None] / np.float32(32768), 16000)


@pytest.mark.parametrize(
    "samples",
    [TONE, NOISE, NOISE & -256, np.sign(NOISE) * 32767, (32000 * np.sin(2 * np.pi * 5003 * TIME)).astype(np.int16)],
    ids=["tone", "noise", "8-bit noise", "clipped noise", "loud high tone"],
)
def test_intact_audio_is_left_alone(samples):
    assert not has_shifted_bytes(open_samples(samples))


def test_the_samples_between_two_lost_bytes_are_restored(tmp_path):
    content = TONE.tobytes()
    audio = open_samples(np.frombuffer(content[:8000] + content[8001:20000] + content[20001:], np.int16))
    assert has_shifted_bytes(audio)
    write_restored_audio(audio, tmp_path / "restored.wav")
    restored = soundfile.read(tmp_path / "restored.wav", dtype="int16")[0]
    np.testing.assert_array_equal(restored[:3950], TONE[:3950])
    np.testing.assert_array_equal(restored[4050:9950], TONE[4051:9951])
    np.testing.assert_array_equal(restored[10050:], TONE[10051:])
