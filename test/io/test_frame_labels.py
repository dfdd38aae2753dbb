import gzip

import pytest
from helpers import make_tiny_config, read_table_dict, run_kaldi, write_files

import recrep
from recrep import RecrepError
from recrep.io.frame_labels import read_frame_labels

PER_FRAME = "a 1 1 1 1 12 12 5 \nb 5 5 5 5 5 5 5 5\nother 7\n"


def read_label_strings(path):
    actual, names = read_frame_labels(path, {"a": 7, "b": 9, "c": 5})
    return {key: " ".join(names[label] for label in labels) for key, labels in actual.items()}


@pytest.mark.parametrize("form", ["text", "lengths", "gz", "binary"])
def test_every_form_gives_the_same_labels(tmp_path, form):
    write_files(tmp_path, text=PER_FRAME, lengths="b 5 8\r\na 1 4 ; 12 2 ; 5 1\r\n")
    path = tmp_path / form
    if form == "gz":
        (path := tmp_path / "ali.gz").write_bytes(gzip.compress(PER_FRAME.encode()))
    if form == "binary":
        run_kaldi("copy-int-vector", f"ark:{tmp_path}/text", f"ark:{path}")
    assert read_label_strings(path) == {"a": "1 1 1 1 12 12 5", "b": "5 5 5 5 5 5 5 5"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 12 5\n", "f:1: 'a' has 3 labels for 7 frames. Run ali-to-phones with --per-frame=true"),
        ("a 1 999999999 ; 2 999999999\n", "1999999998 labels"),
        ("a 1 4 ; 12\n", "f:1: expected pairs"),
        ("x 1 1 1\n", "has no utterance of the training set"),
        (PER_FRAME * 2, "f:4: 'a' is listed twice"),
        (b"a \0B\x04\xff\xff\xff\x7f\x04\1\0\0\0", "no complete vector"),
    ],
)
def test_invalid_labels_are_refused(tmp_path, content, message):
    with pytest.raises(RecrepError, match=message):
        read_label_strings(write_files(tmp_path, f=content) / "f")


def test_a_recogniser_learns_the_labels_that_it_is_given(data, tmp_path):
    lines = (
        f"{name} 3 {int(frames) - 20} ; 8 20\n"
        for name, frames in read_table_dict(data / "dev_fbank/utt2num_frames").items()
    )
    write_files(tmp_path, ali="".join(lines))
    config = make_tiny_config("asr={epochs: 25, learning_rate: 0.02}", "labels.weight=5", "augment.speeds=[0.9, 1]")
    metadata = recrep.train_model(config, data / "dev_fbank", tmp_path / "model", alignments=tmp_path / "ali")
    assert metadata.num_labels == 2
    assert metadata.training.history[-1]["labels"] < 0.1  # The best constant prediction has a loss of 0.3.
