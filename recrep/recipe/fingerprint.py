"""Content digests of a step's inputs, which do not change when a file is touched or moved."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from recrep.errors import RecrepError
from recrep.io.atomic_output import MANIFEST_FILE, compute_file_digest
from recrep.io.pipe import list_named_files
from recrep.io.records import Record, load_record, save_record
from recrep.io.table import read_table
from recrep.io.walk import walk_files

_CACHE_FILE = ".recrep-digests.json"
_MISSING_DIGEST = "missing"
_MIN_CACHED_AGE_NS = 50_000_000  # A younger file could change again without getting a new timestamp.


class _DigestCache(Record):
    digests: dict[str, str] = {}  # By inode, size and timestamps.


class Fingerprints:
    """Computes digests through the cache of the work directory, which must be the current directory."""

    def __init__(self) -> None:
        self._work_directory = Path.cwd()
        self._cache_path = self._work_directory / _CACHE_FILE
        self._cache = _DigestCache()
        with suppress(OSError, RecrepError):
            self._cache = load_record(self._cache_path, _DigestCache)
        self._initial_cache_size = len(self._cache.digests)

    def save_cache(self) -> None:
        """Write the cache if it has new entries. It only saves time, so a failed write is ignored."""
        if len(self._cache.digests) > self._initial_cache_size:
            with suppress(OSError):
                save_record(self._cache_path, self._cache)

    def compute_digests(self, path: Path, ignored_files: Collection[str] = ()) -> dict[str, str]:
        """Return the digests of the file or directory `path`, keyed by the name under which a change is reported.

        A data directory or a command's output has a digest for each file but `ignored_files`. Any other directory
        has one digest of its whole tree.
        """
        if not path.is_dir():
            return {str(path): self.get_file_digest(path)}
        if not ((path / MANIFEST_FILE).exists() or (path / "utt2spk").exists()):
            return {str(path): self._compute_tree_digest(path)}
        digests: dict[str, str] = {}
        for file in sorted(path.glob("[!.]*")):
            if file.suffix == ".scp":
                digests |= self._compute_scp_digests(file)
            elif file.is_file() and file.name not in ignored_files and file.suffix != ".ark":
                digests[str(file)] = self.get_file_digest(file)
        return digests

    def get_file_digest(self, path: Path | str) -> str:
        """Return the digest of a file's content, or a constant if it cannot be read: the step itself reports why."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return _MISSING_DIGEST
            cache_key = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            digest = self._cache.digests.get(cache_key) or compute_file_digest(Path(path))
        except OSError:
            return _MISSING_DIGEST
        if time.time_ns() - status.st_ctime_ns > _MIN_CACHED_AGE_NS:
            self._cache.digests[cache_key] = digest
        return digest

    def _compute_tree_digest(self, directory: Path) -> str:
        root_directory = directory.resolve()
        files = walk_files(directory, self._work_directory)  # The work directory may lie within the corpus.
        return compute_lines_digest(
            f"{file.relative_to(root_directory)} {self.get_file_digest(file)}" for file in files
        )

    def _compute_scp_digests(self, scp_path: Path) -> dict[str, str]:
        """Return one digest of the table, with paths relative to the work directory, and one of the files it names."""
        table = read_table(scp_path)
        rows = (f"{key} {location}".replace(f"{self._work_directory}/", "") for key, location in table.items())
        targets = dict.fromkeys(target for location in table.values() for target in list_named_files(location))
        return {
            str(scp_path): compute_lines_digest(rows),
            f"what {scp_path} points to": compute_lines_digest(map(self.get_file_digest, targets)),
        }


def compute_lines_digest(lines: Iterable[str]) -> str:
    """Return a digest of `lines`, in their order."""
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:32]
