"""Removal of sentence punctuation and capitalisation from transcripts, by rules that are estimated from a corpus.

The same character is punctuation in one orthography and a letter in another, so `TextNormalizer.fit` decides from
proportions over the whole corpus. A clean corpus gets rules that change none of its text, and that bring a file
that is added later into the same form.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from recrep.io.records import Record, load_record, save_record
from recrep.io.text import split_words

NORMALIZER_FILE = "normalization.json"

Case = Literal["keep", "lower", "upper"]

_SEPARATORS = ",;…—–،؛።፣፤፧།"  # These end a word even if no space follows.
_WIDE_PUNCTUATION = "。，、；：！？「」『』（）《》"  # Of scripts that are written without spaces.
_OPENING = '"“”„«»‹›¿¡'
_CLOSING = '"“”«»‹›.!?:؟۔।॥։။၊'
_AMBIGUOUS = '.!?:"'  # Abbreviation mark, click, glottal stop, length mark, X-SAMPA's stress mark.
_VOWELS = frozenset("aeiouyæøœɐɑɒɔəɛɜɤɨɪɯʉʊʌ")

# Noise and event labels, as <unk>, [LAUGH], {breath}, ++NOISE++, !SIL and %HESITATION; ??? is unintelligible speech.
_TAG = re.compile(r"<[^<>]+>|\[[^][]+\]|\{[^{}]+\}|\+\+[^+]+\+\+|^[!%][A-Z]{3,}$|^\?\?+$")
_SEPARATOR = re.compile(rf"(?<![0-9])[{_SEPARATORS}]|[{_SEPARATORS}](?![0-9])|\.\.+|(?<=\w)--+(?=\w)")
_WIDE = re.compile(f"[{_WIDE_PUNCTUATION}]")
_LETTER_RUN = re.compile(r"[^\W\d_]+")
_ABBREVIATION = re.compile(r"(?:[^\W\d_]\.)+|[b-df-hj-np-tv-xz]{2,3}\.", re.IGNORECASE)
_QUOTE_AFTER_PUNCTUATION = re.compile(r"[.,;!?…]['’]$")


class TextNormalizer(msgspec.Struct, frozen=True):
    """Rules that map a transcript to the words that are trained on and scored. The default rules change nothing."""

    case: Case = "keep"
    strip_punctuation: bool = False
    letters: str = ""  # Punctuation characters that belong to this orthography.
    has_dotless_i: bool = False  # Whether I is the capital of ı, as in Turkish.
    has_single_quotes: bool = False  # Whether ‘ opens a quotation, and is not a letter.

    @classmethod
    def fit(cls, transcripts: Iterable[str]) -> "TextNormalizer":
        """Estimate the rules from `transcripts`, each of which is the text of one utterance or line."""
        lines = [words for text in transcripts if (words := _list_untagged_words(text))]
        if not lines:
            return cls()
        word_counts = Counter(word for words in lines for word in words)
        case = _choose_case(lines, word_counts)
        if case == "upper" and not _is_punctuated(lines):
            # Corpora in capitals are prepared for recognition already, and have words such as ,COMMA and MR.
            stripping = cls(case, strip_punctuation=True)
            is_unaffected = all(stripping.normalize(word) == word for word in word_counts if word.isupper())
            return stripping if is_unaffected else cls(case)
        return cls(
            case,
            strip_punctuation=True,
            letters="".join(symbol for symbol in _AMBIGUOUS if _is_letter(symbol, lines, word_counts)),
            has_dotless_i=_count_words(word_counts, "ı") > 0.02 * word_counts.total(),
            has_single_quotes=_has_single_quotes(word_counts),
        )

    def normalize(self, text: str) -> str:
        """Return `text` in normal form, with single spaces. Text that is only punctuation gives an empty string."""
        return " ".join(word for word in self.normalize_words(split_words(text)) if word)

    def normalize_words(self, words: Sequence[str]) -> list[str]:
        """Return the normal form of each of `words`, which are one line. An entry may be empty or have spaces."""
        if self.strip_punctuation:
            words = self._remove_single_quotes(words)
        return [_normalize_word(self, word) for word in words]

    def _remove_single_quotes(self, words: Sequence[str]) -> list[str]:
        """Remove the single quotes that pair up around a quotation. All others are apostrophes or letters."""
        result = list(words)
        opening_index = None
        for index, word in enumerate(words):
            if opening_index is None and word.startswith(("'", "‘")):
                opening_index = index
            stem = word.rstrip(",;.!?:…")
            is_typographic_pair = (
                self.has_single_quotes
                and opening_index is not None
                and words[opening_index].startswith("‘")
                and stem.endswith("’")
            )
            if is_typographic_pair:
                result[index] = stem[:-1] + word[len(stem) :]
            elif _QUOTE_AFTER_PUNCTUATION.search(word) and word[-2] not in self.letters:
                result[index] = word[:-1]
            else:
                continue
            if opening_index is not None:
                result[opening_index] = result[opening_index][1:]
                opening_index = None
        return result


class _NormalizerRecord(Record):
    normalizer: TextNormalizer


def read_normalizer(directory: Path) -> TextNormalizer | None:
    """Return the rules that the text of the data directory `directory` was normalised by, if it stores any."""
    path = directory / NORMALIZER_FILE
    return load_record(path, _NormalizerRecord).normalizer if path.is_file() else None


def write_normalizer(directory: Path, normalizer: TextNormalizer) -> None:
    """Store `normalizer` in the data directory `directory`."""
    save_record(directory / NORMALIZER_FILE, _NormalizerRecord(normalizer))


def find_uniform_case(words: Collection[str]) -> Case:
    """Return the case of all `words` apart from tags such as <UNK>; "keep" if it is mixed or undefined."""
    is_lower, is_upper = (
        all(_normalize_word(TextNormalizer(case), word) == word for word in words) for case in ("lower", "upper")
    )
    if is_lower == is_upper:
        return "keep"
    return "lower" if is_lower else "upper"


@lru_cache(maxsize=1 << 16)
def _normalize_word(normalizer: TextNormalizer, word: str) -> str:
    if _TAG.fullmatch(word):
        return word
    parts = [word]
    if normalizer.strip_punctuation:
        parts = _SEPARATOR.split(_WIDE.sub("", word))
        parts = [_strip_punctuation(part, normalizer.letters) for part in parts]
    return " ".join(part if _TAG.search(part) else _fold_case(part, normalizer) for part in parts if part)


def _strip_punctuation(word: str, letters: str) -> str:
    opening = "".join(symbol for symbol in _OPENING if symbol not in letters)
    closing = "".join(symbol for symbol in _CLOSING if symbol not in letters)
    previous = None
    while word != previous:
        previous = word
        word = word.lstrip(opening).rstrip(closing)
        # A click starts a syllable, so this is an exclamation mark in any orthography.
        if word.endswith("!") and len(word.rstrip("!")) > 2:
            word = word.rstrip("!")
        # Parentheses around a part of a word, as in "(be)cause", are the transcriber's notation.
        if word.startswith("(") and ")" not in word.rstrip(")"):
            word = word[1:]
        if word.endswith(")") and "(" not in word:
            word = word[:-1]
    return word if word.strip("-") else ""


def _fold_case(word: str, normalizer: TextNormalizer) -> str:
    if normalizer.case == "keep":
        return word
    if normalizer.case == "upper":
        return unicodedata.normalize("NFC", word.upper())
    if normalizer.has_dotless_i:
        word = word.replace("I", "ı")
    # str.lower would leave the dot of İ behind as a combining mark.
    return unicodedata.normalize("NFC", word.replace("İ", "i").lower())


def _list_untagged_words(text: str) -> list[str]:
    return [word for word in split_words(text) if not _TAG.search(word)]


def _count_words(word_counts: Counter[str], pattern: str) -> int:
    """Return the number of word tokens in which the regular expression `pattern` matches."""
    expression = re.compile(pattern)
    return sum(count for word, count in word_counts.items() if expression.search(word))


def _is_punctuated(lines: list[list[str]]) -> bool:
    """Return whether most lines end as sentences do."""
    return 2 * sum(words[-1].rstrip('"”»').endswith((".", "!", "?")) for words in lines) > len(lines)


def _is_capitalized(lines: list[list[str]]) -> bool:
    """Return whether most lines start with a capital letter."""
    first_letters = (next(filter(str.isalpha, words[0]), "") for words in lines)
    return 2 * sum(map(str.isupper, first_letters)) > len(lines)


def _has_internal_capital(word: str) -> bool:
    """Return whether `word` mixes cases as neither a name nor an acronym does: tlhIngan, but not O'Brien or USA."""
    return any(not (run.isupper() or run[1:] == run[1:].lower()) for run in _LETTER_RUN.findall(word))


def _choose_case(lines: list[list[str]], word_counts: Counter[str]) -> Case:
    cased = Counter({word: count for word, count in word_counts.items() if word.lower() != word.upper()})
    token_count = cased.total()
    uppercase_count = sum(count for word, count in cased.items() if word.isupper())
    mixed_counts = [count for word, count in cased.items() if _has_internal_capital(word)]
    is_capitalized = _is_capitalized(lines)

    # Names with a prefix, as in Zulu or Irish, make up a few percent of ordinary text, which starts with capitals.
    if sum(mixed_counts) > 0.2 * token_count:
        return "keep"
    if sum(mixed_counts) > 0.02 * token_count and len(mixed_counts) >= 3 and not is_capitalized:
        return "keep"
    # In phones that are separated by spaces, case is contrastive if both cases are common.
    symbols = Counter({word: count for word, count in cased.items() if len(word) <= 2})
    if symbols.total() > 0.9 * token_count and 0.02 * token_count < uppercase_count < 0.9 * token_count:
        return "keep"
    # Single capitals are no evidence, since ordinary text has them too.
    long_words = Counter({word: count for word, count in cased.items() if sum(map(str.isalpha, word)) > 1}) or cased
    if 2 * sum(count for word, count in long_words.items() if word.isupper()) > long_words.total():
        return "upper"
    return "lower"


def _is_letter(symbol: str, lines: list[list[str]], word_counts: Counter[str]) -> bool:
    """Return whether the corpus uses the punctuation character `symbol` as a part of its words."""
    words = Counter({word: count for word, count in word_counts.items() if symbol in word})
    if not words:
        return False
    if symbol == ".":
        final = Counter({word: count for word, count in words.items() if word.endswith(".")})
        abbreviation_count = sum(count for word, count in final.items() if _ABBREVIATION.fullmatch(word))
        return abbreviation_count > 0.9 * final.total() and not _is_punctuated(lines)
    if symbol == '"':
        return words.total() >= 3 and _count_words(words, r'"\W*$') < 0.2 * words.total()

    # Punctuation is never followed by a letter of the same word.
    before_letter = re.compile(rf"{re.escape(symbol)}[^\W\d_]")
    internal_counts = [count for word, count in words.items() if before_letter.search(word)]
    if sum(internal_counts) >= 0.2 * words.total() or len(internal_counts) >= max(5, 0.01 * len(word_counts)):
        return True
    # A letter may also occur only at the ends of words. It then occurs within lines of otherwise unpunctuated text.
    if _count_words(word_counts, r"[.,]$") > 0.1 * words.total() or _is_capitalized(lines):
        return False
    if symbol == ":":
        stems = [unicodedata.normalize("NFD", word.partition(":")[0].lower()) for word in words]
        final_letters = ["".join(filter(str.isalpha, stem))[-1:] for stem in stems]
        return sum(letter in _VOWELS for letter in final_letters) >= 0.8 * len(words)
    line_final_count = sum(line[-1].endswith(symbol) for line in lines)
    return 2 * line_final_count <= words.total()


def _has_single_quotes(word_counts: Counter[str]) -> bool:
    """Return whether ‘ occurs at the starts of words only, unlike the letter that it stands for in Polynesia."""
    return _count_words(word_counts, r"\w‘\w") <= 0.05 * _count_words(word_counts, "‘")
