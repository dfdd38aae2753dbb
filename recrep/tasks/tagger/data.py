"""Converts sentences to the ids that a tagger reads."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recrep.data.tagger_vocabulary import TaggerVocabulary
from recrep.io.conll import Sentence
from recrep.io.vectors import WordVectors, unescape_treebank
from recrep.scoring.spans import format_tags, parse_spans
from recrep.types import IntArray

_AFFIX_LENGTH = 8  # The character RNN reads only this many characters at each end of a long word.


def build_vocabulary(sentences: Sequence[Sentence], with_helpers: bool, vectors: str) -> TaggerVocabulary:
    """Collect the vocabulary of the training `sentences`.

    With `with_helpers`, the second column gives auxiliary labels. `vectors` describes the source of the word vectors.
    """
    words = [_normalize_word(word) for sentence in sentences for word in sentence.words]
    word_counts = Counter(word.lower() for word in words)
    character_counts = Counter(character for word in words for character in _truncate_word(word))
    span_types = sorted({span.span_type for sentence in sentences for span in parse_spans(sentence.tags)})
    return TaggerVocabulary(
        # Singletons are omitted, so that the unknown id 0 is trained.
        words=_list_repeated_keys(word_counts),
        characters=_list_repeated_keys(character_counts),
        tags=["O", *(f"{prefix}-{span_type}" for span_type in span_types for prefix in "BIES")],
        helpers=sorted({row[1] for sentence in sentences for row in sentence.rows}) if with_helpers else [],
        vectors=vectors,
    )


class WordType(NamedTuple):
    """The inputs of a tagger for one distinct word."""

    id: int  # In the vocabulary; 0 if unknown.
    vector_row: int  # In the word vectors; -1 if absent.
    characters: list[int]


class Sentences:
    """Encoded sentences: `tokens` holds an array (num_words,) of indices into `types` for each sentence."""

    def __init__(self, sentences: Sequence[Sentence], vocabulary: TaggerVocabulary, vectors: WordVectors) -> None:
        self.source = sentences
        self.vocabulary = vocabulary
        self.vectors = vectors
        type_indices: dict[str, int] = {}
        self.tokens = [
            np.array([type_indices.setdefault(word, len(type_indices)) for word in sentence.words])
            for sentence in sentences
        ]
        self.lengths = {index: len(tokens) for index, tokens in enumerate(self.tokens)}
        self.types = [self._encode_word(word) for word in type_indices]

    @cached_property
    def labels(self) -> list[IntArray]:
        """The ids (num_words, 2) of the tag and the auxiliary label, for each sentence of a training set."""
        labels = []
        for sentence in self.source:
            tags = format_tags(parse_spans(sentence.tags), len(sentence.rows), bioes=True)
            tag_ids = [self.vocabulary.tag_ids[tag] for tag in tags]
            auxiliary_ids = [self.vocabulary.auxiliary_label_ids.get(row[1], 0) for row in sentence.rows]
            labels.append(np.column_stack([tag_ids, auxiliary_ids]))
        return labels

    def _encode_word(self, word: str) -> WordType:
        normalized = _normalize_word(word)
        return WordType(
            id=self.vocabulary.word_ids.get(normalized.lower(), 0),
            vector_row=self.vectors.get_row(word),
            characters=[self.vocabulary.character_ids.get(character, 0) for character in _truncate_word(normalized)],
        )


def _normalize_word(word: str) -> str:
    return re.sub(r"\d", "0", unescape_treebank(word))


def _truncate_word(word: str) -> str:
    return word if len(word) <= 2 * _AFFIX_LENGTH else word[:_AFFIX_LENGTH] + word[-_AFFIX_LENGTH:]


def _list_repeated_keys(counts: Counter[str]) -> list[str]:
    return [key for key, count in counts.most_common() if count > 1]
