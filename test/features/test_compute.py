import tracemalloc

import numpy as np
import pytest
import soundfile
from helpers import generate_noise, read_scp_matrices, read_table_dict, write_audio_directory, write_files

from recrep import Extractor, RecrepError, compute_features, feature_options, validate

FBANK = feature_options("fbank")


def generate_tone(hertz, rate):
    return (8000 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)).astype(np.int16)


def test_a_tone_peaks_in_its_mel_bin_with_its_energy():
    features = Extractor(feature_options("fbank", use_energy=True, dither=0))(generate_tone(1000, 16000))
    low, target, high = 1127 * np.log1p(np.array([20, 1000, 8000]) / 700)
    assert features.shape == (98, 24)
    assert set(features[:, 1:].argmax(1)) == {round((target - low) / (high - low) * 24) - 1}
    np.testing.assert_allclose(features[:, 0], np.log(400 * 8000**2 / 2), atol=1e-3)


def test_output_does_not_depend_on_jobs_or_names(tmp_path):
    signals = {f"s{n % 3}-{n}": generate_noise(seed=n) for n in range(70)} | {"twin-0": generate_noise(seed=0)}
    data = write_audio_directory(tmp_path / "data", signals)
    outputs = []
    for nj in (1, 3):
        compute_features(data, tmp_path / "out", FBANK, nj)
        outputs.append({path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()})
    assert outputs[0] == outputs[1]
    features = read_scp_matrices(tmp_path / "out/feats.scp")
    np.testing.assert_array_equal(features["twin-0"], features["s0-0"])
    assert "71 utterances" in validate(tmp_path / "out", nj=1)


def test_other_rates_are_resampled_and_reported(tmp_path, caplog):
    data = write_audio_directory(tmp_path / "data", dict.fromkeys("abc", generate_tone(1000, 16000)))
    soundfile.write(data / "b.wav", generate_tone(1000, 8000), 8000)
    soundfile.write(data / "c.wav", np.stack([generate_tone(1000, 44100), generate_tone(3000, 44100)], axis=1), 44100)
    compute_features(data, tmp_path / "out", FBANK, nj=1)
    features = read_scp_matrices(tmp_path / "out/feats.scp")
    for name in "bc":
        np.testing.assert_allclose(features[name][:, 6:9], features["a"][:, 6:9], atol=0.02)
    assert "upsampled from 8000" in caplog.text and "took channel 0 (1): c" in caplog.text
    with pytest.raises(RecrepError, match="wav.scp:2: 'b' is at 8000 Hz"):
        compute_features(data, tmp_path / "out", feature_options("fbank", allow_upsample=False), nj=1)


def test_short_and_silent_utterances_are_listed(tmp_path, caplog):
    data = write_audio_directory(
        tmp_path / "data", {"a": generate_noise(0.01), "b": np.zeros(800, np.int16)}, text="a x\nb y\n"
    )
    compute_features(data, tmp_path / "out", feature_options("fbank", dither=0), nj=1)
    assert read_table_dict(tmp_path / "out/set_aside") == {"a": "lasts 0.01 s, less than one frame"}
    assert read_table_dict(tmp_path / "out/text") == {"b": "y"}
    np.testing.assert_allclose(read_scp_matrices(tmp_path / "out/feats.scp")["b"], -15.942, atol=1e-3)
    assert "all samples are zero (1): b" in caplog.text


@pytest.mark.parametrize("nj", [1, 2])
def test_every_bad_file_is_named_and_nothing_is_written(tmp_path, nj):
    data = write_audio_directory(tmp_path / "data", dict.fromkeys("abc", generate_noise()))
    (data / "c.wav").write_text("not audio")
    with pytest.raises(RecrepError, match="wav.scp:3: .*not readable"):
        compute_features(data, tmp_path / "out", FBANK, nj)
    (data / "a.wav").unlink()
    with pytest.raises(RecrepError, match=r"wav.scp:1: .*No such file.*\n.*wav.scp:3: "):
        compute_features(data, tmp_path / "out", FBANK, nj)
    assert not (tmp_path / "out").exists()


def test_features_are_not_held_in_memory(tmp_path):
    data = write_audio_directory(tmp_path / "data", {"rec": generate_noise(10)})
    peaks = []
    for count in (1, 64, 256):
        names = [f"u{n:03}" for n in range(count)]
        write_files(
            data, wav_scp="".join(f"{n} {data}/rec.wav\n" for n in names), utt2spk="".join(f"{n} s\n" for n in names)
        )
        tracemalloc.start()
        compute_features(data, tmp_path / "out", FBANK, nj=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * (256 - 64) * 998 * 23 * 4


def test_conf_files_follow_kaldis_syntax(tmp_path):
    write_files(
        tmp_path, conf="# hires\r\n--Num_Mel_Bins=40 # more\r\n\r\n--use-energy=F\n--htk-compat\n--num-ceps=30\n"
    )
    options = feature_options("mfcc", tmp_path / "conf", num_ceps=20)
    assert (options.num_mel_bins, options.use_energy, options.htk_compat, options.num_ceps) == (40, False, True, 20)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--num-mel-bin=40", "conf:2: unknown setting num_mel_bin. Did you mean num_mel_bins"),
        ("--num-ceps=13", "conf:2: unknown setting"),
        ("dither=0", "conf:2: expected --name=value"),
        ("--dither=nan", "conf:2: dither cannot be"),
        ("--window-type=hann", "conf:2: .*choose from povey"),
        ("--high-freq=9000", "conf:2: .*not a range within 0 to 8000 Hz"),
        ("--frame-length=0.025", "conf:2: .*milliseconds"),
        ("--num-mel-bins=200", "leaves some bins empty"),
    ],
)
def test_bad_options_are_refused(tmp_path, line, message):
    with pytest.raises(RecrepError, match=message):
        Extractor(feature_options("fbank", write_files(tmp_path, conf=f"--channel=0\n{line}\n") / "conf"))
