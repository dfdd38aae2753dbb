"""Imports a Kaldi data directory: it is checked, and copied with paths that are valid from any directory."""

import os
from pathlib import Path

from recrep.datadir.directory import FEATURE_TABLES, TABLE_FILES, DataDir, write_tables
from recrep.datadir.recordings import AudioDiagnostics, check_audio
from recrep.datadir.transcript_lines import LINES_FILE, ORIGINAL_LINES_FILE, read_transcript_lines
from recrep.errors import ErrorCollector, RecrepError
from recrep.importer.options import ImportOptions
from recrep.importer.transcripts import write_transcripts
from recrep.io.pipe import is_pipe, is_valid_scp_path
from recrep.io.table import read_table


def copy_data_directory(
    source: Path, staging_directory: Path, options: ImportOptions, nj: int | None
) -> AudioDiagnostics:
    """Copy the tables of `source`, except those of features, to `staging_directory`. Ids are unchanged."""
    data = DataDir(source, FEATURE_TABLES)
    audio_sources = data.require_table("wav.scp", "to read the audio")
    base_directories = _list_base_directories(source)
    for recording_id, audio_source in audio_sources.items():
        if not is_pipe(audio_source):
            path = audio_sources[recording_id] = str(_resolve_audio_path(audio_source, base_directories))
            if not is_valid_scp_path(path):
                location = audio_sources.get_location(recording_id)
                raise RecrepError(f"{location}: {path!r} cannot stand in a wav.scp. Rename it.")
    diagnostics = check_audio(data, nj)
    diagnostics.errors.raise_if_any()

    tables = data.subset_tables(data.utterances)
    tables["reco2dur"] = {recording_id: f"{seconds:.10g}" for recording_id, (seconds, _) in diagnostics.audio.items()}
    if options.channel is not None:
        diagnostics.notes.pop("several channels and none chosen; took channel 0", None)
        tables["segments"] = {
            utterance_id: str(span._replace(channel=options.channel) if span.channel is None else span)
            for utterance_id, span in data.spans.items()
        }
    lines = {}
    if (source / LINES_FILE).exists():
        for recording_id, recording_lines in read_transcript_lines(source).items():
            lines[recording_id] = [" ".join(line.words) for line in recording_lines]
    write_transcripts(staging_directory, tables, lines, options.normalize)
    write_tables(staging_directory, tables)
    return diagnostics


def list_data_directory_files(source: Path) -> list[Path]:
    """Return the paths of the tables that an import of `source` reads, and of the files that its wav.scp names."""
    names = [name for name in (*TABLE_FILES, LINES_FILE, ORIGINAL_LINES_FILE) if name not in FEATURE_TABLES]
    files = [source.resolve() / name for name in names]
    if (source / "wav.scp").is_file():
        base_directories = _list_base_directories(source)
        for audio_source in read_table(source / "wav.scp", ErrorCollector()).values():
            # Any argument of a command may be the file that it reads.
            arguments = audio_source.removesuffix("|").split() if is_pipe(audio_source) else [audio_source]
            files += [_resolve_audio_path(argument.strip("'\""), base_directories) for argument in arguments]
    return files


def _list_base_directories(source: Path) -> list[Path]:
    """Kaldi's relative paths start at the recipe's directory, which is usually two levels above `source`."""
    return [Path.cwd(), source.resolve(), *source.resolve().parents[:2]]


def _resolve_audio_path(path: str, base_directories: list[Path]) -> Path:
    return next(filter(os.path.isfile, (directory / path for directory in base_directories)), Path(path))
