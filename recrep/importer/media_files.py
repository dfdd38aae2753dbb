"""Lists the files of a corpus, and tells which of them are recordings."""

from functools import cache
from pathlib import Path

from recrep.io.atomic_output import MANIFEST_FILE
from recrep.io.walk import walk_files

_LOSSLESS_SUFFIXES = (".wav", ".flac", ".aif", ".aiff", ".caf", ".sph", ".wv1")
_LOSSY_SUFFIXES = (".m4a", ".opus", ".ogg", ".oga", ".mp3", ".aac", ".wma", ".amr")
_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp")
# Of several files that hold one recording, the one whose suffix comes first is imported.
AUDIO_SUFFIXES = (*_LOSSLESS_SUFFIXES, *_LOSSY_SUFFIXES, *_VIDEO_SUFFIXES)


def is_recording(path: Path) -> bool:
    """Return whether the suffix of `path` is that of an audio or video format."""
    return path.suffix.lower() in AUDIO_SUFFIXES


def is_video(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a video format."""
    return path.suffix.lower() in _VIDEO_SUFFIXES


def get_format_rank(path: Path) -> int:
    """Return a sort key for a recording: lossless audio comes first, then lossy audio, then video."""
    return AUDIO_SUFFIXES.index(path.suffix.lower())


def list_corpus_files(root_directory: Path) -> list[Path]:
    """Return the visible files below `root_directory`, except those in output directories of recrep."""
    root_directory = root_directory.resolve()

    @cache
    def is_excluded(directory: Path) -> bool:
        if directory == root_directory:
            return False
        return directory.name == "__MACOSX" or (directory / MANIFEST_FILE).exists() or is_excluded(directory.parent)

    return [file for file in walk_files(root_directory) if not is_excluded(file.parent)]
