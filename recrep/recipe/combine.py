"""Joins data directories, and the transcripts of several decoded folds."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from recrep.datadir.directory import FEATURE_TABLES, TABLE_FILES, DataDir, Tables, write_tables
from recrep.datadir.overlap import find_shared_audio
from recrep.errors import RecrepError
from recrep.features.store import DEFAULT_FRAME_SHIFT, get_frame_shift
from recrep.io.ark import read_entry
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.pipe import is_pipe, strip_archive_offset
from recrep.io.table import read_table, write_table

log = logging.getLogger(__name__)

FRAME_SHIFT_FILE = "frame_shift"


def combine_transcribed_sets(
    directories: Sequence[Path], output_directory: Path, held_out_directories: Sequence[Path] = ()
) -> None:
    """Write the first set, with the others added, as one data directory without features.

    An added utterance is left out if the first set or a held-out set has its audio, or if its speaker is in a
    held-out set and not in the first set.
    """
    first, *additions = (DataDir(directory, FEATURE_TABLES) for directory in directories)
    held_out_sets = [DataDir(directory, FEATURE_TABLES) for directory in held_out_directories]
    held_out_speakers = {speaker for data in held_out_sets for speaker in data.utt2spk.values()}
    held_out_speakers -= set(first.utt2spk.values())
    tables: Tables = {}
    _add_transcribed_utterances(tables, first, first.utterances)
    for data in additions:
        excluded_ids = {key for key, speaker in data.utt2spk.items() if speaker in held_out_speakers}
        for other in [first, *held_out_sets]:
            excluded_ids.update(find_shared_audio(other, data))
        if excluded_ids:
            log.info("%s: left out %d utterances that are held out or present already", data.path, len(excluded_ids))
        _add_transcribed_utterances(tables, data, [key for key in data.utterances if key not in excluded_ids])
    with stage_output(output_directory, ArtifactType.DATA_DIRECTORY, TABLE_FILES) as staging_directory:
        write_tables(staging_directory, tables)


def combine_feature_sets(directories: Sequence[Path], output_directory: Path) -> None:
    """Write the union of sets that have features, with the tables that all of them have. No archive is copied."""
    sets = [DataDir(directory, ("cmvn.scp",)) for directory in directories]
    tables_by_set = [_get_feature_tables(data) for data in sets]
    if any("segments" in data.tables for data in sets):
        for data, set_tables in zip(sets, tables_by_set, strict=True):
            set_tables["segments"] = {key: str(span) for key, span in data.spans.items()}
    tables: Tables = {name: {} for name in set.intersection(*map(set, tables_by_set))}
    for set_tables in reversed(tables_by_set):  # For an id that is in several sets, the first set wins.
        for name, table in tables.items():
            table.update(set_tables[name])
    with stage_output(output_directory, ArtifactType.DATA_DIRECTORY, TABLE_FILES) as staging_directory:
        write_tables(staging_directory, tables)
        if (directories[0] / FRAME_SHIFT_FILE).is_file():
            shutil.copyfile(directories[0] / FRAME_SHIFT_FILE, staging_directory / FRAME_SHIFT_FILE)


def join_transcripts(decode_directories: Sequence[Path], output_directory: Path) -> None:
    """Write the `text` files of `decode_directories` as one."""
    transcripts: dict[str, str] = {}
    for directory in decode_directories:
        transcripts |= read_table(directory / "text")
    with stage_output(output_directory, ArtifactType.TRANSCRIPTS, ("text",)) as staging_directory:
        write_table(staging_directory / "text", transcripts)


def _add_transcribed_utterances(tables: Tables, data: DataDir, utterance_ids: list[str]) -> None:
    if repeated_ids := tables.get("utt2spk", {}).keys() & utterance_ids:
        utterance_id = min(repeated_ids)
        raise RecrepError(f"{data.utt2spk.get_location(utterance_id)}: {utterance_id!r} is in another set too.")
    for name in ("wav.scp", "text"):
        data.require_table(name, "to train on")
    subset = data.subset_tables(utterance_ids)
    subset["segments"] = {key: str(data.spans[key]) for key in utterance_ids}
    for name in subset.keys() & {"wav.scp", "segments", "text", "utt2spk", "spk2source"}:
        tables.setdefault(name, {}).update(subset[name])


def _get_feature_tables(data: DataDir) -> Tables:
    """Return the tables of `data` with absolute archive paths, and with durations if it has no audio."""
    scp = data.require_table("feats.scp", "as the features to train on")
    # Kaldi's relative paths start at the recipe's directory, which is usually two levels above.
    base_directories = [Path.cwd(), data.path.resolve(), *data.path.resolve().parents[:2]]
    for utterance_id, location in scp.items():
        if not (is_pipe(location) or os.path.isabs(location)):
            archive = strip_archive_offset(location)
            matches = [base for base in base_directories if (base / archive).is_file()]
            scp[utterance_id] = f"{matches[0]}/{location}" if matches else location
    tables = data.subset_tables(data.utterances)
    if not tables.keys() & {"wav.scp", "segments", "reco2dur"}:
        frame_shift = get_frame_shift(data) or DEFAULT_FRAME_SHIFT
        tables["reco2dur"] = {key: f"{len(read_entry(scp, key)) * frame_shift:.10g}" for key in data.utterances}
    return tables
