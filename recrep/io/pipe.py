"""The values of scp files: paths, archive offsets and Kaldi's `command |` entries."""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from recrep.errors import RecrepError

SHELL = ("bash", "-o", "pipefail", "-c")
MAX_OUTPUT = 4 << 30  # Bytes; the maximum size of a WAV file.
_BLOCK_BYTES = 1 << 20
_MAX_STDERR_CHARACTERS = 300
# Control characters and bytes that are not UTF-8; at the end, a `|` or white space that a reader would strip.
_INVALID_SCP_PATH = re.compile(r"[\x00-\x08\n-\x1f\x7f-\x9f\ud800-\udfff]|[|\s]\Z")


def is_pipe(source: str) -> bool:
    """Return whether the scp value `source` is a shell command."""
    return source.endswith("|")


def is_valid_scp_path(path: Path | str) -> bool:
    """Return whether `path` is read back from an scp file unchanged, and not as a command or as several lines."""
    return not _INVALID_SCP_PATH.search(str(path))


def get_source_path(source: str) -> Path | None:
    """Return the absolute path in the scp value `source`, or None if it is a command."""
    return None if is_pipe(source) else Path(source).absolute()


def run_pipe(source: str) -> bytes:
    """Run `command |` and return its standard output. A failure of any stage of the pipeline is a RecrepError."""
    command = source.removesuffix("|").strip()
    blocks = []
    byte_count = 0
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(
            [*SHELL, command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        ) as process:
            assert process.stdout
            while block := process.stdout.read(_BLOCK_BYTES):
                blocks.append(block)
                byte_count += len(block)
                if byte_count > MAX_OUTPUT:
                    process.kill()
                    raise RecrepError(f"`{command}` prints over {MAX_OUTPUT:,} bytes. Save its output as a file.")
        if process.returncode:
            log.seek(0)
            stderr = " ".join(log.read().decode(errors="replace").split())[-_MAX_STDERR_CHARACTERS:]
            raise RecrepError(f"`{command}` failed with status {process.returncode}: {stderr or 'no error text'}")
    return b"".join(blocks)


def strip_archive_offset(location: str) -> str:
    """Return the path in an scp value such as `feats.ark:12[0:9]`."""
    return re.sub(r":\d+(\[[\d:,]*\])?$", "", location)


def list_named_files(location: str) -> list[str]:
    """Return the file of an scp value; for a command, every word, since any might be a file."""
    if not is_pipe(location):
        return [strip_archive_offset(location)]
    lexer = shlex.shlex(location, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return location.split()
