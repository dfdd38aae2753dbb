"""The summary of an import, for the user to check before any training."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from recrep.datadir.directory import DataDir
from recrep.datadir.recordings import AudioDiagnostics
from recrep.datadir.skipped import SKIPPED_FILE, read_skipped
from recrep.datadir.transcript_lines import LINES_FILE, ORIGINAL_LINES_FILE, read_transcript_lines
from recrep.errors import format_truncated_list
from recrep.importer.transcript_entry import SpeakerSource
from recrep.io.text import format_code_point, split_words
from recrep.io.text_normalization import read_normalizer

_SAMPLE_RATE = 16000
_MAX_SYMBOLS = 200
_MAX_SKIP_REASONS = 10

_Row = tuple[str, str]  # Title and value.


def format_summary(data: DataDir, diagnostics: AudioDiagnostics, output_directory: Path) -> str:
    """Describe the imported `data`, which is about to be moved to `output_directory`."""
    words = _list_words(data, "text", LINES_FILE)
    rows = [
        *_describe_audio(data, diagnostics),
        *_describe_words(words),
        *_describe_normalization(data, words),
        *_describe_notes(diagnostics),
        *_describe_skipped(data, output_directory),
    ]
    return "\n".join(f"{title:<17}{value}" for title, value in rows)


def format_duration(seconds: float) -> str:
    """Return `seconds` in hours, and also in minutes if that is less than an hour."""
    hours = f"{seconds / 3600:.2f} hours"
    return f"{hours} ({seconds / 60:.1f} minutes)" if seconds < 3600 else hours


def _list_words(data: DataDir, table_name: str, lines_file: str) -> list[str]:
    words = [word for transcript in data.tables.get(table_name, {}).values() for word in split_words(transcript)]
    if (data.path / lines_file).exists():
        for lines in read_transcript_lines(data.path, lines_file).values():
            words += [word for line in lines for word in line.words]
    return words


def _describe_audio(data: DataDir, diagnostics: AudioDiagnostics) -> list[_Row]:
    text: dict[str, str] = data.tables.get("text") or {}
    lines = read_transcript_lines(data.path) if (data.path / LINES_FILE).exists() else {}
    seconds: dict[str, float] = defaultdict(float)
    for utterance_id, span in data.spans.items():
        if text.get(utterance_id):
            category = "Transcribed"
        else:
            category = "To be aligned" if span.recording in lines else "Untranscribed"
        seconds[category] += data.get_utterance_duration(utterance_id)
    speakers = sorted(set(data.utt2spk.values()))
    audio_duration = format_duration(diagnostics.seconds)
    rows = [
        ("Recordings", f"{len(diagnostics.audio)}, {audio_duration}; {diagnostics.describe_rates()}"),
        ("Utterances", f"{len(data.utterances)}, {format_duration(sum(seconds.values()))}"),
        *((f"  {category}", format_duration(seconds[category])) for category in sorted(seconds)),
        ("Speakers", f"{len(speakers)}: {format_truncated_list(speakers)}"),
    ]
    guessed_count = list(data.tables.get("spk2source", {}).values()).count(SpeakerSource.GUESSED)
    if guessed_count:
        rows.append(("  Guessed", f"{guessed_count}, one for each file whose speaker is unknown"))
    return rows


def _describe_words(words: list[str]) -> list[_Row]:
    if not words:
        return []
    counts = Counter("".join(words))
    printable = [symbol for symbol in sorted(counts) if symbol.isprintable()]
    shown = [f"◌{symbol}" if unicodedata.combining(symbol) else symbol for symbol in printable[:_MAX_SYMBOLS]]
    rows = [
        ("Words", f"{len(words)}, of which {len(set(words))} differ"),
        ("Symbols", f"{len(counts)}: {' '.join(shown)}"),
    ]
    invisible = [f"{format_code_point(symbol)} ({counts[symbol]}×)" for symbol in counts if not symbol.isprintable()]
    if invisible:
        rows.append(("Invisible", f"kept in the transcripts: {format_truncated_list(invisible)}"))
    return rows


def _describe_normalization(data: DataDir, words: list[str]) -> list[_Row]:
    normalizer = read_normalizer(data.path)
    if normalizer is None:
        return []
    table_name = "text_original" if "text_original" in data.tables else "text"
    lines_file = ORIGINAL_LINES_FILE if (data.path / ORIGINAL_LINES_FILE).exists() else LINES_FILE
    original_words = _list_words(data, table_name, lines_file)
    if original_words == words:
        return [("Normalised", "nothing; the text is used as it is")]
    removed = Counter("".join(original_words)) - Counter("".join(words))
    actions = []
    if any(map(str.isalpha, removed)):
        actions.append(f"changed to {normalizer.case} case")
    if punctuation := sorted(symbol for symbol in removed if unicodedata.category(symbol).startswith("P")):
        actions.append(f"removed the punctuation {' '.join(punctuation)}")
    if normalizer.case == "keep":
        actions.append("kept capitals, which look contrastive")
    if normalizer.letters:
        actions.append(f"kept {' '.join(normalizer.letters)} as part of the orthography")
    vocabulary_change = f"{len(set(original_words))} different words became {len(set(words))}"
    return [("Normalised", "; ".join(actions)), ("", f"{vocabulary_change}; --keep-text turns this off")]


def _describe_notes(diagnostics: AudioDiagnostics) -> list[_Row]:
    low_rate_ids = [recording_id for recording_id, (_, rate) in diagnostics.audio.items() if rate < _SAMPLE_RATE]
    notes = {f"below {_SAMPLE_RATE} Hz, to be upsampled, which adds no detail": low_rate_ids} | diagnostics.notes
    return [
        (
            "Note",
            f"{note} ({len(subjects)}): {format_truncated_list(subjects, 12 if note.startswith('columns') else 3)}",
        )
        for note, subjects in notes.items()
        if subjects
    ]


def _describe_skipped(data: DataDir, output_directory: Path) -> list[_Row]:
    skipped = read_skipped(data.path)
    if not skipped:
        return [("Set aside", "nothing")]
    names_by_reason = defaultdict(list)
    for name, reason in skipped.items():
        names_by_reason[reason].append(name)
    rows = [("Set aside", f"{len(skipped)}, listed in {output_directory / SKIPPED_FILE}")]
    for reason, names in list(names_by_reason.items())[:_MAX_SKIP_REASONS]:
        rows.append(("", f"{format_truncated_list(names, 3)}: {reason}"))
    return rows
