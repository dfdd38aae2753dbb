"""Writes a unit score to disk, with a plot of the confusion matrix of units and phones."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.records import save_record
from recrep.io.text import write_lines
from recrep.scoring.details import SCORE_FILE, StoredScore
from recrep.scoring.units import UnitScore
from recrep.types import StrPath

CONFUSION_PLOT_FILE = "units_by_phones.png"
_MAX_LABELS = 150  # On each axis: the most frequent.
_CELL_INCHES = 0.14


def write_unit_details(score: UnitScore, out: StrPath) -> None:
    """Write `score` to the directory `out` as text, as JSON and as a plot."""
    with stage_output(
        Path(out), ArtifactType.UNIT_SCORES, ("scores", CONFUSION_PLOT_FILE, SCORE_FILE)
    ) as staging_directory:
        write_lines(staging_directory / "scores", [str(score)])
        save_record(staging_directory / SCORE_FILE, StoredScore(score.as_dict()))
        _plot_confusion(score).savefig(staging_directory / CONFUSION_PLOT_FILE)


def _plot_confusion(score: UnitScore) -> Figure:
    """Plot the matrix with units sorted by their most frequent phone, so that good units form a diagonal."""
    rows, columns = (np.sort(np.argsort(-score.confusion.sum(axis))[:_MAX_LABELS]) for axis in (1, 0))
    fractions = (score.confusion / score.confusion.sum(0).clip(min=1))[rows]
    columns = columns[fractions[:, columns].argmax(0).argsort(kind="stable")]
    figure = Figure(figsize=(3 + _CELL_INCHES * len(columns), 2 + _CELL_INCHES * len(rows)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(fractions[:, columns], cmap="Greys", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(columns)), [score.units[i] for i in columns], size=7, rotation=90, parse_math=False)
    axes.set_yticks(range(len(rows)), [score.phones[i] for i in rows], size=7, parse_math=False)
    axes.set(xlabel="Unit", ylabel="Phone")
    figure.colorbar(image, label="Share of the unit's frames")
    return figure
