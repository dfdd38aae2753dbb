"""Output directories that are either complete or marked as incomplete, and that never overwrite a user's file.

A command writes into `OUT/.partial`, then moves its files up and lists them in a manifest.
Only files that the manifest lists, and that have not been edited since, are ever replaced.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from recrep.errors import RecrepError, format_truncated_list
from recrep.io.records import Record, annotate_write_errors, load_record, open_atomic, save_record
from recrep.io.specifiers import is_specifier
from recrep.types import StrPath

MANIFEST_FILE = ".recrep.json"
STAGING_DIRECTORY = ".partial"
# Other programs treat a directory with one of these files as complete, so they are removed first and moved in last.
_SENTINEL_FILES = {"utt2spk", "feats.scp", "text", "model.json"}
_ANNOTATION_DIRECTORIES = {"annotations", "textgrids"}  # Users edit the files in these in place.
_DIGEST_LENGTH = 32
# The names in a manifest get deleted and the manifest is untrusted, so each must be a visible direct child.
_FileName = Annotated[str, Meta(pattern=r"^[^./\x00][^/\x00]*$")]


class ArtifactType(StrEnum):
    """What an output directory contains. The values are stored in manifests, so they never change."""

    ALIGNED_LINES = "aligned lines"
    ALIGNMENTS = "alignments"
    CORPUS = "a corpus"
    DATA_DIRECTORY = "a data directory"
    FEATURES = "features"
    HITS = "hits"
    HYPERPARAMETER_SEARCH = "a search"
    IMPORTED_RECORDINGS = "imported recordings"
    KEYWORD_INDEX = "a keyword index"
    LEARNED_FEATURES = "learned features"
    MODEL = "a model"
    NOISY_AUDIO = "noisy audio"
    PLOT = "a picture"
    PREPARED_CORPUS = "a prepared corpus"
    RESULTS = "results"
    SCORES = "scores"
    SETTINGS = "settings"
    SPAN_SCORES = "span scores"
    TAGS = "tags"
    TEXT_SET = "a text set"
    TRANSCRIPTS = "transcripts"
    UNIT_SCORES = "unit scores"
    UNITS = "units"
    WORD_VECTORS = "word vectors"


class Manifest(Record):
    """The record of what a command wrote into a directory."""

    kind: str  # An ArtifactType's value. It is a string so that a later release's types can be read.
    files: dict[_FileName, str]  # The digest of each file; empty for files that are not edited by hand.
    complete: bool
    parts: list[_FileName] = []  # Subdirectories that the same command wrote, each with its own manifest.
    made_from: dict[str, str] | None = None  # The fingerprint of a recipe step's inputs.


class OutputUpToDate(Exception):
    """Raised inside `stage_output` to end the block and leave the output directory unchanged."""


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of `directory`, or None if it has none."""
    path = directory / MANIFEST_FILE
    return load_record(path, Manifest) if path.is_file() else None


def is_finished(directory: Path) -> bool:
    """Return whether a command completed `directory` and all of its files and parts still exist."""
    manifest = read_manifest(directory)
    return (
        manifest is not None
        and manifest.complete
        and all((directory / name).exists() for name in manifest.files)
        and all(is_finished(directory / part) or list_user_files(directory / part) for part in manifest.parts)
    )


def check_output_complete(directory: Path) -> None:
    """Raise a RecrepError if a command was interrupted while it moved its files into `directory`."""
    manifest = read_manifest(directory)
    if manifest and not manifest.complete:
        raise RecrepError(f"{directory}: half written. Run the command that makes it again.")


def check_distinct_paths(source: StrPath, out: StrPath) -> None:
    """Raise a RecrepError if the output `out` is the input `source`."""
    if Path(out).resolve() == Path(source).resolve():
        raise RecrepError(f"{out}: is also the input. Choose another output directory.")


def check_output_directory(directory: StrPath) -> None:
    """Raise a RecrepError if `directory` is a Kaldi specifier, `-`, or at or below an existing file."""
    path = Path(directory)
    # A caller may have made the path absolute, so each directory that would be created is checked too.
    new_names = [ancestor.name for ancestor in (path, *path.parents) if not ancestor.exists()]
    if str(path) == "-" or is_specifier(path) or any(map(is_specifier, new_names)):
        raise RecrepError(f"{directory}: expected an output directory; this output cannot be a Kaldi specifier or `-`.")
    for ancestor in (path, *path.parents):
        if ancestor.exists() and not ancestor.is_dir():
            raise RecrepError(f"{ancestor}: is a file; expected an output directory.")


def list_user_files(directory: Path) -> list[str]:
    """Return the names in `directory` that recrep did not write, or that were edited since."""
    manifest = read_manifest(directory)
    digests = manifest.files if manifest else {}
    names = []
    for path in directory.glob("[!.]*"):
        digest = digests.get(path.name)
        if digest is None or (digest and digest != _compute_edit_digest(path)):
            names.append(path.name)
    return sorted(names)


def compute_file_digest(path: Path) -> str:
    """Return the truncated hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def _compute_edit_digest(path: Path) -> str:
    """Return a digest that changes when a user edits `path`.

    It covers a file's content, a directory's file names, and both for a directory of annotations.
    It is empty for archives, which are large and not edited by hand.
    """
    if not _is_real_directory(path):
        return compute_file_digest(path) if path.is_file() and path.suffix != ".ark" else ""
    if path.name in _ANNOTATION_DIRECTORIES:
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
        entries = [f"{name} {_compute_edit_digest(path / name)}" for name in names]
    else:
        entries = sorted(str(file.relative_to(path)) for file in path.rglob("[!.]*"))
    return hashlib.sha256(os.fsencode("\n".join(entries))).hexdigest()[:_DIGEST_LENGTH]


@contextmanager
def lock_directory(directory: Path) -> Iterator[int]:
    """Hold an exclusive lock on `directory` and yield its file descriptor. Fail at once if it is locked."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RecrepError(f"{directory}: another run is writing here. Wait for it to end.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def stage_output(
    directory: Path,
    artifact_type: ArtifactType,
    expected: tuple[str, ...],
    resumable: bool = False,
    parts: tuple[str, ...] = (),
) -> Iterator[Path]:
    """Yield a staging directory, whose visible files move into `directory` if the block succeeds.

    A user's file with one of the `expected` names is reported before the block runs. With `resumable`, the staging
    directory survives a failure. `parts` names the subdirectories that the block stages separately.
    """
    check_output_directory(directory)
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    staging_directory = directory / STAGING_DIRECTORY
    with lock_directory(directory), annotate_write_errors(directory):
        check_output_conflicts(directory, artifact_type, set(expected))
        _remove_symlinks(staging_directory)
        if not resumable:
            shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(exist_ok=True)
        try:
            yield staging_directory
            _publish_files(staging_directory, directory, artifact_type, parts)
        except OutputUpToDate:
            pass
        except BaseException:
            if not (resumable and any(staging_directory.iterdir())):
                shutil.rmtree(staging_directory, ignore_errors=True)
                if is_new:
                    with suppress(OSError):
                        directory.rmdir()
            raise
        shutil.rmtree(staging_directory)


def _remove_symlinks(staging_directory: Path) -> None:
    """Remove the links in a leftover staging directory, since writing through one would change files elsewhere."""
    if staging_directory.is_symlink():
        staging_directory.unlink()
    for parent, subdirectories, files in os.walk(staging_directory):
        for name in subdirectories + files:
            if Path(parent, name).is_symlink():
                Path(parent, name).unlink()


def check_output_conflicts(directory: Path, artifact_type: ArtifactType, names: set[str]) -> None:
    """Raise a RecrepError if `directory` holds another artifact type, or a user's file with one of `names`."""
    manifest = read_manifest(directory)
    if manifest and manifest.kind != artifact_type:
        raise RecrepError(f"{directory}: holds {manifest.kind}, not {artifact_type}. Choose another output directory.")
    if conflicts := [name for name in list_user_files(directory) if name in names]:
        raise RecrepError(
            f"{directory}: {format_truncated_list(conflicts)} would be overwritten, and recrep did not write "
            "what is there. Move it away, or choose another output directory."
        )


def _publish_files(
    staging_directory: Path, directory: Path, artifact_type: ArtifactType, parts: tuple[str, ...]
) -> None:
    new_digests = {path.name: _compute_edit_digest(path) for path in sorted(staging_directory.glob("[!.]*"))}
    check_output_conflicts(directory, artifact_type, set(new_digests))
    manifest = read_manifest(directory)
    old_names = set(manifest.files if manifest else ()) - set(list_user_files(directory))
    # If the process dies below, this manifest lets the next run replace both the old and the new files.
    all_files = dict.fromkeys([*old_names, *new_digests], "")
    save_record(directory / MANIFEST_FILE, Manifest(artifact_type, all_files, complete=False))
    for name in sorted(old_names, key=lambda name: name not in _SENTINEL_FILES):
        _remove_path(directory / name)
    for name in sorted(new_digests, key=lambda name: name in _SENTINEL_FILES):
        (staging_directory / name).replace(directory / name)
    save_record(directory / MANIFEST_FILE, Manifest(artifact_type, new_digests, complete=True, parts=list(parts)))


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove_path(path: Path) -> None:
    if _is_real_directory(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, and update the manifest so that the file does not count as edited."""
    manifest = read_manifest(path.parent)
    is_unedited = manifest is not None and manifest.files.get(path.name) in ("", _compute_edit_digest(path))

    def record_digest(digest: str) -> None:
        if manifest and is_unedited:
            manifest.files[path.name] = digest
            save_record(path.parent / MANIFEST_FILE, manifest)

    record_digest("")  # In case the process dies between the two writes.
    with open_atomic(path) as file:
        file.write(content)
    record_digest(_compute_edit_digest(path))
