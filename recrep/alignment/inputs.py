"""The recordings and transcripts that are read from a directory to be aligned. It does not load torch."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from recrep.audio.reader import AudioReader
from recrep.datadir.directory import DataDir, Span
from recrep.datadir.transcript_lines import LINES_FILE, ORIGINAL_LINES_FILE, TranscriptLine, read_transcript_lines
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.pipe import get_source_path
from recrep.io.table import read_table
from recrep.io.text import split_words
from recrep.io.text_normalization import read_normalizer

_NORMALIZATION_GROUP_SECONDS = 60.0


class RecordingInfo(NamedTuple):
    """One recording of wav.scp."""

    recording_id: str
    source: str  # The value in wav.scp.
    location: str  # For messages.
    speaker_id: str
    channel: int | None
    original_path: Path | None  # The user's audio file.
    annotation_path: Path | None  # The user's ELAN file or TextGrid.


class InputLine(NamedTuple):
    """The transcript of one utterance, or one line of a long transcript."""

    words: list[str]  # Normalised, as the model has them.
    original_words: list[str]  # As the user wrote them.
    location: str  # For messages.


class Utterance(NamedTuple):
    """A span of audio with its transcript."""

    span: Span
    speaker_id: str
    group_id: str  # The utterances of a group share their feature normalisation and their fMLLR transform.
    line: InputLine


class LocatedLine(NamedTuple):
    """A line that was found in its recording. Times are in seconds."""

    start: float
    end: float
    score: float | None = None  # That of ctc-segmentation, if a recogniser found the line.
    words: list[tuple[float, float, float]] | None = None  # The recogniser's start, end and confidence of each word.


class AlignmentInput:
    """The content of `directory`, which has wav.scp, and `lines` or the `text` of a data directory, or both.

    If it `is_imported`, messages name the user's recordings, since `directory` is temporary.

    Attributes:
        recordings: The recordings of wav.scp by id.
        utterances: The utterances that have a transcript, by id.
        lines: For each recording id, its lines in spoken order, by the utterance ids that they get.
        durations: The duration in seconds of each recording that `check_recordings` could open.
        data: The data directory, or None if `directory` has no utt2spk.
    """

    def __init__(self, directory: Path, is_imported: bool) -> None:
        if not (directory / "wav.scp").is_file():
            raise RecrepError(f"{directory / 'wav.scp'}: missing. Aligning needs the audio.")
        self.wav_scp = read_table(directory / "wav.scp")
        self.normalizer = read_normalizer(directory)
        self.data = DataDir(directory) if (directory / "utt2spk").exists() else None
        self.durations: dict[str, float] = {}
        self._is_imported = is_imported
        self.recordings = self._list_recordings()
        self.utterances = dict(self._iterate_utterances())
        self.lines = {key: self._number_lines(key, lines) for key, lines in _read_lines(directory).items()}
        for lines in self.lines.values():
            for utterance_id in lines.keys() & self.utterances.keys():  # The output of an earlier alignment.
                del self.utterances[utterance_id]
        if not (self.utterances or self.lines):
            if is_imported:
                raise RecrepError(
                    "no recording has a transcript. Expected a .txt, .lab, .eaf or .TextGrid file beside each."
                )
            raise RecrepError(
                f"{directory}: holds no transcript. Expected `text` and utt2spk, "
                f"or {LINES_FILE}, in which each line has a recording's id and some words."
            )

    def check_recordings(self, errors: ErrorCollector) -> None:
        """Fill `durations`. Utterances whose audio cannot be read are removed, and reported in `errors`."""
        utterance_ids: dict[str, list[str]] = {recording_id: [] for recording_id in self.lines}
        for utterance_id, utterance in self.utterances.items():
            utterance_ids.setdefault(utterance.span.recording, []).append(utterance_id)
        readable = {}
        for recording_id, keys in utterance_ids.items():
            if recording_id not in self.recordings:
                first_line = next(iter(self.lines[recording_id].values()))
                errors.add_message(f"{first_line.location}: {recording_id!r} is not in {self.wav_scp.path}.")
                continue
            with errors.catch_error(), AudioReader(self.recordings[recording_id].source) as audio:
                self.durations[recording_id] = audio.duration
                for key in keys:
                    span = self.utterances[key].span
                    with errors.catch_error():
                        audio.get_sample_range(span.start, span.end, span.channel or 0)
                        end = min(span.end or audio.duration, audio.duration)
                        readable[key] = self.utterances[key]._replace(span=span._replace(end=end))
        self.utterances = readable

    def list_transcripts(self) -> list[list[str]]:
        """Return the words of each utterance and line."""
        lines = [utterance.line for utterance in self.utterances.values()]
        lines += [line for recording_lines in self.lines.values() for line in recording_lines.values()]
        return [line.words for line in lines]

    def list_words(self) -> list[str]:
        """Return all word tokens of the utterances and lines."""
        return [word for words in self.list_transcripts() for word in words]

    def create_line_utterances(self, recording_id: str, located: Mapping[str, LocatedLine]) -> dict[str, Utterance]:
        """Return the `located` lines of a recording as utterances. Its speaker may change, so groups are short."""
        recording = self.recordings[recording_id]
        total_seconds = sum(line.end - line.start for line in located.values())
        num_groups = max(total_seconds // _NORMALIZATION_GROUP_SECONDS, 1)
        utterances = {}
        elapsed_seconds = 0.0
        for utterance_id, line in located.items():
            group_id = f"{recording_id}-group{int(num_groups * elapsed_seconds / total_seconds)}"
            elapsed_seconds += line.end - line.start
            span = Span(recording_id, round(line.start, 2), round(line.end, 2), recording.channel)
            transcript = self.lines[recording_id][utterance_id]
            utterances[utterance_id] = Utterance(span, recording.speaker_id, group_id, transcript)
        return utterances

    def restore_words(self, line: InputLine) -> list[str]:
        """Return, for each of `line.words`, the user's spelling where it corresponds to that word alone."""
        if self.normalizer is None:
            return line.original_words if len(line.original_words) == len(line.words) else line.words
        restored_words = []
        normal_forms = self.normalizer.normalize_words(line.original_words)
        for original_word, normal_form in zip(line.original_words, normal_forms, strict=True):
            parts = split_words(normal_form)
            restored_words += [original_word] if len(parts) == 1 else parts
        return restored_words if len(restored_words) == len(line.words) else line.words

    def _list_recordings(self) -> dict[str, RecordingInfo]:
        recordings = {}
        for recording_id, source in self.wav_scp.items():
            location = self.wav_scp.get_location(recording_id)
            path = get_source_path(source)
            recordings[recording_id] = RecordingInfo(recording_id, source, location, recording_id, None, path, None)
        if self.data is None:
            return recordings
        for utterance_id, span in self.data.spans.items():
            original_path = self.data.get_original_path(span.recording)
            recordings[span.recording] = recordings[span.recording]._replace(
                location=str(original_path) if self._is_imported else self.wav_scp.get_location(span.recording),
                speaker_id=self.data.utt2spk[utterance_id],
                channel=span.channel,
                original_path=original_path,
                annotation_path=self.data.get_annotation_path(span.recording),
            )
        return recordings

    def _iterate_utterances(self) -> Iterator[tuple[str, Utterance]]:
        if self.data is None or "text" not in self.data.tables:
            return
        text = self.data.tables["text"]
        original_text: Mapping[str, str] = self.data.tables.get("text_original") or {}
        for utterance_id in self.data.utterances:
            if words := split_words(text[utterance_id]):
                span = self.data.spans[utterance_id]
                recording = self.recordings[span.recording]
                location = recording.location if self._is_imported else text.get_location(utterance_id)
                line = InputLine(words, split_words(original_text.get(utterance_id, "")) or words, location)
                speaker_id = self.data.utt2spk[utterance_id]
                yield utterance_id, Utterance(span, speaker_id, speaker_id, line)

    def _number_lines(self, recording_id: str, lines: list[InputLine]) -> dict[str, InputLine]:
        """Return `lines` by utterance id. An id starts with the speaker, for Kaldi, and ends with the line number."""
        recording = self.recordings.get(recording_id)
        speaker_id = recording_id if recording is None else recording.speaker_id
        prefix = recording_id if speaker_id == recording_id else f"{speaker_id}-{recording_id}"
        numbered_lines = {}
        for line_number, line in enumerate(lines, 1):
            if self._is_imported and recording is not None:
                line = line._replace(location=f"{recording.location}, line {line_number} of its transcript")
            numbered_lines[f"{prefix}-{line_number:06}"] = line
        return numbered_lines


def _read_lines(directory: Path) -> dict[str, list[InputLine]]:
    if not (directory / LINES_FILE).exists():
        return {}
    original_lines: dict[str, list[TranscriptLine]] = {}
    if (directory / ORIGINAL_LINES_FILE).exists():
        original_lines = read_transcript_lines(directory, ORIGINAL_LINES_FILE)
    input_lines = {}
    for recording_id, lines in read_transcript_lines(directory).items():
        originals = original_lines.get(recording_id, lines)
        if len(originals) != len(lines):
            raise RecrepError(
                f"{directory / ORIGINAL_LINES_FILE}: has {len(originals)} lines for {recording_id!r}, but {LINES_FILE} "
                f"has {len(lines)}. Edit both alike, or delete {ORIGINAL_LINES_FILE}."
            )
        input_lines[recording_id] = [
            InputLine(line.words, original.words, line.location)
            for line, original in zip(lines, originals, strict=True)
        ]
    return input_lines
