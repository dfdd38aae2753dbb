"""Words to the phones of an HMM: from a lexicon, or else their graphemes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recrep.io.graphemes import GraphemeSplitter, is_tag
from recrep.io.lexicon import Pronunciations


class Pronouncer(NamedTuple):
    """Gives every word a pronunciation.

    Attributes:
        lexicon: The pronunciations of the listed words.
        words_are_phones: Whether an unlisted word is itself a phone, as in phonetic transcripts.
        splitter: Splits any other unlisted word into the graphemes that serve as its phones.
        names_letters: Whether a word of one letter is pronounced as the letter's name, with two phones of its own.
    """

    lexicon: Pronunciations
    words_are_phones: bool = False
    splitter: GraphemeSplitter = GraphemeSplitter()
    names_letters: bool = False

    def pronounce_word(self, word: str) -> list[list[str]]:
        """Return the phone sequences of `word`; there is at least one."""
        if pronunciations := self.lexicon.get(word):
            return pronunciations
        if self.words_are_phones:
            return [[word]]
        graphemes = self.splitter.split_word(word)
        if len(graphemes) == 1 and self.names_letters:
            return [[f"{word} 1", f"{word} 2"]]
        return [graphemes]

    def collect_phones(self, words: Iterable[str]) -> list[str]:
        """Return the phones of all pronunciations of `words`, sorted."""
        return sorted({phone for word in set(words) for phones in self.pronounce_word(word) for phone in phones})


class PhoneSet:
    """The phones of a trained model. The id of `phones[i]` is i + 1, since 0 is silence."""

    def __init__(self, phones: Sequence[str], pronouncer: Pronouncer) -> None:
        """Words that the lexicon of `pronouncer` lacks are split into `phones`, whatever splitter it has."""
        self.phones = list(phones)
        self.ids = {phone: phone_id for phone_id, phone in enumerate(phones, 1)}
        letters = [phone for phone in phones if " " not in phone and not is_tag(phone)]
        self.letter_ids = {letter: self.ids[letter] for letter in letters}
        self.pronouncer = pronouncer._replace(splitter=GraphemeSplitter(letters, is_complete=True))

    def __len__(self) -> int:
        """Return the number of phone ids, including that of silence."""
        return len(self.phones) + 1

    def encode_word(self, word: str) -> list[list[int]]:
        """Return the phone ids of each pronunciation of `word` whose phones the model has."""
        usable = [phones for phones in self.pronouncer.pronounce_word(word) if self.ids.keys() >= set(phones)]
        return [[self.ids[phone] for phone in phones] for phones in usable]

    def encode_words(self, words: Iterable[str]) -> list[list[list[int]]] | None:
        """Return `encode_word` of each of `words`, or None if one cannot be pronounced."""
        transcript = [self.encode_word(word) for word in words]
        return transcript if all(transcript) else None
