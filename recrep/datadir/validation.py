"""Validates a data directory in full: its tables, and the audio and features that they point to."""

import math
import unicodedata
from pathlib import Path

from recrep.datadir.directory import DataDir, group_by_speaker, warn_if_invalid_for_kaldi
from recrep.datadir.recordings import AudioDiagnostics, check_audio
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.ark import read_entry
from recrep.io.table import Table, read_table
from recrep.io.text import format_code_point
from recrep.types import StrPath


def validate(path: StrPath, nj: int | None = None, tables_only: bool = False) -> str:
    """Check the data directory at `path` on `nj` cores, log any warnings, and return a one-line summary.

    One RecrepError lists all errors. With `tables_only`, no audio and no archive is opened.
    """
    diagnostics = AudioDiagnostics()
    errors = diagnostics.errors
    data = DataDir(path, collector=errors, tables_only=tables_only)
    if "wav.scp" in data.tables and not tables_only:
        diagnostics.merge(check_audio(data, nj))
    elif not data.tables.keys() & {"wav.scp", "feats.scp"}:
        errors.add_message(f"{path}: has neither wav.scp nor feats.scp.")
    _check_values(data, errors)
    if not tables_only:
        _check_features(data, errors)
    if (data.path / "spk2utt").exists():
        with errors.catch_error():
            _check_spk2utt(data.path / "spk2utt", data.utt2spk, errors)
    if "text" in data.tables:
        _add_transcript_notes(data.tables["text"], diagnostics)
    diagnostics.log_notes()
    warn_if_invalid_for_kaldi(data)
    errors.raise_if_any()
    summary = f"{path}: valid; {len(data.utterances)} utterances, {len(set(data.utt2spk.values()))} speakers"
    if diagnostics.audio:
        summary += f", {diagnostics.seconds / 60:.1f} minutes of audio ({diagnostics.describe_rates()})"
    return summary


def _check_values(data: DataDir, errors: ErrorCollector) -> None:
    for name, expected, is_valid in [
        ("utt2dur", "a duration in seconds", _is_positive_number),
        ("reco2dur", "a duration in seconds", _is_positive_number),
        ("utt2num_frames", "a number of frames", str.isdecimal),
        ("spk2gender", "m or f", ("m", "f").__contains__),
    ]:
        for key, value in data.tables.get(name, {}).items():
            if not is_valid(value):
                errors.add_message(f"{data.tables[name].get_location(key)}: expected {expected}, got {value!r}.")
    for name in ("spk2gender", "cmvn.scp"):
        if name in data.tables:
            for speaker in sorted(set(data.utt2spk.values()) - data.tables[name].keys()):
                errors.add_message(f"{data.tables[name].path}: has no line for the speaker {speaker!r}.")


def _is_positive_number(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def _check_features(data: DataDir, errors: ErrorCollector) -> None:
    expected_dim = 0
    frame_counts = data.tables.get("utt2num_frames")
    for name in ("feats.scp", "cmvn.scp"):
        for key, location in data.tables.get(name, {}).items():
            if not location:
                continue  # DataDir has reported it.
            scp = data.tables[name]
            with errors.catch_error():
                row_count, column_count = read_entry(scp, key).shape
                dim = column_count - 1 if name == "cmvn.scp" else column_count
                expected_dim = expected_dim or dim
                if row_count and dim != expected_dim:
                    raise RecrepError(f"{scp.get_location(key)}: {key!r} has {dim} dimensions, not {expected_dim}.")
                if frame_counts and name == "feats.scp" and frame_counts.get(key, str(row_count)) != str(row_count):
                    raise RecrepError(
                        f"{frame_counts.get_location(key)}: {key!r} has {row_count} frames, not {frame_counts[key]}."
                    )


def _check_spk2utt(path: Path, utt2spk: Table, errors: ErrorCollector) -> None:
    actual = read_table(path, errors)
    expected = group_by_speaker(utt2spk)
    for speaker in sorted(actual.keys() | expected.keys()):
        if sorted(actual.get(speaker, "").split()) != expected.get(speaker):
            location = actual.get_location(speaker) if speaker in actual else path
            errors.add_message(
                f"{location}: disagrees with utt2spk on {speaker!r}. Delete spk2utt; recrep does not need it."
            )


def _add_transcript_notes(text: Table, diagnostics: AudioDiagnostics) -> None:
    for utterance_id, transcript in text.items():
        notes = []
        if not transcript:
            notes.append("no transcript, so left out of supervised training")
        if not transcript.isprintable():
            invisible = sorted(character for character in set(transcript) if unicodedata.category(character) == "Cf")
            notes += [f"the invisible {format_code_point(character)} is kept" for character in invisible]
        for note in notes:
            diagnostics.notes[note].append(text.get_location(utterance_id))
