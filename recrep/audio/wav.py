"""The layout of WAV files, alone and in Kaldi's wave archives.

Plain 16-bit files are read here, since libsndfile takes about as long to open a short one as its features take.
"""

import os
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recrep.io.pipe import MAX_OUTPUT
from recrep.io.streams import read_exactly
from recrep.io.text import read_bounded

_MAX_CHUNKS = 1000  # Before the data chunk.
_RIFF_HEADER_BYTES = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_UNKNOWN_SIZES = {0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF}  # Placeholders from writers that cannot seek back.
_FORMAT_CHUNK = struct.Struct("<8s4xHHI4xHH")
_PCM_FORMAT_TAG = 1


class DataChunk(NamedTuple):
    """The position and size of a WAV file's samples."""

    offset: int
    declared_bytes: int  # According to the header.
    available_bytes: int  # From `offset` to the end of the file.

    @property
    def is_truncated(self) -> bool:
        """Whether the header declares more samples than the file contains."""
        return self.declared_bytes > self.available_bytes and self.declared_bytes not in _UNKNOWN_SIZES


def find_data_chunk(file: BinaryIO, file_size: int) -> DataChunk | None:
    """Return the data chunk of the WAV `file` of `file_size` bytes, or None if it has none."""
    offset = _RIFF_HEADER_BYTES
    for _ in range(_MAX_CHUNKS):
        if offset + _CHUNK_HEADER.size > file_size:
            break
        file.seek(offset)
        chunk_id, chunk_size = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
        offset += _CHUNK_HEADER.size
        if chunk_id == b"data":
            return DataChunk(offset, chunk_size, file_size - offset)
        offset += chunk_size + chunk_size % 2
    return None


def read_next_wav(stream: BinaryIO) -> bytes:
    """Read one WAV file from a wave archive. Raise EOFError if it is truncated, and ValueError if it is no WAV file."""
    header = read_exactly(stream, _RIFF_HEADER_BYTES)
    if header[:4] != b"RIFF" or header[8:] != b"WAVE":
        raise ValueError
    riff_size = int.from_bytes(header[4:8], "little")
    if riff_size in _UNKNOWN_SIZES or riff_size - 36 in _UNKNOWN_SIZES - {0}:
        # As in Kaldi, a file of unknown length extends to the end of the stream.
        return header + read_bounded(stream, MAX_OUTPUT, "a WAV stream")
    return header + read_exactly(stream, riff_size - len(b"WAVE"))


class Pcm16File:
    """A 16-bit PCM WAV file, with the part of soundfile.SoundFile's interface that AudioReader uses."""

    subtype = "PCM_16"

    def __init__(self, descriptor: int, chunk: DataChunk, channels: int, rate: int) -> None:
        self.channels = channels
        self.samplerate = rate
        self.frames = min(chunk.declared_bytes or chunk.available_bytes, chunk.available_bytes) // (2 * channels)
        self._descriptor = descriptor
        self._data_offset = chunk.offset
        self._position = 0

    @classmethod
    def open(cls, file: BinaryIO, header: bytes, chunk: DataChunk) -> "Pcm16File | None":
        """Open a duplicate of `file`, or return None unless its `header` starts with a 16-bit PCM format chunk."""
        fields = _FORMAT_CHUNK.unpack(header[8:36].ljust(_FORMAT_CHUNK.size))
        chunk_id, format_tag, channels, rate, frame_bytes, bits = fields
        if channels and (chunk_id, format_tag, frame_bytes, bits) == (b"WAVEfmt ", _PCM_FORMAT_TAG, 2 * channels, 16):
            return cls(os.dup(file.fileno()), chunk, channels, rate)
        return None

    def tell(self) -> int:
        """Return the index of the next frame."""
        return self._position

    def seek(self, frame: int) -> None:
        """Move to the frame with index `frame`."""
        self._position = frame

    def read(self, frames: int, dtype: str, always_2d: bool) -> NDArray[Any]:
        """Read up to `frames` frames as int16 (frames, channels). The other parameters are ignored."""
        block = np.empty((frames, self.channels), "<i2")
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(self._data_offset + 2 * self.channels * self._position)
            frame_count = file.readinto(block.data) // (2 * self.channels)
        self._position += frame_count
        return block[:frame_count]

    def close(self) -> None:
        """Close the file descriptor."""
        os.close(self._descriptor)
