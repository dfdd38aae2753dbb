"""Reads the audio of a data directory utterance by utterance, and collects errors and warnings about it."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from recrep.audio.reader import AudioReader, Samples
from recrep.datadir.directory import DataDir, Span
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.io.pipe import is_pipe
from recrep.io.streams import split_offset
from recrep.io.text import write_lines
from recrep.runtime.process_pool import map_in_processes, split_evenly

log = logging.getLogger(__name__)

_MAX_SERIAL_UTTERANCES = 100  # Up to this many, starting worker processes takes longer than reading the audio.
_MIN_SHARDS = 64
_MAX_SHARDS = 200  # Merging holds one file of each shard open.
_RECORDINGS_PER_SHARD = 1000
_MIN_REPORTED_GAP_SECONDS = 0.1


class Cut(NamedTuple):
    """An utterance to be read from a recording."""

    utterance_id: str
    span: Span
    location: str  # `path:line`, for messages.


class Recording(NamedTuple):
    """A wav.scp entry and the utterances in it."""

    recording_id: str
    source: str  # The wav.scp value.
    location: str  # `path:line`, for messages.
    cuts: list[Cut]


class Clip(NamedTuple):
    """The audio of one utterance."""

    utterance_id: str
    samples: Samples  # One channel, on the 16-bit scale.
    rate: int  # Hz.

    @property
    def duration(self) -> float:
        """The length in seconds."""
        return len(self.samples) / self.rate


class AudioInfo(NamedTuple):
    """The duration and sample rate of a recording."""

    seconds: float
    rate: int


class AudioDiagnostics:
    """The errors, warnings and statistics collected while reading recordings."""

    def __init__(self, parts: Iterable["AudioDiagnostics"] = ()) -> None:
        """Start empty, or with the merged contents of `parts`."""
        self.errors = ErrorCollector()
        self.notes: dict[str, list[str]] = defaultdict(list)  # Each warning, and the ids that it applies to.
        self.audio: dict[str, AudioInfo] = {}  # By recording id.
        self.rates: Counter[int] = Counter()  # The number of recordings at each sample rate.
        for part in parts:
            self.merge(part)

    def merge(self, other: "AudioDiagnostics") -> None:
        """Add the contents of `other`."""
        self.errors.messages += other.errors.messages
        self.audio |= other.audio
        self.rates += other.rates
        for note, ids in other.notes.items():
            self.notes[note] += ids

    def note_audio(self, recording_id: str, audio: AudioReader) -> None:
        """Record the duration and rate of the opened `audio`, and any repair that decoding it needed."""
        self.audio[recording_id] = AudioInfo(audio.duration, audio.rate)
        self.rates[audio.rate] += 1
        if audio.is_truncated:
            self.notes["shorter than their header claims; read as far as they go"].append(recording_id)
        if audio.damaged_packet_count:
            self.notes["have packets that cannot be decoded; replaced by silence"].append(recording_id)
        elif audio.gap_seconds >= _MIN_REPORTED_GAP_SECONDS:
            self.notes["have gaps in their timestamps; filled with silence"].append(recording_id)

    @property
    def seconds(self) -> float:
        """The total duration of the recordings."""
        return sum(info.seconds for info in self.audio.values())

    def write_notes(self, directory: Path) -> None:
        """Write the file `notes` into `directory`, with an id and a warning on each line, if there are any."""
        if self.notes:
            write_lines(directory / "notes", (f"{key} {note}" for note, ids in self.notes.items() for key in ids))

    def describe_rates(self) -> str:
        """Return the number of recordings at each rate, as `2 at 8000 Hz, 1 at 16000 Hz`."""
        return ", ".join(f"{self.rates[rate]} at {rate} Hz" for rate in sorted(self.rates))

    def log_notes(self) -> None:
        """Log each warning once, with its count and a few ids."""
        for note, ids in self.notes.items():
            log.warning("%s (%d): %s", note, len(ids), format_truncated_list(ids, 3))


class LazyRecordings(Sequence[Recording]):
    """A sequence that builds each Recording only when it is indexed or pickled, since a corpus may have millions."""

    def __init__(self, data: DataDir, recording_ids: list[str], utterance_ids: dict[str, list[str]]) -> None:
        """`utterance_ids` lists the utterances by recording. A recording that it omits is one utterance."""
        self._data = data
        self._recording_ids = recording_ids
        self._utterance_ids = utterance_ids

    def __len__(self) -> int:
        return len(self._recording_ids)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyRecordings(self._data, self._recording_ids[index], self._utterance_ids)
        recording_id = self._recording_ids[index]
        return build_recording(self._data, recording_id, self._utterance_ids.get(recording_id, [recording_id]))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def all_present(self) -> bool:
        """Return whether no file is missing or empty. This is a fast check before long work starts."""
        wav_scp = self._data.tables["wav.scp"]
        return all(is_source_present(wav_scp[recording_id]) for recording_id in self._recording_ids)


def is_source_present(source: str) -> bool:
    """Return whether the wav.scp value `source` is a command, or names a file or archive that is not empty."""
    try:
        return is_pipe(source) or os.path.getsize(source) > 0
    except OSError:
        archive_path, offset = split_offset(source)
        return offset > 0 and os.path.isfile(archive_path)


def build_recording(data: DataDir, recording_id: str, utterance_ids: Iterable[str]) -> Recording:
    """Return the recording `recording_id` of `data`, with a cut for each of `utterance_ids`."""
    wav_scp = data.tables["wav.scp"]
    cuts = [Cut(key, data.get_span(key), data.get_span_location(key)) for key in utterance_ids]
    return Recording(recording_id, wav_scp[recording_id], wav_scp.get_location(recording_id), cuts)


def list_recordings(data: DataDir) -> LazyRecordings:
    """Return the recordings of `data` that have a source and at least one utterance."""
    wav_scp = data.require_table("wav.scp", "to read the audio")
    if "segments" not in data.tables:
        return LazyRecordings(data, list(filter(wav_scp.get, data.utterances)), {})
    utterance_ids: dict[str, list[str]] = {}
    for utterance_id, span in sorted(data.spans.items()):
        utterance_ids.setdefault(span.recording, []).append(utterance_id)
    return LazyRecordings(data, list(filter(wav_scp.get, utterance_ids)), utterance_ids)


def read_clips(
    recordings: Iterable[Recording],
    diagnostics: AudioDiagnostics,
    channel: int = -1,
    open_audio: Callable[[str], AudioReader] = AudioReader,
) -> Iterator[Clip]:
    """Yield each readable utterance of `recordings`, and add errors and warnings to `diagnostics`.

    `channel` applies where a segment names none; -1 takes the first. `open_audio` opens a recording's source.
    """
    for recording in recordings:
        try:
            audio = open_audio(recording.source)
        except RecrepError as error:
            diagnostics.errors.add_message(f"{recording.location}: {error}")
            continue
        with audio:
            diagnostics.note_audio(recording.recording_id, audio)
            for cut in recording.cuts:
                try:
                    yield _read_clip(audio, cut, channel, diagnostics)
                except RecrepError as error:
                    diagnostics.errors.add_message(f"{cut.location}: {error}")


def _read_clip(audio: AudioReader, cut: Cut, channel: int, diagnostics: AudioDiagnostics) -> Clip:
    span = cut.span
    if span.channel is not None:
        channel = span.channel
    elif channel < 0:
        channel = 0
        if audio.channels > 1:
            diagnostics.notes["several channels and none chosen; took channel 0"].append(cut.utterance_id)
    start_sample, end_sample = audio.get_sample_range(span.start, span.end, channel)
    samples = audio.read(start_sample, end_sample, channel)
    if span.end is not None and span.end * audio.rate > audio.num_samples + 0.5:
        diagnostics.notes["end after their recording does; clipped"].append(cut.utterance_id)
    if not (samples[::64].any() or samples.any()):  # The strided check settles nearly all audio.
        diagnostics.notes["all samples are zero"].append(cut.utterance_id)
    return Clip(cut.utterance_id, samples, audio.rate)


def check_audio(data: DataDir, nj: int | None) -> AudioDiagnostics:
    """Read all audio of `data` on `nj` cores, and return the diagnostics."""
    shards = split_into_shards(list_recordings(data))
    job_count = nj if len(data.utterances) > _MAX_SERIAL_UTTERANCES else 1
    return AudioDiagnostics(map_in_processes(_check_shard, shards, job_count))


def _check_shard(recordings: Iterable[Recording]) -> AudioDiagnostics:
    diagnostics = AudioDiagnostics()
    for _ in read_clips(recordings, diagnostics):
        pass
    return diagnostics


def split_into_shards(recordings: Sequence[Recording]) -> list[Sequence[Recording]]:
    """Split `recordings` into consecutive shards. The job count has no part in it, so outputs do not depend on it."""
    shard_count = min(max(_MIN_SHARDS, len(recordings) // _RECORDINGS_PER_SHARD), _MAX_SHARDS)
    return split_evenly(recordings, shard_count)
