"""Finds the recording that a cell of a listing refers to."""

import os
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from recrep.errors import RecrepError, format_truncated_list
from recrep.importer.identifiers import fold_name
from recrep.importer.media_files import get_format_rank, is_recording, list_corpus_files


class PathResolver:
    """Resolves the paths of one listing, which lies in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def names_recording(self, cell: str) -> bool:
        """Return whether `cell` has the suffix of a recording, or the name of one below the directory."""
        path = Path(cell.strip().replace("\\", "/"))
        return is_recording(path) or fold_name(path.name) in self._files_by_name

    def resolve_paths(self, cells: Collection[str]) -> dict[str, Path | RecrepError]:
        """Map each of `cells` to its file, or to an error that says why it has none."""
        listed_directories = {fold_name(_parse_cell(cell).parent.name) for cell in cells}
        windows_directories = {_parse_cell(cell).parent for cell in cells if PureWindowsPath(cell).drive}
        results: dict[str, Path | RecrepError] = {}
        for cell in cells:
            matches = self._find_matches(cell, listed_directories, windows_directories)
            if len({match.with_suffix("") for match in matches}) == 1:
                results[cell] = matches[0] if len(matches) == 1 else min(matches, key=get_format_rank)
            elif matches:
                results[cell] = RecrepError(f"{cell!r} could be {format_truncated_list(matches)}.")
            else:
                results[cell] = RecrepError(f"{cell!r} is no file. Paths start at {self._directory}.")
        return results

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in filter(is_recording, list_corpus_files(self._directory)):
            for name in {file.name, file.stem}:
                index[fold_name(name)].append(file)
        return dict(index)

    @cached_property
    def _directory_names(self) -> set[str]:
        return {fold_name(file.parent.name) for files in self._files_by_name.values() for file in files}

    def _find_matches(
        self, cell: str, listed_directories: set[str], windows_directories: set[PurePosixPath]
    ) -> list[Path]:
        listed = _parse_cell(cell)
        path = Path(os.path.normpath(self._directory / listed))
        if os.path.isfile(path):
            return [path]
        namesakes = self._files_by_name.get(fold_name(listed.name), [])
        in_directory = [file for file in namesakes if fold_name(file.parent) == fold_name(path.parent)]
        if in_directory:
            return in_directory
        if "/" not in cell.replace("\\", "/"):
            return namesakes  # A bare name may lie in a subdirectory, such as Common Voice's clips/.
        if not (listed.is_absolute() or PureWindowsPath(cell).drive) or os.path.isdir(path.parent):
            return []

        # The path is from another machine, so the corpus has moved. The directories at its end must still agree.
        parent_name = fold_name(listed.parent.name)
        if parent_name in self._directory_names:
            return [file for file in namesakes if self._is_relocated(file, listed)]
        # A Windows directory of another name was renamed, unless the listing tells the two directories apart.
        is_renamed = len(windows_directories) == 1 and bool(PureWindowsPath(cell).drive)
        return [
            file
            for file in namesakes
            if file.parent == self._directory or (is_renamed and fold_name(file.parent.name) not in listed_directories)
        ]

    def _is_relocated(self, file: Path, listed: PurePosixPath) -> bool:
        directories = "/".join(file.parent.relative_to(self._directory).parts) or self._directory.name
        return fold_name(f"/{listed.parent}").endswith(fold_name(f"/{directories}"))


def _parse_cell(cell: str) -> PurePosixPath:
    return PurePosixPath(cell.replace("\\", "/"))
