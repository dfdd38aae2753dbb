"""Features from or to a Kaldi specifier, computed in input order with a bounded number of recordings in memory."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from recrep.audio.reader import AudioReader
from recrep.audio.wav import read_next_wav
from recrep.datadir.directory import DataDir, Span, write_tables
from recrep.datadir.recordings import Cut, Recording, build_recording, is_source_present
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.features import store
from recrep.features.options import FeatureOptions, PretrainedOptions
from recrep.features.recording_features import AnyExtractor, ExtractionReport, create_extractor, extract_recordings
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.specifiers import open_matrix_writer, parse_rspecifier, read_archive, read_text_table
from recrep.io.table import Table
from recrep.runtime.process_pool import count_available_cores
from recrep.types import FloatArray

log = logging.getLogger(__name__)


class _Job(NamedTuple):
    recording: Recording
    content: bytes | None = None  # The WAV file itself, if it came from an archive.


_Result = tuple[list[tuple[str, FloatArray]], ExtractionReport]


class AudioStream(NamedTuple):
    """The audio of a data directory or an rspecifier. It can be consumed once."""

    name: str  # For messages.
    jobs: Iterable[_Job]
    wav_scp: Table | None = None  # None for a wave archive.
    is_permissive: bool = False  # Whether unreadable recordings are skipped, as Kaldi's option p asks.


def open_directory_stream(data: DataDir) -> AudioStream:
    """Return the utterances of `data` in sorted order, which Kaldi's `ark,s,cs:` readers rely on."""
    wav_scp = data.require_table("wav.scp", "to read the audio")
    _check_sources(wav_scp, dict.fromkeys(data.get_span(utterance_id).recording for utterance_id in data.utterances))
    runs = groupby(data.utterances, lambda utterance_id: data.get_span(utterance_id).recording)
    jobs = (_Job(build_recording(data, recording_id, utterance_ids)) for recording_id, utterance_ids in runs)
    return AudioStream(str(data.path), jobs, wav_scp)


def open_specifier_stream(rspecifier: str) -> AudioStream:
    """Return the recordings of `scp:wav.scp` or of a wave archive, each as one utterance, in input order."""
    specifier = parse_rspecifier(rspecifier)
    name = specifier.display_name
    if not specifier.is_script:
        entries = read_archive(specifier, read_next_wav, "WAV file")
        jobs = (_Job(_build_whole_recording(key, repr(key), name), content) for key, content in entries)
        return AudioStream(name, jobs, None, specifier.is_permissive)
    wav_scp = read_text_table(rspecifier)
    if not specifier.is_permissive:
        _check_sources(wav_scp, wav_scp)
    jobs = (_Job(_build_whole_recording(key, source, wav_scp.get_location(key))) for key, source in wav_scp.items())
    return AudioStream(name, jobs, wav_scp, specifier.is_permissive)


def _build_whole_recording(key: str, source: str, location: str) -> Recording:
    return Recording(key, source, location, [Cut(key, Span(key), location)])


def _check_sources(wav_scp: Table, recording_ids: Iterable[str]) -> None:
    """List all missing files before any output is written."""
    errors = ErrorCollector()
    for recording_id in recording_ids:
        if not is_source_present(wav_scp[recording_id]):
            location = wav_scp.get_location(recording_id)
            errors.add_message(
                f"{location}: {wav_scp[recording_id]!r} is missing or empty; expected audio or `command |`."
            )
    errors.raise_if_any()


def write_archive(
    stream: AudioStream, wspecifier: str, options: FeatureOptions, nj: int | None, ngpu: int | None
) -> tuple[ExtractionReport, int]:
    """Write the features of `stream` to `wspecifier`. Return the report and the number of frames."""
    report = ExtractionReport()
    frame_count = 0
    with open_matrix_writer(wspecifier) as writer:
        for utterance_id, features in _extract_stream(stream, options, nj, ngpu, report):
            if not np.isfinite(features).all():
                raise RecrepError(f"{utterance_id}: its features are not finite. Are its samples far out of range?")
            writer.write(utterance_id, features)
            frame_count += len(features)
    for utterance_id, reason in report.skipped.items():  # An archive cannot store the list.
        log.warning("skipped %s, which %s", utterance_id, reason)
    return report, frame_count


class _IdentityMapping(dict[str, str]):
    """An utt2spk in which each utterance that is looked up becomes its own speaker."""

    def __missing__(self, utterance_id: str) -> str:
        self[utterance_id] = utterance_id
        return utterance_id


def write_directory(
    stream: AudioStream, output_directory: Path, options: FeatureOptions, nj: int | None, ngpu: int | None
) -> tuple[ExtractionReport, int]:
    """Write the features of `stream` as a data directory in which each utterance is its own speaker.

    Return the report and the number of frames.
    """
    report = ExtractionReport()
    utt2spk = _IdentityMapping()
    final_directory = output_directory.resolve()
    with stage_output(output_directory, ArtifactType.FEATURES, store.OUTPUT_FILES) as staging_directory:
        matrices = _extract_stream(stream, options, nj, ngpu, report)
        shard = store.write_shard(matrices, utt2spk, staging_directory, final_directory / "feats.1.ark")
        tables = shard.to_tables()
        tables["utt2spk"] = utt2spk
        tables["spk2source"] = dict.fromkeys(utt2spk, "guessed")
        tables["utt2dur"] = report.format_durations()
        if stream.wav_scp is not None:
            tables["wav.scp"] = {utterance_id: stream.wav_scp[utterance_id] for utterance_id in utt2spk}
        write_tables(staging_directory, tables)
        provenance = store.FeatureProvenance(options)
        store.finish_directory(
            staging_directory, final_directory, [shard.stats], provenance, provenance.frame_shift, report.skipped
        )
        report.diagnostics.write_notes(staging_directory)
    return report, sum(shard.num_frames.values())


def _extract_stream(
    stream: AudioStream, options: FeatureOptions, nj: int | None, ngpu: int | None, report: ExtractionReport
) -> Iterator[tuple[str, FloatArray]]:
    """Yield the features of each utterance of `stream` in order, and fill `report`."""
    with closing(_run_jobs(stream.jobs, options, nj, ngpu)) as results:
        for matrices, job_report in results:
            errors = job_report.diagnostics.errors
            if errors.messages and stream.is_permissive:
                log.warning("skipped because of the option p: %s", errors.messages[0])
                continue
            errors.raise_if_any()
            report.merge(job_report)
            yield from matrices
    if report.skipped and not report.durations:
        example = format_truncated_list(report.skipped.items(), 1)
        raise RecrepError(f"{stream.name}: every utterance is too short, as {example}.")
    if not report.durations:
        raise RecrepError(f"{stream.name}: contains no readable audio.")


def _run_jobs(
    jobs: Iterable[_Job], options: FeatureOptions, nj: int | None, ngpu: int | None
) -> Generator[_Result, None, None]:
    if isinstance(options, PretrainedOptions):
        from recrep.runtime.device import use_device
        from recrep.runtime.thread_pool import map_in_threads

        with use_device(ngpu, nj) as device:
            yield from map_in_threads(partial(_run_job, create_extractor(options, device.type)), jobs)
        return
    thread_count = min(nj or count_available_cores(), count_available_cores())
    with threadpool_limits(1, user_api="blas"):
        yield from _map_ahead(partial(_run_job, create_extractor(options)), jobs, thread_count)


def _map_ahead(function: Callable[[_Job], _Result], jobs: Iterable[_Job], thread_count: int) -> Iterator[_Result]:
    """Like `map_in_threads`, but without torch. The compiled kernel and the audio decoders release the GIL."""
    if thread_count == 1:
        yield from map(function, jobs)
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(thread_count) as executor:
        for job in jobs:
            pending.append(executor.submit(function, job))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _run_job(extractor: AnyExtractor, job: _Job) -> _Result:
    report = ExtractionReport()
    open_audio = partial(AudioReader, content=job.content)
    return list(extract_recordings([job.recording], extractor, report, open_audio=open_audio)), report
