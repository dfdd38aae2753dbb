"""The n-grams that a recogniser's decoder is chosen from."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from recrep.config.schema import Config
from recrep.config.selection import select_settings
from recrep.data.phones import PhoneSet
from recrep.data.tokens import Tokenizer
from recrep.decoding.hmm_decoder import SPACE_SYMBOL
from recrep.decoding.hybrid_decoder import can_spell_words
from recrep.decoding.ngram import estimate_ngram
from recrep.decoding.settings import DecoderSettings
from recrep.io.arpa import ArpaModel, read_arpa, write_arpa
from recrep.io.atomic_output import compute_file_digest
from recrep.io.text import write_lines
from recrep.models.metadata import LANGUAGE_MODEL_FILE, LEXICON_FILE, LM_TEXT_FILE
from recrep.tasks.asr.text_resources import Sentence, TextResources
from recrep.tasks.initial_model import InitialModel
from recrep.tasks.inputs import TrainingInputs
from recrep.training.phases import compute_digest


class LanguageModel(NamedTuple):
    """One candidate."""

    ngram: ArpaModel | None
    over_tokens: bool
    sentences: Sequence[Sentence] = ()  # What it was estimated from; empty if it was read from a file.


def estimate_token_ngram(tokenizer: Tokenizer, sentences: Sequence[Sequence[str]], order: int) -> ArpaModel:
    """Return an n-gram of the given `order` over the tokens of `sentences`."""
    symbols = tokenizer.lm_symbols
    token_sentences = [[symbols[token_id] for token_id in tokenizer.encode(words)] for words in sentences]
    return estimate_ngram(token_sentences, order, symbols[1:])


class LanguageModelFactory:
    """Provides the n-grams that the settings and inputs of a run allow.

    Attributes:
        lexicon: The words that the decoder is restricted to; empty if it is not, or if it writes phones.
        given: The n-gram of --lm.
        key: A digest of the decoder's settings and inputs.
    """

    def __init__(
        self, config: Config, text: TextResources, inputs: TrainingInputs, initial: InitialModel | None
    ) -> None:
        self.config = config
        self._search = config.search
        self.text = text
        self._initial = initial
        self._writes_words = text.tokenizer.unit != "phone" or config.search.phones_to_words
        self._has_lm_text = inputs.lm_text is not None
        self.lexicon = text.lexicon if self._writes_words else {}
        self.given = None
        if inputs.lm:
            self.given = LanguageModel(read_arpa(inputs.lm), config.search.lm == "token" or not self._writes_words)
        lm_path = inputs.lm or inputs.lm_text
        search_settings = select_settings(config, ["search"])["search"]
        self.key = compute_digest(search_settings, lm_path and compute_file_digest(Path(lm_path)), self.lexicon)

    @property
    def inherited_settings(self) -> DecoderSettings | None:
        """The decoder settings of the model given by --init, if that has the same type of tokens."""
        if self._initial is None or self._initial.metadata.tokenizer is None:
            return None
        has_same_tokens = self._initial.metadata.tokenizer.unit == self.text.tokenizer.unit
        return self._initial.metadata.decoder_settings if has_same_tokens else None

    def list_candidates(self, has_dev: bool, phone_set: PhoneSet | None = None) -> Iterator[LanguageModel]:
        """Yield the n-grams to choose from; without dev, at most one. A hybrid model passes its `phone_set`."""
        if self.given:
            yield self.given
            return
        lm_type = self._search.lm
        if lm_type != "none" and self._inherited:
            yield self._inherited
            if not has_dev:
                return
        if lm_type == "auto" and not has_dev:
            inherited = self.inherited_settings
            if inherited is not None and inherited.has_lm:
                lm_type = "token" if inherited.over_tokens else "word"
            else:
                lm_type = "word" if self._has_lm_text or phone_set else "none"
        if lm_type == "none":
            if self.lexicon or phone_set:
                yield LanguageModel(None, not self._writes_words)
            return
        over_tokens = lm_type == "token" or not self._writes_words
        if not over_tokens:
            yield self.estimate_candidate(self.text.lm_sentences, False, phone_set)
        may_spell = not self.lexicon and self.text.tokenizer.unit != "word"
        if over_tokens or (lm_type == "auto" and may_spell):
            yield self.estimate_candidate(self.text.lm_sentences, True, phone_set)

    def estimate_candidate(
        self, sentences: Sequence[Sentence], over_tokens: bool, phone_set: PhoneSet | None
    ) -> LanguageModel:
        """Estimate an n-gram over the words or the tokens of `sentences`. A hybrid model spells with graphemes."""
        tokenizer = self.text.tokenizer
        spells_with_phones = phone_set is not None and can_spell_words(phone_set, tokenizer)
        if not over_tokens:
            ngram = estimate_ngram(sentences, self._search.word_order, self.lexicon, open_vocabulary=spells_with_phones)
        elif phone_set is not None and spells_with_phones:
            split_word = phone_set.pronouncer.splitter.split_word
            spelled = [
                [part for word in words for part in (SPACE_SYMBOL, *split_word(word))][1:] for words in sentences
            ]
            ngram = estimate_ngram(spelled, self._search.token_order, phone_set.letter_ids)
        else:
            ngram = estimate_token_ngram(tokenizer, sentences, self._search.token_order)
        return LanguageModel(ngram, over_tokens, sentences)

    def save_files(self, model_directory: Path, lm: LanguageModel) -> None:
        """Write `lm`, the text that a later --init extends, and the lexicon into `model_directory`."""
        if lm.ngram:
            write_arpa(model_directory / LANGUAGE_MODEL_FILE, lm.ngram)
        if lm.sentences:
            write_lines(model_directory / LM_TEXT_FILE, map(" ".join, self.text.lm_sentences))
        if self.lexicon:
            entries = ((word, phones) for word, variants in self.lexicon.items() for phones in variants or [[]])
            write_lines(model_directory / LEXICON_FILE, (" ".join([word, *phones]) for word, phones in entries))

    @cached_property
    def _inherited(self) -> LanguageModel | None:
        """The n-gram of the model given by --init, if that lacks the text to estimate it again with the new text."""
        settings = self.inherited_settings
        if self._initial is None or settings is None or not settings.has_lm:
            return None
        if (self._initial.directory / LM_TEXT_FILE).is_file():
            return None
        return LanguageModel(read_arpa(self._initial.directory / LANGUAGE_MODEL_FILE), settings.over_tokens)
