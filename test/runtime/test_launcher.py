"""--cmd, through recrep's launchers and, given KALDI_ROOT, through Kaldi's own run.pl."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, copy_with_edits, make_unit_config

import recrep
from recrep.runtime.launcher import _quote_argument

# A mock of sbatch(1) with the options that run_slurm.sh uses. It runs the tasks sequentially, from another directory.
SBATCH = """#!{python}
import argparse, os, shutil, subprocess, sys, tempfile

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in "wait", "parsable":
    parser.add_argument("--" + flag, action="store_true")
for name in "array cpus-per-task export gres mem ntasks open-mode output partition time".split():
    parser.add_argument("--" + name)
parser.add_argument("script")
args = parser.parse_args()
open("sbatch.call", "w").write(" ".join(sys.argv[1:]))
print("4711;cluster" if args.parsable else "Submitted batch job 4711", flush=True)
first, last = map(int, args.array.partition("%")[0].split("-"))
with tempfile.TemporaryDirectory() as spool, open(args.output, "a") as output:
    os.chmod(copy := shutil.copy(args.script, spool), 0o700)
    environment = lambda task: os.environ | dict(SLURM_ARRAY_TASK_ID=str(task))
    codes = [subprocess.call(copy, cwd=spool, env=environment(n), stdout=output) for n in range(first, last + 1)]
sys.exit(max(codes) if args.wait else 0)
"""
LAUNCHERS = [str(ROOT / "utils/run_local.sh"), str(ROOT / "utils/run_slurm.sh")]
if "KALDI_ROOT" in os.environ:
    LAUNCHERS.append(str(Path(os.environ["KALDI_ROOT"], "egs/wsj/s5/utils/parallel/run.pl")))
parametrize_launchers = pytest.mark.parametrize("launcher", LAUNCHERS, ids=os.path.basename)


@pytest.fixture(autouse=True)
def mock_cluster(tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text(SBATCH.format(python=sys.executable))
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


def run_launcher(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True)


def read_outputs(directory):
    files = sorted(path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes().replace(f"/{directory}/".encode(), b"") for path in files}


@parametrize_launchers
def test_a_launcher_follows_kaldis_contract(launcher):
    assert (
        run_launcher(launcher, "--mem", "1G", "N=2:3", "deep/x.N.log", "echo", "a  N", "|", "tr", "a", "b").returncode
        == 0
    )
    assert [Path(f"deep/x.{n}.log").read_text().count(f"\nb  {n}\n") for n in (2, 3)] == [1, 1]
    failed = run_launcher(launcher, "JOB=1:3", "y.JOB.log", "touch", "ranJOB;", "test", "JOB", "=", "2")
    assert failed.returncode == 1 and "2 / 3 failed, log is in y.*.log" in failed.stderr
    assert len(list(Path().glob("ran?"))) == 3 and "# Ended (code 1)" in Path("y.3.log").read_text()
    assert run_launcher(launcher, "JOB=1:2", "same.log", "true").returncode
    assert run_launcher(launcher, "one.log", "true").returncode == 0


@parametrize_launchers
def test_quoted_arguments_are_passed_unchanged(launcher):
    arguments = ["a b", "it's", '"', "$(touch x)", "JOBS", "é\n\\", "", ";"]
    run_launcher(launcher, "JOB=1:1", "log", "printf", "'%s\\0'", *map(_quote_argument, arguments), ">stdout")
    assert Path("stdout").read_text().split("\0")[:-1] == arguments


def test_resource_options_are_passed_to_sbatch():
    resources = ["--gpu", "2", "--num-threads", "4", "--mem", "8G", "--max-jobs-run", "3", "--partition", "long"]
    assert run_launcher(LAUNCHERS[1], *resources, "JOB=1:5", "x.JOB.log", "true").returncode == 0
    expected = {"--gres=gpu:2", "--cpus-per-task=4", "--mem=8G", "--array=1-5%3", "--partition=long"}
    assert expected < {*Path("sbatch.call").read_text().split()}
    assert run_launcher(LAUNCHERS[1], "--unknown-option", "1", "x.log", "true").returncode == 1


def test_local_concurrency_is_limited_by_the_core_count():
    overlap = "mkdir busy && sleep 0.1 && rmdir busy"
    assert run_launcher(LAUNCHERS[0], "--num-threads", "9999", "JOB=1:3", "x.JOB.log", *overlap.split()).returncode == 0


@parametrize_launchers
def test_features_are_the_same_in_jobs(data, cli, launcher):
    assert cli("features", "mfcc", data / "dev", "plain")[0] == 0
    assert cli("features", "mfcc", "--cmd", launcher, "--nj", 3, data / "dev", "my JOB's")[0] == 0
    assert read_outputs("my JOB's") == read_outputs("plain")
    assert len(list(Path("log").glob("*.features.?.log"))) == 3


def test_a_failed_job_shows_its_error_and_leaves_nothing(data, cli):
    broken = copy_with_edits(data / "dev", Path("broken"), wav_scp={"s13-0001": "kill -9 $PPID |"})
    status, _, stderr = cli("features", "mfcc", "--cmd", LAUNCHERS[0], "--nj", 2, broken, "out")
    assert status == 1 and "a job failed; see" in stderr and not Path("out").exists()
    status, _, stderr = cli("train", "--cmd", LAUNCHERS[0], "nowhere", "out")
    assert status == 1 and "error: nowhere: no such" in stderr
    assert "must wait for its jobs" in cli("features", "mfcc", "--cmd", "true", data / "dev", "out")[2]


@pytest.mark.parametrize("command", ["decode --nbest 2", "extract --dim 4", "decode units"])
def test_a_models_output_is_the_same_on_any_cores_and_in_jobs(data, trained_model, cli, monkeypatch, command):
    monkeypatch.setattr("recrep.models.batch_inference.BATCH_FRAMES", 500)
    monkeypatch.setattr("recrep.runtime.device.count_available_cores", lambda: 3)
    arguments = [*command.split(), trained_model]
    if "units" in arguments:
        recrep.train_model(make_unit_config(), data / "train_fbank", "units")
        arguments.pop()
    for output_name, options in {
        "one": ["--nj=1"],
        "three": ["--nj=3"],
        "jobs": ["--nj=2", "--cmd", LAUNCHERS[-1]],
    }.items():
        assert cli(*arguments, "--ngpu=0", *options, data / "dev_fbank", output_name)[0] == 0
    assert read_outputs("one") == read_outputs("three") == read_outputs("jobs")
    assert Path("log/jobs.model.2.log").exists()
