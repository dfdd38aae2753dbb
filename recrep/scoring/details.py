"""Writes the details of a score: aligned errors for each utterance, and totals for each speaker."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.records import Record, save_record
from recrep.io.text import write_lines
from recrep.scoring.spans import SpanScore
from recrep.scoring.wer import GAP, Score
from recrep.types import StrPath

SCORE_FILE = "score.json"


class StoredScore(Record):
    """The contents of score.json."""

    score: dict[str, Any]  # As `recrep score` prints it with --json.


def write_details(score: Score, out: StrPath) -> None:
    """Write the total, the aligned errors by utterance, the totals by speaker and score.json to the directory `out`."""
    with stage_output(Path(out), ArtifactType.SCORES, ("wer", "per_utt", "per_spk", SCORE_FILE)) as staging_directory:
        write_lines(staging_directory / "wer", [str(score)])
        write_lines(staging_directory / "per_utt", _format_alignments(score))
        write_lines(
            staging_directory / "per_spk",
            (f"{speaker} {counts.format_line(score.metric)}" for speaker, counts in score.sum_by_speaker().items()),
        )
        save_record(staging_directory / SCORE_FILE, StoredScore(score.as_dict()))


def write_span_details(score: SpanScore, out: StrPath) -> None:
    """Write `score` to the directory `out`, as text and as JSON."""
    with stage_output(Path(out), ArtifactType.SPAN_SCORES, ("scores", SCORE_FILE)) as staging_directory:
        write_lines(staging_directory / "scores", [str(score)])
        save_record(staging_directory / SCORE_FILE, StoredScore(score.as_dict()))


def _format_alignments(score: Score) -> Iterator[str]:
    """Yield lines in the format of Kaldi's wer_details/per_utt."""
    for utterance_id in score.utterances:
        columns = [
            (reference or "***", hypothesis or "***", _classify_edit(reference, hypothesis))
            for reference, hypothesis in score.align_utterance(utterance_id)
        ]
        for row, label in enumerate(("ref", "hyp", "op ")):
            cells = (
                column[row] + " " * (max(map(_measure_width, column)) - _measure_width(column[row]))
                for column in columns
            )
            yield f"{utterance_id} {label}  {'  '.join(cells)}".rstrip()
        operations = [column[2] for column in columns]
        yield f"{utterance_id} #csid {' '.join(str(operations.count(operation)) for operation in 'CSID')}"


def _classify_edit(reference: str, hypothesis: str) -> str:
    if reference == hypothesis:
        return "C"
    if reference == GAP:
        return "I"
    return "D" if hypothesis == GAP else "S"


def _measure_width(token: str) -> int:
    """Return the width of `token` in terminal columns: 0 for a combining mark, and 2 for a Chinese character."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in token)
