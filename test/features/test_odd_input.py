"""Data directories that are unusual but sound, and ones that only seem so."""

import logging
import os
import subprocess
import sys

import kaldiio
import numpy as np
import pytest
import soundfile
from helpers import generate_noise, read_scp_matrices, read_table_dict, write_audio_directory, write_files
from stored_model_fixtures import WORDS, copy_stored_example, generate_tones, write_tone_directory

import recrep
from recrep import RecrepError

FBANK = recrep.feature_options("fbank", dither=0)


def test_ids_keep_their_spelling_and_get_byte_order_in_an_ascii_locale(tmp_path):
    names = ["é", "7_a", "b", "71_a", "Z"]
    write_files(tmp_path / "day 1").joinpath("story é.wav").symlink_to(
        write_audio_directory(tmp_path, {"a": generate_noise()}) / "a.wav"
    )
    tables = {"wav_scp": "{} day 1/story é.wav\n", "utt2spk": "{0} {0[0]}\n", "text": "{} kʰã\n"}
    write_files(tmp_path / "in", **{file: "".join(map(line.format, names)) for file, line in tables.items()})
    command = [sys.executable, "-m", "recrep", "features", "fbank", "--nj=1", "in", "out"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"LC_ALL": "C"}, check=True)
    assert (tmp_path / "out/text").read_bytes() == "71_a kʰã\n7_a kʰã\nZ kʰã\nb kʰã\né kʰã\n".encode()
    assert list(read_scp_matrices(tmp_path / "out/feats.scp")) == sorted(
        names, key=str.encode
    )  # Also from another directory.


def test_segment_ends_are_clipped_up_to_half_a_second(tmp_path, caplog):
    def compute_features(**ends):
        segments = "".join(f"{name} rec 9 {end}\n" for name, end in ends.items())
        speakers = "".join(f"{name} s\n" for name in ends)
        data = write_audio_directory(tmp_path / "in", {"rec": generate_noise(10)}, segments=segments, utt2spk=speakers)
        recrep.compute_features(data, tmp_path / "out", FBANK, 1)
        return read_scp_matrices(tmp_path / "out/feats.scp")

    actual = compute_features(a=10, b=10.004, c=10.5, d=-1)
    for name in "abcd":
        np.testing.assert_array_equal(actual[name], recrep.Extractor(FBANK)(generate_noise(10)[144000:]))
    assert "clipped (2): b, c" in caplog.text
    with pytest.raises(RecrepError, match=r"segments:2: the segment from 9 to 10.51 s .* lasts 10.000 s"):
        compute_features(a=10, b=10.51)


@pytest.mark.parametrize(
    ("command", "message"),
    [("./no-such-program", "status 127: .*no-such-program"), ("cat {}; echo oops >&2; false", "status 1: oops")],
)
def test_a_failing_command_is_named_with_its_line(tmp_path, command, message):
    data = write_audio_directory(tmp_path / "in", {"a": generate_noise(), "b": generate_noise()})
    write_files(data, wav_scp=f"a {data}/a.wav\nb {command.format(data / 'b.wav')} |\n")
    with pytest.raises(RecrepError, match=f"wav.scp:2: .*{message}"):
        recrep.compute_features(data, tmp_path / "out", FBANK, 1)
    assert not (tmp_path / "out").exists()


def test_empty_files_and_nan_samples_are_listed_together(tmp_path):
    data = write_audio_directory(tmp_path / "in", dict.fromkeys("abc", generate_noise()))
    (data / "a.wav").write_bytes(b"")
    soundfile.write(data / "c.wav", np.full(999, np.nan), 16000, "FLOAT")
    with pytest.raises(RecrepError, match=r"wav.scp:1: .*is empty.\n.*wav.scp:3: .*NaN"):
        recrep.compute_features(data, tmp_path / "out", FBANK, 1)


def test_rates_short_files_and_bare_ids_are_counted_and_kept(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    data = write_audio_directory(tmp_path / "in", dict.fromkeys("abc", generate_noise(1)), text="a x\nb\nc x\n")
    (data / "a.wav").write_bytes((data / "a.wav").read_bytes()[:-16000])
    soundfile.write(data / "c.wav", generate_noise(1, rate=44100), 44100)
    recrep.compute_features(data, tmp_path / "out", FBANK, 1)
    assert "2 at 16000 Hz, 1 at 44100 Hz" in caplog.text and "read as far as they go (1): a" in caplog.text
    assert read_table_dict(tmp_path / "out/utt2dur") == {"a": "0.5", "b": "1", "c": "1"}
    assert read_table_dict(tmp_path / "out/utt2num_frames") == {"a": "48", "b": "98", "c": "98"}


def test_decoding_resamples_to_the_models_rate(tmp_path, caplog):
    data = write_tone_directory(tmp_path / "in", {"a": WORDS}, 44100)
    assert (
        recrep.decode_data(copy_stored_example("recogniser", tmp_path), data, tmp_path / "out", nj=1)["a"].split()
        == WORDS
    )
    assert "downsampled from 44100 to 8000 Hz" in caplog.text


def test_a_speaker_of_only_zeros_gets_finite_learned_features(tmp_path, caplog):
    data = write_audio_directory(tmp_path / "in", {"a": 0 * generate_tones(WORDS)}, 8000)
    recrep.extract_features(copy_stored_example("recogniser", tmp_path), data, tmp_path / "out", nj=1)
    assert (
        np.isfinite(read_scp_matrices(tmp_path / "out/feats.scp")["a"]).all()
        and "all samples are zero (1): a" in caplog.text
    )


def test_samples_so_large_that_features_overflow_are_refused(tmp_path):
    data = write_audio_directory(tmp_path / "in", {"a": generate_noise()})
    soundfile.write(data / "a.wav", generate_noise() * 1e25, 16000, "FLOAT")
    with pytest.raises(RecrepError, match="a: its features are not finite"), np.errstate(all="ignore"):
        recrep.compute_features(data, tmp_path / "out", FBANK, 1)


def test_a_double_archive_is_read_and_each_bad_entry_is_named(tmp_path):
    values, ark = np.random.default_rng(0).normal(size=(9, 3)), tmp_path / "a.ark"
    entries = {"a": values, "b": np.float32(values * np.nan), "c": np.float32(values[0]), "d": values}
    kaldiio.save_ark(str(ark), entries, scp=str(tmp_path / "feats.scp"))
    ark.write_bytes(ark.read_bytes()[:-8])
    locations = read_table_dict(write_files(tmp_path, utt2spk="a s\nb s\nc s\nd s\n") / "feats.scp")
    np.testing.assert_array_equal(recrep.read_matrix(locations["a"]), values)
    with pytest.raises(RecrepError) as caught:
        recrep.validate(tmp_path, nj=1)
    causes = (
        ":2: 'b' contains NaN",
        f":3: 'c': {locations['c']}: no complete matrix",
        f":4: 'd': {locations['d']}: no complete matrix",
    )
    assert all(cause in line for cause, line in zip(causes, str(caught.value).splitlines(), strict=True))
