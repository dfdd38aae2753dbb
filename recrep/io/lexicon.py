"""Pronunciation lexicons, as CMUdict, Kaldi and the Montreal Forced Aligner write them.

A line has a headword, optionally up to four probabilities, its phones, and optionally a comment. `#`, `;` and digits
are phones in some lexicons, so comments and probabilities are recognized with the help of the file's other lines.
"""

import logging
import re
import unicodedata
from itertools import takewhile
from typing import NamedTuple

from recrep.errors import ErrorCollector, format_truncated_list
from recrep.io.text import read_lines
from recrep.types import StrPath

log = logging.getLogger(__name__)

Lexicon = dict[str, list[str]]
Pronunciations = dict[str, list[list[str]]]

# The pronunciation probability, then the three silence statistics of lexiconp_silprob.txt.
_MAX_PROBABILITY_COLUMNS = 4
_NUMBER = re.compile(r"-?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_COLUMN_SEPARATOR = re.compile(r"\s*\t\s*| {2,}")
_COMMENT_LINE = re.compile(r";;;|(;;|##+)(\s|$)")
_COMMENT_MARKER = re.compile(r"(?<!\S)[#;]+(?!\S)|(?<=\s)#(?=[^\W\d_]{3})")
_VARIANT_SUFFIX = re.compile(r"(?<=.)\(\d+\)$")
_MIN_WORD_LETTERS = 3  # An unknown token with this many letters is taken for a word, not a phone.


class _Entry(NamedTuple):
    line_number: int
    headword: str
    fields: list[str]  # Any probabilities, then the phones.


def read_pronunciations(path: StrPath, words_suffice: bool = False) -> Pronunciations:
    """Return the distinct pronunciations of each word in `path`, in file order and in NFC.

    `WORD(2)` and a repeated word give further pronunciations. Probabilities are dropped. So are headwords that contain
    a space, with a warning, since they match no word of a transcript. If `words_suffice`, a word may have no phones.
    """
    lexicon: Pronunciations = {}
    errors = ErrorCollector()
    phrases = []
    for line_number, headword, phones in _remove_probabilities(_read_entries(path, words_suffice)):
        if len(headword.split()) > 1:
            phrases.append(f"{headword!r} on line {line_number}")
            continue
        if not (phones or words_suffice):
            errors.add_message(f"{path}:{line_number}: {headword!r} has no phones.")
        pronunciations = lexicon.setdefault(_VARIANT_SUFFIX.sub("", headword), [])
        if phones and phones not in pronunciations:
            pronunciations.append(phones)
    if phrases:
        examples = format_truncated_list(phrases, 3)
        log.warning("%s: skipped the headwords with a space, which match no single word: %s", path, examples)
    if not lexicon:
        errors.add_message(f"{path}: lists no word. Expected a word and its phones on each line.")
    errors.raise_if_any()
    return lexicon


def read_lexicon(path: StrPath) -> Lexicon:
    """Return the first pronunciation of each word in `path`."""
    return {word: pronunciations[0] for word, pronunciations in read_pronunciations(path).items()}


def _read_entries(path: StrPath, words_suffice: bool) -> list[_Entry]:
    """Remove the comments of `path`, and split each remaining line into its headword and fields."""
    lines = {
        line_number: unicodedata.normalize("NFC", line)
        for line_number, line in read_lines(path)
        if not _COMMENT_LINE.match(line)
    }
    phone_set = _collect_phones(list(lines.values()))
    columns_by_line = {}
    for line_number, line in lines.items():
        is_bare_marker = line in ("#", ";") and not words_suffice
        if not is_bare_marker and (content := _remove_comment(line, phone_set)):
            columns_by_line[line_number] = _COLUMN_SEPARATOR.split(content, maxsplit=1)
    # In a file of columns, everything before the first tab or double space is the headword.
    separated_count = sum(len(columns) == 2 and " " not in columns[0] for columns in columns_by_line.values())
    unseparated_count = sum(len(columns) == 1 and " " in columns[0] for columns in columns_by_line.values())
    has_columns = separated_count > unseparated_count
    entries = []
    for line_number, columns in columns_by_line.items():
        headword, *other_tokens = columns[0].split(" ")
        if len(columns) == 2 and (has_columns or any(_is_unknown(token, phone_set) for token in other_tokens)):
            entries.append(_Entry(line_number, columns[0], columns[1].split()))
        elif headword.isprintable() or not (other_tokens or columns[1:]):
            headword, *fields = " ".join(columns).split()
            entries.append(_Entry(line_number, headword, fields))
        else:  # The headword may contain a space of another kind, such as U+00A0.
            entries.append(_Entry(line_number, headword, " ".join(other_tokens + columns[1:]).split()))
    return entries


def _collect_phones(lines: list[str]) -> set[str]:
    """Return the tokens that are certainly neither part of a headword nor of a comment."""
    phone_set: set[str] = set()
    for line in lines:
        content = _COMMENT_MARKER.split(line, maxsplit=1)[0].strip() if "#" in line or ";" in line else line
        columns = _COLUMN_SEPARATOR.split(content, maxsplit=1)
        phone_set.update(columns[1].split() if len(columns) == 2 else content.split()[1:])
    return phone_set


def _remove_comment(line: str, phone_set: set[str]) -> str:
    """Cut `line` at the first `#` or `;` that is followed by words, as opposed to phones."""
    if "#" not in line and ";" not in line:
        return line
    markers = list(_COMMENT_MARKER.finditer(line))
    for index, marker in enumerate(markers):
        end = markers[index + 1].start() if index + 1 < len(markers) else len(line)
        tokens = line[marker.end() : end].split()
        unknown_tokens = [token for token in tokens if _is_unknown(token, phone_set)]
        has_word = any(sum(map(_is_letter, token)) >= _MIN_WORD_LETTERS for token in unknown_tokens)
        if has_word or (unknown_tokens and phone_set.isdisjoint(tokens)):
            return line[: marker.start()].strip()
    return line


def _is_unknown(token: str, phone_set: set[str]) -> bool:
    """Return whether `token` is neither in `phone_set`, nor a probability, nor one character with diacritics."""
    base_character_count = sum(unicodedata.category(character) not in ("Mn", "Lm", "Sk") for character in token)
    return token not in phone_set and base_character_count > 1 and not (token == "1" or _is_decimal(token))


def _is_letter(character: str) -> bool:
    """Return whether `character` is a letter other than a modifier such as ʰ."""
    return unicodedata.category(character) in ("Lu", "Ll", "Lo")


def _is_decimal(token: str) -> bool:
    """Return whether `token` is a number with a decimal mark or an exponent, which no phone is."""
    return _NUMBER.fullmatch(token) is not None and not token.lstrip("-").isdigit()


def _remove_probabilities(entries: list[_Entry]) -> list[_Entry]:
    """Drop the leading probabilities from the fields of `entries`. Integers stay unless their column has decimals."""
    numbers_by_entry = [
        list(takewhile(_NUMBER.fullmatch, entry.fields[:_MAX_PROBABILITY_COLUMNS])) for entry in entries
    ]
    if not any(numbers_by_entry):
        return entries
    decimal_counts = [_count_to_last_decimal(numbers) for numbers in numbers_by_entry]
    max_decimal_count = max(decimal_counts)
    is_always_numbered = all(numbers_by_entry)
    if not max_decimal_count and not (is_always_numbered and _has_constant_probability(entries)):
        return entries
    stripped_entries = []
    for entry, numbers, column_count in zip(entries, numbers_by_entry, decimal_counts, strict=True):
        # The Montreal Forced Aligner allows lines without probabilities, whose first phone may be a digit.
        if column_count or is_always_numbered:
            has_all_columns = max_decimal_count > 1 and len(numbers) == _MAX_PROBABILITY_COLUMNS
            column_count = _MAX_PROBABILITY_COLUMNS if has_all_columns else max(column_count, 1)
        stripped_entries.append(entry._replace(fields=entry.fields[column_count:]))
    return stripped_entries


def _count_to_last_decimal(numbers: list[str]) -> int:
    return max((count for count, number in enumerate(numbers, 1) if _is_decimal(number)), default=0)


def _has_constant_probability(entries: list[_Entry]) -> bool:
    """Return whether several entries all have `1` before their phones, as awk prints a probability of 1.0."""
    return len(entries) > 1 and all(entry.fields[0] == "1" and len(entry.fields) > 1 for entry in entries)
