"""Chooses dev and test once, and finds them again after the corpus has grown or been annotated anew.

The sets are remembered as spans of audio, since utterance ids change with an annotation's times and speaker.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import msgspec

from recrep.datadir.directory import FEATURE_TABLES, TABLE_FILES, DataDir, Span
from recrep.datadir.overlap import compute_overlap_seconds, overlaps_any
from recrep.io.atomic_output import compute_file_digest, list_user_files
from recrep.io.records import Record, load_record

HELD_OUT_SETS = ("dev", "test")
HELD_OUT_FILE = ".recrep-held-out.json"

# Each set gets a twentieth of the speech, but at least three minutes: about 400 words, enough to tune a few
# weights. It never gets over a tenth, or over 20 minutes.
_FRACTION = 0.05
_MIN_SECONDS = 180.0
_MAX_FRACTION = 0.1
_MAX_SECONDS = 1200.0


class HeldOutRecording(msgspec.Struct):
    """A recording with held-out audio."""

    size: int  # Of the audio file, in bytes; 0 if it is not a file.
    digest: str
    spans: dict[str, list[Span]] = {}  # By the name of the set.
    trained_spans: list[Span] = []  # The parts that a training set has had, in any round.


class HeldOutRecord(Record):
    """The audio of dev and test."""

    recordings: dict[str, HeldOutRecording] = {}  # By recording id.

    def has_set(self, set_name: str) -> bool:
        """Return whether the set `set_name` has been chosen."""
        return any(set_name in recording.spans for recording in self.recordings.values())

    def define_set(self, set_name: str, data: DataDir, utterance_ids: Iterable[str]) -> None:
        """Make the audio of these utterances of `data` the set `set_name`."""
        for recording in self.recordings.values():
            recording.spans.pop(set_name, None)
        for span in map(data.spans.__getitem__, utterance_ids):
            if span.recording not in self.recordings:
                self.recordings[span.recording] = HeldOutRecording(*_identify_audio(data, span.recording))
            self.recordings[span.recording].spans.setdefault(set_name, []).append(span)

    def add_trained_spans(self, spans: Iterable[Span]) -> None:
        """Remember those of `spans` that lie in a recording with held-out audio, outside that audio."""
        for span in spans:
            recording = self.recordings.get(span.recording)
            if recording is None or span in recording.trained_spans:
                continue
            if not overlaps_any(span, chain(*recording.spans.values())):
                recording.trained_spans.append(span)

    def follow_recordings(self, data: DataDir) -> dict[str, HeldOutRecording]:
        """Rekey the recordings by their ids in `data`, and return further copies of them there, by id.

        A recording is found by its content, since its id changes if it is renamed or gets a namesake. One whose
        content has changed is found by its id.
        """
        sizes = {recording.size for recording in self.recordings.values()} - {0}
        ids_by_digest = defaultdict(list)
        for recording_id, source in sorted(data.tables.get("wav.scp", {}).items()):
            if os.path.isfile(source) and os.path.getsize(source) in sizes:
                ids_by_digest[compute_file_digest(Path(source))].append(recording_id)
        rekeyed: dict[str, HeldOutRecording] = {}
        copies: dict[str, HeldOutRecording] = {}
        for previous_id, recording in self.recordings.items():
            matches = ids_by_digest.get(recording.digest, [])
            current_id = matches[0] if matches and previous_id not in matches else previous_id
            if not matches and current_id in data.tables.get("wav.scp", ()):
                recording.size, recording.digest = _identify_audio(data, current_id)
            if matches or current_id not in rekeyed:
                rekeyed[current_id] = recording
            copies |= dict.fromkeys(matches, recording)
        self.recordings = rekeyed
        return {recording_id: recording for recording_id, recording in copies.items() if recording_id not in rekeyed}

    def select_utterances(self, set_name: str, data: DataDir, candidate_ids: Iterable[str]) -> list[str]:
        """Return the candidates that lie mostly in the set `set_name`, and have no audio that was ever trained on."""
        selected = []
        for utterance_id in candidate_ids:
            span = data.spans[utterance_id]
            recording = self.recordings.get(span.recording)
            if recording is None or overlaps_any(span, recording.trained_spans):
                continue
            seconds = {
                name: sum(compute_overlap_seconds(span, held_out_span) for held_out_span in spans)
                for name, spans in recording.spans.items()
            }
            is_mostly_inside = 2 * seconds.get(set_name, 0) >= data.get_utterance_duration(utterance_id)
            if is_mostly_inside and max(seconds, key=seconds.__getitem__, default=None) == set_name:
                selected.append(utterance_id)
        return selected


def load_held_out(sets_directory: Path) -> HeldOutRecord:
    """Return the record of `sets_directory`, completed from the sets in it.

    A set on disk counts if the user supplied or edited it, or if the record lacks it, as after release 0.3.0.
    """
    record_path = sets_directory / HELD_OUT_FILE
    record = load_record(record_path, HeldOutRecord) if record_path.exists() else HeldOutRecord()
    for set_name in HELD_OUT_SETS:
        data = read_existing_set(sets_directory / set_name)
        if data is not None and (is_user_supplied(data.path) or not record.has_set(set_name)):
            record.define_set(set_name, data, data.utterances)
    for set_name in ("train", "heard"):
        if (data := read_existing_set(sets_directory / set_name)) is not None:
            record.add_trained_spans(data.spans.values())
    return record


def read_existing_set(directory: Path) -> DataDir | None:
    """Return the data directory `directory` without its features, or None if there is none."""
    return DataDir(directory, FEATURE_TABLES, tables_only=True) if (directory / "utt2spk").exists() else None


def is_user_supplied(directory: Path) -> bool:
    """Return whether the user has supplied or edited a table of the data directory `directory`."""
    return not set(list_user_files(directory)).isdisjoint(TABLE_FILES)


def draw_held_out(
    data: DataDir, transcribed_ids: Collection[str], excluded_ids: set[str], untimed_seconds: Mapping[str, float]
) -> tuple[list[str], list[str]]:
    """Return two disjoint sets of `transcribed_ids`, without `excluded_ids`. A set that cannot be filled is empty.

    They are whole speakers if enough speakers are small enough, and otherwise single utterances. `untimed_seconds`
    gives each speaker's audio with long transcripts, which training would lose if the speaker were held out.
    """
    durations = {utterance_id: data.get_utterance_duration(utterance_id) for utterance_id in transcribed_ids}
    total_seconds = sum(durations.values())
    target_seconds = min(max(_FRACTION * total_seconds, _MIN_SECONDS), _MAX_FRACTION * total_seconds, _MAX_SECONDS)
    eligible_seconds = sum(durations[utterance_id] for utterance_id in durations.keys() - excluded_ids)
    target_seconds = min(target_seconds, eligible_seconds / 2)

    def iterate_groups(get_group: Callable[[str], str]) -> Iterator[list[str]]:
        groups = defaultdict(list)
        for utterance_id in durations:
            groups[get_group(utterance_id)].append(utterance_id)
        for key in sorted(groups, key=lambda key: zlib.crc32(key.encode())):  # A reproducible shuffle.
            if excluded_ids.isdisjoint(groups[key]) and untimed_seconds.get(key, 0) <= target_seconds:
                yield groups[key]

    def fill_set(groups: list[list[str]]) -> list[str]:
        """Remove groups from `groups` until they last about `target_seconds`, and return their utterances."""
        chosen: list[str] = []
        seconds = 0.0
        for group in list(groups):
            if seconds >= 0.9 * target_seconds:
                break
            group_seconds = sum(map(durations.__getitem__, group))
            if seconds + group_seconds <= 1.5 * target_seconds:
                groups.remove(group)
                chosen += group
                seconds += group_seconds
        return chosen if seconds >= 0.5 * target_seconds else []

    speakers = list(iterate_groups(data.utt2spk.__getitem__))
    dev, test = fill_set(speakers), fill_set(speakers)
    if dev and test:
        return dev, test
    utterances = list(iterate_groups(str))
    dev, test = fill_set(utterances), fill_set(utterances)
    # In a very small corpus, every utterance is longer than the target.
    return dev or (utterances.pop(0) if utterances else []), test or (utterances.pop(0) if utterances else [])


def _identify_audio(data: DataDir, recording_id: str) -> tuple[int, str]:
    """Return the size and digest of a recording's file; 0 and an empty digest if it is a command or is missing."""
    path = data.tables["wav.scp"][recording_id] if "wav.scp" in data.tables else ""
    return (os.path.getsize(path), compute_file_digest(Path(path))) if os.path.isfile(path) else (0, "")
