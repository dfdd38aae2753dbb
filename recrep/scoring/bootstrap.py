"""Confidence intervals for error rates, by resampling the utterances (Bisani and Ney, 2004)."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from recrep.scoring.wer import METRICS, Score, ScoringUnit, create_tokenizer, read_transcripts
from recrep.types import StrPath

_RESAMPLES = 10_000


class Estimate(NamedTuple):
    """A rate in per cent, with its 95% interval."""

    rate: float
    low: float
    high: float


def estimate_interval(errors: ArrayLike, tokens: ArrayLike) -> Estimate:
    """Return the rate of `errors` among `tokens`, both (num_utterances,), with its bootstrap interval.

    `errors` may be means over runs, or differences between two systems.
    """
    # Utterances with the same counts are interchangeable, which makes the cost independent of their number.
    distinct_rows, counts = np.unique(np.column_stack([errors, tokens]), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    draws = (rng.multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES // 20) @ distinct_rows for _ in range(20))
    sums = np.vstack([counts @ distinct_rows, *draws])
    rates = 100 * sums[:, 0] / np.maximum(sums[:, 1], 1)
    return Estimate(float(rates[0]), *np.percentile(rates[1:], [2.5, 97.5]).tolist())


class Comparison(NamedTuple):
    """The error rates of several systems on one reference."""

    metric: str
    runs: list[list[float]]  # Each system's rates.
    means: list[Estimate]
    changes: list[Estimate]  # From each system to the next, on the same utterances.

    def as_dict(self) -> dict[str, Any]:
        """Return the mean, the runs and the change of each system, for JSON output."""
        changes = [None, *(change._asdict() for change in self.changes)]
        rows = zip(self.runs, self.means, changes, strict=True)
        return {
            "metric": self.metric,
            "systems": [{**mean._asdict(), "runs": runs, "change": change} for runs, mean, change in rows],
        }

    def __str__(self) -> str:
        changes = ["", *("  change {:+.2f} [{:+.2f}, {:+.2f}]".format(*change) for change in self.changes)]
        runs = (" ".join(f"{rate:.2f}" for rate in rates) for rates in self.runs)
        return "\n".join(
            f"%{self.metric} {rate:.2f} [{low:.2f}, {high:.2f}]{change}  runs: {run_rates}"
            for (rate, low, high), change, run_rates in zip(self.means, changes, runs, strict=True)
        )


def compare_systems(
    reference: StrPath,
    systems: Sequence[Sequence[StrPath]],
    unit: ScoringUnit = "word",
    *,
    graphemes: StrPath | None = None,
    normalize: bool = True,
) -> Comparison:
    """Compare `systems`, each of which is the `text` files of its runs. The other parameters are as for `score_wer`.

    The intervals cover the choice of utterances, and not of seeds.
    """
    tokenize = create_tokenizer(unit, graphemes=graphemes)
    # All systems are read together, so that they are scored against the same normalised reference.
    paths = [path for runs in systems for path in runs]
    references, tables = read_transcripts(reference, paths, normalize and unit != "phone")
    all_scores = (Score(METRICS[unit], references, table, tokenize) for table in tables)
    scores = [list(islice(all_scores, len(runs))) for runs in systems]

    tokens = [counts.tokens for counts in scores[0][0].utterances.values()]
    mean_errors = []
    for runs in scores:
        errors = [[counts.errors for counts in run.utterances.values()] for run in runs]  # (runs, utterances)
        mean_errors.append(np.mean(errors, axis=0))
    return Comparison(
        metric=METRICS[unit],
        runs=[[run.total.rate for run in runs] for runs in scores],
        means=[estimate_interval(errors, tokens) for errors in mean_errors],
        changes=[estimate_interval(change, tokens) for change in np.diff(mean_errors, axis=0)],
    )
