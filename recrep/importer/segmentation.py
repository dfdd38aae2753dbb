"""Divides one recording into utterances."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recrep.audio.reader import AudioReader
from recrep.datadir.recordings import AudioDiagnostics
from recrep.errors import RecrepError
from recrep.features.segmentation import FRAMES_PER_SECOND, compute_log_energy, detect_voice_activity, split_at_pauses
from recrep.importer.media_files import is_video
from recrep.importer.transcript_entry import SpeakerSource, TranscriptEntry
from recrep.io.ctm import Segment
from recrep.io.pipe import is_valid_scp_path
from recrep.io.text import split_words
from recrep.io.tier import SegmentIndex
from recrep.types import BoolArray, FloatArray

MAX_UNTRANSCRIBED_SECONDS = 30.0  # Longer audio without a transcript is cut at its pauses.
MIN_ALIGNED_SECONDS = 120.0  # A transcript of this much audio goes to `lines`, to be aligned.
_MIN_UTTERANCE_SECONDS = 0.025  # One window of the features.
_MIN_GAP_FRAMES = 200  # A shorter gap between annotations holds their own edges rather than more speech.
_MAX_LINE_WORDS = 30


class SegmentationJob(NamedTuple):
    """The input of `segment_recording`."""

    recording_id: str
    path: Path
    entries: list[TranscriptEntry]
    channel: int | None  # None mixes the channels.
    copy_path: Path  # Where a 16-bit mono copy is written, if one is needed.


class Utterance(NamedTuple):
    """A part of a recording, with times in seconds."""

    start: float
    end: float
    text: str = ""
    speaker: str = ""  # Empty for the recording's default speaker.
    speaker_source: SpeakerSource = SpeakerSource.GUESSED


class SegmentedRecording(NamedTuple):
    """The output of `segment_recording`."""

    utterances: list[Utterance]
    lines: list[str]  # Of transcripts that are to be aligned.
    is_copied: bool
    skip_reasons: list[str]


def segment_recording(job: SegmentationJob) -> tuple[SegmentedRecording | None, AudioDiagnostics]:
    """Return the utterances of one recording, or None if it is unreadable, and the errors and notes about it."""
    diagnostics = AudioDiagnostics()
    try:
        with AudioReader(str(job.path), may_be_command=False) as audio:
            return _segment_audio(job, audio, diagnostics), diagnostics
    except RecrepError as error:
        if is_video(job.path) and str(error).endswith("has no audio stream."):
            return SegmentedRecording([], [], False, ["is a video without sound"]), diagnostics
        diagnostics.errors.add_message(str(error))
        return None, diagnostics


def iterate_waveforms(audio: AudioReader, split: bool = True) -> Iterator[tuple[float, FloatArray]]:
    """Yield the start in seconds and the samples of each utterance that an import of untranscribed `audio` gives.

    The samples are mono, on the 16-bit scale, with shape (num_samples,). Without `split`, there is one utterance.
    """
    channel = None if audio.channels > 1 else 0
    spans = [(0.0, audio.duration)]
    if split and audio.duration > MAX_UNTRANSCRIBED_SECONDS:
        log_energy = compute_log_energy(audio, channel)
        spans = _find_uncovered_speech([], log_energy, detect_voice_activity(log_energy))
    for start, end in spans:
        samples = audio.read(*audio.get_sample_range(start, end, 0), channel)
        if audio.channels > 1 or audio.is_compressed:
            samples = samples.round().clip(-32768, 32767)
        yield start, samples


def _segment_audio(job: SegmentationJob, audio: AudioReader, diagnostics: AudioDiagnostics) -> SegmentedRecording:
    channel = job.channel if audio.channels > 1 else 0
    audio.get_sample_range(0, None, channel or 0)  # Raises an error for a channel that does not exist.
    diagnostics.note_audio(job.recording_id, audio)
    if channel is None:
        diagnostics.notes["several channels, mixed down; --channel chooses one"].append(job.recording_id)
    log_energy = compute_log_energy(audio, channel)
    is_speech = detect_voice_activity(log_energy)
    if len(is_speech) and not is_speech.any():
        diagnostics.notes["silent throughout"].append(job.recording_id)
    is_copied = audio.channels > 1 or audio.is_compressed or not is_valid_scp_path(job.path)
    if is_copied:
        job.copy_path.parent.mkdir(exist_ok=True)
        audio.save_mono(job.copy_path, channel)

    annotated = _list_annotated_spans(job, audio, diagnostics)
    is_timed = any(entry.times for entry in job.entries)
    utterances = []
    lines = []
    for span in annotated:
        if _is_one_utterance(span, is_timed):
            utterances.append(span._replace(text=" ".join(split_words(span.text))))
        else:
            lines += [line for paragraph in span.text.split("\n") for line in _split_paragraph(split_words(paragraph))]
    covered = [utterance for utterance in utterances if utterance.end - utterance.start >= _MIN_UTTERANCE_SECONDS]
    utterances += [Utterance(start, end) for start, end in _find_uncovered_speech(covered, log_energy, is_speech)]
    utterances = _assign_nearest_speakers(utterances, annotated, job.entries)

    kept = []
    skip_reasons = [] if utterances else ["holds no sound"]
    for utterance in utterances:
        duration = utterance.end - utterance.start
        if duration >= _MIN_UTTERANCE_SECONDS:
            kept.append(utterance)
        else:
            skip_reasons.append(f"lasts {duration:.3f} s from {utterance.start:g} s, less than one frame")
    return SegmentedRecording(kept, lines, is_copied, skip_reasons)


def _list_annotated_spans(job: SegmentationJob, audio: AudioReader, diagnostics: AudioDiagnostics) -> list[Utterance]:
    """Return the entries in order of time. Entries without times become one span, with a line for each."""
    if not any(entry.times for entry in job.entries):
        text = "\n".join(entry.text for entry in job.entries).strip()
        return [Utterance(0, audio.duration, text)]
    spans = []
    for entry in job.entries:
        start, end = entry.times or (0, math.inf)
        try:
            if not 0 <= start <= end:
                raise RecrepError(
                    f"a segment cannot run from {start:g} to {end:g} s. Its recording lasts {audio.duration:.3f} s."
                )
            if start < end:  # A point label may lie at the very end. It is set aside in any case.
                audio.get_sample_range(start, None if end == math.inf else end, 0)
        except RecrepError as error:
            diagnostics.errors.add_message(f"{entry.location}: {error}")
            continue
        if audio.duration + 0.001 < end < math.inf:
            diagnostics.notes["end after their recording does; clipped"].append(job.recording_id)
        end = max(start, min(end, audio.duration))
        spans.append(Utterance(start, end, entry.text, entry.speaker, entry.speaker_source))
    return sorted(spans)


def _is_one_utterance(span: Utterance, is_timed: bool) -> bool:
    duration = span.end - span.start
    if span.text or is_timed:
        return duration < MIN_ALIGNED_SECONDS
    return duration <= MAX_UNTRANSCRIBED_SECONDS


def _assign_nearest_speakers(
    utterances: list[Utterance], annotated: list[Utterance], entries: Sequence[TranscriptEntry]
) -> list[Utterance]:
    """Give drafts and unannotated speech the speaker of the nearest annotation, so that no speaker is invented."""
    draft_starts = {entry.times[0] for entry in entries if entry.is_draft and entry.times}
    anchors = {
        Segment(span.start, span.end, span.speaker): span
        for span in annotated
        if span.speaker or (span.text and span.start not in draft_starts)
    }
    if not any(span.speaker for span in anchors.values()):
        return utterances
    index = SegmentIndex(anchors)
    assigned = []
    for utterance in utterances:
        if Segment(utterance.start, utterance.end, utterance.speaker) not in anchors:
            nearest = anchors[index.find_nearest((utterance.start + utterance.end) / 2)]
            utterance = utterance._replace(speaker=nearest.speaker, speaker_source=nearest.speaker_source)
        assigned.append(utterance)
    return assigned


def _find_uncovered_speech(
    utterances: list[Utterance], log_energy: FloatArray, is_speech: BoolArray
) -> list[tuple[float, float]]:
    """Return the start and end, in seconds, of the speech that `utterances` do not cover, cut at its pauses."""
    is_uncovered = np.ones(len(log_energy), bool)
    for utterance in utterances:
        first_frame = math.floor(utterance.start * FRAMES_PER_SECOND)
        is_uncovered[first_frame : math.ceil(utterance.end * FRAMES_PER_SECOND)] = False
    gaps = np.flatnonzero(np.diff(is_uncovered, prepend=False, append=False)).reshape(-1, 2).tolist()
    spans = []
    for first, last in gaps:
        if last - first >= _MIN_GAP_FRAMES:
            for start, end in split_at_pauses(log_energy[first:last], is_speech[first:last]):
                spans.append(((first + start) / FRAMES_PER_SECOND, (first + end) / FRAMES_PER_SECOND))
    return spans


def _split_paragraph(words: list[str]) -> list[str]:
    """Split a long paragraph after each sentence, and a long sentence into equal parts."""
    sentence_ends = []
    if len(words) > _MAX_LINE_WORDS:
        sentence_ends = [count for count, word in enumerate(words[:-1], 1) if word[-1] in ".?!。"]
    lines = []
    for first, last in pairwise([0, *sentence_ends, len(words)]):
        if first < last:
            part_count = math.ceil((last - first) / _MAX_LINE_WORDS)
            lines += [" ".join(part) for part in np.array_split(np.array(words[first:last], object), part_count)]
    return lines
