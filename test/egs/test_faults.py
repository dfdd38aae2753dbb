"""Faults in the demo's run.sh. After each, the same command must end with the files of an uninterrupted run.

RECREP_KILLS=50 runs the whole demo instead of a miniature, and kills it that many times.
"""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import ROOT, SMALL_UNIT_SETTINGS, TINY_SETTINGS
from recipe_runner import run_script

from recrep.config.layers import format_yaml
from recrep.config.loading import load_config_layers
from recrep.io.atomic_output import compute_file_digest

KILL_COUNT = int(os.environ.get("RECREP_KILLS", 0))
SCRIPT = ROOT / "egs/demo/run.sh"
FILES_WITH_TIMINGS = "model.json", "report.html", "RESULTS.md"
USER_FILES = "notes.txt", "data/train_fbank/notes.txt", "exp/default/asr/notes.txt", "exp/default/export/dev/notes.txt"


def compute_digests(directory):
    """Return the digests of all visible files, except logs and files that hold timings."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name not in FILES_WITH_TIMINGS)
    return {
        name: compute_file_digest(path)
        for path in paths
        if not re.search(r"^log/|(^|/)\.", name := str(path.relative_to(directory)))
    }


class Demo:
    """Always runs in `root_directory/work`, so that the paths in its files are the same."""

    def __init__(self, root_directory, corpus):
        self.root_directory = root_directory
        self.work = root_directory / "work"
        self.corpus = self.work / "downloads/corpus" if KILL_COUNT else root_directory / "corpus"
        self.options = []
        self.seconds = {}
        self.expected_digests = {}
        if not KILL_COUNT:
            shutil.copytree(corpus, root_directory / "corpus")
            settings = load_config_layers([], [*TINY_SETTINGS, *SMALL_UNIT_SETTINGS, "augment.speeds=[1, 1.1]"]).values
            (root_directory / "tiny.yaml").write_text(format_yaml(settings))
            self.options = ["--corpus", "corpus", "--config", "tiny.yaml"]
        for name in USER_FILES:
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text("mine")
        for stage in range(10):
            shutil.copytree(self.work, root_directory / f"before{stage}", symlinks=True)
            start = time.monotonic()
            self.run_stages(stage)
            self.seconds[stage] = time.monotonic() - start
            self.expected_digests[stage] = compute_digests(self.work)
            if stage == 0:
                # The long run's corpus is what stage 0 synthesises, before any other stage has read it.
                self.corpus_digests = compute_digests(self.corpus if KILL_COUNT else corpus)

    def run_stages(self, stop_stage, *options, work="work", status=0):
        return run_script(
            SCRIPT, self.root_directory, work, *self.options, "--stop-stage", stop_stage, *options, status=status
        )

    def start_process(self, stage, max_file_size=None):
        """Start run.sh, and return its process once that has reached `stage`."""

        def configure_child():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # Tests that run in the background ignore it.
            if max_file_size:
                resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

        shutil.rmtree(self.work)
        shutil.copytree(self.root_directory / f"before{stage}", self.work, symlinks=True)
        process = subprocess.Popen(
            [SCRIPT, "--work", "work", *self.options],
            cwd=self.root_directory,
            env=os.environ | {"RECREP_VENV": sys.prefix},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=configure_child,
        )
        assert any(f"Stage {stage}:" in line for line in process.stdout)
        return process

    def assert_recovers(self, stage):
        self.run_stages(stage)
        actual = compute_digests(self.work)
        assert {name: actual.get(name) for name in self.expected_digests[stage]} == self.expected_digests[stage]
        assert all((self.work / name).read_text() == "mine" for name in USER_FILES)
        assert self.corpus_digests and compute_digests(self.corpus) == self.corpus_digests


@pytest.fixture(scope="module")
def demo(data, tmp_path_factory):
    return Demo(tmp_path_factory.mktemp("faults"), data.parent / "downloads/corpus")


@pytest.mark.parametrize("trial", range(KILL_COUNT) or [1, 2, 4])
def test_a_run_resumes_after_sigkill(demo, trial):
    stage, rng = trial % 10, random.Random(trial)
    with demo.start_process(stage) as process:
        if not KILL_COUNT and stage == 4:  # The miniature takes less time than torch does to load.
            assert any(line.startswith("epoch 1/") for line in process.stdout)
        else:
            time.sleep(rng.uniform(0, demo.seconds[stage]))
        (os.killpg if rng.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
        process.stdout.read()  # It ends only when no worker is left.
    assert process.returncode == -signal.SIGKILL or stage == 9
    demo.assert_recovers(stage)


def test_a_second_run_is_refused_and_ctrl_c_ends_the_first(demo):
    with demo.start_process(3) as process:
        assert "another run is writing here" in demo.run_stages(9, "--tag", "other", status=1)
        os.killpg(process.pid, signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130 and "interrupted" in output and "Traceback" not in output
    assert not (demo.work / "exp/other").exists()
    demo.assert_recovers(3)


@pytest.mark.parametrize("stage", range(10) if KILL_COUNT else [2, 4])
def test_a_run_resumes_after_a_full_disk(demo, stage):
    """A limit on the size of files makes the same writes fail."""
    with demo.start_process(stage, max_file_size=20_000) as process:
        output = process.stdout.read()
    assert process.returncode == 1 and re.search(r"error: \S+: File too large", output) and "Traceback" not in output, (
        output
    )
    demo.assert_recovers(stage)


def test_a_run_resumes_after_a_failed_job_and_a_move(demo):
    with demo.start_process(5) as process:
        process.kill()
    (demo.root_directory / "first_job_only").write_text('#!/bin/bash\nrun_local.sh JOB=1:1 "${@:2}"; exit 1\n')
    (demo.root_directory / "first_job_only").chmod(0o755)
    assert "a job failed" in demo.run_stages(5, "--cmd", "./first_job_only", "--nj", "2", status=1)
    demo.work.rename(demo.root_directory / "elsewhere")
    assert "redoing" not in demo.run_stages(8, work="elsewhere")
    (demo.root_directory / "elsewhere").rename(demo.work)
    demo.assert_recovers(8)
