"""Lossy audio and video containers, decoded with FFmpeg. Seeking in them is inexact, so they are decoded in full."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from recrep.errors import RecrepError

# FFmpeg also knows playlists, which would make it open other files and URLs.
_CONTAINERS = "mp3,mov,aac,ogg,matroska,avi,mpeg,mpegts,asf,amr,caf,flv"
_SIGNATURES = (b"ID3", b"OggS", b"\x1a\x45\xdf\xa3", b"\0\0\1\xba", b"\x30\x26\xb2\x75", b"#!AMR", b"caff", b"FLV\1")
_QUICKTIME_ATOMS = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_TRANSPORT_SYNC_BYTES = b"\x47" * 4
MAX_GAP_SECONDS = 3600  # In total. A corrupt timestamp could otherwise fill the disk with silence.
_JITTER_SECONDS = 0.05  # Containers round timestamps, and some give them only for whole pages of packets.
_RESTART_SECONDS = 0.5  # Timestamps that go back by more than this belong to a concatenated file.


class DecodedAudio(NamedTuple):
    """The result of `decode_compressed`."""

    file: BinaryIO  # A temporary RF64 file of float samples, which is deleted when it is closed.
    gap_seconds: float  # The silence that was inserted to keep the container's timeline.
    damaged_packet_count: int


def is_compressed(header: bytes) -> bool:
    """Return whether `header`, the first kilobyte of a file, starts one of the formats that FFmpeg is used for."""
    is_mpeg_frame = header[:1] == b"\xff" and header[1:2] >= b"\xe0"
    is_avi = header.startswith(b"RIFF") and header[8:12] == b"AVI "
    # Transport streams have a sync byte in each packet of 188 bytes, or of 192 from camcorders.
    is_transport_stream = _TRANSPORT_SYNC_BYTES in (header[0::188][:4], header[4::192][:4])
    if header.startswith((b"RIFF", b"RF64", b"NIST_1A", b"fLaC", b"FORM")):
        return is_avi
    return is_mpeg_frame or is_transport_stream or header.startswith(_SIGNATURES) or header[4:8] in _QUICKTIME_ATOMS


def decode_compressed(file: BinaryIO, source: str) -> DecodedAudio:
    """Decode the first audio stream of `file`, which messages call `source`.

    Times in the result are those that a media player shows: silence fills gaps in the timestamps, packets that cannot
    be decoded, and the time by which the audio starts after the video.
    """
    import av  # Most corpora never need it.

    with ExitStack() as cleanup:
        output = cleanup.enter_context(tempfile.TemporaryFile())
        try:
            options = {"format_whitelist": _CONTAINERS}
            with av.open(file, "r", container_options=options) as container:
                if not container.streams.audio:
                    raise RecrepError(f"{source}: has no audio stream.")
                decoder = _StreamDecoder(container, source)
                decoder.write_samples(output)
        except (av.FFmpegError, IndexError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise RecrepError(f"{source}: damaged, or not readable as audio ({cause}).") from None
        cleanup.pop_all()
    output.seek(0)
    return DecodedAudio(output, decoder.gap_seconds, decoder.damaged_packet_count)


class _StreamDecoder:
    """Decodes the first audio stream of a PyAV container onto a continuous timeline."""

    def __init__(self, container: Any, source: str) -> None:
        self.gap_seconds = 0.0
        self.damaged_packet_count = 0
        self._container = container
        self._source = source
        self._origin = _get_video_start(container)  # The timestamp of the first sample, in seconds.
        self._position = 0.0  # Seconds of output so far.
        self._follows_damage = False

    def write_samples(self, output: BinaryIO) -> None:
        """Write the stream to `output`, with the sample rate and channels of its first frame."""
        import av

        frames = self._decode_frames()
        first_frame = next(frames, None)
        if first_frame is None:
            raise ValueError("no packet can be decoded")
        rate = first_frame.sample_rate
        channel_count = first_frame.layout.nb_channels
        resampler: Any = None
        input_format = None
        with soundfile.SoundFile(
            output.fileno(), "w", rate, channel_count, "FLOAT", format="RF64", closefd=False
        ) as sound:

            def write_frame(frame: Any) -> None:
                if resampler is None:
                    return
                for interleaved in resampler.resample(frame):
                    sound.write(interleaved.to_ndarray().reshape(-1, channel_count))

            for frame in chain([first_frame], frames):
                # The format changes where files of different formats were concatenated.
                frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
                if frame_format != input_format:
                    write_frame(None)
                    resampler = av.AudioResampler("flt", first_frame.layout, rate)
                    input_format = frame_format
                gap_samples = round(self._advance_timeline(frame) * rate)
                for start in range(0, gap_samples, rate):
                    sound.write(np.zeros((min(rate, gap_samples - start), channel_count), np.float32))
                write_frame(frame)
            write_frame(None)

    def _decode_frames(self) -> Iterator[Any]:
        import av

        packet_count = 0
        for packet in self._container.demux(audio=0):
            packet_count += 1
            try:
                frames = packet.decode()
            except av.FFmpegError:
                self.damaged_packet_count += 1
                self._follows_damage = True
                if self._origin is None and packet.pts is not None:
                    self._origin = float(packet.pts * packet.time_base)
            else:
                yield from frames
        if 2 * self.damaged_packet_count > packet_count:
            raise ValueError(f"{self.damaged_packet_count} of {packet_count} packets cannot be decoded")

    def _advance_timeline(self, frame: Any) -> float:
        """Account for `frame`, and return the seconds of silence that must precede it."""
        gap = 0.0
        if frame.time is not None:
            if self._origin is None:
                self._origin = frame.time - self._position
            gap = frame.time - self._origin - self._position
            if gap < (-_RESTART_SECONDS if self._position else 0):
                self._origin = frame.time - self._position
            if gap < (0 if self._follows_damage or not self._position else _JITTER_SECONDS):
                gap = 0.0
        self._follows_damage = False
        self._position += gap + frame.samples / frame.sample_rate
        self.gap_seconds += gap
        if self.gap_seconds > MAX_GAP_SECONDS:
            raise RecrepError(f"{self._source}: damaged: its timestamps have gaps of over {MAX_GAP_SECONDS} s.")
        return gap


def _get_video_start(container: Any) -> float | None:
    """Return the timestamp of the first picture in seconds, or None if there is no video besides cover art."""
    import av

    for stream in container.streams.video:
        if stream.start_time is not None and not stream.disposition & av.stream.Disposition.attached_pic:
            return float(stream.start_time * stream.time_base)
    return None
