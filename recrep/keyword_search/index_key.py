"""The key that tells whether an index belongs to a model and a corpus as they are now."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from recrep import __version__
from recrep.datadir.directory import TABLE_FILES
from recrep.errors import ErrorCollector
from recrep.importer.options import ImportOptions, is_data_directory
from recrep.io.pipe import list_named_files
from recrep.io.table import read_table

_DATA_FILES = (*TABLE_FILES, "features.json", "frame_shift")


def compute_index_key(model_directory: Path, data_paths: list[Path], options: ImportOptions, from_audio: bool) -> str:
    """Return a digest of the options, and of the path, size, inode and timestamps of each file of the model and data.

    No audio or archive is opened, so that a query on a large corpus starts quickly.
    """
    settings = __version__, options.tier_patterns, options.channel, options.encoding, options.normalize, from_audio
    digest = hashlib.sha256(ascii([*settings, *map(os.path.abspath, data_paths)]).encode())
    model_files = sorted(filter(Path.is_file, model_directory.glob("[!.]*")))
    for path in dict.fromkeys([*model_files, *_iterate_data_files(data_paths, options)]):
        if os.path.isfile(path):
            status = os.stat(path)
            version = os.path.abspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(ascii(version).encode())
    return digest.hexdigest()


def _iterate_data_files(data_paths: list[Path], options: ImportOptions) -> Iterator[Path | str]:
    """Yield every path that reading `data_paths` may open, whether it exists or not."""
    if not is_data_directory(data_paths):
        from recrep.importer.discovery import list_source_files

        yield from data_paths
        yield from list_source_files(data_paths, options)
        return
    yield from (data_paths[0] / name for name in _DATA_FILES)
    for name in ("wav.scp", "feats.scp"):
        if (data_paths[0] / name).is_file():
            for location in read_table(data_paths[0] / name, ErrorCollector()).values():
                yield location
                yield from list_named_files(location)
