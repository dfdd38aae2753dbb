"""Learning curves, as points for an SVG of 100 by 100."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recrep.models.metadata import TrainingSummary
from recrep.types import FloatArray

# By metric, the most informative first.
_TITLES = {
    "dev_error": "greedy errors on dev, %",
    "dev_f1": "F1 on dev",
    "ctc": "CTC loss",
    "log_lik": "log-likelihood",
    "loss": "loss",
    "match_error": "error in predicting a match",
    "elbo": "ELBO",
}
_CHARTS_PER_MODEL = 2
_TICK_MANTISSAS = np.array([1, 2, 5])

Series = list[tuple[int, float]]  # Epochs, from 1, and values.


class Chart(NamedTuple):
    """One metric by epoch. Coordinates run from 0 to 100, with y downwards."""

    title: str
    lines: dict[str, str]  # SVG points, by "train" or "dev".
    ticks: list[tuple[float, str]]  # The y coordinate and the label.
    first_epoch: int
    last_epoch: int
    best_epoch_x: float | None  # The x coordinate of the epoch that was kept, if it is in range.


def build_charts(model_name: str, training: TrainingSummary) -> Iterator[Chart]:
    """Yield charts of the model's most informative metrics. The phases of training may have different ones."""
    recorded_metrics = list(dict.fromkeys(metric for epoch in training.history for metric in epoch))
    metrics = [metric for metric in _TITLES if metric in recorded_metrics] or recorded_metrics
    for metric in metrics[:_CHARTS_PER_MODEL]:
        keys = {"dev": metric} if metric.startswith("dev_") else {"train": metric, "dev": f"dev_{metric}"}
        series = {label: _get_series(training, key) for label, key in keys.items()}
        if max(map(len, series.values())) > 1:
            yield _build_chart(f"{model_name}: {_TITLES.get(metric, metric)}", series, training.best_epoch)


def _get_series(training: TrainingSummary, metric: str) -> Series:
    values = (epoch.get(metric, math.nan) for epoch in training.history)
    return [(epoch, value) for epoch, value in enumerate(values, 1) if math.isfinite(value)]


def _build_chart(title: str, series: dict[str, Series], best_epoch: int) -> Chart:
    epochs, values = np.array([point for points in series.values() for point in points]).T
    first_epoch, last_epoch = int(epochs.min()), int(epochs.max())
    low, high = values.min(), values.max()
    is_logarithmic = low > 0 and high > 5 * low
    transform = np.log if is_logarithmic else np.asarray

    def compute_y(value: float) -> float:
        fraction = (transform(value) - transform(low)) / (transform(high) - transform(low) or 1)
        return round(float(96 - 92 * fraction), 2)

    def compute_x(epoch: int) -> float:
        return round(100 * (epoch - first_epoch) / (last_epoch - first_epoch), 2)

    lines = {
        label: " ".join(f"{compute_x(epoch)},{compute_y(value)}" for epoch, value in points)
        for label, points in series.items()
        if points
    }
    tick_values = _choose_ticks(low, high, is_logarithmic)
    ticks = [(compute_y(value), f"{value:g}") for value in tick_values if low <= value <= high]
    best_epoch_x = compute_x(best_epoch) if first_epoch <= best_epoch <= last_epoch else None
    return Chart(title, lines, ticks[:: 1 + len(ticks) // 7], first_epoch, last_epoch, best_epoch_x)


def _choose_ticks(low: float, high: float, is_logarithmic: bool) -> FloatArray:
    """Return round values that cover the range from `low` to `high`."""
    if is_logarithmic:
        decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.log10(high) + 1)
        return np.outer(decades, _TICK_MANTISSAS).ravel()
    min_spacing = (high - low or 1.0) / 4
    spacings = np.r_[_TICK_MANTISSAS, 10] * 10.0 ** math.floor(math.log10(min_spacing))
    spacing = spacings[np.searchsorted(spacings, min_spacing).clip(max=3)]
    return np.arange(math.floor(low / spacing), high / spacing + 1) * spacing
