"""Tests of how an import finds, reads and names recordings."""

import av
import numpy as np
import pytest
import soundfile
from helpers import generate_noise, read_scp_matrices, read_table_dict, run_kaldi, write_audio_directory, write_files

import recrep
from recrep import RecrepError


def write_audio(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, generate_noise() if samples is None else samples, rate, **options)


def run_import(tmp_path, **options):
    return recrep.import_corpus(tmp_path / "in", tmp_path / "out", nj=1, **options)


def compute_fbanks(tmp_path, **options):
    recrep.compute_features(
        tmp_path / "out", tmp_path / "fbank", recrep.feature_options("fbank", dither=0, **options), 1
    )
    return {name.split("-")[1]: matrix for name, matrix in read_scp_matrices(tmp_path / "fbank/feats.scp").items()}


def make_tone(rate):
    """Return two seconds of samples, with a tone from 1.0 to 1.2 s."""
    time = np.arange(2 * rate) / rate
    return (0.3 * np.sin(2 * np.pi * 800 * time) * (abs(time - 1.1) < 0.1)).astype(np.float32)


def test_one_signal_in_any_lossless_form_gives_the_same_features(tmp_path):
    formats = {"a.wav": {}, "b.WAV": {"subtype": "PCM_24"}, "c.wav": {"subtype": "FLOAT"}, "d.flac": {}}
    for name, options in (formats | {"e.wav": {"format": "WAVEX"}, "f.sph": {"format": "NIST"}}).items():
        write_audio(tmp_path / "in/s" / name, generate_noise() / 32768, **options)
    run_import(tmp_path)
    fbanks = compute_fbanks(tmp_path)
    assert list(fbanks) == list("abcdef")
    for matrix in fbanks.values():
        np.testing.assert_allclose(matrix, fbanks["a"], atol=1e-3)


def test_any_rate_and_lossy_format_keeps_its_times(tmp_path):
    for name, rate in {"a.wav": 8000, "b.wav": 16000, "c.mp3": 44100, "d.ogg": 44100}.items():
        write_audio(tmp_path / "in/s" / name, make_tone(rate), rate)
    with av.open(tmp_path / "in/s/e.m4a", "w") as file:
        stream = file.add_stream("aac", 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(make_tone(48000)[None], "fltp", "mono")
        frame.rate, frame.pts = 48000, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    summary = run_import(tmp_path)
    assert "1 at 8000 Hz, 1 at 16000 Hz, 2 at 44100 Hz, 1 at 48000 Hz" in summary and "upsampled" in summary
    fbanks = compute_fbanks(tmp_path, use_energy=True)
    assert len(fbanks) == 5
    for matrix in fbanks.values():
        tone_frames = np.flatnonzero(matrix[:, 0] > matrix[:, 0].max() - 1)
        assert (tone_frames[0], tone_frames[-1]) == pytest.approx((99, 119), abs=1)


def test_channels_are_mixed_unless_one_is_chosen(tmp_path):
    left, right = generate_noise(seed=1), generate_noise(seed=2)
    write_audio(tmp_path / "in/two.wav", np.column_stack([left, right]))
    write_audio(tmp_path / "in/one.wav")
    for channel, expected in (None, left / 2 + right / 2), (1, right):
        assert ("mixed down" in run_import(tmp_path, channel=channel)) == (channel is None)
        samples = soundfile.read(read_table_dict(tmp_path / "out/wav.scp")["two"], dtype="int16")[0]
        np.testing.assert_allclose(samples, expected, atol=0.5)
    assert read_table_dict(tmp_path / "out/reco2source") == {"two": f"{tmp_path}/in/two.wav"}
    with pytest.raises(RecrepError, match="two.wav has no channel 2"):
        run_import(tmp_path, channel=2)


def test_every_bad_file_is_named_and_nothing_is_written(tmp_path):
    write_audio(tmp_path / "in/good.wav")
    write_audio(tmp_path / "in/nan.wav", np.full(999, np.nan), subtype="FLOAT")
    write_files(tmp_path / "in", **{"empty.wav": "", "text.flac": "hello", "list.mp3": "ID3#EXTM3U\ngood.wav\n"})
    (tmp_path / "in/gone.wav").symlink_to("nowhere")
    with pytest.raises(RecrepError) as error:
        run_import(tmp_path)
    causes = (
        "empty.wav: is empty",
        "gone.wav: No such file",
        "list.mp3: damaged",
        "nan.wav: holds NaN",
        "text.flac: not read",
    )
    assert all(cause in line for cause, line in zip(causes, str(error.value).splitlines(), strict=True))
    assert not (tmp_path / "out").exists()


def test_truncated_silent_and_short_recordings_are_reported(tmp_path):
    write_audio(tmp_path / "in/s/short.wav", generate_noise(1))
    (tmp_path / "in/s/short.wav").write_bytes((tmp_path / "in/s/short.wav").read_bytes()[:-16000])
    write_audio(tmp_path / "in/s/blip.wav", generate_noise(0.01))
    write_audio(tmp_path / "in/s/zero.wav", np.zeros(8000))
    write_files(tmp_path / "in", **{"orphan.txt": "hello", "photo.jpg": "", "._short.wav": ""})
    summary = run_import(tmp_path)
    assert "header claims; read as far as they go (1): short" in summary and "silent throughout (1): zero" in summary
    assert read_table_dict(tmp_path / "out/segments")["s-short"] == "short 0 0.5"
    assert (
        list(read_table_dict(tmp_path / "out/set_aside")) == ["blip", "orphan.txt", "photo.jpg"]
        and "3, listed in" in summary
    )
    assert np.isfinite(compute_fbanks(tmp_path)["zero"]).all()


def test_a_subdirectory_is_a_speaker_and_names_are_never_run(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    shell_name = "$(touch ran) 'é\" `touch ran`;touch ran|"
    for name in ("7/a", "71/a", "7-b/day 1/story", f"7/{shell_name}", "two\nlines", "alone"):
        write_audio(tmp_path / f"in/{name}.wav")
    run_import(tmp_path)
    assert set(read_table_dict(tmp_path / "out/utt2spk").values()) == {"7", "71", "7_b_day_1", "two_lines", "alone"}
    assert set(read_table_dict(tmp_path / "out/wav.scp")) == {
        "7-a",
        "71-a",
        "story",
        shell_name.replace(" ", "_"),
        "two_lines",
        "alone",
    }
    assert "valid" in recrep.validate(tmp_path / "out", nj=1) and "Kaldi needs" not in caplog.text
    assert not (tmp_path / "ran").exists()


def test_two_files_with_one_id_are_refused(tmp_path):
    write_audio(tmp_path / "in/a b.wav")
    write_audio(tmp_path / "in/a_b.wav")
    with pytest.raises(RecrepError, match=r"a b.wav' and '.*a_b.wav' would both get the id 'a_b'"):
        run_import(tmp_path)


def test_long_audio_is_cut_at_pauses_and_keeps_its_times(tmp_path):
    signal = generate_noise(80) // 300
    for start, end, divisor in (2, 6, 1), (7, 9, 30), (30, 40, 1), (40.2, 52, 1):
        signal[int(start * 16000) : int(end * 16000)] = (
            generate_noise(80)[: int(end * 16000) - int(start * 16000)] // divisor
        )
    write_audio(tmp_path / "in/talk.wav", signal)
    run_import(tmp_path)
    rows = [line.split() for line in read_table_dict(tmp_path / "out/segments").values()]
    expected = [(1.75, 6.25), (6.75, 9.25), (29.75, 40.1), (40.1, 52.25)]
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), expected, atol=0.05)
    assert {row[0] for row in rows} == {"talk"}
    run_kaldi("extract-segments", f"scp:{tmp_path}/out/wav.scp", f"{tmp_path}/out/segments", "ark:/dev/null")


def test_an_output_within_the_corpus_is_not_imported_again(tmp_path):
    write_audio(tmp_path / "in/two.wav", np.column_stack([generate_noise(), generate_noise()]))
    first, second = (recrep.import_corpus(tmp_path / "in", tmp_path / "in/data", nj=1) for _ in range(2))
    assert first == second


def test_a_kaldi_directory_keeps_its_ids_and_finds_its_relative_paths(tmp_path):
    source = write_audio_directory(
        tmp_path / "data/train", {"a-1": generate_noise()}, wav_scp="a-1 data/train/a-1.wav\n", text="a-1 hi\n"
    )
    assert "Transcribed" in recrep.import_corpus(source, tmp_path / "out", nj=1)
    assert read_table_dict(tmp_path / "out/wav.scp") == {"a-1": f"{source}/a-1.wav"}
