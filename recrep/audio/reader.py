"""Reads the audio that a wav.scp value names: WAV, FLAC, SPHERE, a lossy format or video, from a file or a command."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from recrep.audio.compressed import decode_compressed, is_compressed
from recrep.audio.shorten import decode_shorten
from recrep.audio.wav import Pcm16File, find_data_chunk, read_next_wav
from recrep.errors import RecrepError
from recrep.io.pipe import is_pipe, run_pipe
from recrep.io.streams import split_offset
from recrep.types import FloatArray

Samples = NDArray[np.float32]

MAX_OVERSHOOT = 0.5  # Seconds by which a segment may pass the end of its audio, as in Kaldi.
MIN_RATE, MAX_RATE = 100, 768_000  # Hz. Resampling from the rate in a corrupt header could exhaust the memory.
_INT16_SCALE = 32768
_HEADER_BYTES = 1024
_BLOCK_SAMPLES = 1 << 20
_MAX_SAMPLES_PER_BYTE = 16  # Only silence compresses further, so a longer declared length is verified.
_POLARITY_WINDOW_COUNT = 120  # The polarity of channels is estimated from at most this many windows of 1 s.
_INVERTED_CORRELATION = -0.3  # Independent channels stay near 0, and inverted copies near -1.


class AudioReader:
    """An open recording. Samples are read on demand, so memory use does not depend on its length."""

    def __init__(self, source: str, may_be_command: bool = True, content: bytes | None = None) -> None:
        """Open `source`: a path, `archive:offset` or, if `may_be_command`, `command |`.

        If `content` is given, it is decoded instead, and `source` only names it in messages.
        """
        self.source = source
        self.is_truncated = False  # Whether the header declares more samples than the file contains.
        self.is_compressed = False  # Whether the file was decoded in full with FFmpeg.
        self.gap_seconds = 0.0  # Silence inserted for gaps in a container's timestamps.
        self.damaged_packet_count = 0
        try:
            if content is None:
                content = _read_indirect_source(source, may_be_command)
            if content is None:
                with open(source, "rb") as file:
                    self._sound = self._open_sound(file, source)
            else:
                self._sound = self._open_sound(io.BytesIO(content), None)
        except OSError as error:
            raise RecrepError(f"{source}: {error.strerror or error}.") from None
        except soundfile.LibsndfileError as error:
            raise RecrepError(f"{source}: not readable as audio ({error.error_string.strip('. ')}).") from None
        except MemoryError:  # Shorten audio and the output of a command are held in memory.
            raise RecrepError(f"{source}: too large for the available memory.") from None
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        self.num_samples: int = self._sound.frames
        if self.num_samples == 0:
            self._sound.close()
            raise RecrepError(f"{source}: holds no samples.")
        if not MIN_RATE <= self.rate <= MAX_RATE:
            self._sound.close()
            raise RecrepError(f"{source}: claims a sample rate of {self.rate} Hz, outside {MIN_RATE} to {MAX_RATE}.")

    @classmethod
    def from_samples(cls, samples: FloatArray, rate: int) -> "AudioReader":
        """Wrap `samples` (num_samples, num_channels), within ±1 and at `rate` Hz, without touching the disk."""
        if not MIN_RATE <= rate <= MAX_RATE:
            raise RecrepError(f"rate must be from {MIN_RATE} to {MAX_RATE} Hz, got {rate}.")
        buffer = io.BytesIO()
        try:
            soundfile.write(buffer, samples, rate, "FLOAT", format="RF64")
        except soundfile.LibsndfileError:
            raise RecrepError(f"expected samples of shape (num_samples, num_channels), got {samples.shape}.") from None
        return cls("samples", content=buffer.getvalue())

    def _open_sound(self, file: BinaryIO, path: str | None) -> soundfile.SoundFile | Pcm16File:
        """Choose a decoder by the header of `file`. Its `path` is None if it is in memory."""
        header = file.read(_HEADER_BYTES)
        file_size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if file_size == 0:
            raise RecrepError(f"{self.source}: is empty.")
        if is_compressed(header):
            self.is_compressed = True
            decoded_file, self.gap_seconds, self.damaged_packet_count = decode_compressed(file, self.source)
            with decoded_file:
                return soundfile.SoundFile(os.dup(decoded_file.fileno()))
        is_sphere = header.startswith(b"NIST_1A")
        if is_sphere and b"embedded-shorten" in header:
            try:
                wav_content = decode_shorten(file.read())
            except ValueError as error:
                raise RecrepError(f"{self.source}: damaged SPHERE file ({error}).") from None
            return soundfile.SoundFile(io.BytesIO(wav_content))
        if header.startswith(b"RIFF") and (chunk := find_data_chunk(file, file_size)):
            self.is_truncated = chunk.is_truncated
            if path is not None and (pcm_file := Pcm16File.open(file, header, chunk)):
                return pcm_file
            file.seek(0)
            if chunk.declared_bytes == 0:  # libsndfile would read nothing, whereas Kaldi reads to the end.
                patched_file = io.BytesIO(file.read())
                patched_file.getbuffer()[chunk.offset - 4 : chunk.offset] = b"\xff" * 4
                return soundfile.SoundFile(patched_file)
        file.seek(0)
        # Opened by descriptor, because soundfile would trust a name that ends in .raw over the header.
        sound = soundfile.SoundFile(file if path is None else os.open(path, os.O_RDONLY))
        if is_sphere and (sample_count := re.search(rb"sample_count -i (\d+)", header)):
            self.is_truncated = int(sample_count[1]) > sound.frames
        if sound.frames > _MAX_SAMPLES_PER_BYTE * file_size:  # libsndfile trusts the length in a FLAC header.
            try:
                sound.seek(sound.frames - 1)
            except soundfile.LibsndfileError:
                sound.close()
                raise RecrepError(f"{self.source}: damaged or cut off: its header does not give its length.") from None
        return sound

    @property
    def duration(self) -> float:
        """The length of the recording in seconds."""
        return self.num_samples / self.rate

    def get_sample_range(self, start: float, end: float | None, channel: int) -> tuple[int, int]:
        """Convert `start` and `end`, in seconds, to a half-open range of samples, and check that `channel` exists.

        An `end` of None, or up to MAX_OVERSHOOT too late, is the end of the recording.
        """
        if channel >= self.channels:
            raise RecrepError(f"{self.source} has no channel {channel}: it has {self.channels}, counted from 0.")
        if start >= self.duration or (end is not None and end > self.duration + MAX_OVERSHOOT):
            raise RecrepError(
                f"the segment from {start:g} to {-1 if end is None else end:g} s "
                f"lies outside {self.source}, which lasts {self.duration:.3f} s."
            )
        end_sample = self.num_samples if end is None else min(int(end * self.rate + 0.5), self.num_samples)
        return int(start * self.rate + 0.5), end_sample

    def read(self, start_sample: int, end_sample: int, channel: int | None = 0) -> Samples:
        """Return the samples of `channel` from `start_sample` up to `end_sample`, on Kaldi's 16-bit scale.

        A `channel` of None is the mean of all channels, after inverting those that are in opposite phase.
        """
        block = self._read_block(start_sample, end_sample)
        if channel is not None:
            samples: Samples = block[:, channel].astype(np.float32)
        elif (self._polarities < 0).any():
            samples = (block * self._polarities).mean(1, np.float32)
        else:
            samples = block.mean(1, np.float32)
        if block.dtype == np.int16:
            return samples
        samples *= _INT16_SCALE
        if not np.isfinite(samples).all():
            raise RecrepError(f"{self.source}: holds NaN or infinite samples.")
        return samples

    def _read_block(self, start_sample: int, end_sample: int) -> NDArray[np.int16 | np.float32]:
        """Return (samples, channels): int16 from a 16-bit file, and otherwise float32 within ±1."""
        dtype = "int16" if self._sound.subtype == "PCM_16" else "float32"
        try:
            if start_sample or self._sound.tell():
                self._sound.seek(start_sample)
            block = self._sound.read(end_sample - start_sample, dtype, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise RecrepError(f"{self.source}: damaged or cut off ({error.error_string.strip('. ')}).") from None
        except MemoryError:
            raise RecrepError(f"{self.source}: too long for the available memory. Cut it with segments.") from None
        if len(block) < end_sample - start_sample:
            raise RecrepError(f"{self.source}: damaged or cut off after sample {start_sample + len(block)}.")
        return np.asarray(block)

    @cached_property
    def _polarities(self) -> Samples:
        """For each channel, -1 if it would cancel the loudest channel in a mix, and otherwise 1."""
        if self.channels == 1:
            return np.ones(1, np.float32)
        covariance = np.zeros((self.channels, self.channels))
        for start in range(0, self.num_samples, max(self.rate, self.num_samples // _POLARITY_WINDOW_COUNT)):
            window = self._read_block(start, min(start + self.rate, self.num_samples)).astype(np.float64)
            window -= window.mean(axis=0)
            covariance += window.T @ window
        stds = np.sqrt(covariance.diagonal())
        loudest = stds.argmax()
        is_inverted = covariance[loudest] < _INVERTED_CORRELATION * stds[loudest] * stds
        return np.where(is_inverted, -1, 1).astype(np.float32)

    def save_mono(self, path: Path, channel: int | None, subtype: str = "PCM_16") -> None:
        """Write `channel`, or for None the mix that `read` gives, to `path` as a WAV file of `subtype`."""
        with _report_write_errors(path), soundfile.SoundFile(path, "w", self.rate, 1, subtype, format="WAV") as sound:
            for start in range(0, self.num_samples, _BLOCK_SAMPLES):
                samples = self.read(start, min(start + _BLOCK_SAMPLES, self.num_samples), channel)
                if subtype == "FLOAT":
                    sound.write(samples / _INT16_SCALE)
                else:
                    sound.write(samples.round().clip(-_INT16_SCALE, _INT16_SCALE - 1).astype(np.int16))

    def __enter__(self) -> "AudioReader":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._sound.close()


def _read_indirect_source(source: str, may_be_command: bool) -> bytes | None:
    """Return the output of `command |` or the WAV file at `archive:offset`, or None if `source` is a plain path."""
    if may_be_command and is_pipe(source):
        return run_pipe(source)
    path, offset = split_offset(source)
    if not offset or os.path.exists(source):
        return None
    with open(path, "rb") as archive:
        archive.seek(offset)
        try:
            return read_next_wav(archive)
        except (EOFError, ValueError):
            raise RecrepError(f"{source}: no complete WAV file at this offset of the archive.") from None


@contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    """Name `path` in a write error. libsndfile hides the cause, and soundfile raises a bare AssertionError."""
    try:
        yield
    except (soundfile.LibsndfileError, AssertionError):
        raise RecrepError(f"{path}: could not be written. Is the disk full?") from None


def encode_wav(samples: FloatArray, rate: int) -> bytes:
    """Return a 16-bit WAV file of `samples`, which are within ±1 and at `rate` Hz."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, format="WAV")
    return buffer.getvalue()
