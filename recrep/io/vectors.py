"""Word vectors: text files of GloVe and word2vec, and the copy that a model stores."""

import codecs
import io
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from recrep.errors import RecrepError
from recrep.types import FloatArray, StrPath

MAX_WORDS = 400_000  # Vector files are sorted by frequency. Beyond this count, only required words are kept.
MAX_LINE = 1_000_000  # In characters.
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LCB-": "{", "-RCB-": "}", "-LSB-": "[", "-RSB-": "]"}


def unescape_treebank(word: str) -> str:
    """Undo the Penn Treebank's escapes in `word`, such as -LRB-."""
    return _BRACKETS.get(word, word).replace("\\/", "/")


def list_lookup_forms(word: str) -> list[str]:
    """Return the forms under which `word` is looked up, in order of preference."""
    lower = unescape_treebank(word).lower()
    return [word, unescape_treebank(word), lower, re.sub(r"\d", "0", lower)]


class WordVectors:
    """A vector for each of `words`, in the rows of `values` (words, dim)."""

    def __init__(self, words: Sequence[str], values: FloatArray) -> None:
        self.words = words
        self.values = values
        self.dim = values.shape[1]
        self._rows = {word: row for row, word in enumerate(words)}

    def get_row(self, word: str) -> int:
        """Return the row of the first lookup form of `word` that has a vector, or -1."""
        return next((self._rows[form] for form in list_lookup_forms(word) if form in self._rows), -1)

    def get_vectors(self, rows: Sequence[int]) -> FloatArray:
        """Return the float32 vectors (len(rows), dim) of `rows`, with zeros for -1."""
        index = np.asarray(rows)
        return self.values[index].astype(np.float32) * (index >= 0)[:, None]

    def to_bytes(self) -> bytes:
        """Serialize the vectors as a safetensors file."""
        return safetensors.numpy.save(
            {"words": np.frombuffer("\n".join(self.words).encode(), "u1"), "values": self.values}
        )

    @classmethod
    def load(cls, path: Path, dim: int) -> "WordVectors":
        """Read the file at `path` that `to_bytes` wrote, and check that its vectors have `dim` dimensions."""
        try:
            tensors = safetensors.numpy.load(path.read_bytes())
            words = tensors["words"].tobytes().decode().split("\n")
            if tensors["values"].shape != (len(words), dim):
                raise ValueError
            return cls(words, tensors["values"])
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise RecrepError(f"{path}: damaged.") from None


def read_vectors(path: StrPath, required_words: Container[str] = ()) -> WordVectors:
    """Read the text vectors at `path`, centered and scaled to a mean square of 1.

    Past MAX_WORDS, only `required_words` are kept. If a word is repeated, its first vector is used.
    """
    vectors: dict[str, FloatArray] = {}
    dim = declared_count = vector_count = 0
    for line_number, line in _read_lines(path):
        if not dim and (header := re.fullmatch(r"(\d{1,18})[ \t]+(\d{1,18})", line)):
            declared_count, dim = map(int, header.groups())
            continue
        line = line.replace("\t", " ")
        vector_count += 1
        if vector_count > MAX_WORDS and unicodedata.normalize("NFC", line.partition(" ")[0]) not in required_words:
            continue
        fields = list(filter(None, line.split(" ")))
        dim = dim or len(fields) - 1
        try:
            # GloVe has a few words with spaces in them, such as `. . .`.
            word = " ".join(fields[:-dim])
            values = np.array(fields[-dim:], np.float64)
            if not (word and np.abs(values).max() < 1e15) or re.search(r" -?\d*\.\d\S*$", word):
                raise ValueError
        except ValueError:
            raise RecrepError(f"{path}:{line_number}: expected a word and {dim or 'its'} numbers.") from None
        vectors.setdefault(unicodedata.normalize("NFC", word), values.astype(np.float32))
    if declared_count not in (0, vector_count):
        raise RecrepError(f"{path}: has {vector_count} vectors, but its first line declares {declared_count}.")
    if len(vectors) < 2:
        raise RecrepError(f"{path}: holds fewer than two word vectors.")
    values = np.stack(list(vectors.values()))
    values -= values.mean(0, dtype=np.float64)
    return WordVectors(list(vectors), (values / (values.std() or 1)).astype(np.float16))


def _read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of `path` as a stream, since these files can have gigabytes."""
    try:
        with open(path, "rb") as raw:
            is_utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(raw, "utf-16" if is_utf16 else "utf-8-sig") as file:
                for line_number, raw_line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                    if len(raw_line) > MAX_LINE:
                        raise RecrepError(
                            f"{path}:{line_number}: over {MAX_LINE:,} characters; expected a word and its vector."
                        )
                    if line := raw_line.strip(" \t\n"):
                        yield line_number, line
    except UnicodeDecodeError:
        raise RecrepError(f"{path}: not UTF-8 text. Unpack an archive, and save binary vectors as text.") from None
    except OSError as error:
        raise RecrepError(f"{path}: {error.strerror}.") from None
