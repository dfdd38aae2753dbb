"""`recrep features` against Kaldi's programs, lhotse and kaldi-native-fbank, as whole processes on all cores.

Our time includes Python's start, CMVN statistics and the data directory. The peers only write uncompressed features.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import peers
import soundfile
from timing import Commands, Row, compare_times, make_recrep_command
from workloads import SMALL_UTTERANCE_COUNT, list_wav_files, write_data_directory

import recrep
from recrep.io.table import read_table, write_table
from recrep.runtime.process_pool import count_available_cores

_LIBRARIES = "lhotse", "kaldi-native-fbank"


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. `corpus` is an optional directory of WAV files, and `work_directory` is temporary."""
    peers.find_program("compute-fbank-feats")
    peers.install_peers(*_LIBRARIES)
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    files = list_wav_files(corpus, work_directory)
    rate = soundfile.info(files[0]).samplerate
    for size, selected_files in (("small", files[:SMALL_UTTERANCE_COUNT]), ("large", files)):
        data = write_data_directory(work_directory / size, selected_files)
        sources, jobs = (
            list(read_table(data / "wav.scp").items()),
            range(min(count_available_cores(), len(selected_files))),
        )
        for n in jobs:
            write_table(data / f"wav.{n}.scp", dict(sources[n :: len(jobs)]))
        for feature_type in ("fbank", "mfcc"):
            options = f"--sample-frequency={rate}", "--dither=0"
            tables = [(f"scp:{data}/wav.{n}.scp", f"ark,scp:{data}/kaldi.{n}.ark,{data}/kaldi.{n}.scp") for n in jobs]
            workloads = {"kaldi": Commands(*([f"compute-{feature_type}-feats", *options, *pair] for pair in tables))}
            for name in _LIBRARIES if feature_type == "fbank" else ():
                script = sys.executable, Path(__file__).with_name("peer_features.py"), name, rate
                workloads[name] = Commands(*([*script, data / f"wav.{n}.scp", data / f"peer.{n}.ark"] for n in jobs))
            yield from compare_times(
                f"{feature_type}, no dither",
                size,
                make_recrep_command("features", feature_type, *options, data, data / "recrep"),
                workloads,
            )
            kaldi_ids = {key for n in jobs for key in read_table(data / f"kaldi.{n}.scp")}
            if missing := read_table(data / "recrep/feats.scp").keys() - kaldi_ids:
                raise recrep.RecrepError(f"Kaldi skipped {len(missing)} files. Give it 16-bit WAV at one sample rate.")
