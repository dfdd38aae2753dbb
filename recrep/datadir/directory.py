"""Kaldi data directories."""

import heapq
import logging
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from sys import intern
from typing import NamedTuple

from recrep.datadir.skipped import read_skipped
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.atomic_output import check_output_complete
from recrep.io.ctm import MAX_SECONDS
from recrep.io.pipe import get_source_path
from recrep.io.table import Table, find_id_error, read_table, write_table
from recrep.io.text import split_words, write_lines
from recrep.types import StrPath

log = logging.getLogger(__name__)

# The type of each table's keys. spk2utt is omitted, since it is derived from utt2spk.
TABLE_KEY_TYPES = {
    "utt2spk": "utterance",
    "text": "utterance",
    "text_original": "utterance",  # The user's transcript, where `text` has its normalized form.
    "segments": "utterance",
    "feats.scp": "utterance",
    "utt2dur": "utterance",
    "utt2num_frames": "utterance",
    "utt2lang": "utterance",
    "utt2uniq": "utterance",
    "wav.scp": "recording",
    "reco2dur": "recording",
    "reco2source": "recording",  # The user's audio file, where wav.scp names a copy.
    "reco2annotation": "recording",  # The user's ELAN file or TextGrid.
    "reco2file_and_channel": "recording",
    "spk2gender": "speaker",
    "spk2source": "speaker",  # How the speaker was determined, such as "guessed".
    "cmvn.scp": "speaker",
}
TABLE_FILES = (*TABLE_KEY_TYPES, "spk2utt")
FEATURE_TABLES = ("feats.scp", "cmvn.scp", "utt2num_frames")
TEXT_TABLES = ("text", "text_original")
_SPARSE_TABLES = ("text_original",)  # Tables by utterance that need not list every utterance.
_KALDI_RESERVED_WORDS = {"<s>", "</s>", "#0"}

Tables = dict[str, dict[str, str]]


class Span(NamedTuple):
    """The position of an utterance in its recording."""

    recording: str
    start: float = 0.0  # Seconds.
    end: float | None = None  # Seconds; None is the end of the recording.
    channel: int | None = None  # From 0; None leaves the choice to the feature options.

    def __str__(self) -> str:
        """Format the span as a value of the table `segments`."""
        channel = "" if self.channel is None else f" {self.channel}"
        return f"{self.recording} {self.start:.10g} {self.end or -1:.10g}{channel}"


class DataDir:
    """A data directory whose tables are consistent with one another. Reading one reports all errors at once."""

    def __init__(
        self,
        path: StrPath,
        ignore: Iterable[str] = (),
        collector: ErrorCollector | None = None,
        tables_only: bool = False,
    ) -> None:
        """Read the tables in `path`, except those named in `ignore`.

        Errors are added to `collector` if it is given, and are raised otherwise. Unless `tables_only`, the recording
        of an invalid segment is opened so that the message can give its duration.
        """
        self.path = Path(path)
        if not self.path.is_dir():
            raise RecrepError(f"{path}: no such directory.")
        check_output_complete(self.path)
        if not (self.path / "utt2spk").exists():
            raise RecrepError(
                f"{self.path / 'utt2spk'}: missing. A data directory needs it, "
                "with an utterance and its speaker on each line."
            )
        errors = collector or ErrorCollector()
        ignored_names = set(ignore)
        self.tables: dict[str, Table] = {}
        for name in TABLE_KEY_TYPES:
            if name not in ignored_names and (self.path / name).exists():
                with errors.catch_error():
                    self.tables[name] = read_table(self.path / name, errors)
        if "utt2spk" not in self.tables:
            errors.raise_if_any()
        self.utt2spk = self.tables["utt2spk"]
        self.utterances = sorted(self.utt2spk)
        self._check_values(errors)
        if "segments" in self.tables:
            self.spans = self._parse_segments(errors, tables_only)
        self._check_keys(errors)
        if collector is None:
            errors.raise_if_any()

    def require_table(self, name: str, purpose: str) -> Table:
        """Return the table `name`, or raise a RecrepError that says it is needed for `purpose` ("to train")."""
        if name not in self.tables:
            raise RecrepError(f"{self.path / name}: missing, and needed {purpose}.")
        return self.tables[name]

    @cached_property
    def spans(self) -> dict[str, Span]:
        """The span of each utterance. Without `segments`, it is the whole recording with the same id."""
        return {utterance_id: Span(utterance_id) for utterance_id in self.utterances}

    def intern_ids(self) -> None:
        """Share one string for each id among all tables and directories, to save memory in a long run."""
        for name, table in self.tables.items():
            rows = [(intern(key), intern(value) if name == "utt2spk" else value) for key, value in table.items()]
            table.clear()
            table.update(rows)
        self.utterances = sorted(self.utt2spk)

    def get_span(self, utterance_id: str) -> Span:
        """Return the span of `utterance_id` without building the `spans` dictionary."""
        return self.spans[utterance_id] if "segments" in self.tables else Span(utterance_id)

    @cached_property
    def skipped_utterances(self) -> dict[str, str]:
        """The utterances that were skipped when this directory was written, each with the reason."""
        return {key: reason for key, reason in read_skipped(self.path).items() if key not in self.utt2spk}

    def get_recording_duration(self, recording_id: str) -> float | None:
        """Return the duration of `recording_id` in seconds, or None if reco2dur does not list it."""
        table = self.tables.get("reco2dur")
        if not table or recording_id not in table:
            return None
        with suppress(ValueError):
            seconds = float(table[recording_id])
            if 0 <= seconds <= MAX_SECONDS:
                return seconds
        raise RecrepError(f"{table.get_location(recording_id)}: expected seconds, as 1.5.")

    def get_utterance_duration(self, utterance_id: str) -> float:
        """Return the duration of `utterance_id` in seconds, or 0 if neither segments nor reco2dur gives its end."""
        span = self.spans[utterance_id]
        end = span.end or self.get_recording_duration(span.recording) or span.start
        return end - span.start

    def get_original_path(self, recording_id: str) -> Path | None:
        """Return the user's audio file for `recording_id`, or None if there is none or it comes from a command."""
        for name in ("reco2source", "wav.scp"):
            if name in self.tables and (source := self.tables[name].get(recording_id)):
                return get_source_path(source)
        return None

    def get_annotation_path(self, recording_id: str) -> Path | None:
        """Return the user's ELAN file or TextGrid for `recording_id`, or None if reco2annotation lists none."""
        table = self.tables.get("reco2annotation")
        return Path(table[recording_id]).absolute() if table and table.get(recording_id) else None

    def get_span_location(self, utterance_id: str) -> str:
        """Return `path:line` of the entry in segments or wav.scp that defines the audio of `utterance_id`."""
        return self.tables.get("segments", self.tables["wav.scp"]).get_location(utterance_id)

    def subset_tables(self, utterance_ids: Iterable[str], without: Container[str] = ()) -> Tables:
        """Return the tables, except those named in `without`, restricted to `utterance_ids`."""
        tables = {name: table for name, table in self.tables.items() if name not in without}
        return subset_tables(tables, {utterance_id: self.get_span(utterance_id) for utterance_id in utterance_ids})

    def _check_values(self, errors: ErrorCollector) -> None:
        if not self.utt2spk:
            errors.add_message(f"{self.utt2spk.path}: lists no utterance.")
        speaker_errors = {}
        for speaker in set(self.utt2spk.values()):
            if len(speaker.split()) != 1:
                speaker_errors[speaker] = "expected an utterance and one speaker."
            elif message := find_id_error(speaker):
                speaker_errors[speaker] = message
        if speaker_errors:
            for utterance_id, speaker in self.utt2spk.items():
                if speaker in speaker_errors:
                    errors.add_message(f"{self.utt2spk.get_location(utterance_id)}: {speaker_errors[speaker]}")
        for name in ("wav.scp", "feats.scp", "cmvn.scp"):
            for key, value in self.tables.get(name, {}).items():
                if not value:
                    errors.add_message(f"{self.tables[name].get_location(key)}: {key!r} has no path or command.")

    def _parse_segments(self, errors: ErrorCollector, tables_only: bool) -> dict[str, Span]:
        segments = self.tables["segments"]
        sources = None if tables_only else self.tables.get("wav.scp")
        describe_duration = cache(_describe_duration)
        spans = {}
        for utterance_id, value in segments.items():
            try:
                spans[utterance_id] = _parse_span(value)
            except RecrepError as error:
                source = sources.get(value.split()[0]) if sources and value else None
                hint = describe_duration(source) if source else ""
                errors.add_message(f"{segments.get_location(utterance_id)}: {error}{hint}")
        return spans

    def _check_keys(self, errors: ErrorCollector) -> None:
        utt2spk = self.utt2spk
        segments = self.tables.get("segments")
        for name, table in self.tables.items():
            is_by_utterance = TABLE_KEY_TYPES[name] == "utterance" or (name == "wav.scp" and segments is None)
            if not is_by_utterance or name in _SPARSE_TABLES or sorted(table) == self.utterances:
                continue
            hint = " A line with the id alone marks it as untranscribed." if name == "text" else ""
            for key in sorted(table.keys() - utt2spk.keys()):
                errors.add_message(f"{table.get_location(key)}: {key!r} is not in {utt2spk.path}.")
            for key in sorted(utt2spk.keys() - table.keys()):
                errors.add_message(f"{utt2spk.get_location(key)}: {key!r} is not in {table.path}.{hint}")
        wav_scp = self.tables.get("wav.scp")
        if segments is None or wav_scp is None:
            return
        for utterance_id, span in self.spans.items():
            if span.recording not in wav_scp:
                errors.add_message(
                    f"{segments.get_location(utterance_id)}: {utterance_id!r} is cut from recording "
                    f"{span.recording!r}, which {wav_scp.path} does not list."
                )


def subset_tables(tables: Mapping[str, Mapping[str, str]], spans: Mapping[str, Span]) -> Tables:
    """Restrict `tables` to the utterances in `spans`, and to their speakers and recordings."""
    keys_by_type: dict[str, Iterable[str]] = {
        "utterance": spans,
        "speaker": [tables["utt2spk"][utterance_id] for utterance_id in spans],
        "recording": [span.recording for span in spans.values()],
    }
    subsets = {}
    for name, table in tables.items():
        keys = keys_by_type[TABLE_KEY_TYPES[name]]
        subsets[name] = {key: table[key] for key in keys if key in table}
    return subsets


def _describe_duration(source: str) -> str:
    from recrep.audio.reader import AudioReader  # Slow to import, and valid tables never need it.

    with suppress(RecrepError), AudioReader(source, may_be_command=False) as audio:
        return f" Its recording lasts {audio.duration:.3f} s."
    return ""


def _parse_span(value: str) -> Span:
    try:
        recording_id, start_text, end_text, *channel_fields = value.split()
        start = float(start_text)
        end = float(end_text)
        channel = int(" ".join(channel_fields)) if channel_fields else None
    except ValueError:
        raise RecrepError("expected an utterance, a recording, then start and end in seconds (as 1.5).") from None
    if not (0 <= start < math.inf and (start < end < math.inf or end == -1)):
        raise RecrepError(
            f"a segment cannot run from {start_text} to {end_text} s. The start is from 0; the end is later, or -1."
        )
    if channel is not None and channel < 0:
        raise RecrepError(f"channels count from 0, got {channel}.")
    return Span(recording_id, start, None if end == -1 else end, channel)


def group_by_speaker(utt2spk: Mapping[str, str]) -> dict[str, list[str]]:
    """Invert `utt2spk` into the sorted utterance ids of each speaker."""
    utterances_by_speaker = defaultdict(list)
    for utterance_id in sorted(utt2spk):
        utterances_by_speaker[utt2spk[utterance_id]].append(utterance_id)
    return dict(utterances_by_speaker)


def warn_if_invalid_for_kaldi(data: DataDir) -> None:
    """Warn of what in `data` recrep accepts and passes on unchanged, but Kaldi's validator rejects."""
    for previous_id, next_id in pairwise(data.utterances):
        if data.utt2spk[previous_id] > data.utt2spk[next_id]:
            log.warning(
                "%s: %r sorts before %r, but its speaker sorts after. Kaldi needs ids such as speaker-utterance.",
                data.utt2spk.get_location(previous_id),
                previous_id,
                next_id,
            )
            break
    for utterance_id, transcript in data.tables.get("text", {}).items():
        if "<" not in transcript and "#" not in transcript:
            continue
        if reserved_words := _KALDI_RESERVED_WORDS.intersection(transcript.split()):
            location = data.tables["text"].get_location(utterance_id)
            log.warning("%s: Kaldi does not allow the word %s.", location, min(reserved_words))
            break


def write_tables(directory: Path, tables: Mapping[str, Mapping[str, str]]) -> None:
    """Write `tables` and spk2utt into `directory` as Kaldi requires: sorted, in UTF-8, with single spaces."""
    for name, table in tables.items():
        if name == "text":
            write_lines(directory / name, (" ".join([key, *split_words(table[key])]) for key in sorted(table)))
        else:
            write_table(directory / name, table)
    spk2utt = {speaker: " ".join(ids) for speaker, ids in group_by_speaker(tables["utt2spk"]).items()}
    write_table(directory / "spk2utt", spk2utt)


def merge_tables(shard_directories: Sequence[Path], directory: Path) -> None:
    """Merge the tables that `write_tables` wrote in `shard_directories` into `directory`, one line at a time.

    Shards may share speakers and recordings, but no utterance.
    """
    for name in TABLE_FILES:
        if not (shard_directories[0] / name).exists():
            continue
        with ExitStack() as stack, (directory / name).open("wb") as merged_file:
            files = [stack.enter_context((shard / name).open("rb")) for shard in shard_directories]
            lines = heapq.merge(*files)  # A space sorts before any character of a key, so lines sort as keys do.
            if name != "spk2utt":
                merged_file.writelines(line for line, _ in groupby(lines))
                continue
            for speaker, rows in groupby(map(bytes.split, lines), itemgetter(0)):
                utterance_ids = sorted(utterance_id for row in rows for utterance_id in row[1:])
                merged_file.write(b" ".join([speaker, *utterance_ids]) + b"\n")
