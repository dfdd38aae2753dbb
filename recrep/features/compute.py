"""Computes the features of a data directory in parallel, or of a Kaldi specifier as a stream."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from recrep.datadir.directory import (
    FEATURE_TABLES,
    DataDir,
    Span,
    Tables,
    merge_tables,
    subset_tables,
    warn_if_invalid_for_kaldi,
    write_tables,
)
from recrep.datadir.recordings import AudioDiagnostics, Recording, check_audio, list_recordings, split_into_shards
from recrep.datadir.skipped import log_skipped, read_skipped
from recrep.errors import RecrepError, format_truncated_list
from recrep.features import store, streaming
from recrep.features.options import FeatureOptions, PretrainedOptions
from recrep.features.pretrained import check_local_model
from recrep.features.recording_features import AnyExtractor, ExtractionReport, extract_recordings
from recrep.features.recording_features import create_extractor as create_extractor
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, check_output_directory, stage_output
from recrep.io.specifiers import is_specifier, parse_wspecifier
from recrep.runtime.launcher import Launcher, log_reduced_job_count
from recrep.runtime.process_pool import map_in_processes
from recrep.runtime.progress import show_progress
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

_JOB_INPUT_FILE = ".input"


class _ShardJob(NamedTuple):
    """One shard's work. Its inputs and outputs are files, so that memory use does not grow with the corpus."""

    directory: Path  # Contains the shard's recordings and tables, and receives the tables of its features.
    options: FeatureOptions
    speed: float
    archive_path: Path  # Where the archive will be once the output is published.


class _ShardResult(NamedTuple):
    cmvn_stats: dict[str, FloatArray]  # By speaker.
    diagnostics: AudioDiagnostics
    skipped: dict[str, str]
    utterance_count: int
    frame_count: int


def compute_features(
    data: StrPath,
    out: StrPath,
    options: FeatureOptions,
    nj: int | None = None,
    ngpu: int | None = None,
    cmd: str | None = None,
) -> None:
    """Compute the features that `options` describe for the audio of `data`, and write them to `out`.

    `data` is a data directory or an rspecifier of audio, such as `scp:wav.scp`. `out` is a wspecifier, such as `ark:-`,
    or becomes a complete data directory with CMVN statistics. `nj` is the number of cores, `ngpu` that of GPUs, which
    only pretrained features use, and `cmd` a Kaldi-style launcher, which needs a directory on both sides.
    """
    _check_arguments(data, out, options, ngpu, cmd)
    if is_specifier(data) or is_specifier(out):
        diagnostics, utterance_count, frame_count = _stream_features(data, out, options, nj, ngpu)
    else:
        launcher = Launcher.from_command(cmd, Path(out), nj, ngpu)
        diagnostics, utterance_count, frame_count = write_features(
            _read_audio_tables(data), Path(out), options, nj, ngpu=ngpu, launcher=launcher
        )
    if len(diagnostics.rates) > 1:
        log.info("recordings by rate: %s", diagnostics.describe_rates())
    diagnostics.log_notes()
    if not is_specifier(out):
        log_skipped(Path(out), read_skipped(Path(out)))
    log.info("%s: %s for %d utterances, %d frames", out, options.kind, utterance_count, frame_count)


def _check_arguments(data: StrPath, out: StrPath, options: FeatureOptions, ngpu: int | None, cmd: str | None) -> None:
    """Reject what can be rejected without reading the input or importing torch."""
    if is_specifier(out):
        parse_wspecifier(out)
    else:
        check_output_directory(out)
        check_distinct_paths(data, out)
    if not is_specifier(data) and os.path.isfile(data):
        raise RecrepError(f"{data}: is a file; expected a data directory or an rspecifier, such as scp:wav.scp.")
    if cmd and (is_specifier(data) or is_specifier(out)):
        raise RecrepError("--cmd needs a data directory as both input and output; a specifier is a single stream.")
    if ngpu is not None and ngpu < 0:
        raise RecrepError(f"ngpu must be at least 0, got {ngpu}.")
    if isinstance(options, PretrainedOptions):
        check_local_model(options)


def _read_audio_tables(path: StrPath) -> DataDir:
    data = DataDir(path, ignore=FEATURE_TABLES)
    warn_if_invalid_for_kaldi(data)
    return data


def _stream_features(
    data: StrPath, out: StrPath, options: FeatureOptions, nj: int | None, ngpu: int | None
) -> tuple[AudioDiagnostics, int, int]:
    if is_specifier(data):
        stream = streaming.open_specifier_stream(os.fspath(data))
    else:
        stream = streaming.open_directory_stream(_read_audio_tables(data))
    if is_specifier(out):
        report, frame_count = streaming.write_archive(stream, os.fspath(out), options, nj, ngpu)
    else:
        report, frame_count = streaming.write_directory(stream, Path(out), options, nj, ngpu)
    return report.diagnostics, len(report.durations), frame_count


def write_features(
    data: DataDir,
    output_directory: Path,
    options: FeatureOptions,
    nj: int | None = None,
    speed: float = 1.0,
    ngpu: int | None = 0,
    launcher: Launcher | None = None,
) -> tuple[AudioDiagnostics, int, int]:
    """Write a copy of `data` with features to `output_directory`. The audio is played `speed` times as fast.

    Return the diagnostics, the number of utterances and the number of frames.
    """
    recordings = list_recordings(data)
    if not recordings.all_present():
        check_audio(data, nj).errors.raise_if_any()
    input_directory = data.path
    previously_skipped = data.skipped_utterances
    final_directory = output_directory.resolve()
    with stage_output(output_directory, ArtifactType.FEATURES, store.OUTPUT_FILES) as staging_directory:
        shard_directories = _write_job_inputs(data, recordings, staging_directory)
        del data, recordings  # Forked workers should not inherit the tables of a large corpus.
        jobs = [
            _ShardJob(directory, options, speed, final_directory / f"feats.{shard_number}.ark")
            for shard_number, directory in enumerate(shard_directories, 1)
        ]
        if launcher:
            uses_gpu = bool(launcher.ngpu) and isinstance(options, PretrainedOptions)
            results = list(launcher.run_jobs("features", partial(_run_jobs, options, 1, int(uses_gpu)), jobs, uses_gpu))
        else:
            log_reduced_job_count(len(jobs), nj)
            results = list(show_progress(_run_jobs(options, nj, ngpu, jobs), options.kind, len(jobs)))
        diagnostics = AudioDiagnostics(result.diagnostics for result in results)
        diagnostics.errors.raise_if_any()
        too_short = {key: reason for result in results for key, reason in result.skipped.items()}
        utterance_count = sum(result.utterance_count for result in results)
        if not utterance_count:
            example = format_truncated_list(too_short.items(), 1)
            raise RecrepError(f"{input_directory}: every utterance is too short, as {example}.")
        merge_tables(shard_directories, staging_directory)
        provenance = store.FeatureProvenance(options)
        store.finish_directory(
            staging_directory,
            final_directory,
            (result.cmvn_stats for result in results),
            provenance,
            provenance.frame_shift,
            previously_skipped | too_short,
        )
        diagnostics.write_notes(staging_directory)
    return diagnostics, utterance_count, sum(result.frame_count for result in results)


def _write_job_inputs(data: DataDir, recordings: Sequence[Recording], staging_directory: Path) -> list[Path]:
    """Write each shard's recordings and tables into a hidden directory, and return these directories."""
    directories = []
    for index, shard in enumerate(map(list, split_into_shards(recordings))):
        directory = staging_directory.absolute() / f".{index}"
        directory.mkdir()
        tables = data.subset_tables(cut.utterance_id for recording in shard for cut in recording.cuts)
        (directory / _JOB_INPUT_FILE).write_bytes(msgspec.msgpack.encode([shard, tables]))
        directories.append(directory)
    return directories


def _run_jobs(
    options: FeatureOptions, nj: int | None, ngpu: int | None, jobs: Sequence[_ShardJob]
) -> Iterator[_ShardResult]:
    if isinstance(options, PretrainedOptions):  # Threads share one copy of the network.
        from recrep.runtime.device import use_device
        from recrep.runtime.thread_pool import map_in_threads

        with use_device(ngpu, nj) as device:
            yield from map_in_threads(partial(_run_job, extractor=create_extractor(options, device.type)), jobs)
    else:
        create_extractor(options)  # Compile once, before the workers fork.
        yield from map_in_processes(_run_job, jobs, nj)


def _run_job(job: _ShardJob, extractor: AnyExtractor | None = None) -> _ShardResult:
    job_input = (job.directory / _JOB_INPUT_FILE).read_bytes()
    recordings, tables = msgspec.msgpack.decode(job_input, type=tuple[list[Recording], Tables])
    report = ExtractionReport()
    matrices = extract_recordings(recordings, extractor or create_extractor(job.options), report, job.speed)
    shard = store.write_shard(matrices, tables["utt2spk"], job.directory.parent, job.archive_path)
    write_tables(job.directory, _build_output_tables(tables, recordings, report) | shard.to_tables())
    report.diagnostics.audio.clear()  # The parent has no use for an entry for each recording.
    frame_count = sum(shard.num_frames.values())
    return _ShardResult(shard.stats, report.diagnostics, report.skipped, len(report.durations), frame_count)


def _build_output_tables(tables: Tables, recordings: list[Recording], report: ExtractionReport) -> Tables:
    """Restrict `tables` to the utterances that have features, and fill in the measured durations."""
    spans: dict[str, Span] = {}
    for recording in recordings:
        spans |= {cut.utterance_id: cut.span for cut in recording.cuts if cut.utterance_id in report.durations}
    audio = report.diagnostics.audio
    tables = subset_tables(tables, spans)
    tables["utt2dur"] = report.format_durations()
    if "reco2dur" in tables:
        tables["reco2dur"] = {key: f"{audio[key].seconds:.10g}" for key in tables["reco2dur"]}
    for utterance_id, segment in tables.get("segments", {}).items():
        fields = segment.split()
        if spans[utterance_id].end is None:  # Kaldi's validator rejects an end of -1.
            fields[2] = f"{audio[fields[0]].seconds:.10g}"
        tables["segments"][utterance_id] = " ".join(fields)
    return tables
