"""Word, character and phone error rates, counted as Kaldi's compute-wer counts them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import kaldialign

from recrep.datadir.overlap import compare_with_training
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.io.atomic_output import check_output_complete
from recrep.io.graphemes import GraphemeSplitter, read_graphemes
from recrep.io.lexicon import read_lexicon
from recrep.io.table import Table, read_table
from recrep.io.text import split_words
from recrep.runtime.process_pool import map_in_processes, split_evenly
from recrep.scoring.reference_normalization import normalize_reference
from recrep.types import StrPath

log = logging.getLogger(__name__)

ScoringUnit = Literal["word", "char", "phone"]
METRICS = {"word": "WER", "char": "CER", "phone": "PER"}
GAP = ""  # In an alignment; no token is empty.
_SPACE = "<space>"
_LINES_PER_JOB = 5000

Tokenize = Callable[[str], list[str]]


class ErrorCounts(NamedTuple):
    """The edit counts of one or more sentences."""

    tokens: int = 0  # In the reference.
    insertions: int = 0
    deletions: int = 0
    substitutions: int = 0
    sentences: int = 0
    wrong_sentences: int = 0

    @property
    def errors(self) -> int:
        """The edit distance."""
        return self.insertions + self.deletions + self.substitutions

    @property
    def rate(self) -> float:
        """The error rate in per cent. An empty reference counts as one token."""
        return 100 * self.errors / max(self.tokens, 1)

    def format_line(self, metric: str) -> str:
        """Format the counts as compute-wer does, under the name `metric`."""
        return (
            f"%{metric} {self.rate:.2f} [ {self.errors} / {self.tokens}, "
            f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub ]"
        )

    def as_dict(self) -> dict[str, float]:
        """Return the rate and the counts by name."""
        return {"rate": self.rate, "errors": self.errors, **self._asdict()}


def sum_counts(counts: Iterable[ErrorCounts]) -> ErrorCounts:
    """Return the sum of each field over `counts`."""
    return ErrorCounts(*map(sum, zip(*counts, strict=True)))


def split_characters(words: Sequence[str], spaces: bool) -> list[str]:
    """Return the code points of `words`, with `<space>` between words if `spaces` is true."""
    separator = " " if spaces else ""
    return [_SPACE if character == " " else character for character in separator.join(words)]


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> ErrorCounts:
    """Return the edits of a minimal alignment of two token sequences, with ties broken as in Kaldi."""
    if reference == hypothesis:
        return ErrorCounts(len(reference), sentences=1)
    if not reference:  # kaldialign divides by its length.
        return ErrorCounts(0, len(hypothesis), 0, 0, 1, int(bool(hypothesis)))
    edits = kaldialign.edit_distance(reference, hypothesis)
    return ErrorCounts(len(reference), edits["ins"], edits["del"], edits["sub"], 1, int(edits["total"] > 0))


def compute_error_rate(pairs: Iterable[tuple[Sequence[str], Sequence[str]]], by_character: bool) -> float:
    """Return the error rate in per cent of `pairs` of reference and hypothesis words.

    With `by_character` it is the CER, in which spaces count.
    """
    if by_character:
        pairs = ((split_characters(ref, True), split_characters(hyp, True)) for ref, hyp in pairs)
    return sum_counts(count_errors(*pair) for pair in pairs).rate


def _count_line_errors(tokenize: Tokenize, lines: Sequence[tuple[str, str]]) -> list[tuple[int, ...]]:
    return [tuple(count_errors(tokenize(reference), tokenize(hypothesis))) for reference, hypothesis in lines]


def _split_line_into_characters(spaces: bool, line: str) -> list[str]:
    return split_characters(split_words(line), spaces)


def _split_line_into_graphemes(splitter: GraphemeSplitter, spaces: bool, line: str) -> list[str]:
    graphemes: list[str] = []
    for word in split_words(line):
        if spaces and graphemes:
            graphemes.append(_SPACE)
        graphemes.extend(splitter.split_word(word))
    return graphemes


def create_tokenizer(unit: ScoringUnit, spaces: bool = False, graphemes: StrPath | None = None) -> Tokenize:
    """Return the function that splits a transcript into scoring units. The parameters are those of `score_wer`."""
    if unit not in METRICS:
        raise RecrepError(f"unit must be word, char or phone; got {unit!r}.")
    if unit != "char":
        if spaces or graphemes is not None:
            raise RecrepError(f"{'spaces' if spaces else 'graphemes'} requires the unit char; got {unit}.")
        return split_words
    if graphemes is None:
        return partial(_split_line_into_characters, spaces)
    return partial(_split_line_into_graphemes, GraphemeSplitter(read_graphemes(graphemes)), spaces)


@dataclass
class Score:
    """The error counts of a set, as `total` and by utterance id as `utterances`."""

    metric: str
    references: Mapping[str, str]  # Transcripts by utterance id.
    hypotheses: Mapping[str, str]
    tokenize: Tokenize
    utt2spk: Mapping[str, str] = field(default_factory=dict)  # Empty if the speakers are unknown.
    shared: Mapping[str, int | str] = field(default_factory=dict)  # The overlap with the training set, if given.
    nj: int | None = 1

    def __post_init__(self) -> None:
        utterance_ids = sorted(self.references)
        lines = [(self.references[key], self.hypotheses[key]) for key in utterance_ids]
        shards = split_evenly(lines, 1 + len(lines) // _LINES_PER_JOB)
        counts = chain.from_iterable(map_in_processes(partial(_count_line_errors, self.tokenize), shards, self.nj))
        self.utterances = dict(zip(utterance_ids, map(ErrorCounts._make, counts), strict=True))
        self.total = sum_counts(self.utterances.values())

    def sum_by_speaker(self) -> dict[str, ErrorCounts]:
        """Return the total counts of each speaker in `utt2spk`."""
        groups: dict[str, list[ErrorCounts]] = {}
        for utterance_id, counts in self.utterances.items():
            if utterance_id in self.utt2spk:
                groups.setdefault(self.utt2spk[utterance_id], []).append(counts)
        return {speaker: sum_counts(groups[speaker]) for speaker in sorted(groups)}

    def align_utterance(self, utterance_id: str) -> list[tuple[str, str]]:
        """Return pairs of a reference and a hypothesis token, with GAP in an insertion or a deletion."""
        reference = self.tokenize(self.references[utterance_id])
        hypothesis = self.tokenize(self.hypotheses[utterance_id])
        return list(kaldialign.align(reference, hypothesis, GAP))

    def as_dict(self) -> dict[str, Any]:
        """Return the totals, overall and by speaker, for JSON output."""
        speakers = {speaker: counts.as_dict() for speaker, counts in self.sum_by_speaker().items()}
        return {"metric": self.metric, **self.total.as_dict(), "shared": dict(self.shared), "speakers": speakers}

    def __str__(self) -> str:
        total = self.total
        lines = [
            total.format_line(self.metric),
            f"%SER {100 * total.wrong_sentences / total.sentences:.2f} [ {total.wrong_sentences} / {total.sentences} ]",
            f"Scored {total.sentences} sentences, 0 not present in hyp.",
        ]
        if self.shared:
            lines.append("Also in training: {speakers} speakers, {sentences} sentences.".format(**self.shared))
        return "\n".join(lines)


def score_wer(
    reference: StrPath,
    hypothesis: StrPath,
    unit: ScoringUnit = "word",
    lexicon: StrPath | None = None,
    utt2spk: StrPath | None = None,
    train: StrPath | None = None,
    spaces: bool = False,
    nj: int | None = 1,
    *,
    graphemes: StrPath | None = None,
    normalize: bool = True,
) -> Score:
    """Score the Kaldi `text` file `hypothesis` against `reference`, in `nj` processes.

    The `unit` "char" counts code points or, with the file `graphemes`, its letters and letters with diacritics;
    spaces count only with `spaces`. For "phone" the hypotheses are phones, and `lexicon` converts the reference's
    words to phones. For the other units, `normalize` removes from the reference the punctuation and capitals that the
    hypotheses lack. Speakers come from `utt2spk`, by default the one beside the reference. With `train`, a data
    directory or a recipe's model directory, audio that the reference's set shares with the training data is an error.
    """
    tokenize = create_tokenizer(unit, spaces, graphemes)
    if lexicon is not None and unit != "phone":
        raise RecrepError(f"lexicon requires the unit phone; got {unit}.")
    references, (hypotheses,) = read_transcripts(reference, [hypothesis], normalize and unit != "phone", lexicon)
    reference_directory = Path(reference).parent
    if utt2spk is None and (reference_directory / "utt2spk").is_file():
        utt2spk = reference_directory / "utt2spk"
    speakers = {} if utt2spk is None else read_table(utt2spk)
    shared = {} if train is None else compare_with_training(Path(train), reference_directory)
    return Score(METRICS[unit], references, hypotheses, tokenize, speakers, shared, nj)


def read_transcripts(
    reference: StrPath, hypothesis_paths: Sequence[StrPath], normalize: bool, lexicon: StrPath | None = None
) -> tuple[Mapping[str, str], list[Table]]:
    """Return the reference's transcripts by id, and those of each hypothesis file, which must have all its ids.

    With `lexicon` the reference is converted to phones, and otherwise with `normalize` to the hypotheses' form.
    """
    references = read_table(reference)
    if not any(references.values()):
        raise RecrepError(f"{reference}: holds no words to score against.")
    errors = ErrorCollector()
    hypothesis_tables = [_read_hypotheses(path, references, errors) for path in hypothesis_paths]
    phones = None if lexicon is None else _convert_to_phones(references, lexicon, errors)
    errors.raise_if_any()
    if phones is not None:
        return phones, hypothesis_tables
    if not normalize:
        return references, hypothesis_tables
    scored_hypotheses = [table[utterance_id] for table in hypothesis_tables for utterance_id in references]
    return normalize_reference(Path(reference), references, scored_hypotheses), hypothesis_tables


def _read_hypotheses(path: StrPath, references: Table, errors: ErrorCollector) -> Table:
    check_output_complete(Path(path).parent)
    hypotheses = read_table(path)
    for utterance_id in sorted(references.keys() - hypotheses.keys()):
        errors.add_message(f"{references.get_location(utterance_id)}: {utterance_id!r} has no line in {path}.")
    extra_ids = sorted(hypotheses.keys() - references.keys())
    if extra_ids and not errors.messages:
        listing = format_truncated_list(extra_ids)
        log.warning("not in %s, and so not scored (%d): %s", references.path, len(extra_ids), listing)
    return hypotheses


def _convert_to_phones(text: Table, lexicon_path: StrPath, errors: ErrorCollector) -> dict[str, str]:
    lexicon = read_lexicon(lexicon_path)
    phones = {}
    for utterance_id, line in text.items():
        words = split_words(line)
        if unknown_words := [word for word in words if word not in lexicon]:
            location = text.get_location(utterance_id)
            errors.add_message(f"{location}: {lexicon_path} has no entry for {format_truncated_list(unknown_words)}.")
        phones[utterance_id] = " ".join(phone for word in words for phone in lexicon.get(word, ()))
    return phones
