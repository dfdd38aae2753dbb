"""Kaldi's rspecifiers and wspecifiers, such as `scp:feats.scp` and `ark,t:-`, with streaming readers and a writer."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from recrep.errors import RecrepError
from recrep.io.ark import encode_matrix, read_entry, read_next_matrix
from recrep.io.streams import STANDARD_STREAMS, check_input, check_output, is_file_output, open_input, open_output
from recrep.io.table import Table, find_id_error, parse_table
from recrep.io.text import MAX_STREAM_BYTES, decode_text, enumerate_lines, read_bounded
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_OPTION_PREFIX = re.compile(r"([a-z, ]+):")
# Only p and np matter to a sequential reader; the others tune Kaldi's random access or have no effect.
_READ_OPTIONS = ("b", "t", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg")
_WRITE_OPTIONS = ("b", "t", "f", "nf", "p")
_MAX_KEY_BYTES = 4096


class Rspecifier(NamedTuple):
    """A parsed rspecifier."""

    filename: str  # A file, `file:offset`, `-` or `command |`.
    is_script: bool  # Whether it is `scp:`, as opposed to `ark:`.
    is_permissive: bool  # The option p: skip unreadable scp entries, and stop at an unreadable archive entry.

    @property
    def reads_stdin(self) -> bool:
        """Whether the input is standard input."""
        return self.filename in STANDARD_STREAMS

    @property
    def display_name(self) -> str:
        """The name of the input in messages."""
        return "standard input" if self.reads_stdin else self.filename


class Wspecifier(NamedTuple):
    """A parsed wspecifier."""

    archive: str | None  # A file, `-` or `| command`.
    script: str | None  # With an archive, the index to write. Alone, an existing table of each key's output file.
    is_text: bool
    is_permissive: bool  # The option p: with a script alone, skip the keys that it does not list.


def is_specifier(argument: object) -> bool:
    """Return whether `argument` is a string or path that starts like a specifier, even an invalid one."""
    if not isinstance(argument, str | os.PathLike):
        return False
    match = _OPTION_PREFIX.match(os.fspath(argument))
    return match is not None and not {"ark", "scp"}.isdisjoint(re.split("[, ]", match[1]))


def parse_rspecifier(rspecifier: StrPath) -> Rspecifier:
    """Parse `rspecifier` and check that its file exists. Nothing is opened or run."""
    table_types, options, filename = _split_specifier(rspecifier, _READ_OPTIONS)
    if len(table_types) != 1:
        raise RecrepError(f"{rspecifier}: an input is either ark: or scp:, not both.")
    check_input(filename)
    return Rspecifier(filename, table_types == ["scp"], _is_enabled(options, "p", opposite="np"))


def parse_wspecifier(wspecifier: StrPath) -> Wspecifier:
    """Parse `wspecifier` and check that its files can be created. Nothing is opened or run."""
    table_types, options, filenames = _split_specifier(wspecifier, _WRITE_OPTIONS)
    is_text = _is_enabled(options, "t", opposite="b")
    is_permissive = "p" in options
    if table_types == ["ark"]:
        check_output(filenames)
        return Wspecifier(filenames, None, is_text, is_permissive)
    if table_types == ["scp"]:
        if is_file_output(filenames) and not os.path.exists(filenames):
            raise RecrepError(
                f"{wspecifier}: scp: alone expects an existing table of output files. "
                "To write an archive and its index, give ark,scp:ARCHIVE,SCRIPT."
            )
        check_input(filenames)
        return Wspecifier(None, filenames, is_text, is_permissive)
    archive, comma, script = filenames.partition(",")
    if table_types != ["ark", "scp"] or not comma:
        raise RecrepError(f"{wspecifier}: expected ark,scp:ARCHIVE,SCRIPT, in that order.")
    if not is_file_output(archive) or os.path.realpath(archive) == os.path.realpath(script):
        raise RecrepError(f"{wspecifier}: ARCHIVE must be a file of its own, since SCRIPT has byte offsets into it.")
    check_output(archive)
    check_output(script)
    return Wspecifier(archive, script, is_text, is_permissive)


def _split_specifier(specifier: StrPath, valid_options: tuple[str, ...]) -> tuple[list[str], list[str], str]:
    """Return the table types (ark, scp) and the other options before the colon, and the text after it."""
    if not is_specifier(specifier):
        raise RecrepError(f"{specifier}: expected a Kaldi specifier, such as ark:FILE, scp:FILE or ark:-.")
    prefix, _, filenames = os.fspath(specifier).partition(":")
    if filenames != filenames.rstrip():
        raise RecrepError(f"{os.fspath(specifier)!r}: a specifier cannot end with white space.")
    if is_specifier(filenames):
        raise RecrepError(f"{specifier}: expected a file, `-` or a command after the colon, not another specifier.")
    table_types = []
    options = []
    for option in re.split("[, ]", prefix):
        if option in ("ark", "scp"):
            table_types.append(option)
        elif option in valid_options:
            options.append(option)
        else:
            raise RecrepError(f"{specifier}: unknown option {option!r}; expected one of {', '.join(valid_options)}.")
    return table_types, options, filenames


def _is_enabled(options: list[str], option: str, opposite: str) -> bool:
    """Return whether `option` is given and not followed by `opposite`."""
    relevant = [name for name in options if name in (option, opposite)]
    return relevant[-1:] == [option]


def read_text_table(rspecifier: StrPath) -> Table:
    """Read the lines of `rspecifier` as keys and values, as for `ark:utt2spk`. An scp's values are not followed."""
    return _read_table(parse_rspecifier(rspecifier))


def _read_table(specifier: Rspecifier) -> Table:
    name = specifier.display_name
    with open_input(specifier.filename) as stream:
        content = read_bounded(stream, MAX_STREAM_BYTES, name)
    return parse_table(enumerate_lines(decode_text(content, name)), name)


def read_matrices(rspecifier: StrPath) -> Iterator[tuple[str, FloatArray]]:
    """Yield each key of `rspecifier` with its float32 matrix, possibly read-only, one at a time and in input order.

    A truncated stream, a failed command, a repeated key and a value that is not finite each raise a RecrepError.
    """
    specifier = parse_rspecifier(rspecifier)
    if specifier.is_script:
        yield from _read_script_matrices(specifier)
        return
    for key, stored_matrix in read_archive(specifier, read_next_matrix, "matrix"):
        matrix = stored_matrix.astype(np.float32, copy=False)
        if not np.isfinite(matrix).all():
            raise RecrepError(f"{specifier.display_name}: {key!r} contains NaN or infinite values.")
        yield key, matrix


def _read_script_matrices(specifier: Rspecifier) -> Iterator[tuple[str, FloatArray]]:
    scp = _read_table(specifier)
    for key in scp:
        try:
            matrix = read_entry(scp, key)
        except RecrepError as error:
            if not specifier.is_permissive:
                raise
            log.warning("skipped because of the option p: %s", error)
        else:
            yield key, matrix


def read_archive(
    specifier: Rspecifier, read_value: Callable[[BinaryIO], Value], value_type: str
) -> Iterator[tuple[str, Value]]:
    """Yield the keys and values of the archive `specifier`.

    `read_value` parses one value, and raises EOFError or ValueError if it is truncated or malformed.
    `value_type` names such a value in messages.
    """
    name = specifier.display_name
    seen_keys: set[str] = set()
    try:
        with open_input(specifier.filename) as stream:
            while key := _read_key(stream, name):
                if key in seen_keys:
                    raise RecrepError(f"{name}: the key {key!r} occurs twice.")
                seen_keys.add(key)
                try:
                    value = read_value(stream)
                except EOFError:
                    raise RecrepError(f"{name}: the archive is truncated in the {value_type} of {key!r}.") from None
                except ValueError:
                    raise RecrepError(
                        f"{name}: expected a {value_type} after the key {key!r}. If this is a list of files, use scp:."
                    ) from None
                yield key, value
    except RecrepError as error:
        if not specifier.is_permissive:
            raise
        log.warning("stopped reading because of the option p: %s", error)


def _read_key(stream: BinaryIO, name: str) -> str | None:
    """Read the next key and the separator after it. Return None at the end of the archive."""
    byte = stream.read(1)
    while byte.isspace():
        byte = stream.read(1)
    if not byte:
        return None
    encoded_key = bytearray()
    while byte and not byte.isspace() and len(encoded_key) < _MAX_KEY_BYTES:
        encoded_key += byte
        byte = stream.read(1)
    key = encoded_key.decode("utf-8-sig", errors="surrogateescape")
    if not key or find_id_error(key) or len(encoded_key) == _MAX_KEY_BYTES:
        raise RecrepError(f"{name}: not a Kaldi archive: expected a key in UTF-8, got {bytes(encoded_key[:20])!r}.")
    if not byte:
        raise RecrepError(f"{name}: the archive is truncated in the key {key!r}.")
    return key


class MatrixWriter:
    """Writes matrices to a wspecifier. `open_matrix_writer` creates one."""

    def __init__(self, specifier: Wspecifier, destination: BinaryIO | Table) -> None:
        self.count = 0  # Number of matrices written.
        self.script_lines: list[str] = []
        self._specifier = specifier
        self._destination = destination

    def write(self, key: str, matrix: FloatArray) -> None:
        """Write `matrix` (rows, columns) under `key`, and flush it so that the next program can start on it."""
        if key.split() != [key]:
            raise RecrepError(f"an archive key must be one word, got {key!r}.")
        if not matrix.size:
            matrix = matrix.reshape(0, 0)  # Kaldi rejects an empty matrix that has columns.
        content = encode_matrix(matrix, self._specifier.is_text)
        if isinstance(self._destination, Table):
            self._write_own_file(self._destination, key, content)
            return
        self._destination.write(f"{key} ".encode())
        if self._specifier.script is not None:
            self.script_lines.append(f"{key} {self._specifier.archive}:{self._destination.tell()}\n")
        self._destination.write(content)
        self._destination.flush()
        self.count += 1

    def _write_own_file(self, filenames: Table, key: str, content: bytes) -> None:
        if filenames.get(key):
            with open_output(filenames[key]) as file:
                file.write(content)
            self.count += 1
        elif not self._specifier.is_permissive:
            raise RecrepError(f"{filenames.path}: lists no output file for {key!r}.")


@contextmanager
def open_matrix_writer(wspecifier: StrPath) -> Iterator[MatrixWriter]:
    """Yield a writer for `wspecifier`. Its archive and script files are replaced only if the block succeeds."""
    specifier = parse_wspecifier(wspecifier)
    if specifier.archive is None:
        yield MatrixWriter(specifier, read_text_table(f"scp:{specifier.script}"))
        return
    with ExitStack() as stack:
        script = None if specifier.script is None else stack.enter_context(open_output(specifier.script))
        with open_output(specifier.archive) as archive:
            writer = MatrixWriter(specifier, archive)
            yield writer
        # The script follows the archive, so that its reader never meets an offset that does not exist yet.
        if script is not None:
            script.write(os.fsencode("".join(writer.script_lines)))
