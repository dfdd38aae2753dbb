"""Ids of recordings, speakers and utterances, derived from the names of files and people."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from recrep.errors import ErrorCollector

Key = TypeVar("Key")


def assign_recording_ids(files: Iterable[Path], root_directory: Path, errors: ErrorCollector) -> dict[Path, str]:
    """Map each file to its name without the suffix. Where several share a name, their directories precede it."""
    stems = {file: sanitize_name(file.stem) for file in files}
    stem_counts = Counter(stems.values())
    recording_ids = {
        file: stem if stem_counts[stem] == 1 else get_qualified_id(file, root_directory) for file, stem in stems.items()
    }
    _check_unique(recording_ids, errors)
    return recording_ids


def get_qualified_id(file: Path, root_directory: Path) -> str:
    """Return the id of a recording whose name is not unique: its directories and its name, joined by hyphens."""
    return sanitize_name("-".join([*list_directory_names(file, root_directory), file.stem]))


def assign_speaker_ids(names: Iterable[str], errors: ErrorCollector) -> dict[str, str]:
    """Map each name to an id. Kaldi needs every character of it to sort after the hyphen of an utterance id."""
    composed_names = {name: unicodedata.normalize("NFC", name) for name in names}
    speaker_ids = {name: re.sub(r"[!-\-/]", "_", sanitize_name(name)) for name in composed_names.values()}
    _check_unique(speaker_ids, errors)
    return {name: speaker_ids[composed] for name, composed in composed_names.items()}


def format_utterance_id(speaker_id: str, recording_id: str, start: float, end: float, is_only_utterance: bool) -> str:
    """Return `speaker-recording`, followed by the times in hundredths of a second where they are needed."""
    has_speaker_prefix = f"{recording_id}-".startswith(f"{speaker_id}-")
    utterance_id = recording_id if has_speaker_prefix else f"{speaker_id}-{recording_id}"
    if is_only_utterance and utterance_id != speaker_id:
        return utterance_id
    return f"{utterance_id}-{round(100 * start):07}-{round(100 * end):07}"


def list_directory_names(file: Path, root_directory: Path) -> tuple[str, ...]:
    """Return the directories from `root_directory` down to `file`, or only its parent if it lies elsewhere."""
    if file.is_relative_to(root_directory):
        return file.parent.relative_to(root_directory).parts
    return (file.parent.name,)


def sanitize_name(name: str) -> str:
    """Return `name` in NFC, with an underscore for each space and unprintable character."""
    characters = unicodedata.normalize("NFC", name)
    return "".join(character if character.isprintable() and character != " " else "_" for character in characters)


def fold_name(name: str | Path) -> str:
    """Return a key under which names are equal if the file systems of macOS and Windows take them as equal."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def _check_unique(identifiers: dict[Key, str], errors: ErrorCollector) -> None:
    owners: dict[str, Key] = {}
    for key, identifier in identifiers.items():
        owner = owners.setdefault(identifier, key)
        if owner != key:
            errors.add_message(f"{str(owner)!r} and {str(key)!r} would both get the id {identifier!r}. Rename one.")
