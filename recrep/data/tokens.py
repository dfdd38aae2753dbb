"""Transcripts to token ids and back: graphemes, phones, words or sentencepiece units."""

import io
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

import msgspec
import sentencepiece

from recrep.config.schema import TokensConfig, TokenType
from recrep.errors import RecrepError
from recrep.io.graphemes import GraphemeSplitter, is_tag
from recrep.io.lexicon import Lexicon
from recrep.io.text import split_words

log = logging.getLogger(__name__)

BLANK = 0
UNKNOWN = 1
_SPECIAL_SYMBOLS = ["<blk>", "<unk>"]
_WORD_START = "▁"  # sentencepiece's mark for a space.


class Tokenizer(msgspec.Struct, dict=True):
    """A recogniser's output symbols, and the conversion between words and their ids."""

    unit: TokenType
    symbols: list[str]  # By token id.
    lexicon: Lexicon = {}  # For phones, unless the transcripts are phones already.
    pieces: bytes = b""  # The sentencepiece model.

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: token_id for token_id, symbol in enumerate(self.symbols) if token_id != BLANK}

    @cached_property
    def _processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.pieces)

    @cached_property
    def _splitter(self) -> GraphemeSplitter:
        return GraphemeSplitter((symbol for symbol in self.symbols if not is_tag(symbol)), is_complete=True)

    @property
    def lm_symbols(self) -> list[str]:
        """The symbols as a language model over tokens lists them."""
        return ["<space>" if symbol == " " else symbol for symbol in self.symbols]

    @cached_property
    def space_ids(self) -> list[int]:
        """The id of the token that only separates words; empty if there is none."""
        space = {"char": " ", "sentencepiece": _WORD_START}.get(self.unit)
        return [self._ids[space]] if space in self._ids else []

    @cached_property
    def starts_word(self) -> list[bool]:
        """For each token id, whether it starts a word."""
        mark = " " if self.unit == "char" else _WORD_START
        return [self.unit in ("word", "phone") or symbol[0] == mark for symbol in self.symbols]

    def find_error(self) -> str | None:
        """Return why a tokenizer that was read from a file is invalid; None if it is valid."""
        if self.symbols[: len(_SPECIAL_SYMBOLS)] != _SPECIAL_SYMBOLS or not all(self.symbols):
            return f"its symbols must start with {' and '.join(_SPECIAL_SYMBOLS)}, and none may be empty"
        if self.unit == "sentencepiece":
            with suppress(RuntimeError):
                if self.pieces and len(self._processor) == len(self.symbols):
                    return None
            return "its sentencepiece model is not that of its symbols"
        return None

    def get_word_spans(self, token_ids: Sequence[int]) -> list[range]:
        """Return, for each word that `decode` gives, the indices of its tokens in `token_ids`, without the space."""
        starts = [index for index, token_id in enumerate(token_ids) if self.starts_word[token_id] or index == 0]
        spans = []
        for start, end in pairwise([*starts, len(token_ids)]):
            if token_ids[start] in self.space_ids:
                start += 1
            if start < end:
                spans.append(range(start, end))
        return spans

    def get_spellings(self, word: str, pronunciations: Sequence[Sequence[str]]) -> list[list[int]]:
        """Return the token sequences of `word` after another word, except those with an unknown symbol."""
        spellings = pronunciations if self.unit == "phone" else [self.split_symbols([word])]
        prefix = self.space_ids if self.unit == "char" else []
        known = [symbols for symbols in spellings if self._ids.keys() >= set(symbols)]
        return [prefix + [self._ids[symbol] for symbol in symbols] for symbols in known]

    def get_reference(self, words: Sequence[str]) -> list[str]:
        """Return what a correct `decode` gives for `words`: themselves, or their phones."""
        if not self.lexicon:
            return list(words)
        return [phone for word in words for phone in self.lexicon.get(word, [word])]

    def split_symbols(self, words: Sequence[str]) -> list[str]:
        """Return the symbols of `words`, including any that have no id."""
        if self.unit == "char":
            return _split_characters(words, self._splitter)
        if self.unit == "sentencepiece":
            return [piece for word in words for piece in self._split_pieces(word)]
        return self.get_reference(words)

    def find_unknown(self, words: Sequence[str]) -> list[str]:
        """Return the symbols of `words` that have no id; with a lexicon, the words that it lacks."""
        if self.lexicon:
            return [word for word in words if word not in self.lexicon]
        return [symbol for symbol in self.split_symbols(words) if symbol not in self._ids]

    def encode(self, words: Sequence[str]) -> list[int]:
        """Return the token ids of `words`, with UNKNOWN for a symbol that has none."""
        return [self._ids.get(symbol, UNKNOWN) for symbol in self.split_symbols(words)]

    def decode(self, token_ids: Iterable[int]) -> list[str]:
        """Return the words, or the phones, that `token_ids` spell."""
        symbols = [self.symbols[token_id] for token_id in token_ids]
        if self.unit == "char":
            return split_words("".join(symbols))
        if self.unit == "sentencepiece":
            return split_words("".join(symbols).replace(_WORD_START, " "))
        return symbols

    def _split_pieces(self, word: str) -> list[str]:
        if word in _SPECIAL_SYMBOLS:
            return [_WORD_START, word]
        pieces: list[str] = self._processor.encode(word, out_type=str)
        return pieces


def build_tokenizer(
    config: TokensConfig,
    transcripts: Sequence[Sequence[str]],
    lexicon: Lexicon,
    graphemes: Sequence[str] = (),
    inherited: Tokenizer | None = None,
) -> Tokenizer:
    """Return a tokenizer that can write `transcripts`, or with a `lexicon` all of its words.

    `graphemes` are letters of several code points. An `inherited` tokenizer of the same type keeps all of its symbols,
    so that a model that is adapted on little data can still write what it could before.
    """
    if inherited is not None and inherited.unit != config.unit:
        inherited = None
    if config.unit == "sentencepiece":
        if inherited is not None and not any(map(inherited.find_unknown, transcripts)):
            return inherited
        return _train_pieces(transcripts, config.vocab_size, graphemes, inherited)
    if lexicon:
        symbols = {phone for phones in lexicon.values() for phone in phones}
    elif config.unit == "char":
        symbols = _collect_graphemes(transcripts, graphemes, inherited)
    else:
        symbols = {word for words in transcripts for word in words}
    if inherited is not None:
        symbols.update(inherited.symbols)
    return Tokenizer(config.unit, _SPECIAL_SYMBOLS + sorted(symbols - set(_SPECIAL_SYMBOLS)), lexicon)


def _split_characters(words: Sequence[str], splitter: GraphemeSplitter) -> list[str]:
    """Return the graphemes of `words`, with a space between words."""
    return [symbol for word in words for symbol in (" ", *splitter.split_word(word))][1:]


def _collect_graphemes(
    transcripts: Sequence[Sequence[str]], graphemes: Sequence[str], inherited: Tokenizer | None
) -> set[str]:
    """Return the graphemes of `transcripts`, except letters that `inherited` already writes as several symbols."""
    splitter = GraphemeSplitter(graphemes)
    symbols = {symbol for words in transcripts for symbol in _split_characters(words, splitter)}
    if inherited is None:
        return symbols
    return {symbol for symbol in symbols if symbol in graphemes or inherited.find_unknown([symbol])}


def _train_pieces(
    transcripts: Sequence[Sequence[str]], vocab_size: int, graphemes: Sequence[str], inherited: Tokenizer | None
) -> Tokenizer:
    """Learn at most `vocab_size` BPE pieces. The pieces of `inherited` count as words, which keeps their letters."""
    sentences = [[word for word in words if word not in _SPECIAL_SYMBOLS] for words in transcripts]
    if inherited is not None:
        sentences.append(split_words(" ".join(inherited.symbols[UNKNOWN + 1 :]).replace(_WORD_START, " ")))
    splitter = GraphemeSplitter(graphemes)
    alphabet = {symbol for words in sentences for word in words for symbol in splitter.split_word(word)} | {_WORD_START}
    min_size = len(alphabet) + len(_SPECIAL_SYMBOLS)
    if vocab_size < min_size:
        raise RecrepError(
            f"tokens.vocab_size is {vocab_size}, too few for the transcripts' alphabet. "
            f"The smallest size that works is {min_size}."
        )
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" ".join(words) for words in sentences if words),
            model_writer=model,
            model_type="bpe",  # Unigram finds few pieces in little text.
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            user_defined_symbols=sorted(symbol for symbol in alphabet if len(symbol) > 1),
            normalization_rule_name="identity",  # The default would turn tʷo into two.
            split_by_unicode_script=False,  # Apostrophes and tone letters belong to their words.
            character_coverage=1.0,
            max_sentence_length=1 << 24,
            pad_id=BLANK,
            pad_piece=_SPECIAL_SYMBOLS[BLANK],
            unk_id=UNKNOWN,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise RecrepError(f"sentencepiece could not learn units from these transcripts: {error}") from None
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    symbols = [processor.id_to_piece(token_id) for token_id in range(len(processor))]
    if len(symbols) < vocab_size:
        log.warning("the transcripts allow %d sentencepiece units, not the %d asked for", len(symbols), vocab_size)
    return Tokenizer("sentencepiece", symbols, pieces=model.getvalue())
