"""Kaldi's extended filenames: a file, `file:offset`, `-` for a standard stream, or a shell pipeline."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from recrep.errors import RecrepError
from recrep.io.pipe import SHELL, is_pipe
from recrep.io.records import annotate_write_errors, open_atomic

STANDARD_STREAMS = ("", "-")
_OFFSET_SUFFIX = re.compile(r"(?P<path>.+):(?P<offset>[0-9]{1,18})", re.DOTALL)
_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_BLOCK_BYTES = 64 << 20
_EXIT_TIMEOUT_SECONDS = 1


def split_offset(filename: str) -> tuple[str, int]:
    """Split `file:offset` into the path and the byte offset, which is 0 if `filename` has none."""
    match = _OFFSET_SUFFIX.fullmatch(filename)
    return (match["path"], int(match["offset"])) if match else (filename, 0)


def is_file_output(filename: str) -> bool:
    """Return whether the output `filename` is a path, as opposed to standard output or `| command`."""
    return filename not in STANDARD_STREAMS and not filename.startswith("|")


def check_input(filename: str) -> None:
    """Raise a RecrepError unless `filename` is `-`, `command |`, or an existing file with an optional offset."""
    if filename.startswith("|"):
        raise RecrepError(f"{filename}: expected an input; a command that is read from ends with the `|`.")
    if filename in STANDARD_STREAMS or is_pipe(filename):
        return
    path, _ = split_offset(filename)
    if os.path.isdir(path):
        raise RecrepError(f"{path}: is a directory; expected a file, `-` or `command |`.")
    if not os.path.exists(path):
        raise RecrepError(f"{path}: no such file; expected a file, `-` or `command |`.")


def check_output(filename: str) -> None:
    """Raise a RecrepError unless `filename` is `-`, `| command`, or a path in an existing directory."""
    if not is_file_output(filename):
        return
    if "|" in filename:
        raise RecrepError(f"{filename}: expected an output; a command that is written to starts with the `|`.")
    if filename != filename.strip() or _OFFSET_SUFFIX.fullmatch(filename):
        raise RecrepError(f"{filename!r}: an output file cannot have a byte offset or surrounding white space.")
    if os.path.isdir(filename):
        raise RecrepError(f"{filename}: is a directory; expected a file, `-` or `| command`.")
    if not os.path.isdir(os.path.dirname(filename) or "."):
        raise RecrepError(f"{filename}: the directory {os.path.dirname(filename)} does not exist.")


def read_exactly(stream: BinaryIO, byte_count: int) -> bytes:
    """Read `byte_count` bytes or raise EOFError. A wrong count from a corrupt header is never allocated in full."""
    blocks = []
    while byte_count > 0:
        block = stream.read(min(byte_count, _BLOCK_BYTES))
        if not block:
            raise EOFError
        blocks.append(block)
        byte_count -= len(block)
    return b"".join(blocks)


@contextmanager
def open_input(filename: str) -> Iterator[BinaryIO]:
    """Open `filename` for sequential reading. The block must read a command's output to its end.

    As in Kaldi, a command inherits standard input and standard error. Its failure raises a RecrepError.
    """
    check_input(filename)
    if filename in STANDARD_STREAMS:
        yield sys.stdin.buffer
    elif is_pipe(filename):
        with _open_command_output(filename.removesuffix("|").strip()) as stream:
            yield stream
    else:
        path, offset = split_offset(filename)
        with open(path, "rb") as file:
            if offset:
                file.seek(offset)
            yield file


@contextmanager
def open_output(filename: str) -> Iterator[BinaryIO]:
    """Open `filename` for writing. A regular file is created or replaced only if the block succeeds."""
    check_output(filename)
    if filename in STANDARD_STREAMS:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif filename.startswith("|"):
        with _open_command_input(filename.removeprefix("|").strip()) as stream:
            yield stream
    elif filename.startswith(_DESCRIPTOR_PATHS) or (os.path.exists(filename) and not os.path.isfile(filename)):
        with annotate_write_errors(Path(filename)), open(filename, "ab") as device:
            yield device
    else:
        # Kaldi's recipes distribute archives over disks with symbolic links, so the link's target is written.
        with open_atomic(Path(filename).resolve()) as file:
            yield file


@contextmanager
def _open_command_output(command: str) -> Iterator[BinaryIO]:
    with subprocess.Popen([*SHELL, command], stdout=subprocess.PIPE) as process:
        try:
            yield cast(BinaryIO, process.stdout)
        except RecrepError:
            # If the command failed, that is the cause of the truncated stream and the more useful message.
            with suppress(subprocess.TimeoutExpired):
                _check_exit_status(command, process.wait(_EXIT_TIMEOUT_SECONDS))
            process.kill()
            raise
        except BaseException:
            process.kill()
            raise
    _check_exit_status(command, process.returncode)


@contextmanager
def _open_command_input(command: str) -> Iterator[BinaryIO]:
    process = subprocess.Popen([*SHELL, command], stdin=subprocess.PIPE)
    stream = cast(BinaryIO, process.stdin)
    try:
        yield stream
        stream.close()
    except BrokenPipeError:
        _check_exit_status(command, process.wait())
        raise RecrepError(f"`{command}` exited before it had read all of its input.") from None
    except BaseException:
        process.kill()
        raise
    finally:
        with suppress(BrokenPipeError):
            stream.close()
        process.wait()
    _check_exit_status(command, process.returncode)


def _check_exit_status(command: str, exit_status: int) -> None:
    if exit_status:
        raise RecrepError(f"`{command}` failed with status {exit_status}.")
