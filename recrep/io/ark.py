"""The encoding of matrices and integer vectors in Kaldi archives. This is the only module that imports kaldiio."""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from recrep.errors import RecrepError
from recrep.io.pipe import is_pipe, run_pipe
from recrep.io.streams import read_exactly
from recrep.io.table import Table
from recrep.types import FloatArray, IntArray, StrPath

MAX_COLUMNS = 1_000_000
_MAX_TEXT_ROW_BYTES = 32 * MAX_COLUMNS
_MAX_LEADING_SPACES = 16
_MAX_ROW_OVERSHOOT = 3  # Kaldi's tolerance for row ranges that were computed from times.
_RANGE = r"\d{1,18}:\d{1,18}|:"
_LOCATION = re.compile(rf"(?P<source>.+?)(?::(?P<offset>\d+))?(?:\[(?P<rows>{_RANGE})(?:,(?P<columns>{_RANGE}))?\])?")
_INTEGER_VECTOR_HEADER = re.compile(rb"(\S+) \0B\x04(....)", re.DOTALL)


class _BinaryFormat(NamedTuple):
    header: struct.Struct  # The whole header, which unpacks to the numbers of rows and columns.
    value_bytes: int
    column_header_bytes: int = 0
    is_compressed: bool = False


_MAGIC_BYTES = 5
_BINARY_FORMATS = {
    b"\0BFM ": _BinaryFormat(struct.Struct("<6xixi"), 4),
    b"\0BDM ": _BinaryFormat(struct.Struct("<6xixi"), 8),
    b"\0BCM ": _BinaryFormat(struct.Struct("<13xii"), 1, column_header_bytes=8, is_compressed=True),
    b"\0BCM2": _BinaryFormat(struct.Struct("<14xii"), 2, is_compressed=True),
    b"\0BCM3": _BinaryFormat(struct.Struct("<14xii"), 1, is_compressed=True),
}


def read_entry(scp: Table, key: str, finite: bool = True) -> FloatArray:
    """Return the float32 matrix of `key` in `scp`, possibly read-only. With `finite`, NaN and infinity are errors."""
    try:
        matrix = read_matrix(scp[key]).astype(np.float32, copy=False)
    except RecrepError as error:
        raise RecrepError(f"{scp.get_location(key)}: {key!r}: {error}") from None
    if finite and not np.isfinite(matrix).all():
        raise RecrepError(f"{scp.get_location(key)}: {key!r} contains NaN or infinite values.")
    return matrix


def read_matrix(location: str) -> FloatArray:
    """Return the matrix at the scp value `location`: `file:offset` or `command |`, with an optional range."""
    match = _LOCATION.fullmatch(location)
    if match is None:
        raise RecrepError("expected an archive location, as feats.ark:12.")
    source = match["source"].strip()
    try:
        with io.BytesIO(run_pipe(source)) if is_pipe(source) else open(source, "rb") as file:
            file.seek(int(match["offset"] or 0))
            matrix = read_next_matrix(file)
    except OSError as error:
        raise RecrepError(f"{source}: {error.strerror or error}.") from None
    except (ValueError, EOFError, OverflowError, MemoryError):
        raise RecrepError(f"{location}: no complete matrix there. The archive is truncated or has changed.") from None
    rows = _parse_range(match["rows"], matrix.shape[0] + _MAX_ROW_OVERSHOOT)
    columns = _parse_range(match["columns"], matrix.shape[1])
    if rows is None or columns is None:
        raise RecrepError(f"{location}: the range does not fit a matrix of shape {matrix.shape}.")
    return matrix[rows, columns]


def read_next_matrix(stream: BinaryIO) -> FloatArray:
    """Read one binary, compressed or text matrix from `stream`, without seeking.

    Raises EOFError if the matrix is truncated, and ValueError if the bytes are not a matrix.
    kaldiio's general reader is avoided: it unpickles entries, allocates whatever a header claims,
    and parses a text matrix that starts with `0` as integers.
    """
    for _ in range(_MAX_LEADING_SPACES):
        first_byte = read_exactly(stream, 1)
        if first_byte == b"\0":
            return _read_binary_matrix(stream)
        if first_byte == b"[":
            return _read_text_matrix(stream)
        if not first_byte.isspace():
            break
    raise ValueError


def _read_binary_matrix(stream: BinaryIO) -> FloatArray:
    """Read the rest of a binary matrix whose leading NUL byte has been consumed."""
    magic = b"\0" + read_exactly(stream, _MAGIC_BYTES - 1)
    encoding = _BINARY_FORMATS.get(magic)
    if encoding is None:
        raise ValueError
    header = magic + read_exactly(stream, encoding.header.size - _MAGIC_BYTES)
    row_count, column_count = encoding.header.unpack(header)
    if row_count < 0 or not 0 <= column_count <= MAX_COLUMNS or (row_count and not column_count):
        raise ValueError
    column_bytes = row_count * encoding.value_bytes + encoding.column_header_bytes
    payload = read_exactly(stream, column_count * column_bytes)
    if not encoding.is_compressed:
        return np.frombuffer(payload, f"<f{encoding.value_bytes}").reshape(row_count, column_count)
    if not column_count:
        stream.read(4)  # Kaldi writes an empty compressed matrix with a header that is 4 bytes longer.
        return np.zeros((0, 0), np.float32)

    from kaldiio import matio  # Slow to import, and only compressed archives need it.

    return np.asarray(matio.read_matrix_or_vector(io.BytesIO(header + payload)))


def _read_text_matrix(stream: BinaryIO) -> FloatArray:
    """Read the rest of a text matrix whose opening bracket has been consumed."""
    rows = []
    while line := stream.readline(_MAX_TEXT_ROW_BYTES):
        values, closing_bracket, _ = line.partition(b"]")
        if not closing_bracket and not line.endswith(b"\n"):
            break
        if values.strip():
            rows.append(np.array(values.split(), dtype=np.float64))
        if closing_bracket:
            return np.stack(rows) if rows else np.zeros((0, 0))
    raise EOFError


def _parse_range(bounds: str | None, size: int) -> slice | None:
    """Convert Kaldi's inclusive `first:last` to a slice, or return None if it exceeds `size`."""
    if bounds is None or bounds == ":":
        return slice(None)
    first, last = map(int, bounds.split(":"))
    return slice(first, last + 1) if first <= last < size else None


def read_integer_vectors(content: bytes, path: StrPath) -> Iterator[tuple[str, IntArray]]:
    """Yield the keys and vectors of `content`, a binary archive of alignments that was read from `path`."""
    offset = 0
    while offset < len(content):
        try:
            header = _INTEGER_VECTOR_HEADER.match(content, offset)
            if header is None:
                raise ValueError
            # Every integer, the length included, follows one byte that gives its size.
            length = int.from_bytes(header[2], "little")
            elements = np.frombuffer(content, [("size", "u1"), ("value", "<i4")], length, header.end())
            if (elements["size"] != 4).any():
                raise ValueError
            yield header[1].decode(), elements["value"]
        except ValueError:
            raise RecrepError(
                f"{path}: no complete vector of integers at byte {offset}. Write it again as text, with ark,t:."
            ) from None
        offset = header.end() + elements.nbytes


def encode_matrix(matrix: FloatArray, as_text: bool = False) -> bytes:
    """Serialize a float32 or float64 `matrix` (rows, columns) as it follows its key in an archive."""
    is_double = matrix.dtype == np.float64
    if as_text:
        # These precisions round-trip every value exactly.
        row_format = "\n  " + ("%.17g " if is_double else "%.9g ") * matrix.shape[1]
        rows = "".join(row_format % tuple(row) for row in matrix.tolist())
        return f" [{rows or ' '}]\n".encode()
    magic = b"\0BDM " if is_double else b"\0BFM "
    shape = struct.pack("<bibi", 4, matrix.shape[0], 4, matrix.shape[1])
    return magic + shape + matrix.astype("<f8" if is_double else "<f4", copy=False).tobytes()


def append_matrix(file: BinaryIO, key: str, matrix: FloatArray, final_path: Path) -> str:
    """Append a binary entry to `file`, and return its scp value for when the archive has moved to `final_path`."""
    file.write(f"{key} ".encode())
    offset = file.tell()
    file.write(encode_matrix(matrix))
    return f"{final_path}:{offset}"
