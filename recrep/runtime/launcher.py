"""Runs jobs through a Kaldi-style launcher: `CMD [options] JOB=1:N LOG command...`."""

import logging
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from recrep.errors import RecrepError
from recrep.io.atomic_output import STAGING_DIRECTORY
from recrep.io.records import annotate_write_errors
from recrep.runtime.process_pool import count_available_cores, split_evenly

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

RECREP_COMMAND = (sys.executable, "-P", "-m", "recrep")
_MAX_CORES_PER_JOB = 4  # For each GPU.
_JOB_DIRECTORY_PREFIX = ".jobs"
_FUNCTION_FILE = "work"


def get_log_stem(output_directory: Path) -> str:
    """Return the path, without a suffix, of the log of an output. Launchers pass it to a shell unquoted."""
    resolved = output_directory.resolve()
    name = os.path.relpath(output_directory) if resolved.is_relative_to(Path.cwd()) else str(resolved)
    return "log/" + re.sub(r"[^\w.+=,-]", "_", name.strip("/"))[-200:].replace("JOB", "job")


def launch_command(cmd: str, args: Namespace, output_directory: Path) -> None:
    """Run the recrep command `args` as one job of the launcher `cmd`.

    With a launcher, --nj counts jobs, so this single job asks for only a few cores.
    """
    ngpu = vars(args).get("ngpu") or 0
    arguments = [*RECREP_COMMAND, *args.given]
    options = ["--gpu", str(ngpu)] if ngpu > 0 else []
    if "cmd" in args:
        arguments.append("--cmd=")
    if "nj" in args:
        core_count = min(args.nj or _MAX_CORES_PER_JOB, _MAX_CORES_PER_JOB) * max(ngpu, 1)
        options += ["--num-threads", str(core_count)]
        arguments.append(f"--nj={core_count}")
    _launch_jobs(cmd, options, 1, get_log_stem(output_directory), list(map(_quote_argument, arguments)))


def requires_torchrun(ngpu: int | None) -> bool:
    """Return whether `ngpu` asks for several GPUs in a process that torchrun has not started."""
    return (ngpu or 0) > 1 and "WORLD_SIZE" not in os.environ


def launch_ranks(arguments: Sequence[str], rank_count: int, nj: int | None) -> None:
    """Run `recrep ARGUMENTS` under torchrun on this machine. The ranks share `nj` cores."""
    torchrun = [sys.executable, "-P", "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={rank_count}"]
    cores_per_rank = max((nj or count_available_cores()) // rank_count, 1)
    if subprocess.run([*torchrun, "-m", "recrep", *arguments, f"--nj={cores_per_rank}"], check=False).returncode:
        raise RecrepError("training failed; the ranks' messages are above.")


def log_reduced_job_count(job_count: int, nj: int | None) -> None:
    """Log that the work has fewer jobs than `nj` asks for, if that is so."""
    if nj and job_count < nj:
        log.info("using %d jobs, not %d: the work splits no further", job_count, nj)


class Launcher(NamedTuple):
    """Distributes a command's work over `nj` jobs of the launcher `cmd`, each on one core."""

    cmd: str
    output_directory: Path
    nj: int | None
    ngpu: int | None

    @classmethod
    def from_command(
        cls, cmd: str | None, output_directory: Path, nj: int | None, ngpu: int | None
    ) -> "Launcher | None":
        """Return the launcher for the option --cmd, or None if that is empty."""
        return cls(cmd, output_directory, nj, ngpu) if cmd else None

    def run_jobs(
        self, name: str, function: Callable[[Sequence[Item]], Iterable[Result]], items: Sequence[Item], on_gpu: bool
    ) -> Iterator[Result]:
        """Yield what `function(items)` would. Its results must not depend on how the items are split."""
        shards = split_evenly(items, self.nj or count_available_cores())
        log_reduced_job_count(len(shards), self.nj)
        # Only this user can enter the directory, so the pickles in it are this command's own.
        staging_directory = self.output_directory.absolute() / STAGING_DIRECTORY
        job_directory = Path(tempfile.mkdtemp(prefix=_JOB_DIRECTORY_PREFIX, dir=staging_directory))
        try:
            (job_directory / _FUNCTION_FILE).write_bytes(pickle.dumps(function))
            for job_number, shard in enumerate(shards, 1):
                (job_directory / f"{job_number}.in").write_bytes(pickle.dumps(shard))
            arguments = [*map(_quote_argument, [*RECREP_COMMAND, "recipe", "job", str(job_directory)]), "JOB"]
            options = ["--gpu", "1"] if on_gpu else []
            _launch_jobs(self.cmd, options, len(shards), f"{get_log_stem(self.output_directory)}.{name}", arguments)
            for job_number in range(1, len(shards) + 1):
                result_path = job_directory / f"{job_number}.out"
                if not result_path.exists():
                    raise RecrepError(f"`{self.cmd}` ended before job {job_number} did. It must wait for its jobs.")
                with result_path.open("rb") as file:
                    while file.peek(1):
                        yield pickle.load(file)
        finally:
            shutil.rmtree(job_directory, ignore_errors=True)


def run_job(job_directory: Path, job_number: int) -> None:
    """Run one job that `Launcher.run_jobs` has written into `job_directory`, and write its results there."""
    status = job_directory.stat()
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    if not (job_directory.name.startswith(_JOB_DIRECTORY_PREFIX) and is_private):
        raise RecrepError(f"{job_directory}: not a private directory of jobs that this user launched.")
    os.environ["LOCAL_RANK"] = str(job_number - 1)
    function = pickle.loads((job_directory / _FUNCTION_FILE).read_bytes())
    items = pickle.loads((job_directory / f"{job_number}.in").read_bytes())
    temporary_path = job_directory / f"{job_number}.tmp"
    with annotate_write_errors(job_directory), temporary_path.open("wb") as file:
        for result in function(items):
            pickle.dump(result, file)
            job_directory.stat()  # Fails if the command was killed and run again, which must stop this job.
    temporary_path.replace(job_directory / f"{job_number}.out")


def _launch_jobs(cmd: str, options: list[str], job_count: int, log_stem: str, arguments: list[str]) -> None:
    log_paths = [Path(f"{log_stem}.{job_number}.log") for job_number in range(1, job_count + 1)]
    log_paths[0].parent.mkdir(exist_ok=True)
    try:
        command = [*shlex.split(cmd), *options, f"JOB=1:{job_count}", f"{log_stem}.JOB.log", *arguments]
    except ValueError:
        raise RecrepError(f"--cmd has an unclosed quote: {cmd}") from None
    for path in log_paths:
        path.unlink(missing_ok=True)
    if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
        lines = [line for path in log_paths if path.exists() for line in path.read_text(errors="replace").splitlines()]
        errors = dict.fromkeys(line.removeprefix("error: ") for line in lines if line.startswith("error: "))
        raise RecrepError("\n".join([*errors, f"a job failed; see {Path(log_stem).absolute()}.*.log."]))


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a launcher, which joins arguments for bash, requotes any with spaces, and replaces JOB."""
    if re.fullmatch(r"[\w./=:,+@-]+", argument, re.ASCII) and "JOB" not in argument:
        return argument
    return "$'" + re.sub(rb"[^\w./-]|J", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(argument)).decode() + "'"
