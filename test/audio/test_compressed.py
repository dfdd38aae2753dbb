import av
import numpy as np
import pytest

from recrep import RecrepError
from recrep.audio.reader import AudioReader

RATE = 48000
FRAME_SAMPLES = 1152


def write_media(path, codec, gap=0, delay=0, has_video=False, rate=RATE):
    """Encode 3 s with a tone from 2 s on. The audio starts at `delay`, and its timestamps jump by `gap` at 1 s."""
    times = np.arange(3 * rate) / rate
    samples = (0.5 * np.sin(2 * np.pi * 440 * times) * (times >= 2)).astype(np.float32)
    with av.open(str(path), "w") as container:
        audio = container.add_stream(codec, rate=rate, layout="mono") if codec else None
        if has_video:
            video = container.add_stream("mpeg2video" if path.suffix in (".mpg", ".mts") else "mpeg4", rate=25)
            video.codec_context.width = video.codec_context.height = 16
            for index in range(25):
                picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                picture.pts = index
                container.mux(video.encode(picture))
            container.mux(video.encode(None))
        if audio is None:
            return path
        for start in range(0, len(samples), FRAME_SAMPLES):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + FRAME_SAMPLES], "fltp", "mono")
            frame.sample_rate = rate
            frame.pts = start + rate * (delay + (gap if start > rate else 0))
            container.mux(audio.encode(frame))
        container.mux(audio.encode(None))
    return path


def find_onset(path):
    """Return the time in seconds at which the tone starts."""
    with AudioReader(str(path)) as audio:
        return np.argmax(np.abs(audio.read(0, audio.num_samples)) > 8000) / audio.rate


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mp4", "aac"), ("mov", "pcm_s16le"), ("mkv", "flac"), ("avi", "libmp3lame"), ("mpg", "mp2"), ("mts", "ac3")],
)
def test_the_sound_of_a_video_is_read(tmp_path, suffix, codec):
    assert find_onset(write_media(tmp_path / f"a.{suffix}", codec, has_video=True)) == pytest.approx(2, abs=0.06)


@pytest.mark.parametrize(("suffix", "codec"), [("m4a", "aac"), ("mkv", "aac"), ("webm", "libopus"), ("mts", "mp2")])
def test_a_gap_in_the_timestamps_keeps_later_times(tmp_path, suffix, codec):
    assert find_onset(write_media(tmp_path / f"a.{suffix}", codec, gap=5)) == pytest.approx(7, abs=0.04)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_audio_that_starts_after_the_video_keeps_the_videos_times(tmp_path, suffix):
    path = write_media(tmp_path / f"a.{suffix}", "aac", delay=1, has_video=True)
    assert find_onset(path) == pytest.approx(3, abs=0.04)


def test_a_bad_mp3_packet_becomes_silence_of_its_length(tmp_path):
    path = write_media(tmp_path / "a.mp3", "libmp3lame")
    expected_onset = find_onset(path)
    with av.open(str(path)) as container:
        offset = list(container.demux(audio=0))[20].pos
    content = bytearray(path.read_bytes())
    content[offset + 4 : offset + 21] = b"\xff" * 17  # The side information.
    path.write_bytes(content)
    assert find_onset(path) == pytest.approx(expected_onset, abs=0.001)
    with AudioReader(str(path)) as audio:
        assert audio.damaged_packet_count == 1


@pytest.mark.parametrize("second_rate", [RATE, 32000])
def test_concatenated_mp3_files_are_read_in_full(tmp_path, second_rate):
    parts = [write_media(tmp_path / "part.mp3", "libmp3lame", rate=rate).read_bytes() for rate in (RATE, second_rate)]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    with AudioReader(str(tmp_path / "a.mp3")) as audio:
        assert audio.duration == pytest.approx(6, abs=0.2)


def test_unusable_containers_name_their_cause(tmp_path):
    with pytest.raises(RecrepError, match="has no audio stream"):
        AudioReader(str(write_media(tmp_path / "a.mp4", None, has_video=True)))
    with pytest.raises(RecrepError, match="gaps of over 3600 s"):
        AudioReader(str(write_media(tmp_path / "a.mkv", "aac", gap=4000)))
