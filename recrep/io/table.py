"""Kaldi's text tables, which have a key and a value on each line."""

from array import array
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from recrep.errors import ErrorCollector
from recrep.io.text import format_code_point, read_lines, write_lines
from recrep.types import StrPath


class Table(dict[str, str]):
    """A mapping from keys to values that records the file and line of each entry."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.lines = array("I")  # Line numbers, in the order of the keys.

    @cached_property
    def line_numbers(self) -> dict[str, int]:
        """The line number of each key. It is built on first use, since only error messages need it."""
        return dict(zip(self, self.lines, strict=False))

    def get_location(self, key: str) -> str:
        """Return `path:line` of the entry `key`."""
        return f"{self.path}:{self.line_numbers[key]}"


def read_table(path: StrPath, collector: ErrorCollector | None = None) -> Table:
    """Read the table at `path`. Invalid lines are added to `collector` if it is given, and are raised otherwise."""
    return parse_table(read_lines(path), path, collector)


def parse_table(lines: Iterable[tuple[int, str]], path: StrPath, collector: ErrorCollector | None = None) -> Table:
    """Build a table from the numbered, stripped `lines` of `path`. See `read_table` for `collector`."""
    table = Table(Path(path))
    invalid_keys = []
    for line_number, line in lines:
        key, _, value = line.partition(" ")
        if "\t" in key:
            key, _, value = line.partition("\t")
        if key in table or not key.isprintable():
            invalid_keys.append((line_number, key))
        else:
            table[key] = value.lstrip(" \t")
            table.lines.append(line_number)
    errors = collector or ErrorCollector()
    for line_number, key in invalid_keys:
        message = find_id_error(key) or f"{key!r} is also on line {table.line_numbers[key]}. Keep one of the two."
        errors.add_message(f"{path}:{line_number}: {message}")
    if collector is None:
        errors.raise_if_any()
    return table


def find_id_error(identifier: str) -> str | None:
    """Return an error message if `identifier` has an unprintable character, and None otherwise."""
    if identifier.isprintable():
        return None
    invisible = next(character for character in identifier if not character.isprintable())
    return f"the id {identifier!r} contains the invisible character {format_code_point(invisible)}. Remove it."


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Write `table` to `path`, sorted by key."""
    # Code-point order is the byte order of UTF-8, which is what Kaldi requires.
    write_lines(path, (f"{key} {table[key]}".rstrip() for key in sorted(table)))
