import numpy as np
import pytest
from helpers import generate_noise, write_audio_directory

import recrep
from recrep import RecrepError
from recrep.data.input_source import DirectorySource, split_stream_by_speaker

UTT2SPK = {"1": "a", "2": "a", "3": "b", "4": "c", "5": "b", "6": "c", "7": "d"}


def split_keys(keys, utt2spk=UTT2SPK):
    entries = ((key, np.ones((2, 3))) for key in keys)
    return ["".join(source.utt2spk) for source in split_stream_by_speaker("stream", entries, utt2spk)]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("1235467", ["12", "35", "46", "7"]),
        ("1234567", ["12", "3456", "7"]),
        ("7132546", ["7", "1325", "46"]),
        ("1357", ["1", "35", "7"]),
    ],
)
def test_a_stream_is_split_into_whole_speakers(keys, expected):
    assert split_keys(keys) == expected


def test_without_utt2spk_each_utterance_is_a_speaker():
    assert split_keys("213", None) == ["2", "1", "3"]


@pytest.mark.parametrize(("keys", "message"), [("132", "'2' is out of order"), ("18", "'8' is not in the table")])
def test_a_stream_that_cannot_be_normalised_is_refused(keys, message):
    with pytest.raises(RecrepError, match=message):
        split_keys(keys)


def test_a_speaker_is_yielded_before_the_next_one_is_read():
    entries = ((key, np.ones((2, 3))) for key in "1235")
    assert list(next(split_stream_by_speaker("stream", entries, UTT2SPK)).utt2spk) == ["1", "2"]
    assert next(entries)[0] == "3"


def test_a_directory_gives_the_waveform_of_an_utterance(tmp_path):
    data = write_audio_directory(tmp_path / "data", {"a-1": generate_noise()})
    recrep.compute_features(data, tmp_path / "fbank", recrep.feature_options("fbank"), nj=1)
    samples, rate = DirectorySource(recrep.DataDir(tmp_path / "fbank")).read_waveform("a-1")
    np.testing.assert_array_equal(samples, generate_noise())
    assert rate == 16000
