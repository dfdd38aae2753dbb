"""Tab-separated tables with a header, for R, pandas and spreadsheets."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_ESCAPED_PREFIXES = ("=", "+", "-", "@", "'")  # A spreadsheet evaluates a cell that starts with one of the first four.


def write_tsv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[str | float]]) -> None:
    """Write `rows` under the header `columns`. Floats get three decimals, and formula-like text a leading `'`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(_format_cell, row) for row in rows)


def read_tsv(path: Path) -> Iterator[dict[str, str]]:
    """Yield the rows that `write_tsv` wrote to `path`, each by column name."""
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t", restval=""):
            yield {column: cell.removeprefix("'") for column, cell in row.items() if column is not None}


def _format_cell(value: str | float) -> str:
    if isinstance(value, str):
        # One character alone, such as the phone @, is no formula.
        is_escaped = value.startswith(_ESCAPED_PREFIXES) and (len(value) > 1 or value == "'")
        return f"'{value}" if is_escaped else value
    return f"{value:.3f}" if isinstance(value, float) else str(value)
