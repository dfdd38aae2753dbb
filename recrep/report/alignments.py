"""A spectrogram with its words and phones, and the transcripts that fit their audio worst."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from recrep.alignment.writer import PHONES_FILE, UNALIGNED_SCORE, UTTERANCES_FILE
from recrep.datadir.directory import FEATURE_TABLES, TEXT_TABLES, DataDir
from recrep.io.tsv import read_tsv
from recrep.report.clips import MAX_CLIP_SECONDS, Clip, encode_audio_url, encode_spectrogram_url, read_clip_samples

_DIRECTORY_NAME = "alignments"
_DOUBTFUL_COUNT = 8
_EXAMPLE_SECONDS = 3.0
_EXAMPLE_MARGIN_SECONDS = 0.1

Row = dict[str, str]
Label = tuple[float, float, str]  # The left edge and the width in per cent of the image, and the text.


class AlignedExample(NamedTuple):
    """The start of one utterance."""

    clip: Clip
    image_url: str
    audio_url: str
    words: list[Label]
    phones: list[Label]


class DoubtfulUtterance(NamedTuple):
    """An utterance with a low `score`, which is None if it could not be aligned."""

    utterance_id: str
    score: float | None
    words: list[str]
    worst_word: str
    audio_url: str | None


class AlignmentSummary(NamedTuple):
    """What the report shows of a run's alignments."""

    aligned_count: int
    total_count: int
    median_score: float
    example: AlignedExample | None
    doubtful: list[DoubtfulUtterance]


def describe_alignments(artifacts: Mapping[Path, str], data_directory: Path) -> AlignmentSummary | None:
    """Summarise the alignments among a run's `artifacts`, with audio from `data_directory`; None if it has none."""
    directory = next((path for path in artifacts if path.name == _DIRECTORY_NAME), None)
    if directory is None or not (directory / UTTERANCES_FILE).is_file() or not (data_directory / "utt2spk").is_file():
        return None
    rows = list(read_tsv(directory / UTTERANCES_FILE))
    aligned_rows = [row for row in rows if row["worst_word"]]
    if not aligned_rows:
        return None
    data = DataDir(data_directory, (*TEXT_TABLES, *FEATURE_TABLES))
    recording_ids = {span.recording for span in data.spans.values()}
    median_row = aligned_rows[len(aligned_rows) // 2]
    # A line that was not found has no audio to listen to.
    doubtful_rows = [row for row in rows if row["start"] and row["recording"] in recording_ids][:_DOUBTFUL_COUNT]
    clips = list(map(_choose_clip, doubtful_rows))
    samples = read_clip_samples(data, clips)
    doubtful = []
    for row, clip in zip(doubtful_rows, clips, strict=True):
        score = None if float(row["score"]) == UNALIGNED_SCORE else float(row["score"])
        audio_url = encode_audio_url(samples[clip]) if clip in samples else None
        doubtful.append(DoubtfulUtterance(row["utterance"], score, row["text"].split(), row["worst_word"], audio_url))
    example = _build_example(directory, data, median_row) if median_row["recording"] in recording_ids else None
    return AlignmentSummary(len(aligned_rows), len(rows), float(median_row["score"]), example, doubtful)


def _choose_clip(row: Row) -> Clip:
    """Return the utterance of `row`, or the part around its worst word if it is too long for a clip."""
    start = float(row["start"])
    end = float(row["end"])
    centered_start = float(row["worst_word_start"] or start) - MAX_CLIP_SECONDS / 2
    return Clip(row["recording"], max(start, min(centered_start, end - MAX_CLIP_SECONDS)), end)


def _build_example(directory: Path, data: DataDir, utterance_row: Row) -> AlignedExample | None:
    rows = [row for row in read_tsv(directory / PHONES_FILE) if row["utterance"] == utterance_row["utterance"]]
    start = max(float(rows[0]["start"]) - _EXAMPLE_MARGIN_SECONDS, float(utterance_row["start"]))
    words = [list(phone_rows) for _, phone_rows in groupby(rows, itemgetter("word_number"))]
    words = [word for word in words if float(word[-1]["end"]) <= start + _EXAMPLE_SECONDS] or words[:1]
    end = min(float(words[-1][-1]["end"]), start + MAX_CLIP_SECONDS)
    clip = Clip(utterance_row["recording"], start, end)
    samples = read_clip_samples(data, [clip]).get(clip)
    if samples is None:
        return None

    def create_label(first_row: Row, last_row: Row, column: str) -> Label:
        left = 100 * (float(first_row["start"]) - start) / (end - start)
        right = 100 * (float(last_row["end"]) - start) / (end - start)
        return left, min(right, 100) - left, first_row[column]

    word_labels = [create_label(word[0], word[-1], "word") for word in words]
    phone_labels = [create_label(row, row, "phone") for word in words for row in word]
    return AlignedExample(clip, encode_spectrogram_url(samples), encode_audio_url(samples), word_labels, phone_labels)
