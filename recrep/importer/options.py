"""Options of an import, and checks of the DATA argument that are cheap enough to run before any other work."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from recrep.errors import RecrepError, format_truncated_list
from recrep.io.text import check_encoding
from recrep.types import StrPath

DataArgument = StrPath | Sequence[StrPath]

_DATA_DIRECTORY_FILES = ("utt2spk", "wav.scp", "feats.scp")


@dataclass(frozen=True)
class ImportOptions:
    """How recordings and transcripts are read. Invalid values raise a `RecrepError`."""

    tier: str | Sequence[str] = ()  # Names or shell-style patterns of the tiers that hold the transcripts.
    channel: int | None = None  # Index from 0; None mixes the channels.
    encoding: str = "utf-8"  # Of text files without a byte-order mark.
    normalize: bool = True  # Whether to remove sentence punctuation and capitalisation from the transcripts.

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.channel is not None and self.channel < 0:
            raise RecrepError(f"channels count from 0, got {self.channel}.")

    @property
    def tier_patterns(self) -> tuple[str, ...]:
        """The value of `tier` as a tuple."""
        return (self.tier,) if isinstance(self.tier, str) else tuple(self.tier)


DEFAULT_OPTIONS = ImportOptions()


def list_data_paths(data: DataArgument) -> list[Path]:
    """Return `data`, which is one path or several, as a list of paths."""
    if isinstance(data, str | PathLike):
        return [Path(data)]
    return [Path(path) for path in data]


def is_data_directory(data: DataArgument) -> bool:
    """Return whether `data` is a single directory of Kaldi tables, which needs no import."""
    paths = list_data_paths(data)
    return len(paths) == 1 and any((paths[0] / name).exists() for name in _DATA_DIRECTORY_FILES)


def check_data_argument(data: DataArgument) -> None:
    """Raise a `RecrepError` unless `data` has at least one path and all of its paths exist. No file is opened."""
    expected = "Expected a data directory, a directory of recordings, a CSV or TSV listing, or audio files."
    paths = list_data_paths(data)
    if not paths:
        raise RecrepError(f"no input was given. {expected}")
    missing_paths = [path for path in paths if not path.exists()]
    if missing_paths:
        raise RecrepError(f"{format_truncated_list(missing_paths)}: no such file or directory. {expected}")
