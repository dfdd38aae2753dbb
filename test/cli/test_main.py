import json
import random
import subprocess
import sys

import pytest
from helpers import generate_noise, read_scp_matrices, write_audio_directory
from stored_model_fixtures import copy_stored_example

import recrep


def test_kaldi_options_on_the_command_line_override_the_conf_file(data, tmp_path, cli):
    (tmp_path / "conf").write_text("--num-ceps=10\n--delta-order=2\n")
    assert (
        cli("features", "mfcc", "--num_ceps=7", "--config", tmp_path / "conf", data / "dev", tmp_path / "out")[0] == 0
    )
    assert {matrix.shape[1] for matrix in read_scp_matrices(tmp_path / "out/feats.scp").values()} == {21}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("validate nowhere", "nowhere: no such directory"),
        ("validate .", "utt2spk: missing"),
        ("features plp {data}/dev out", "Choose from fbank, mfcc"),
        ("features fbank --dither 0 {data}/dev out", "--name=value"),
        ("features fbank --nj 0 {data}/dev out", "whole number from 1"),
        ("features fbank {data}/dev {data}/dev", "is also the input"),
        ("features fbank {data}/dev {data}/dev/text/out", "text: is a file"),
        ("train --epochs 3 {data}/dev out", "unrecognized arguments"),
        ("train --config gone.yaml {data}/dev out", "gone.yaml: No such file"),
        ("train --set asr.epochs {data}/dev out", "expected section.name=value"),
        ("train --set augment.speeds=[] {data}/dev out", "augment.speeds"),
        ("train --ngpu 99 {data}/dev out", "CUDA devices"),
        ("decode {data} {data}/dev out", "not a model"),
        ("prepare an4 {data} out", "Is this the right corpus"),
        ("score wer {data}/dev/text {data}/test/text", "text:1: 's13-0001' has no line"),
    ],
)
def test_bad_input_gets_a_short_message(data, tmp_path, cli, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = cli(*arguments.format(data=data).split())
    assert status != 0 and not stdout and stderr.startswith("error: ") and message in stderr
    assert not (tmp_path / "out").exists()


def test_bad_paths_and_options_are_refused_before_torch_loads(tmp_path):
    write_audio_directory(tmp_path / "data", {"a": generate_noise()}, text="a x\n")
    recrep.compute_features(tmp_path / "data", tmp_path / "features", recrep.feature_options("fbank"), nj=1)
    copy_stored_example("recogniser", tmp_path)
    expected_messages = {
        "train missing out": "Expected a data directory",
        "train --dev missing data out": "--dev takes held-out data",
        "train --init missing data out": "expected a directory with model.json",
        "train --lexicon missing data out": "--lexicon takes a file",
        "train --graphemes missing data out": "--graphemes takes a text file",
        "train --lm-text missing data out": "--lm-text takes a text file",
        "train --set asr.epoch=1 data out": "Did you mean epochs?",
        "train --encoding unknown data out": "Expected a label",
        "train data ark:-": "expected an output directory",
        "train data data/text": "is a file; expected an output directory",
        "train data features": "holds features, not a model",
        "search --dev missing data out": "--dev takes held-out data",
        "import missing out": "Expected a data directory",
        "draw missing data out": "expected a directory with model.json",
        "draw recogniser data out": "is not a unit model",
        "report missing": "expected a run's directory",
    }
    script = """
import contextlib, io, json, sys
from recrep.cli.main import main
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = main(command.split())
    print(json.dumps([status, stderr.getvalue(), "torch" in sys.modules]))
"""
    paths_before = sorted(tmp_path.rglob("*"))
    output = subprocess.check_output([sys.executable, "-c", script, *expected_messages], cwd=tmp_path, text=True)
    for (command, message), line in zip(expected_messages.items(), output.splitlines(), strict=True):
        status, stderr, is_torch_loaded = json.loads(line)
        assert (status, is_torch_loaded) == (1, False) and message in stderr, (command, stderr)
    assert sorted(tmp_path.rglob("*")) == paths_before


@pytest.mark.parametrize("seed", range(60))
def test_a_corrupted_data_directory_never_gives_a_traceback(tmp_path, cli, seed):
    rng = random.Random(seed)
    tables = {
        "segments": "a rec 0 0.2\nb rec 0.2 0.5 0\n",
        "utt2spk": "a s\nb s\n",
        "text": "a x\nb y\n",
        "reco2dur": "rec 0.5\n",
    }
    directory = write_audio_directory(tmp_path / "data", {"rec": generate_noise()}, **tables)
    path = directory / rng.choice([*tables, "rec.wav"])
    content = bytearray(path.read_bytes())
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(min(len(content), 44) + 1)
        content[offset : offset + rng.randint(0, 3)] = rng.choice(
            [b"", b" ", b"\n", b"-", b"9", b"nan", b"\xff", b"\x00"]
        )
    path.write_bytes(content)
    for arguments in (["validate", directory], ["features", "fbank", directory, tmp_path / "out"]):
        status, _, stderr = cli(*arguments, "--nj", 1)
        assert status == 0 or str(directory) in stderr.partition("error: ")[2]
    assert (tmp_path / "out").exists() == (status == 0)
