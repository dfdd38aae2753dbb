"""Turns the DATA argument of a command into a data directory."""

import shutil
from pathlib import Path

from recrep.importer.options import DEFAULT_OPTIONS, DataArgument, ImportOptions, is_data_directory, list_data_paths


def resolve_data_directory(
    data: DataArgument,
    staging_directory: Path,
    options: ImportOptions = DEFAULT_OPTIONS,
    *,
    for_inference: bool = False,
    nj: int | None = None,
) -> Path:
    """Return `data` if it is a data directory. Otherwise import it into `staging_directory`, and return that.

    `staging_directory` is created, or emptied if it exists. Ids depend only on the names of the files and speakers.
    With `for_inference`, a directory's transcripts are read only if `options` names a tier, and the files that lie
    directly in a directory are one speaker. `nj` is the number of processes.
    """
    paths = list_data_paths(data)
    if is_data_directory(paths):
        return paths[0]

    from recrep.importer.writer import write_data_directory  # Imports the audio libraries.

    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    diagnostics = write_data_directory(
        paths, staging_directory, staging_directory.resolve(), options, nj, for_inference
    )
    diagnostics.log_notes()
    return staging_directory
