"""CoNLL column files: a word on each line, its tag last, and an empty line after each sentence."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from recrep.errors import ErrorCollector, RecrepError
from recrep.io.atomic_output import check_output_complete
from recrep.io.text import read_lines, write_lines
from recrep.types import StrPath

CONLL_FILE = "tags.conll"  # The file that is read when a directory is given.
MAX_WORDS = 10_000  # The maximum length of a sentence.
_SEPARATOR = re.compile(r"[ \t]+")
_TAG = re.compile(r"O|[BIES]-.+")


class Sentence(NamedTuple):
    """One sentence, with the columns of each word in `rows`."""

    rows: list[list[str]]
    line: int  # The line number of its first word.

    @property
    def words(self) -> list[str]:
        """The first column, in NFC."""
        return [unicodedata.normalize("NFC", row[0]) for row in self.rows]

    @property
    def tags(self) -> list[str]:
        """The last column, in NFC."""
        return [unicodedata.normalize("NFC", row[-1]) for row in self.rows]


def resolve_conll_path(path: StrPath) -> Path:
    """Return `path`, or its tags.conll if it is a directory."""
    return Path(path, CONLL_FILE) if Path(path).is_dir() else Path(path)


def read_conll(source: StrPath, tagged: bool = True) -> list[Sentence]:
    """Read the sentences of `source`, a file or a directory with a tags.conll.

    If `tagged`, the last column must be a span tag. A -DOCSTART- line only ends a sentence.
    """
    path = resolve_conll_path(source)
    errors = ErrorCollector()
    check_output_complete(path.parent)
    sentences: list[Sentence] = []
    for line_number, line in read_lines(path):
        row = _SEPARATOR.split(line)
        if row[0] == "-DOCSTART-":
            continue
        if not sentences or line_number != sentences[-1].line + len(sentences[-1].rows):
            sentences.append(Sentence([], line_number))
        sentences[-1].rows.append(row)
        if len(sentences[-1].rows) > MAX_WORDS:
            raise RecrepError(
                f"{path}:{line_number}: over {MAX_WORDS} words without the empty line that ends a sentence."
            )
        first_line, column_count = sentences[0].line, len(sentences[0].rows[0])
        if len(row) != column_count:
            errors.add_message(
                f"{path}:{line_number}: has {len(row)} columns, but line {first_line} has {column_count}."
            )
        elif tagged and not (len(row) > 1 and _TAG.fullmatch(row[-1])):
            errors.add_message(
                f"{path}:{line_number}: expected a word, and last a tag such as O, B-NP, I-NP, E-NP or S-NP."
            )
    if not sentences:
        errors.add_message(f"{path}: holds no sentence.")
    errors.raise_if_any()
    return sentences


def write_conll(path: Path, sentences: Iterable[Iterable[Sequence[str]]]) -> None:
    """Write `sentences`, each a sequence of rows of columns, to `path`."""
    write_lines(path, (line for rows in sentences for line in (*map(" ".join, rows), "")))
