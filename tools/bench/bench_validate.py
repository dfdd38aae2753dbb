"""`recrep validate --tables-only` against Kaldi's validate_data_dir.sh. Neither opens the audio."""

import os
from collections.abc import Iterator
from pathlib import Path

import peers
from timing import Commands, Row, compare_times, make_recrep_command
from workloads import SMALL_UTTERANCE_COUNT, generate_sentences

from recrep.datadir.directory import write_tables

SIZES = {"small": SMALL_UTTERANCE_COUNT, "large": 1_000_000}


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings, with temporary files in `work_directory`. `corpus` is not read."""
    os.environ["PATH"] += os.pathsep + str(Path(os.environ.get("KALDI_ROOT", "."), "egs/wsj/s5/utils").absolute())
    script = Path(peers.find_program("validate_data_dir.sh"))
    for size, count in SIZES.items():
        utterance_ids, data = [f"s{index // 200:05}-{index:08}" for index in range(count)], work_directory / size
        data.mkdir()
        tables = {
            "wav.scp": {key: f"/corpus/{key[:6]}/{key}.wav" for key in utterance_ids},
            "utt2spk": {key: key[:6] for key in utterance_ids},
            "text": dict(zip(utterance_ids, map(" ".join, generate_sentences(count, 12)), strict=True)),
        }
        write_tables(data, tables)
        kaldi = Commands([script, "--no-feats", data], cwd=script.parents[1])
        yield from compare_times(
            "tables", size, make_recrep_command("validate", "--tables-only", data), {"kaldi": kaldi}
        )
