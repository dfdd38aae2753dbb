"""Chunks and entities: spans from tags and back, and their precision, recall and F1 as conlleval counts them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from recrep.errors import RecrepError
from recrep.io.conll import Sentence, read_conll, resolve_conll_path
from recrep.types import StrPath


class Span(NamedTuple):
    """A chunk or an entity, as a range of word indices and a type such as PER."""

    start: int
    end: int  # One past its last word.
    span_type: str


def parse_spans(tags: Sequence[str]) -> list[Span]:
    """Return the spans of IOB1, IOB2 or BIOES `tags`. An I or an E that continues no span starts one."""
    spans: list[Span] = []
    open_type = None
    for index, tag in enumerate(tags):
        prefix, span_type = tag[0], tag[2:]
        if prefix in "IE" and span_type == open_type:
            spans[-1] = spans[-1]._replace(end=index + 1)
        elif prefix != "O":
            spans.append(Span(index, index + 1, span_type))
        open_type = span_type if prefix in "BI" else None
    return spans


def format_tags(spans: Iterable[Span], length: int, bioes: bool = False) -> list[str]:
    """Return the IOB2 tags, or with `bioes` the BIOES tags, of `spans` in a sentence of `length` words."""
    tags = ["O"] * length
    for start, end, span_type in spans:
        tags[start:end] = [f"B-{span_type}"] + [f"I-{span_type}"] * (end - start - 1)
        if bioes:
            tags[end - 1] = f"{'E' if end - start > 1 else 'S'}-{span_type}"
    return tags


@dataclass
class SpanScore:
    """Counts of spans by type, and of words."""

    reference_counts: Counter[str] = field(default_factory=Counter)
    hypothesis_counts: Counter[str] = field(default_factory=Counter)
    correct_counts: Counter[str] = field(default_factory=Counter)
    words: int = 0
    correct_words: int = 0  # With both sides in IOB2.

    def add_sentence(self, reference: Sequence[str], hypothesis: Sequence[str]) -> None:
        """Count one sentence, given its `reference` and `hypothesis` tags."""
        reference_spans = parse_spans(reference)
        hypothesis_spans = parse_spans(hypothesis)
        self.reference_counts.update(span.span_type for span in reference_spans)
        self.hypothesis_counts.update(span.span_type for span in hypothesis_spans)
        self.correct_counts.update(span.span_type for span in set(reference_spans) & set(hypothesis_spans))
        reference_tags = format_tags(reference_spans, len(reference))
        hypothesis_tags = format_tags(hypothesis_spans, len(reference))
        self.words += len(reference)
        self.correct_words += sum(map(str.__eq__, reference_tags, hypothesis_tags))

    def compute_metrics(self, span_type: str | None = None) -> dict[str, float]:
        """Return precision, recall and F1 in per cent, and the span counts, of `span_type` or of all types."""
        num_reference, num_hypothesis, num_correct = (
            counts.total() if span_type is None else counts[span_type]
            for counts in (self.reference_counts, self.hypothesis_counts, self.correct_counts)
        )
        return {
            "precision": 100 * num_correct / max(num_hypothesis, 1),
            "recall": 100 * num_correct / max(num_reference, 1),
            "f1": 200 * num_correct / max(num_hypothesis + num_reference, 1),
            "true": num_reference,
            "found": num_hypothesis,
            "correct": num_correct,
        }

    def as_dict(self) -> dict[str, Any]:
        """Return the overall metrics, and under `kinds` those of each span type."""
        metrics_by_type = {
            span_type: self.compute_metrics(span_type)
            for span_type in sorted(self.reference_counts | self.hypothesis_counts)
        }
        return {
            **self.compute_metrics(),
            "words": self.words,
            "accuracy": 100 * self.correct_words / self.words,
            "kinds": metrics_by_type,
        }

    def __str__(self) -> str:
        """Format the score as conlleval does."""
        score = self.as_dict()
        template = "precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"
        lines = [
            "processed {words} tokens with {true} phrases; found: {found} phrases; correct: {correct}.".format(**score),
            f"accuracy: {score['accuracy']:6.2f}%; {template.format(**score)}",
            *(
                f"{span_type:>17}: {template.format(**metrics)}  {metrics['found']}"
                for span_type, metrics in score["kinds"].items()
            ),
        ]
        return "\n".join(lines)


def score_spans(reference: StrPath, hypothesis: StrPath) -> SpanScore:
    """Score the last column of the CoNLL file `hypothesis` against `reference`, which has the same sentences."""
    score = SpanScore()
    for expected, actual in zip_longest(read_conll(reference), read_conll(hypothesis), fillvalue=Sentence([], 0)):
        if expected.words != actual.words:
            hypothesis_location, reference_location = (
                f"{resolve_conll_path(path)}:{sentence.line}"
                if sentence.rows
                else f"the end of {resolve_conll_path(path)}"
                for path, sentence in ((hypothesis, actual), (reference, expected))
            )
            raise RecrepError(f"{hypothesis_location}: does not have the words of {reference_location}.")
        score.add_sentence(expected.tags, actual.tags)
    return score
