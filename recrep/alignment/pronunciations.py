"""A pronunciation for every word of a transcript, including those that the lexicon or the model lacks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recrep.data.phones import PhoneSet
from recrep.io.graphemes import is_tag
from recrep.io.lexicon import Pronunciations

SKIPPED_WORD_PHONE = "spn"  # The Montreal Forced Aligner's label for a word without a pronunciation.
_NUM_FILLER_PHONES = 4
_LETTERS_PER_FILLER_PHONE = 2


class Pronunciation(NamedTuple):
    """The phone ids that are aligned, and the label of each in the output."""

    phone_ids: list[int]
    labels: list[str]


def match_lexicon_case(lexicon: Pronunciations, words: Iterable[str]) -> Pronunciations:
    """Return `lexicon` with entries for those of `words` that it lists only in another case."""
    folded_lexicon = {word.casefold(): pronunciations for word, pronunciations in reversed(lexicon.items())}
    missing_words = sorted(word for word in set(words) - lexicon.keys() if word.casefold() in folded_lexicon)
    return lexicon | {word: folded_lexicon[word.casefold()] for word in missing_words}


class WordPronunciations:
    """The pronunciations of the tokens `words` with the phones of `phone_set`.

    A word that the lexicon lacks is spelled if the model has its letters as phones. Otherwise it is skipped: frequent
    phones take its time under the label SKIPPED_WORD_PHONE. They also stand in for a single phone that the model lacks.

    Attributes:
        variants: The pronunciations of each word.
        unknown_words: For each word that is not aligned with its own phones, what was done instead.
    """

    def __init__(self, phone_set: PhoneSet, words: Sequence[str]) -> None:
        self._phone_ids = phone_set.ids
        pronouncer = phone_set.pronouncer
        self._pronouncer = pronouncer._replace(lexicon=match_lexicon_case(pronouncer.lexicon, words))
        self._has_lexicon = any(pronouncer.lexicon.values())
        self.unknown_words: dict[str, str] = {}
        word_counts = Counter(words)
        labels_by_word = {word: self._list_labels(word) for word in word_counts}
        phone_counts = Counter(dict.fromkeys(phone_set.phones, 0))
        for word, word_count in word_counts.items():
            phone_counts.update({label: word_count for label in labels_by_word[word][0] if label in self._phone_ids})
        filler_ids = [self._phone_ids[phone] for phone, _ in phone_counts.most_common(_NUM_FILLER_PHONES)]
        self.variants: dict[str, list[Pronunciation]] = {}
        for word, label_sequences in labels_by_word.items():
            variants = {
                tuple(self._phone_ids.get(label, filler_id) for label in labels): labels
                for labels in label_sequences
                for filler_id in filler_ids
            }
            self.variants[word] = [Pronunciation(list(ids), labels) for ids, labels in variants.items()]

    def encode_words(self, words: Iterable[str]) -> list[list[list[int]]]:
        """Return the phone ids of each pronunciation of each of `words`."""
        return [[variant.phone_ids for variant in self.variants[word]] for word in words]

    def get_labels(self, word: str, phone_ids: list[int]) -> list[str]:
        """Return the labels of the pronunciation of `word` that has `phone_ids`."""
        return next(variant.labels for variant in self.variants[word] if variant.phone_ids == phone_ids)

    def _list_labels(self, word: str) -> list[list[str]]:
        """Return the phone labels of each pronunciation of `word`, and record the word if it is unknown."""
        is_listed = bool(self._pronouncer.lexicon.get(word))
        # The transcripts that the model was trained on may have been in another case.
        spellings = [word] if is_listed else [word, word.lower(), word.upper()]
        candidates = [self._pronouncer.pronounce_word(spelling) for spelling in spellings]
        for sequences in candidates:
            if complete := [labels for labels in sequences if self._phone_ids.keys() >= set(labels)]:
                if self._has_lexicon and not is_listed:
                    self.unknown_words[word] = "spelled"
                return complete
        labels = max((sequences[0] for sequences in candidates), key=self._count_known_phones)
        if is_listed or (not self._has_lexicon and self._count_known_phones(labels)):
            missing_phones = dict.fromkeys(label for label in labels if label not in self._phone_ids)
            self.unknown_words[word] = f"untrained phones: {' '.join(missing_phones)}"
            return [labels]
        self.unknown_words[word] = "skipped"
        return [[SKIPPED_WORD_PHONE] * (1 if is_tag(word) else max(len(word) // _LETTERS_PER_FILLER_PHONE, 1))]

    def _count_known_phones(self, labels: list[str]) -> int:
        return sum(label in self._phone_ids for label in labels)
