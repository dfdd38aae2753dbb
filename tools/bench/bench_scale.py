"""How time and memory grow: on the corpus (small), and on ten copies of it (large)."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from timing import Row, make_recrep_command, time_once
from workloads import list_wav_files, write_data_directory

COPIES = {"small": 1, "large": 10}
# The networks are small, so that I/O and bookkeeping dominate the time.
_ASR = "--set 'encoder={hidden_dim: 32, strides: [4, 1]}' --set 'asr={epochs: 1, batch_frames: 8000}'"
_UNITS = "--set task=units --set 'units={encoder: identity, epochs: 1, min_updates: 0, count: 50, max_hours: 1000}'"
_COMMANDS = {
    "features": "features mfcc --use-energy=false data mfcc",
    "an epoch of a recogniser": f"train {_ASR} mfcc asr",
    "an epoch of units": f"train {_UNITS} mfcc units",
    "decode": "decode asr mfcc text",
    "decode, units": "decode units mfcc labels",
    "extract": "extract --dim 12 asr mfcc export",
}


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. `corpus` is an optional directory of WAV files, and `work_directory` is temporary."""
    files = list_wav_files(corpus, work_directory)
    for size, copies in COPIES.items():
        (directory := work_directory / size).mkdir()
        write_data_directory(directory / "data", copies * files)
        with chdir(directory):
            for case, arguments in _COMMANDS.items():
                yield time_once(case, size, make_recrep_command(*shlex.split(arguments)))
        shutil.rmtree(directory)
