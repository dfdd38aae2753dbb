"""Lists the files of a corpus."""

import os
from collections.abc import Iterator
from pathlib import Path


def walk_files(root_directory: Path, *skipped_directories: Path) -> Iterator[Path]:
    """Yield each visible file below `root_directory`, outside `skipped_directories`, in sorted order.

    Symbolic links to directories are followed, and each directory is visited once.
    """
    visited = set(map(os.path.realpath, skipped_directories)) - {os.path.realpath(root_directory)}
    for directory, subdirectories, file_names in os.walk(root_directory.resolve(), followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from (Path(directory, name) for name in sorted(file_names) if not name.startswith("."))
