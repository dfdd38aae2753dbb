"""Back-off language models in the ARPA format, plain or compressed with gzip."""

import math
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import webencodings
from numpy.typing import NDArray

from recrep.errors import RecrepError
from recrep.io.text import build_decoding_error, check_not_binary, read_blocks, write_lines
from recrep.types import StrPath

SENTENCE_START, SENTENCE_END, UNKNOWN_WORD = "<s>", "</s>", "<unk>"
MAX_NGRAMS = 30_000_000
_LOG_ZERO = -100.0  # KenLM's log10 probability for <unk> in a model that lacks it, and the floor of all weights.
_MAX_LOG_PROBABILITY = 1e-3  # Rounding can leave a probability slightly above 1.
_BLOCK_BYTES = 1 << 20  # Also the length that a line may always have.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_COUNT_LINE = re.compile(rb"ngram\s+([0-9]{1,3})\s*=\s*([0-9]{1,18})")

# Lines are UTF-8 bytes, which split only at ASCII white space, as in KenLM. A word may contain U+00A0.
_Lines = Iterator[tuple[int, bytes]]


class NgramTable(NamedTuple):
    """The N n-grams of one order. Weights are log10, as in the file."""

    words: NDArray[np.int32]  # (N, order) indices into ArpaModel.words.
    weights: NDArray[np.float32]  # (N,)
    backoffs: NDArray[np.float32]  # (N,)


class ArpaModel(NamedTuple):
    """A back-off language model."""

    words: list[str]  # In the order of the unigrams, which include <s>, </s> and <unk>.
    orders: list[NgramTable]  # Unigrams first.
    source: str = "the estimated language model"  # Its name in messages.


class _Vocabulary(dict[bytes, int]):
    """Numbers each spelling of the unigrams, and maps spellings that are equal in NFC to one word."""

    def __init__(self) -> None:
        super().__init__()
        self.is_open = True  # Whether a new spelling is added, as opposed to being an error.
        self.word_ids: dict[str, int] = {}
        self.word_id_by_spelling: list[int] = []

    def __missing__(self, spelling: bytes) -> int:
        word = unicodedata.normalize("NFC", spelling.decode())
        if word not in self.word_ids and not self.is_open:
            raise KeyError(word)
        self[spelling] = len(self.word_id_by_spelling)
        self.word_id_by_spelling.append(self.word_ids.setdefault(word, len(self.word_ids)))
        return self[spelling]


def read_arpa(path: StrPath) -> ArpaModel:
    """Read the language model at `path` as a stream. Words are put in NFC, and <unk> is added if it is missing.

    Of a repeated n-gram the first counts, as in KenLM. N-grams that differ only in Unicode normalization are merged.
    """
    lines = _read_lines(path)
    counts, heading = _read_counts(lines, path)
    vocabulary = _Vocabulary()
    tables = []
    for order, count in enumerate(counts, 1):
        _check_heading(heading, f"\\{order}-grams:", path)
        table = _read_ngrams(lines, path, order, count, vocabulary)
        if order == 1:
            table = _close_vocabulary(table, vocabulary, path)
        tables.append(_merge_duplicates(table, np.array(vocabulary.word_id_by_spelling, np.int32)))
        heading = _read_next_line(lines, path)
    _check_heading(heading, "\\end\\", path)
    for _ in lines:  # A gzip file's checksum is verified only at its end.
        pass
    return ArpaModel(list(vocabulary.word_ids), tables, str(path))


def _read_lines(path: StrPath) -> _Lines:
    """Yield the line number and stripped content of each line of `path` that is not blank."""
    blocks = read_blocks(path, _BLOCK_BYTES)
    first_block = next(blocks, b"")
    check_not_binary(first_block, path)
    line_number = 0
    incomplete_line = b""
    try:
        texts, _ = webencodings.iter_decode(chain([first_block], blocks), "utf-8", errors="strict")
        for text in chain(texts, ["\n\n"]):
            *lines, incomplete_line = (incomplete_line + text.encode()).splitlines(keepends=True)
            for line in lines:
                line_number += 1
                if content := line.strip():
                    yield line_number, content
            if len(incomplete_line) > _BLOCK_BYTES:
                raise RecrepError(f"{path}:{line_number + 1}: not an ARPA file: over {_BLOCK_BYTES:,} bytes in a line.")
    except UnicodeDecodeError as error:
        line_number += (incomplete_line + error.object[: error.start]).count(b"\n") + 1
        raise build_decoding_error(error, f"{path}:{line_number}") from None


def _read_next_line(lines: _Lines, path: StrPath) -> tuple[int, bytes]:
    numbered_line = next(lines, None)
    if numbered_line is None:
        raise RecrepError(f"{path}: is cut off before its \\end\\ line.")
    return numbered_line


def _read_counts(lines: _Lines, path: StrPath) -> tuple[list[int], tuple[int, bytes]]:
    """Read the header. Return the n-gram count of each order, and the numbered line that follows the counts."""
    if not any(line == b"\\data\\" for _, line in lines):  # Comments may come first.
        raise RecrepError(f"{path}: not an ARPA file: it has no \\data\\ line.")
    counts: list[int] = []
    line_number, line = _read_next_line(lines, path)
    while (match := _COUNT_LINE.fullmatch(line)) and int(match[1]) == len(counts) + 1:
        counts.append(int(match[2]))
        line_number, line = _read_next_line(lines, path)
    if not counts:
        raise RecrepError(f"{path}:{line_number}: expected the number of unigrams, as `ngram 1=100`.")
    if sum(counts) > MAX_NGRAMS:
        raise RecrepError(f"{path}: has {sum(counts):,} n-grams, over the limit of {MAX_NGRAMS:,}. Prune it.")
    return counts, (line_number, line)


def _check_heading(numbered_line: tuple[int, bytes], expected: str, path: StrPath) -> None:
    line_number, line = numbered_line
    if line != expected.encode():
        raise RecrepError(f"{path}:{line_number}: expected {expected} here, according to the counts in the header.")


def _read_ngrams(lines: _Lines, path: StrPath, order: int, count: int, vocabulary: _Vocabulary) -> NgramTable:
    """Read `count` n-grams of `order`. The words of the result are spelling ids of `vocabulary`."""
    spelling_ids = array("i")
    weights = array("f")
    backoffs = array("f")
    get_spelling_id = vocabulary.__getitem__
    for line_number, line in islice(lines, count):
        fields = line.split()
        try:
            weight = float(fields[0])
            backoff = float(fields.pop()) if len(fields) == order + 2 else 0.0
            if not (len(fields) == order + 1 and weight < _MAX_LOG_PROBABILITY and backoff < -_LOG_ZERO):
                raise ValueError
            spelling_ids.extend(map(get_spelling_id, fields[1:]))
        except ValueError:
            raise RecrepError(
                f"{path}:{line_number}: expected one of the {count} {order}-grams: "
                "a log10 probability, the words, and optionally a back-off weight."
            ) from None
        except KeyError as error:
            raise RecrepError(f"{path}:{line_number}: {error} is not among the unigrams.") from None
        weights.append(weight)
        backoffs.append(backoff)
    if len(weights) < count:
        raise RecrepError(f"{path}: is cut off before its \\end\\ line.")
    return NgramTable(
        np.frombuffer(spelling_ids, np.int32).reshape(-1, order),
        np.frombuffer(weights, np.float32).clip(min=_LOG_ZERO),
        np.frombuffer(backoffs, np.float32).clip(min=_LOG_ZERO),
    )


def _close_vocabulary(unigrams: NgramTable, vocabulary: _Vocabulary, path: StrPath) -> NgramTable:
    """Check the special words, stop `vocabulary` from growing, and return `unigrams` with <unk> among them."""
    for word in (SENTENCE_START, SENTENCE_END):
        if word not in vocabulary.word_ids:
            raise RecrepError(f"{path}: has no unigram {word}.")
    if UNKNOWN_WORD not in vocabulary.word_ids and "<UNK>" in vocabulary.word_ids:
        vocabulary.word_ids = {
            UNKNOWN_WORD if word == "<UNK>" else word: word_id for word, word_id in vocabulary.word_ids.items()
        }
    elif UNKNOWN_WORD not in vocabulary.word_ids:
        unigrams = NgramTable(
            np.vstack([unigrams.words, np.int32(vocabulary[UNKNOWN_WORD.encode()])]),
            np.append(unigrams.weights, np.float32(_LOG_ZERO)),
            np.append(unigrams.backoffs, np.float32(0)),
        )
    vocabulary.is_open = False
    return unigrams


def _merge_duplicates(table: NgramTable, word_id_by_spelling: NDArray[np.int32]) -> NgramTable:
    """Convert the spelling ids of `table` to word ids, and merge the rows that become equal into the first of them."""
    word_ids = word_id_by_spelling[table.words]
    rows_by_ngram = defaultdict(list)
    for row in _find_repeated_rows(word_ids):
        rows_by_ngram[word_ids[row].tobytes()].append(row)
    if not rows_by_ngram:
        return table._replace(words=word_ids)
    is_kept = np.ones(len(word_ids), bool)
    for rows in rows_by_ngram.values():
        table.weights[rows[0]], table.backoffs[rows[0]] = _merge_weights(table, rows)
        is_kept[rows[1:]] = False
    return NgramTable(word_ids[is_kept], table.weights[is_kept], table.backoffs[is_kept])


def _find_repeated_rows(word_ids: NDArray[np.int32]) -> list[int]:
    """Return the indices of the rows whose hash is not unique, which include all rows that occur twice."""
    hashes = np.zeros(len(word_ids), np.uint64)
    for column in word_ids.T:
        hashes *= _HASH_MULTIPLIER
        hashes += column.astype(np.uint64)
    sorted_hashes = np.sort(hashes)
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    return np.flatnonzero(np.isin(hashes, repeated_hashes)).tolist() if len(repeated_hashes) else []


def _merge_weights(table: NgramTable, rows: list[int]) -> tuple[float, float]:
    """Return the log10 probability and back-off weight of the n-gram that the `rows` of `table` all spell.

    The probabilities of the spellings of the last word add up. If the history has several spellings, the highest
    sum counts. The back-off weight is that of the most probable row.
    """
    first_rows: dict[bytes, int] = {}
    for row in rows:
        first_rows.setdefault(table.words[row].tobytes(), row)
    probability_by_history: dict[bytes, float] = defaultdict(float)
    for row in first_rows.values():
        probability_by_history[table.words[row, :-1].tobytes()] += 10 ** float(table.weights[row])
    best_row = max(first_rows.values(), key=lambda row: table.weights[row])
    return min(math.log10(max(probability_by_history.values())), 0.0), float(table.backoffs[best_row])


def write_arpa(path: Path, model: ArpaModel) -> None:
    """Write `model` to `path`. `read_arpa` recovers its weights exactly."""
    write_lines(path, _format_lines(model))


def _format_lines(model: ArpaModel) -> Iterator[str]:
    yield "\\data\\"
    for order, table in enumerate(model.orders, 1):
        yield f"ngram {order}={len(table.weights)}"
    for order, table in enumerate(model.orders, 1):
        yield f"\n\\{order}-grams:"
        for word_ids, weight, backoff in zip(*table, strict=True):
            ngram = " ".join(model.words[word_id] for word_id in word_ids)
            backoff_column = f"\t{backoff!s}" if order < len(model.orders) else ""
            yield f"{weight!s}\t{ngram}{backoff_column}"
    yield "\n\\end\\"
