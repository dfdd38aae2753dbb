"""A run's scores, models and exported features as tables, and those tables as Markdown."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from recrep.datadir.skipped import read_skipped
from recrep.features.options import PretrainedOptions
from recrep.io.atomic_output import ArtifactType, is_finished
from recrep.io.records import load_record
from recrep.io.table import read_table
from recrep.models.metadata import METADATA_FILE, read_metadata
from recrep.scoring.details import SCORE_FILE, StoredScore

_UNIT_METRICS = ("nmi_sym", "nmi_ref", "boundary_f", "per", "purity", "units", "bitrate")
_SCORE_TYPES = (ArtifactType.SCORES, ArtifactType.UNIT_SCORES, ArtifactType.SPAN_SCORES)

Row = list[object]


class Table(NamedTuple):
    """A table of the report."""

    artifact_type: ArtifactType | None  # Of the directories that are its rows.
    header: list[str]
    rows: list[list[str]]
    pretrained_model: str | None = None  # The outside data that its scores depend on.


def build_tables(artifacts: Mapping[Path, str]) -> list[Table]:
    """Return a table for each type in `artifacts`, a map from directory to type. Those with outside data come last."""
    layouts: dict[ArtifactType, tuple[list[str], Callable[[Path], Row]]] = {
        ArtifactType.SCORES: (
            ["Run", "Set", "Score", "Errors", "Ins", "Del", "Sub", "Shared with train"],
            _build_error_rate_row,
        ),
        ArtifactType.UNIT_SCORES: (["Run", "Set", *_UNIT_METRICS], _build_unit_row),
        ArtifactType.SPAN_SCORES: (["Run", "Set", "F1", "Precision", "Recall", "Word vectors"], _build_span_row),
        ArtifactType.MODEL: (
            ["Model", "Parameters", "Epoch kept", "Minutes", "Trained on", "Set aside"],
            _build_model_row,
        ),
        ArtifactType.LEARNED_FEATURES: (["Learned features", "Utterances", "Set aside"], _build_export_row),
    }
    pretrained_models = {
        directory: get_pretrained_model(directory) if artifact_type in _SCORE_TYPES else None
        for directory, artifact_type in artifacts.items()
    }
    tables = []
    for pretrained_model in [None, *sorted(filter(None, set(pretrained_models.values())))]:
        directories = [directory for directory in artifacts if pretrained_models[directory] == pretrained_model]
        for artifact_type, (header, build_row) in layouts.items():
            rows = [list(map(str, build_row(path))) for path in directories if artifacts[path] == artifact_type]
            if rows:
                tables.append(Table(artifact_type, header, rows, pretrained_model))
    return tables


def get_pretrained_model(score_directory: Path) -> str | None:
    """Return the name of the pretrained model whose features the scored model reads, if it reads any."""
    model_directory = score_directory.parents[1]
    if not (is_finished(model_directory) and (model_directory / METADATA_FILE).exists()):
        return None
    options = read_metadata(model_directory).features.options
    return options.model if isinstance(options, PretrainedOptions) else None


def read_score(score_directory: Path) -> dict[str, Any]:
    """Return the score in `score_directory`, as `recrep score --json` prints it."""
    return load_record(score_directory / SCORE_FILE, StoredScore).score


def get_run_and_set(score_directory: Path) -> tuple[str, str]:
    """Return the two names in the path `<run>/<model>/decode_<set>/<score>`."""
    return score_directory.parents[2].name, score_directory.parent.name.removeprefix("decode_")


def format_markdown(title: str, tables: Iterable[Table]) -> Iterator[str]:
    """Yield the lines of a Markdown page. The cells are padded, because it is read on a terminal too."""
    yield f"# {_escape_markdown(title)}"
    for table in tables:
        yield ""
        if table.pretrained_model:
            yield f"With outside data: {_escape_markdown(table.pretrained_model)}"
            yield ""
        rows = [list(map(_escape_markdown, row)) for row in [table.header, *table.rows]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        for row in rows:
            yield f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |"


def _build_error_rate_row(directory: Path) -> Row:
    score = read_score(directory)
    return [
        *get_run_and_set(directory),
        f"{score['metric']} {score['rate']:.2f}%",
        f"{score['errors']} / {score['tokens']}",
        *(score[error_type] for error_type in ("insertions", "deletions", "substitutions")),
        ", ".join(f"{count} {name}" for name, count in score["shared"].items()),
    ]


def _build_unit_row(directory: Path) -> Row:
    score = read_score(directory)
    return [*get_run_and_set(directory), *(round(score[name], 1) for name in _UNIT_METRICS)]


def _build_span_row(directory: Path) -> Row:
    score = read_score(directory)
    vocabulary = read_metadata(directory.parents[1]).tagger_vocabulary
    metrics = (f"{score[name]:.2f}" for name in ("f1", "precision", "recall"))
    return [*get_run_and_set(directory), *metrics, vocabulary and vocabulary.vectors]


def _build_model_row(directory: Path) -> Row:
    training = read_metadata(directory).training
    return [
        directory.name,
        f"{training.parameters:,}",
        f"{training.best_epoch} of {len(training.history)}",
        f"{training.seconds / 60:.1f}",
        training.device,
        len(read_skipped(directory)),
    ]


def _build_export_row(directory: Path) -> Row:
    return [f"export/{directory.name}", len(read_table(directory / "feats.scp")), len(read_skipped(directory))]


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\|<>*`\[\]]|\b_|_\b", r"\\\g<0>", text)
