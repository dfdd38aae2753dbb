"""Error rates with their confidence intervals, and the utterances with the most errors."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from recrep.io.text import read_lines
from recrep.report.tables import get_pretrained_model, get_run_and_set, read_score
from recrep.scoring.bootstrap import Estimate, estimate_interval

_WORST_UTTERANCE_COUNT = 10


class ErrorRate(NamedTuple):
    """The error rate of one run on one set."""

    run: str
    estimate: Estimate
    error_count: int
    token_count: int


class RateGroup(NamedTuple):
    """What runs have in common if their rates are comparable."""

    pretrained_model: str  # Empty for runs without outside data.
    metric: str
    set_name: str


class UtteranceErrors(NamedTuple):
    """The alignment of one utterance's reference and hypothesis."""

    utterance_id: str
    columns: list[tuple[str, str, str]]  # Reference token, hypothesis token, and the operation: C, S, I or D.

    @property
    def error_count(self) -> int:
        """The number of substitutions, insertions and deletions."""
        return sum(operation != "C" for _, _, operation in self.columns)

    @property
    def reference(self) -> list[str]:
        """The tokens of the reference."""
        return [token for token, _, operation in self.columns if operation != "I"]


def compute_error_rates(score_directories: Iterable[Path]) -> dict[RateGroup, list[ErrorRate]]:
    """Return the rates in groups: those without outside data first, then words before characters, then test first."""
    groups = defaultdict(list)
    for directory in score_directories:
        run, set_name = get_run_and_set(directory)
        score = read_score(directory)
        utterances = read_utterance_errors(directory)
        estimate = estimate_interval(
            [utterance.error_count for utterance in utterances], [len(utterance.reference) for utterance in utterances]
        )
        group = RateGroup(get_pretrained_model(directory) or "", score["metric"], set_name)
        groups[group].append(ErrorRate(run, estimate, score["errors"], score["tokens"]))
    order = sorted(groups, key=lambda key: (key.pretrained_model, key.metric == "CER", key.set_name != "test", key))
    return {group: groups[group] for group in order}


def find_worst_utterances(score_directory: Path) -> list[UtteranceErrors]:
    """Return the utterances with the most errors; among equals, the shortest."""
    utterances = [utterance for utterance in read_utterance_errors(score_directory) if utterance.error_count]
    utterances.sort(key=lambda utterance: (-utterance.error_count, len(utterance.reference)))
    return utterances[:_WORST_UTTERANCE_COUNT]


def read_utterance_errors(score_directory: Path) -> list[UtteranceErrors]:
    """Parse `score_directory/per_utt`, which has four lines for each utterance."""
    rows = [line.split() for _, line in read_lines(score_directory / "per_utt")]
    return [
        UtteranceErrors(reference[0], list(zip(reference[2:], hypothesis[2:], operations[2:], strict=True)))
        for reference, hypothesis, operations in zip(rows[::4], rows[1::4], rows[2::4], strict=True)
    ]
