"""A recogniser's text: its transcripts, tokens, lexicon, graphemes and language-model text."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from recrep.config.schema import Config
from recrep.data.tokens import Tokenizer, build_tokenizer
from recrep.errors import RecrepError
from recrep.io.graphemes import read_graphemes
from recrep.io.lexicon import Pronunciations, read_pronunciations
from recrep.io.table import Table
from recrep.io.text import read_lines, split_words
from recrep.io.text_normalization import TextNormalizer, find_uniform_case, read_normalizer
from recrep.models.metadata import LEXICON_FILE, LM_TEXT_FILE
from recrep.tasks.initial_model import InitialModel
from recrep.tasks.inputs import TrainingInputs
from recrep.training.training_set import split_transcripts
from recrep.types import StrPath

log = logging.getLogger(__name__)

Sentence = list[str]
_MAX_UNNORMALIZED_FRACTION = 0.05  # Of the words; a few may have a capital or a full stop by design.


class TextResources(NamedTuple):
    """Everything textual that a recogniser is trained with, including what it inherits through --init."""

    tables: Mapping[str, Table]  # The `text` of "train" and "dev".
    transcripts: dict[str, dict[str, Sentence]]  # The same as words, by set and utterance id.
    lexicon: Pronunciations
    graphemes: list[str]
    tokenizer: Tokenizer
    lm_sentences: list[Sentence]  # What the n-gram is estimated from.


def load_text_resources(
    config: Config, tables: Mapping[str, Table], inputs: TrainingInputs, initial: InitialModel | None
) -> TextResources:
    """Read the inputs that are text. A recogniser given as `initial` supplies those that are not given."""
    transcripts = {name: split_transcripts(table) for name, table in tables.items()}
    train_sentences = [transcripts["train"][utterance_id] for utterance_id in sorted(transcripts["train"])]
    if not any(train_sentences):
        raise RecrepError(f"{tables['train'].path}: holds no transcript. To train without any, set task: pretrain.")
    if config.tokens.unit != "phone":
        _warn_of_unnormalized_text(tables["train"], train_sentences)
    if initial is not None and initial.metadata.tokenizer is None:
        initial = None

    vocabulary = {word for sentence in train_sentences for word in sentence}
    lexicon = _match_headword_case(_load_lexicon(config, inputs.lexicon, initial), vocabulary)
    graphemes = initial.metadata.graphemes if initial else []
    if inputs.graphemes is not None:
        graphemes = read_graphemes(inputs.graphemes)
    first_pronunciations = {}
    if config.tokens.unit == "phone":
        first_pronunciations = {word: pronunciations[0] for word, pronunciations in lexicon.items()}
    inherited = initial.metadata.tokenizer if initial else None
    tokenizer = build_tokenizer(config.tokens, train_sentences, first_pronunciations, graphemes, inherited)

    lm_sentences = [sentence for sentence in transcripts["train"].values() if sentence]
    if inputs.lm_text is not None:
        lm_sentences += _normalize_sentences(_read_sentences(inputs.lm_text), vocabulary)
    if initial is not None and (initial.directory / LM_TEXT_FILE).is_file():
        lm_sentences = _merge_sentences(_read_sentences(initial.directory / LM_TEXT_FILE), lm_sentences)
    return TextResources(tables, transcripts, lexicon, graphemes, tokenizer, lm_sentences)


def _warn_of_unnormalized_text(table: Table, sentences: list[Sentence]) -> None:
    """The `text` of a data directory is trained on as it is, as in Kaldi, even if it has prose punctuation."""
    if read_normalizer(table.path.parent) is not None:
        return
    normalizer = TextNormalizer.fit(map(" ".join, sentences))
    word_counts = Counter(word for words in sentences for word in words)
    changed_count = sum(count for word, count in word_counts.items() if normalizer.normalize(word) != word)
    if changed_count > _MAX_UNNORMALIZED_FRACTION * word_counts.total():
        log.warning(
            "%s: %d of %d words have capitals or punctuation, and are trained on as they are. "
            "`recrep import` writes a copy of the directory without them.",
            table.path,
            changed_count,
            word_counts.total(),
        )


def _load_lexicon(config: Config, path: StrPath | None, initial: InitialModel | None) -> Pronunciations:
    """Return the lexicon at `path`, or else that of the `initial` recogniser."""
    words_suffice = config.tokens.unit != "phone"
    if path is not None:
        return read_pronunciations(path, words_suffice)
    if initial is None or initial.metadata.tokenizer is None:
        return {}
    if (initial.directory / LEXICON_FILE).is_file():
        return read_pronunciations(initial.directory / LEXICON_FILE, words_suffice)
    return {word: [phones] for word, phones in initial.metadata.tokenizer.lexicon.items()}


def _read_sentences(path: StrPath) -> list[Sentence]:
    sentences = [split_words(line) for _, line in read_lines(path)]
    if not sentences:
        raise RecrepError(f"{path}: is empty; expected a sentence on each line.")
    return sentences


def _match_headword_case(lexicon: Pronunciations, vocabulary: Collection[str]) -> Pronunciations:
    """Return `lexicon` in the uniform case of the transcripts' `vocabulary`, if that gives more of it an entry."""
    normalizer = TextNormalizer(find_uniform_case(vocabulary))
    converted: Pronunciations = {}
    for word, variants in lexicon.items():
        merged = converted.setdefault(normalizer.normalize(word), [])
        merged += [phones for phones in variants if phones not in merged]
    return converted if len(converted.keys() & vocabulary) > len(lexicon.keys() & vocabulary) else lexicon


def _normalize_sentences(sentences: list[Sentence], vocabulary: Collection[str]) -> list[Sentence]:
    """Return `sentences` with the case of the transcripts' `vocabulary`, and without punctuation that it lacks."""
    symbols = {symbol for word in vocabulary for symbol in word if not symbol.isalnum()}
    keeps_commas = "," in symbols
    normalizer = TextNormalizer(find_uniform_case(vocabulary), not keeps_commas, "".join(sorted(symbols)))
    normalized = (split_words(normalizer.normalize(" ".join(words))) for words in sentences)
    return [words for words in normalized if words]


def _merge_sentences(inherited: list[Sentence], new: list[Sentence]) -> list[Sentence]:
    """Return both texts. Retraining repeats the earlier transcripts, so those that both have are counted once."""
    counts = Counter(map(tuple, inherited)) | Counter(map(tuple, new))
    return [list(sentence) for sentence in counts.elements()]
