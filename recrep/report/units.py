"""Statistics and audio examples of the discovered acoustic units."""

import math
import random
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.io.ctm import Alignments, Segment, read_ctm
from recrep.report.clips import SAMPLE_RATE, Clip, encode_audio_url, encode_spectrogram_url, read_clip_samples
from recrep.types import FloatArray

_EXAMPLES_PER_UNIT = 3
_MAX_UNITS = 150
_MAX_EXAMPLE_SECONDS = 0.5
_CONTEXT_SECONDS = 0.12  # On each side of an example, because a unit alone is too short to recognise.
_CONTEXT_GAIN = 0.2
_SPECTROGRAM_SECONDS = 2.0


class UnitSummary(NamedTuple):
    """One acoustic unit."""

    label: str
    time_percent: float  # Of all labelled audio.
    segment_count: int
    median_milliseconds: int
    examples: list[tuple[str, str]]  # The location and the audio URL of each.


class Spectrogram(NamedTuple):
    """A spectrogram with the units' boundaries."""

    clip: Clip
    image_url: str
    audio_url: str
    segments: list[tuple[float, float, str]]  # The left edge and the width in per cent, and the label.


class UnitInventory(NamedTuple):
    """The report's section on units."""

    unit_count: int
    summaries: list[UnitSummary]  # Of the units that cover the most time.
    spectrogram: Spectrogram | None


def describe_units(decode_directory: Path) -> UnitInventory:
    """Summarise the units in `decode_directory`, an output of `recrep decode` with a unit model."""
    alignments = read_ctm(decode_directory / "units.ctm", may_overlap=True)
    data = DataDir(decode_directory / "posteriorgrams", TEXT_TABLES)
    occurrences: dict[str, list[Clip]] = defaultdict(list)
    for recording_id, segments in alignments.items():
        for start, end, label in segments:
            occurrences[label].append(Clip(recording_id, start, end))
    durations = {label: [clip.end - clip.start for clip in clips] for label, clips in occurrences.items()}
    total_seconds = sum(map(sum, durations.values()))
    labels = sorted(durations, key=lambda label: sum(durations[label]), reverse=True)[:_MAX_UNITS]
    rng = random.Random(0)
    examples = {label: _sample_examples(occurrences[label], median(durations[label]), rng) for label in labels}
    dense_clip = _find_dense_clip(alignments)
    samples = read_clip_samples(data, [dense_clip, *(clip for clips in examples.values() for clip in clips)])

    summaries = [
        UnitSummary(
            label,
            100 * sum(durations[label]) / total_seconds,
            len(durations[label]),
            round(1000 * median(durations[label])),
            [_encode_example(clip, samples[clip]) for clip in examples[label] if clip in samples],
        )
        for label in labels
    ]
    spectrogram = None
    if len(samples.get(dense_clip, ())) > SAMPLE_RATE / 10:
        spectrogram = _build_spectrogram(dense_clip, samples[dense_clip], alignments[dense_clip.recording_id])
    return UnitInventory(len(occurrences), summaries, spectrogram)


def _sample_examples(occurrences: list[Clip], median_seconds: float, rng: random.Random) -> list[Clip]:
    """Return a few occurrences of typical duration, with their context."""
    typical = [clip for clip in occurrences if 0.99 * median_seconds <= clip.end - clip.start <= 2 * median_seconds]
    candidates = typical or occurrences
    return [
        Clip(recording_id, max(start - _CONTEXT_SECONDS, 0), min(end, start + _MAX_EXAMPLE_SECONDS) + _CONTEXT_SECONDS)
        for recording_id, start, end in rng.sample(candidates, min(_EXAMPLES_PER_UNIT, len(candidates)))
    ]


def _encode_example(clip: Clip, samples: FloatArray) -> tuple[str, str]:
    """Return the location of `clip`, and its audio URL with the context attenuated."""
    times = np.arange(len(samples)) / SAMPLE_RATE
    unit_start = _CONTEXT_SECONDS if clip.start > 0 else 0
    unit_end = clip.end - clip.start - _CONTEXT_SECONDS
    seconds_inside = np.minimum(times - unit_start, unit_end - times)
    gains = np.interp(seconds_inside, [-0.02, 0], [_CONTEXT_GAIN, 1])
    return f"{clip.recording_id} at {clip.start:.2f} s", encode_audio_url(samples * gains)


def _find_dense_clip(alignments: Alignments) -> Clip:
    """Return the window with the most unit segments, among about 50 recordings."""
    best = -math.inf, Clip("", 0, 0)
    for recording_id, segments in list(alignments.items())[:: 1 + len(alignments) // 50]:
        starts = np.array([segment.start for segment in segments])
        counts = np.searchsorted(starts, starts + _SPECTROGRAM_SECONDS) - np.arange(len(starts))
        start = float(starts[counts.argmax()])
        end = min(start + _SPECTROGRAM_SECONDS, segments[-1].end)
        best = max(best, (counts.max(), Clip(recording_id, start, end)))
    return best[1]


def _build_spectrogram(clip: Clip, samples: FloatArray, segments: list[Segment]) -> Spectrogram:
    percent_per_second = 100 * SAMPLE_RATE / len(samples)
    boxes = []
    for segment in segments:
        start, end = max(segment.start, clip.start), min(segment.end, clip.end)
        if start < end:
            boxes.append(((start - clip.start) * percent_per_second, (end - start) * percent_per_second, segment.label))
    return Spectrogram(clip, encode_spectrogram_url(samples), encode_audio_url(samples), boxes)
