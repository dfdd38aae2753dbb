"""`recrep import`: writes a user's corpus as one data directory."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from recrep.datadir.directory import TABLE_FILES, DataDir, Span, Tables, write_tables
from recrep.datadir.recordings import AudioDiagnostics
from recrep.datadir.skipped import SKIPPED_FILE, write_skipped
from recrep.datadir.transcript_lines import LINES_FILE, ORIGINAL_LINES_FILE
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.importer.discovery import CorpusFiles, SourceRecording, find_corpus
from recrep.importer.identifiers import assign_recording_ids, assign_speaker_ids, format_utterance_id, sanitize_name
from recrep.importer.kaldi_directory import copy_data_directory
from recrep.importer.options import DataArgument, ImportOptions, check_data_argument
from recrep.importer.segmentation import SegmentationJob, SegmentedRecording, Utterance, segment_recording
from recrep.importer.summary import format_summary
from recrep.importer.transcript_entry import SpeakerSource
from recrep.importer.transcripts import write_transcripts
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, stage_output
from recrep.io.pipe import is_valid_scp_path
from recrep.io.text import read_text, write_lines
from recrep.io.text_normalization import NORMALIZER_FILE
from recrep.runtime.process_pool import map_in_processes
from recrep.runtime.progress import show_progress
from recrep.types import StrPath

AUDIO_DIRECTORY = "audio"
SUMMARY_FILE = "summary"
_TEXTGRID_DIRECTORY = "textgrids_utf8"
_OUTPUT_FILES = (
    *TABLE_FILES,
    *(LINES_FILE, ORIGINAL_LINES_FILE, NORMALIZER_FILE, SUMMARY_FILE, SKIPPED_FILE, "notes"),
    *(AUDIO_DIRECTORY, _TEXTGRID_DIRECTORY),
)


def import_corpus(
    source: StrPath,
    out: StrPath,
    *,
    tier: str | Sequence[str] = (),
    channel: int | None = None,
    encoding: str = "utf-8",
    normalize: bool = True,
    nj: int | None = None,
) -> str:
    """Write the data directory `out` from `source`, and return a summary of it.

    `source` is a directory of recordings, a CSV or TSV listing, or a Kaldi data directory. `tier` holds names or
    patterns of ELAN and TextGrid tiers. `channel` counts from 0; without it, the channels are mixed. `encoding` is that
    of text files without a byte-order mark. `normalize` removes sentence punctuation and capitalisation from the
    transcripts. `nj` is the number of processes.
    """
    options = ImportOptions(tier, channel, encoding, normalize)
    check_data_argument(source)
    check_distinct_paths(source, out)
    output_directory = Path(out)
    with stage_output(output_directory, ArtifactType.IMPORTED_RECORDINGS, _OUTPUT_FILES) as staging_directory:
        if Path(source, "utt2spk").exists():
            diagnostics = copy_data_directory(Path(source), staging_directory, options, nj)
        else:
            diagnostics = write_data_directory(source, staging_directory, output_directory.resolve(), options, nj)
        diagnostics.write_notes(staging_directory)
        summary = format_summary(DataDir(staging_directory), diagnostics, output_directory)
        write_lines(staging_directory / SUMMARY_FILE, [summary])
    return summary


def write_data_directory(
    data: DataArgument,
    staging_directory: Path,
    output_directory: Path,
    options: ImportOptions,
    nj: int | None,
    for_inference: bool = False,
) -> AudioDiagnostics:
    """Import `data` into `staging_directory`, with paths that are valid once it is moved to `output_directory`.

    `for_inference` is that of `find_corpus`. One RecrepError lists the errors of all files.
    """
    errors = ErrorCollector()
    corpus = find_corpus(data, options, errors, for_inference)
    recording_ids = assign_recording_ids(corpus.recordings, corpus.root_directory, errors)
    jobs = []
    for path, recording in corpus.recordings.items():
        copy_path = staging_directory / AUDIO_DIRECTORY / f"{recording_ids[path]}.wav"
        jobs.append(SegmentationJob(recording_ids[path], path, recording.entries, options.channel, copy_path))

    diagnostics = AudioDiagnostics()
    diagnostics.errors = errors
    diagnostics.notes.update(corpus.notes)
    skipped = _describe_unused_files(corpus)
    segmented = []
    results = show_progress(map_in_processes(segment_recording, jobs, nj, chunked=True), "recordings", len(jobs))
    for job, (result, job_diagnostics) in zip(jobs, results, strict=True):
        diagnostics.merge(job_diagnostics)
        if result and result.skip_reasons:
            skipped[job.recording_id] = "; ".join(result.skip_reasons)
        if result and result.utterances:
            segmented.append((job, result))

    tables = _build_utterance_tables(segmented, corpus, errors)
    errors.raise_if_any()
    if not segmented:
        reasons = format_truncated_list(f"{name} {reason}" for name, reason in skipped.items())
        raise RecrepError(f"{corpus.root_directory}: no recording can be used: {reasons}.")
    for job, result in segmented:
        audio_path = output_directory / AUDIO_DIRECTORY / job.copy_path.name if result.is_copied else job.path
        tables["wav.scp"][job.recording_id] = str(audio_path)
        tables["reco2dur"][job.recording_id] = f"{diagnostics.audio[job.recording_id].seconds:.10g}"
        if result.is_copied and is_valid_scp_path(job.path):
            tables["reco2source"][job.recording_id] = str(job.path)
        annotation_path = corpus.recordings[job.path].get_annotation_path()
        if annotation_path and annotation_path.suffix.lower() == ".textgrid" and options.encoding != "utf-8":
            copy_name = Path(_TEXTGRID_DIRECTORY, f"{job.recording_id}.TextGrid")
            if _copy_as_utf8(annotation_path, options.encoding, staging_directory / copy_name):
                annotation_path = output_directory / copy_name
        if annotation_path and is_valid_scp_path(annotation_path):
            tables["reco2annotation"][job.recording_id] = str(annotation_path)

    if not any(tables["text"].values()):
        del tables["text"]
    lines = {job.recording_id: result.lines for job, result in segmented if result.lines}
    write_transcripts(staging_directory, tables, lines, options.normalize)
    write_tables(staging_directory, tables)
    write_skipped(staging_directory, skipped)
    return diagnostics


def _describe_unused_files(corpus: CorpusFiles) -> dict[str, str]:
    """Return the rows of `set_aside` for unused files. A key has no spaces, so the reason gives such a name in full."""
    rows = {}
    for path, reason in corpus.unused.items():
        relative_path = os.path.relpath(path, corpus.root_directory)
        description = f"({relative_path}) {reason}" if " " in relative_path else reason
        rows[sanitize_name(relative_path)] = " ".join(map(sanitize_name, description.split()))
    return rows


def _build_utterance_tables(
    segmented: list[tuple[SegmentationJob, SegmentedRecording]], corpus: CorpusFiles, errors: ErrorCollector
) -> Tables:
    """Return the tables utt2spk, text, segments and spk2source."""
    rows = [
        (job, _fill_speaker(utterance, corpus.recordings[job.path], job.recording_id), len(result.utterances) == 1)
        for job, result in segmented
        for utterance in sorted(result.utterances)
    ]
    speaker_ids = assign_speaker_ids(sorted({utterance.speaker for _, utterance, _ in rows}), errors)
    tables: Tables = defaultdict(dict)
    for job, utterance, is_only_utterance in rows:
        speaker_id = speaker_ids[utterance.speaker]
        start, end = utterance.start, utterance.end
        utterance_id = format_utterance_id(speaker_id, job.recording_id, start, end, is_only_utterance)
        if utterance_id in tables["utt2spk"]:
            errors.add_message(
                f"{job.path}: two utterances would get the id {utterance_id!r}. Is a segment listed twice?"
            )
        tables["utt2spk"][utterance_id] = speaker_id
        tables["text"][utterance_id] = utterance.text
        tables["segments"][utterance_id] = str(Span(job.recording_id, start, end))
        if tables["spk2source"].get(speaker_id, SpeakerSource.GUESSED) == SpeakerSource.GUESSED:
            tables["spk2source"][speaker_id] = utterance.speaker_source.value
    return tables


def _fill_speaker(utterance: Utterance, recording: SourceRecording, recording_id: str) -> Utterance:
    """Give an utterance without a speaker that of its recording, or else a speaker named for the recording."""
    if utterance.speaker:
        return utterance
    return utterance._replace(speaker=recording.speaker or recording_id, speaker_source=recording.speaker_source)


def _copy_as_utf8(path: Path, encoding: str, copy_path: Path) -> bool:
    """Copy a TextGrid with a byte-order mark, so that it can be read without `encoding`. Return whether that worked."""
    with suppress(RecrepError):
        content = read_text(path, encoding).encode("utf-8-sig")
        copy_path.parent.mkdir(exist_ok=True)
        copy_path.write_bytes(content)
        return True
    return False
