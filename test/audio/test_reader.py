import numpy as np
import pytest
import soundfile
from helpers import generate_noise, get_shared_path

from recrep import RecrepError
from recrep.audio.reader import AudioReader


def read_samples(source, channel=0):
    with AudioReader(str(source)) as audio:
        return audio.read(0, audio.num_samples, channel)


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        ("WAV", "PCM_16"),
        ("WAV", "PCM_24"),
        ("WAV", "FLOAT"),
        ("WAVEX", "PCM_16"),
        ("FLAC", "PCM_24"),
        ("NIST", "PCM_16"),
    ],
)
def test_every_encoding_gives_the_16_bit_values(tmp_path, container, subtype):
    path = tmp_path / "story é.raw"
    soundfile.write(path, generate_noise() / 32768, 16000, subtype, format=container)
    np.testing.assert_array_equal(read_samples(path), generate_noise())
    np.testing.assert_array_equal(read_samples(f"cat '{path}' |"), generate_noise())


@pytest.mark.parametrize(
    "name", ["1pcbe_shn", "1pcle_shn", "1ulaw_shn", "2alaw", "2pcbe_shn", "2pcle_shn", "2ulaw_shn"]
)
def test_sphere_matches_sph2pipe(name):
    directory = get_shared_path("corpora/sphere")
    expected, _ = soundfile.read(
        directory / f"decoded/123_{name.removesuffix('_shn')}.wav", dtype="int16", always_2d=True
    )
    for channel in range(expected.shape[1]):
        np.testing.assert_array_equal(read_samples(directory / f"123_{name}.sph", channel), expected[:, channel])


@pytest.mark.parametrize(
    ("declared", "is_truncated"), [(0, False), (0xFFFFFFFF, False), (0x7FFFF000, False), (16726, True)]
)
def test_the_samples_count_and_not_the_header(tmp_path, declared, is_truncated):
    path = tmp_path / "a.wav"
    soundfile.write(path, generate_noise(), 16000)
    content = path.read_bytes()
    path.write_bytes(content[:40] + declared.to_bytes(4, "little") + content[44:])
    np.testing.assert_array_equal(read_samples(path), generate_noise())
    with AudioReader(str(path)) as audio:
        assert audio.is_truncated == is_truncated


def test_bad_audio_names_its_cause(tmp_path):
    soundfile.write(tmp_path / "good.flac", generate_noise(2), 16000)
    soundfile.write(tmp_path / "nan.wav", np.array([0, np.nan]), 16000, "FLOAT")
    (tmp_path / "cut.flac").write_bytes((tmp_path / "good.flac").read_bytes()[:20000])
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio at all")
    for source, message in [
        ("gone.wav", "No such file"),
        ("empty.wav", "is empty"),
        ("text.wav", "not readable as audio"),
        ("nan.wav", "NaN"),
        ("cut.flac", "cut off"),
    ]:
        with pytest.raises(RecrepError, match=message):
            read_samples(tmp_path / source)
    with pytest.raises(RecrepError, match="status 3: oops"):
        read_samples(f"(cat {tmp_path}/good.flac; echo oops >&2; exit 3) | cat |")


def test_times_go_to_the_nearest_sample(tmp_path):
    soundfile.write(tmp_path / "a.wav", generate_noise(2), 16000)
    with AudioReader(str(tmp_path / "a.wav")) as audio:
        assert audio.get_sample_range(1.001, 1.005, 0) == (
            16016,
            16080,
        )  # Both products fall just short in floating point.


def test_an_mp3_read_in_segments_equals_the_full_decode(tmp_path):
    soundfile.write(tmp_path / "a.mp3", generate_noise(2), 16000)
    with AudioReader(str(tmp_path / "a.mp3")) as audio:
        segments = [audio.read(first, first + 4000) for first in range(28000, -1, -4000)]
    original = soundfile.read(tmp_path / "a.mp3")[0]
    np.testing.assert_allclose(np.concatenate(segments[::-1]) / 32768, original, atol=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (-0.5, 1), (1, -1, 1), (1, 0)])
def test_channels_in_opposite_phase_do_not_cancel(tmp_path, gains, subtype):
    signal = np.concatenate([np.zeros(32000), generate_noise(1)])
    soundfile.write(tmp_path / "a.wav", np.outer(signal, gains) / 32768, 16000, subtype)
    np.testing.assert_allclose(read_samples(tmp_path / "a.wav", None), signal * np.abs(gains).mean(), atol=1)


def test_samples_in_memory_are_read_like_a_file():
    with AudioReader.from_samples(np.float32(generate_noise()[:, None] / 32768), 8000) as audio:
        assert audio.duration == 1
        np.testing.assert_array_equal(audio.read(10, 8000, None), generate_noise()[10:])
