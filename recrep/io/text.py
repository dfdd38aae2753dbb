"""Reading and writing text files."""

import gzip
import os
import re
import stat
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

import webencodings

from recrep.errors import RecrepError
from recrep.types import StrPath

MAX_BYTES = 4 << 30  # Ten million lines of 400 bytes.
MAX_STREAM_BYTES = 1 << 30  # The limit for a pipe or a device, which may never end.
MAX_EXPANSION = 256  # The compression ratio allowed past one block. Even frame labels compress far less.
_BLOCK_BYTES = 16 << 20
_LINE_END = re.compile(r"\r\n?|\n")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# The leading bytes of binary formats that are given by mistake where text is expected.
_BINARY_SIGNATURES = {
    b"mmap lm http://kheafield.com/code": "a binary KenLM language model. Give the ARPA file that it was built from",
    b"SRILM_BINARY_NGRAM": "a binary SRILM language model. Convert it to ARPA with `ngram -lm FILE -write-lm OUT`",
    b"Trie Language Model": "a binary CMU Sphinx language model. Convert it to ARPA with sphinx_lm_convert",
    b"\x11\0\0\0Darpa Trigram LM": "a binary CMU Sphinx language model. Convert it to ARPA with sphinx_lm_convert",
    b"\0B<ConstArpaLm>": "a binary Kaldi language model (G.carpa). Give the ARPA file that it was built from",
    b"\xd6\xfd\xb2\x7e": "a binary OpenFst file, such as G.fst or L.fst. Give the ARPA file or lexicon behind it",
    b"ooBinaryFile": "a binary Praat file. In Praat, save it with 'Save as text file'",
    b"\x1f\x8b": "compressed with gzip. Decompress it, or give it a name that ends in .gz",
    b"\xfd7zXZ\0": "compressed with xz. Decompress it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Decompress it",
    b"PK\x03\x04": "a ZIP archive or an office document. Unpack it, or save it as plain text",
    b"\xd0\xcf\x11\xe0": "a binary office document. Save it as plain text",
    **{b"BZh%d1AY&SY" % level: "compressed with bzip2. Decompress it" for level in range(1, 10)},
}


def read_bytes(path: StrPath) -> bytes:
    """Return the content of `path`, decompressed if its name ends in .gz."""
    with _open_with_limit(path) as (file, max_bytes):
        return file.read() if max_bytes is None else read_bounded(file, max_bytes, path)


def read_blocks(path: StrPath, block_bytes: int) -> Iterator[bytes]:
    """Yield what `read_bytes` returns, in blocks of at most `block_bytes`."""
    with _open_with_limit(path) as (file, max_bytes):
        yield from _iterate_blocks(file, block_bytes, max_bytes or MAX_BYTES, path)


def read_bounded(file: BinaryIO | BufferedIOBase, max_bytes: int, path: StrPath) -> bytes:
    """Read `file` to its end, or raise a RecrepError that names `path` once it exceeds `max_bytes`."""
    return b"".join(_iterate_blocks(file, _BLOCK_BYTES, max_bytes, path))


def _iterate_blocks(
    file: BinaryIO | BufferedIOBase, block_bytes: int, max_bytes: int, path: StrPath
) -> Iterator[bytes]:
    byte_count = 0
    while block := file.read(block_bytes):
        byte_count += len(block)
        if byte_count > max_bytes:
            raise RecrepError(f"{path}: gives over {max_bytes:,} bytes. If that is right, save them as a plain file.")
        yield block


@contextmanager
def _open_with_limit(path: StrPath) -> Iterator[tuple[BufferedIOBase, int | None]]:
    """Yield the decompressed file and the number of bytes it may give, which is None if its size was checked."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_BYTES:
                raise RecrepError(f"{path}: has {status.st_size:,} bytes, over the limit of {MAX_BYTES:,} for text.")
            is_compressed = Path(path).suffix == ".gz"
            max_bytes = None
            if not stat.S_ISREG(status.st_mode):
                max_bytes = MAX_STREAM_BYTES
            elif is_compressed:
                max_bytes = min(max(MAX_EXPANSION * status.st_size, _BLOCK_BYTES), MAX_BYTES)
            yield (gzip.GzipFile(fileobj=file) if is_compressed else file), max_bytes
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise RecrepError(f"{path}: not a complete gzip file.") from None
    except OSError as error:
        raise RecrepError(f"{path}: {error.strerror}.") from None
    except MemoryError:
        raise RecrepError(f"{path}: too large for the available memory.") from None


def check_encoding(name: str) -> None:
    """Raise a RecrepError unless `name` is an encoding label of the WHATWG standard."""
    if webencodings.lookup(name) is None:
        raise RecrepError(
            f"unknown encoding {name!r}. Expected a label as on the web: latin1, windows-1250, macintosh, utf-16."
        )


def check_not_binary(content: bytes, path: StrPath) -> None:
    """Raise a RecrepError that names the format if `content` starts with a known binary signature."""
    for signature, description in _BINARY_SIGNATURES.items():
        if content.startswith(signature):
            raise RecrepError(f"{path}: expected text, but the file is {description}.")


def read_text(path: StrPath, encoding: str = "utf-8") -> str:
    """Return the text of `path`, which may be a .gz file. A byte-order mark overrides `encoding`."""
    return decode_text(read_bytes(path), path, encoding)


def decode_text(content: bytes, path: StrPath, encoding: str = "utf-8") -> str:
    """Decode the `content` of `path`, and reject control characters. A byte-order mark overrides `encoding`."""
    check_not_binary(content, path)
    try:
        text: str = webencodings.decode(content, encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        valid_prefix = error.object[: error.start].decode(error.encoding, "replace")
        raise build_decoding_error(error, f"{path}:{_count_lines(valid_prefix)}") from None
    except MemoryError:
        raise RecrepError(f"{path}: too large for the available memory.") from None
    if match := _CONTROL_CHARACTER.search(text):
        raise RecrepError(
            f"{path}:{_count_lines(text[: match.start()])}: control character "
            f"{format_code_point(match[0])}. Save the file as plain UTF-8 text."
        )
    return text


def build_decoding_error(error: UnicodeDecodeError, location: str) -> RecrepError:
    """Return the error to raise for undecodable bytes at `location`, which is `path:line`."""
    if error.encoding == "utf-8" and b"\0\0" in error.object:
        return RecrepError(f"{location}: expected text, but the file is binary.")
    return RecrepError(
        f"{location}: byte 0x{error.object[error.start]:02X} is not {error.encoding.upper()}. "
        "Save the file as UTF-8, for example with iconv -f latin1 -t utf-8. `recrep import` also takes --encoding."
    )


def _count_lines(text: str) -> int:
    return len(_LINE_END.split(text))


def read_lines(path: StrPath, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Return `enumerate_lines` of the text of `path`."""
    return enumerate_lines(read_text(path, encoding))


def enumerate_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the line number, from 1, and the stripped content of each line of `text` that is not blank."""
    raw_lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for line_number, raw_line in enumerate(raw_lines, 1):
        # Files joined with `cat` keep their byte-order marks.
        if line := raw_line.lstrip("\ufeff").strip():
            yield line_number, line


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `path` as UTF-8, each followed by a line feed."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def split_words(transcript: str) -> list[str]:
    """Split `transcript` at any Unicode space, after normalizing it to NFC (NFKC would turn kʰ into kh)."""
    return unicodedata.normalize("NFC", transcript).split()


def format_code_point(character: str) -> str:
    """Return the code point and Unicode name of `character`, as `U+00A0 NO-BREAK SPACE`."""
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
