"""Training under torchrun, with gloo on the loopback."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from helpers import SMALL_UNIT_SETTINGS, TINY_SETTINGS, make_tiny_config

import recrep
from recrep.cli.main import main
from recrep.io.conll import write_conll

# Runs each command in turn. Rank 1 sends itself SIGKILL after KILL_STEP updates, unless that is 0.
SCRIPT = """
import atexit, os, pathlib, signal, sys
from recrep.cli.main import main
from recrep.training import optimizer, trainer

list_threads = lambda: [path.read_text().strip() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: print("threads left:", *list_threads(), file=sys.stderr))

trainer.CHECKPOINT_SECONDS = 0
run_step = optimizer.GradientUpdater.run_step
remaining_steps = int(os.environ["KILL_STEP"]) * int(os.environ["RANK"])

def run_step_or_kill(*args):
    global remaining_steps
    result = run_step(*args)
    remaining_steps -= 1
    return result if remaining_steps else os.kill(os.getpid(), signal.SIGKILL)

optimizer.GradientUpdater.run_step = run_step_or_kill
for command in sys.argv[1:]:
    if status := main(command.split("\\t")):
        sys.exit(status)
"""
SGD = "optimizer: sgd, learning_rate: 0.02"  # Adam amplifies rounding errors where a gradient is near zero.
CASES = {
    # Some of these batches have one utterance, and most an odd number.
    "recogniser": [
        *TINY_SETTINGS,
        f"asr={{{SGD}, batch_frames: 700}}",
        "labels.align=true",
        "augment={speeds: [1, 1.1], splice: 0.3}",
    ],
    "semi": [
        *TINY_SETTINGS,
        f"asr={{{SGD}, epochs: 1}}",
        "recrep.connections=forward",
        "encoder.cell=gru",
        "augment.speeds=[1]",
    ],
    "matched": [*SMALL_UNIT_SETTINGS, f"matched={{{SGD}, min_updates: 0}}", "units={epochs: 1, min_updates: 2}"],
    "vae": [
        *SMALL_UNIT_SETTINGS,
        f"vae={{{SGD}}}",
        "units={encoder: vae, epochs: 1, min_updates: 0, batch_frames: 3000}",
    ],
    "one chunk": [*SMALL_UNIT_SETTINGS, "units={encoder: identity, epochs: 1, min_updates: 0, batch_frames: 1500}"],
    "tagger": [
        *TINY_SETTINGS,
        "task=tagger",
        "encoder.strides=[1, 1]",
        f"tagger={{{SGD}, epochs: 2, batch_words: 20}}",
    ],
}


@pytest.fixture(scope="module")
def make_arguments(data, tmp_path_factory):
    text_directory = tmp_path_factory.mktemp("text")
    write_conll(
        text_directory / "tags.conll",
        ([("ab"[n % 2], "O" if n % 2 else "B-X") for n in range(size)] for size in range(1, 12)),
    )
    (text_directory / "vectors").write_text("a 1 0\nb 0 1\n")
    inputs = {
        "recogniser": ["--dev", data / "dev", data / "train"],
        "semi": ["--unlabelled", data / "test_fbank", data / "train_fbank"],
        "tagger": ["--embeddings", text_directory / "vectors", text_directory],
    }

    def make_arguments(case, output_directory):
        options = [*(f"--set={setting}" for setting in CASES[case]), *inputs.get(case, [data / "train_fbank"])]
        return ["train", "--ngpu=0", "--nj=1", *map(str, options), str(output_directory)]

    return make_arguments


def run_two_nodes(root_directory, commands, kill_step=0):
    (root_directory / "script.py").write_text(SCRIPT)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        rendezvous_options = "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nnodes=2", *rendezvous_options
    nodes = []
    for node in range(2):
        with (root_directory / f"{node}.log").open("w") as log:
            command = [*torchrun, f"--node-rank={node}", root_directory / "script.py", *map("\t".join, commands)]
            environment = os.environ | {"KILL_STEP": str(kill_step)}
            nodes.append(subprocess.Popen(command, stderr=log, env=environment, start_new_session=True))
    try:
        return [node.wait(240) for node in nodes], "".join(
            (root_directory / f"{node}.log").read_text() for node in range(2)
        )
    finally:
        for node in (node for node in nodes if node.poll() is None):
            os.killpg(node.pid, signal.SIGTERM)


def assert_models_close(first, second):
    actual, expected = (safetensors.torch.load_file(directory / "weights.safetensors") for directory in (first, second))
    for name, values in actual.items():
        torch.testing.assert_close(values, expected[name], atol=1e-4 * float(values.double().abs().max()), rtol=0)
    actual, expected = (recrep.load_model(directory)[1].training.history for directory in (first, second))
    assert actual == [pytest.approx(epoch, rel=1e-3) for epoch in expected]


@pytest.fixture(scope="module")
def two_node_models(make_arguments, tmp_path_factory):
    """The directory of a model for each case. The first case is run twice, and must be up to date the second time."""
    root_directory = tmp_path_factory.mktemp("ranks")
    statuses, stderr = run_two_nodes(
        root_directory, [make_arguments(case, root_directory / case) for case in [*CASES, "recogniser"]]
    )
    assert statuses == [0, 0] and stderr.count("already trained") == 1, stderr
    return root_directory


@pytest.mark.parametrize("case", CASES)
def test_two_nodes_and_one_process_train_the_same_model(make_arguments, two_node_models, tmp_path, case):
    assert main(make_arguments(case, tmp_path)) == 0
    assert_models_close(two_node_models / case, tmp_path)
    assert recrep.load_model(two_node_models / case)[1].training.device.endswith("2 ranks")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names from /proc")
def test_no_thread_of_gloo_outlives_a_rank(two_node_models):
    """On a busy machine, a remaining thread occasionally aborts a successful run at exit."""
    for node in range(2):
        assert "gloo" not in (two_node_models / f"{node}.log").read_text().split("threads left:")[1]


def test_a_killed_rank_terminates_the_others_and_one_process_resumes(make_arguments, two_node_models, tmp_path, cli):
    statuses, stderr = run_two_nodes(tmp_path, [make_arguments("recogniser", tmp_path / "model")], kill_step=4)
    assert all(statuses) and "rank 0 has lost another rank" in stderr, stderr
    status, _, stderr = cli(*make_arguments("recogniser", tmp_path / "model"))
    assert status == 0 and "resuming from epoch 1, step" in stderr
    assert_models_close(two_node_models / "recogniser", tmp_path / "model")


@pytest.mark.parametrize("case", ["recogniser", "semi", "matched", "vae", "tagger"])
def test_the_weights_do_not_depend_on_the_core_count(make_arguments, tmp_path, monkeypatch, case):
    monkeypatch.setattr("recrep.runtime.device.count_available_cores", lambda: 3)
    for nj in "13":
        assert main([*make_arguments(case, tmp_path / nj), f"--nj={nj}"]) == 0
    assert (tmp_path / "1/weights.safetensors").read_bytes() == (tmp_path / "3/weights.safetensors").read_bytes()


def test_several_gpus_start_torchrun(make_arguments, cli, monkeypatch, data, tmp_path):
    torchrun_arguments = []
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(
        "subprocess.run",
        lambda command, check: torchrun_arguments.extend(command) or subprocess.CompletedProcess([], 0),
    )
    assert cli(*make_arguments("semi", tmp_path), "--ngpu=2", "--nj=6")[0] == 0
    assert {"torch.distributed.run", "--nproc-per-node=2"} < {*torchrun_arguments} and torchrun_arguments[
        -1
    ] == "--nj=3"
    assert "torch finds 2 CUDA devices" in cli(*make_arguments("semi", tmp_path), "--ngpu=3")[2]
    with pytest.raises(recrep.RecrepError, match="start your script with torchrun"):
        recrep.train_model(make_tiny_config(), data / "dev", tmp_path, ngpu=2)
