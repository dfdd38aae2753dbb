"""The vocabulary of a tagger, which is stored in its model.json."""

from functools import cached_property

import msgspec


class TaggerVocabulary(msgspec.Struct, dict=True):
    """The words, characters and labels of a tagger's training set."""

    words: list[str]  # In lower case and with 0 for each digit, in descending order of frequency.
    characters: list[str]
    tags: list[str]  # BIOES.
    # Auxiliary labels (`tagger.helper_weight`): the values of the second column, if the tagger learns to predict them.
    helpers: list[str]
    vectors: str  # The source of the word vectors.

    @cached_property
    def word_ids(self) -> dict[str, int]:
        """The id of each word, from 1. Id 0 stands for unknown words."""
        return {word: index for index, word in enumerate(self.words, 1)}

    @cached_property
    def character_ids(self) -> dict[str, int]:
        """The id of each character, from 1. Id 0 stands for unknown characters."""
        return {character: index for index, character in enumerate(self.characters, 1)}

    @cached_property
    def tag_ids(self) -> dict[str, int]:
        """The id of each tag, from 0."""
        return {tag: index for index, tag in enumerate(self.tags)}

    @cached_property
    def auxiliary_label_ids(self) -> dict[str, int]:
        """The id of each auxiliary label, from 0."""
        return {label: index for index, label in enumerate(self.helpers)}
