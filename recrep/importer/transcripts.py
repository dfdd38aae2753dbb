"""Normalises and writes the transcripts of an import."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from recrep.datadir.directory import Tables
from recrep.datadir.transcript_lines import ORIGINAL_LINES_FILE, write_transcript_lines
from recrep.io.text import split_words
from recrep.io.text_normalization import TextNormalizer, write_normalizer


def write_transcripts(directory: Path, tables: Tables, lines: Mapping[str, Sequence[str]], normalize: bool) -> None:
    """Write `lines`, which maps recording ids to untimed transcripts, and update the text tables in `tables`.

    With `normalize`, both are normalised by rules that are estimated from them and stored in `directory`. If that
    changes anything, the user's text is kept in the table `text_original` and the file `lines_original`.
    """
    text = tables.get("text", {})
    transcripts = [*text.values(), *(line for recording_lines in lines.values() for line in recording_lines)]
    if not any(transcripts):
        return
    normalizer = TextNormalizer.fit(transcripts) if normalize else TextNormalizer()
    write_normalizer(directory, normalizer)

    normalized_text = {utterance_id: normalizer.normalize(transcript) for utterance_id, transcript in text.items()}
    if any(normalized_text[utterance_id].split() != split_words(text[utterance_id]) for utterance_id in text):
        tables["text_original"] = text | tables.get("text_original", {})
        tables["text"] = normalized_text

    original_lines = {}
    normalized_lines = {}
    for recording_id, recording_lines in lines.items():
        pairs = [(line, normalized) for line in recording_lines if (normalized := normalizer.normalize(line))]
        original_lines[recording_id] = [line for line, _ in pairs]
        normalized_lines[recording_id] = [normalized for _, normalized in pairs]
    write_transcript_lines(directory, normalized_lines)
    if original_lines != normalized_lines:
        write_transcript_lines(directory, original_lines, ORIGINAL_LINES_FILE)
