"""Records that later releases must open: JSON with a format version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from recrep.errors import RecrepError


class Record(msgspec.Struct, kw_only=True):
    """The base of stored records. A subclass whose layout changes increments `format` and migrates older records."""

    format: int = 1


AnyRecord = TypeVar("AnyRecord", bound=Record)


def load_record(path: Path, record_type: type[AnyRecord]) -> AnyRecord:
    """Read the `record_type` at `path`. A newer format or invalid JSON raises a RecrepError."""
    content = path.read_bytes()
    supported_format = next(field.default for field in msgspec.structs.fields(record_type) if field.name == "format")
    check_format(path, _decode_record(path, content, Record).format, supported_format)
    return _decode_record(path, content, record_type)


def _decode_record(path: Path, content: bytes, record_type: type[AnyRecord]) -> AnyRecord:
    try:
        return msgspec.json.decode(content, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, RecrepError) as error:
        raise RecrepError(f"{path}: damaged ({str(error).rstrip('.')}).") from None


def check_format(path: Path, actual_format: int, supported_format: int) -> None:
    """Raise a RecrepError if the file at `path` has a newer format than `supported_format`."""
    if actual_format > supported_format:
        raise RecrepError(
            f"{path}: format {actual_format} is from a newer recrep; this one reads {supported_format}. Upgrade it."
        )


def save_record(path: Path, record: Record) -> None:
    """Write `record` to `path` atomically, as indented JSON."""
    with open_atomic(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` only if the block succeeds."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        temporary_path.unlink(missing_ok=True)  # An existing symbolic link must not be followed.
        with annotate_write_errors(path), temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def annotate_write_errors(path: Path) -> Iterator[None]:
    """Add `path` to an OSError that has no file name, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
