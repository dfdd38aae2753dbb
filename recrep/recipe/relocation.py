"""The record of a work directory, and the rewriting of its absolute paths after it has been moved or copied."""

import logging
import os
import re
from pathlib import Path

from recrep.io.atomic_output import replace_file
from recrep.io.records import Record, load_record, save_record

log = logging.getLogger(__name__)

_RECORD_FILE = ".recrep-work.json"
_TABLES_WITH_PATHS = ("*.scp", "reco2source", "reco2annotation")


class _WorkDirectoryRecord(Record, kw_only=True):
    format: int = 2
    root: str  # The absolute path at the last run.
    defaults_to_ctc: bool = True  # Format 1 lacks this, and its runs have CTC recognisers, which a rerun must keep.


def is_ctc_default(work_directory: Path) -> bool:
    """Return whether `work_directory` was created when the default recogniser of every recipe was CTC."""
    record_path = work_directory / _RECORD_FILE
    return record_path.exists() and load_record(record_path, _WorkDirectoryRecord).defaults_to_ctc


def update_paths_after_move(work_directory: Path) -> None:
    """If the absolute path `work_directory` differs from the last run's, update the paths in its tables."""
    record_path = work_directory / _RECORD_FILE
    if record_path.exists():
        previous_root = load_record(record_path, _WorkDirectoryRecord).root
        if previous_root != str(work_directory):
            log.info("the work directory has moved from %s; rewriting its paths", previous_root)
            _rewrite_paths(work_directory, previous_root)
    record = _WorkDirectoryRecord(root=str(work_directory), defaults_to_ctc=is_ctc_default(work_directory))
    save_record(record_path, record)


def _rewrite_paths(work_directory: Path, previous_root: str) -> None:
    previous_path = re.compile(rb"(?<![\w./-])" + re.escape(os.fsencode(previous_root)) + rb"/([^/\n]+)")

    def relocate_path(match: re.Match[bytes]) -> bytes:
        """A path is rewritten only if its first component below the work directory has moved too."""
        new_path = work_directory / os.fsdecode(match[1])
        has_moved = new_path.exists() and not work_directory.is_relative_to(os.fsdecode(match[0]))
        return os.fsencode(new_path) if has_moved else match[0]

    patterns = [f"{subdirectory}/**/{name}" for subdirectory in ("data", "exp") for name in _TABLES_WITH_PATHS]
    for table_path in [path for pattern in patterns for path in work_directory.glob(pattern)]:
        content = table_path.read_bytes()
        if (new_content := previous_path.sub(relocate_path, content)) != content:
            replace_file(table_path, new_content)
