"""Compares the recognisers of successive rounds of correcting transcripts and retraining."""

import hashlib
from pathlib import Path

import msgspec

from recrep.datadir.overlap import TRAINING_RECORD_FILE, TrainingRecord
from recrep.io.atomic_output import is_finished
from recrep.io.records import Record, load_record, save_record
from recrep.models.metadata import WEIGHTS_FILE
from recrep.report.errors import read_utterance_errors
from recrep.report.tables import Table, read_score

_ARCHIVE_FILE = ".recrep-rounds.json"  # In a run's directory.
_MODEL_NAME = "asr"


class RoundScore(msgspec.Struct):
    """One error rate of a round."""

    rate: float  # In per cent.
    reference_digest: str  # Two rates are comparable only if this is the same.


class Round(msgspec.Struct):
    """A recogniser and its scores."""

    scored_at: float  # Seconds since the epoch.
    initial_model: str  # Empty unless it started from another run's model.
    transcribed_utterances: int | None
    scores: dict[str, RoundScore]  # By column title, such as "test WER".


class _RoundArchive(Record):
    rounds: list[Round] = []  # Those whose model has been replaced.


def archive_round(model_directory: Path) -> None:
    """Keep the scores of `model_directory`, if it has any, before the model is retrained."""
    current = _read_round(model_directory) if model_directory.name == _MODEL_NAME else None
    if current is None:
        return
    archive = _load_archive(model_directory.parent)
    if all(archived.scored_at != current.scored_at for archived in archive.rounds):
        archive.rounds.append(current)
        save_record(model_directory.parent / _ARCHIVE_FILE, archive)


def build_rounds_table(exp_directory: Path) -> Table | None:
    """Return a row for each present or replaced recogniser of the runs in `exp_directory`, the oldest first.

    Return None unless a recogniser has been replaced or continued, or has been trained on more transcripts.
    """
    named_rounds = []
    has_archive = False
    for model_directory in sorted(exp_directory.glob(f"*/{_MODEL_NAME}")):
        run_name = model_directory.parent.name
        archived = _load_archive(model_directory.parent).rounds
        has_archive |= bool(archived)
        named_rounds += [(f"{run_name} (replaced)", entry) for entry in archived]
        current = _read_round(model_directory)
        if current is not None and all(entry.scored_at != current.scored_at for entry in archived):
            named_rounds.append((run_name, current))
    named_rounds.sort(key=lambda named: named[1].scored_at)
    rounds = [entry for _, entry in named_rounds]
    training_sizes = {entry.transcribed_utterances for entry in rounds} - {None}
    if len(rounds) < 2 or not (has_archive or len(training_sizes) > 1 or any(entry.initial_model for entry in rounds)):
        return None

    titles = sorted({title for entry in rounds for title in entry.scores}, key=lambda title: ("CER" in title, title))
    rows = []
    for index, (name, entry) in enumerate(named_rounds):
        previous_scores = rounds[index - 1].scores if index else {}
        rates = [_format_rate(entry.scores.get(title), previous_scores.get(title)) for title in titles]
        rows.append([str(index + 1), name, entry.initial_model, str(entry.transcribed_utterances or ""), *rates])
    return Table(None, ["Round", "Run", "Started from", "Transcripts", *titles], rows)


def _format_rate(score: RoundScore | None, previous: RoundScore | None) -> str:
    if score is None:
        return ""
    if previous is None:
        return f"{score.rate:.2f}%"
    if score.reference_digest != previous.reference_digest:
        return f"{score.rate:.2f}% (other reference)"
    return f"{score.rate:.2f}% ({score.rate - previous.rate:+.2f})"


def _load_archive(run_directory: Path) -> _RoundArchive:
    path = run_directory / _ARCHIVE_FILE
    return load_record(path, _RoundArchive) if path.is_file() else _RoundArchive()


def _read_round(model_directory: Path) -> Round | None:
    score_directories = list(filter(is_finished, sorted(model_directory.glob("decode_*/score_*"))))
    if not (score_directories and (model_directory / WEIGHTS_FILE).is_file()):
        return None
    scores = {}
    for directory in score_directories:
        score = read_score(directory)
        title = f"{directory.parent.name.removeprefix('decode_')} {score['metric']}"
        scores[title] = RoundScore(score["rate"], _compute_reference_digest(directory))
    # A retrained model is always decoded again, so this time also identifies the round.
    scored_at = max((directory.parent / "text").stat().st_mtime for directory in score_directories)
    record_path = model_directory / TRAINING_RECORD_FILE
    if not record_path.is_file():
        return Round(scored_at, "", None, scores)
    record = load_record(record_path, TrainingRecord)
    initial_model = Path(record.initial_model)  # The run's own pretrained model has a relative path.
    started_from = "/".join(initial_model.parts[-2:]) if initial_model.is_absolute() else ""
    return Round(scored_at, started_from, record.transcribed_utterances, scores)


def _compute_reference_digest(score_directory: Path) -> str:
    references = sorted(" ".join(utterance.reference) for utterance in read_utterance_errors(score_directory))
    return hashlib.sha256("\n".join(references).encode()).hexdigest()[:16]
