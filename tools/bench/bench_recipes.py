"""Whole recipes, with their peak memory: the demo, and egs/own on ten recordings and on all, without transcripts."""

from collections.abc import Iterator
from pathlib import Path

from timing import Commands, Row, compare_times, time_once
from workloads import SMALL_UTTERANCE_COUNT, list_wav_files

_EGS = Path(__file__).resolve().parents[2] / "egs"


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. `corpus` is an optional directory of WAV files, and `work_directory` is temporary."""
    files = list_wav_files(corpus, work_directory)
    runs = {("egs/demo", "small"): Commands([_EGS / "demo/run.sh", "--work", work_directory / "demo"])}
    for size, selected_files in (("small", files[:SMALL_UTTERANCE_COUNT]), ("large", files)):
        (directory := work_directory / f"{size}_audio").mkdir()
        for number, file in enumerate(selected_files):
            (directory / f"{number:06}.wav").symlink_to(file)
        runs["egs/own", size] = Commands([_EGS / "own/run.sh", "--corpus", directory, "--work", work_directory / size])
    for (case, size), recipe in runs.items():
        yield time_once(case, size, recipe)
        yield from compare_times(f"{case}, rerun", size, recipe, {})
