"""The file in which an output lists the utterances that were skipped, each with the reason."""

import logging
from collections.abc import Mapping
from pathlib import Path

from recrep.io.table import read_table, write_table

log = logging.getLogger(__name__)

SKIPPED_FILE = "set_aside"


def read_skipped(directory: Path) -> dict[str, str]:
    """Return the reason for each utterance that the output `directory` lists as skipped."""
    path = directory / SKIPPED_FILE
    return read_table(path) if path.exists() else {}


def write_skipped(directory: Path, reasons: Mapping[str, str]) -> None:
    """Write `reasons`, by utterance id, into `directory`. If there are none, remove the file."""
    if reasons:
        write_table(directory / SKIPPED_FILE, reasons)
    else:
        (directory / SKIPPED_FILE).unlink(missing_ok=True)


def log_skipped(directory: Path, reasons: Mapping[str, str]) -> None:
    """Warn of the number of skipped utterances in `directory`, with one of the `reasons` as an example."""
    if reasons:
        example_id = min(reasons)
        path = directory / SKIPPED_FILE
        log.warning("%s lists %d set aside, such as %s, which %s", path, len(reasons), example_id, reasons[example_id])
