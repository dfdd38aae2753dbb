"""Collects alignments, and writes them as annotations, CTM files and tables."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from recrep.alignment.inputs import AlignmentInput, LocatedLine, Utterance
from recrep.datadir.directory import TABLE_FILES, Tables, write_tables
from recrep.datadir.skipped import SKIPPED_FILE, write_skipped
from recrep.io.annotations import ANNOTATIONS_DIRECTORY, write_annotations
from recrep.io.ctm import CtmWord, Segment, write_ctm
from recrep.io.table import write_table
from recrep.io.text_normalization import NORMALIZER_FILE, write_normalizer
from recrep.io.tsv import write_tsv

if TYPE_CHECKING:
    from recrep.alignment.phone_alignment import AlignedUtterance

SCORES_FILE = "scores"
WORDS_CTM_FILE = "words.ctm"
PHONES_CTM_FILE = "phones.ctm"
PHONES_FILE = "phones.tsv"
UTTERANCES_FILE = "utterances.tsv"
UNKNOWN_WORDS_FILE = "unknown_words.tsv"
OUTPUT_FILES = (
    *TABLE_FILES,
    *(SCORES_FILE, WORDS_CTM_FILE, PHONES_CTM_FILE, PHONES_FILE, UTTERANCES_FILE, UNKNOWN_WORDS_FILE),
    *(ANNOTATIONS_DIRECTORY, SKIPPED_FILE, NORMALIZER_FILE),
)
UNALIGNED_SCORE = -100.0
_LINE_MARGIN_SECONDS = 0.12
_CONFIDENCE_SCALE = 0.1  # The usual acoustic scale of a GMM-HMM.
_PHONE_COLUMNS = [
    "recording",
    "speaker",
    "utterance",
    "word_number",
    "word",
    "phone",
    "start",
    "end",
    "duration",
    "score",
]
_UTTERANCE_COLUMNS = [
    "utterance",
    "recording",
    "speaker",
    "start",
    "end",
    "score",
    "worst_word",
    "worst_word_start",
    "text",
]


class AlignmentWriter:
    """Writes the alignments of `alignment_input` into `directory`.

    `text` and words.ctm have the normalised words. The annotations, the tables and `text_original` have the user's.

    Attributes:
        utterances: The input's utterances, and the lines that were found.
        located_lines: The lines that were found, by utterance id.
        alignments: The words and phones of the utterances.
        tables: The data directory of the lines that were found.
    """

    def __init__(self, directory: Path, alignment_input: AlignmentInput) -> None:
        self.utterances = dict(alignment_input.utterances)
        self.located_lines: dict[str, LocatedLine] = {}
        self.alignments: dict[str, AlignedUtterance] = {}
        self.tables: Tables = defaultdict(dict)
        self._directory = directory
        self._input = alignment_input

    def add_lines(self, recording_id: str, located_lines: Mapping[str, LocatedLine]) -> None:
        """Add the lines that were found in one recording, by utterance id."""
        self.located_lines.update(located_lines)
        self.utterances |= self._input.create_line_utterances(recording_id, located_lines)
        if located_lines:
            self._add_recording_tables(recording_id)

    def set_alignments(self, alignments: dict[str, AlignedUtterance]) -> None:
        """Take the words and phones of the utterances, and narrow each line to its phones and a margin."""
        self.alignments = alignments
        for utterance_id in self.located_lines:
            utterance = self.utterances[utterance_id]
            span = utterance.span
            assert span.end is not None
            if utterance_id in alignments:
                words = alignments[utterance_id].words
                start = max(span.start, round(words[0][0].start - _LINE_MARGIN_SECONDS, 2))
                end = min(span.end, round(words[-1][-1].end + _LINE_MARGIN_SECONDS, 2))
                span = span._replace(start=start, end=end)
                self.utterances[utterance_id] = utterance._replace(span=span)
            channel = "" if span.channel is None else span.channel
            self.tables["segments"][utterance_id] = f"{span.recording} {span.start:.2f} {span.end:.2f} {channel}"
            self.tables["text"][utterance_id] = " ".join(utterance.line.words)
            if utterance.line.original_words != utterance.line.words:
                self.tables["text_original"][utterance_id] = " ".join(utterance.line.original_words)
            self.tables["utt2spk"][utterance_id] = utterance.speaker_id

    def list_skipped(self) -> dict[str, str]:
        """Return the reason for each utterance and line that has no times."""
        reasons = {
            utterance_id: f"has a transcript that does not fit its audio ({utterance.line.location})"
            for utterance_id, utterance in self._input.utterances.items()
            if utterance_id not in self.alignments
        }
        for lines in self._input.lines.values():
            for utterance_id in lines.keys() - self.located_lines.keys():
                reasons[utterance_id] = f"was not found in the audio ({lines[utterance_id].location})"
        return reasons

    def write_files(self, unknown_words: Mapping[str, str]) -> None:
        """Write all files. `unknown_words` says how each word without a pronunciation of its own was aligned."""
        utterance_ids: dict[str, list[str]] = {recording_id: [] for recording_id in sorted(self._input.durations)}
        for utterance_id, utterance in sorted(self.utterances.items(), key=lambda item: item[1].span[:2]):
            utterance_ids[utterance.span.recording].append(utterance_id)
        for recording_id, keys in utterance_ids.items():
            self._write_annotations(recording_id, keys)
        words = {recording_id: self._iterate_words(keys) for recording_id, keys in utterance_ids.items()}
        write_ctm(self._directory / WORDS_CTM_FILE, words)
        phones = {recording_id: self._iterate_phones(keys) for recording_id, keys in utterance_ids.items()}
        write_ctm(self._directory / PHONES_CTM_FILE, phones)
        phone_rows = (row for keys in utterance_ids.values() for key in keys for row in self._iterate_phone_rows(key))
        write_tsv(self._directory / PHONES_FILE, _PHONE_COLUMNS, phone_rows)
        write_tsv(self._directory / UTTERANCES_FILE, _UTTERANCE_COLUMNS, self._iterate_utterance_rows())
        if unknown_words:
            word_counts = Counter(filter(unknown_words.__contains__, self._input.list_words()))
            rows = ((word, word_count, unknown_words[word]) for word, word_count in word_counts.most_common())
            write_tsv(self._directory / UNKNOWN_WORDS_FILE, ["word", "count", "treatment"], rows)
        write_skipped(self._directory, self.list_skipped())
        if self._input.lines:
            self._write_line_tables()

    def _get_score(self, utterance_id: str) -> float:
        return self.alignments[utterance_id].score if utterance_id in self.alignments else UNALIGNED_SCORE

    def _iterate_words(self, utterance_ids: list[str]) -> Iterator[CtmWord]:
        """Yield the normalised words. A recogniser's confidences are kept, and so are its times if no phones fit."""
        for utterance_id in utterance_ids:
            labels = self.utterances[utterance_id].line.words
            located_line = self.located_lines.get(utterance_id)
            ctc_words = located_line.words if located_line else None
            if utterance_id in self.alignments:
                for index, phones in enumerate(self.alignments[utterance_id].words):
                    mean_score = sum(phone.score for phone in phones) / len(phones)
                    confidence = ctc_words[index][2] if ctc_words else math.exp(_CONFIDENCE_SCALE * mean_score)
                    yield CtmWord(phones[0].start, phones[-1].end, labels[index], confidence)
            elif ctc_words:
                for label, (start, end, confidence) in zip(labels, ctc_words, strict=True):
                    yield CtmWord(start, end, label, confidence)

    def _iterate_phones(self, utterance_ids: list[str]) -> Iterator[Segment]:
        for utterance_id in filter(self.alignments.__contains__, utterance_ids):
            for phones in self.alignments[utterance_id].words:
                yield from (Segment(phone.start, phone.end, phone.label) for phone in phones)

    def _write_annotations(self, recording_id: str, utterance_ids: list[str]) -> None:
        tiers: dict[str, list[Segment]] = {"lines": []} if recording_id in self._input.lines else {}
        has_several_speakers = len({self.utterances[key].speaker_id for key in utterance_ids}) > 1
        for utterance_id in utterance_ids:
            span, speaker_id, _, line = self.utterances[utterance_id]
            if utterance_id in self.located_lines:
                assert span.end is not None
                tiers["lines"].append(Segment(span.start, span.end, " ".join(line.original_words)))
            prefix = f"{speaker_id} - " if has_several_speakers else ""
            words = zip(self._iterate_words([utterance_id]), self._input.restore_words(line), strict=False)
            tiers.setdefault(f"{prefix}words", []).extend(Segment(word.start, word.end, text) for word, text in words)
            tiers.setdefault(f"{prefix}phones", []).extend(self._iterate_phones([utterance_id]))
        if not utterance_ids:
            tiers |= {"words": [], "phones": []}
        recording = self._input.recordings[recording_id]
        write_annotations(
            self._directory / ANNOTATIONS_DIRECTORY,
            recording_id,
            tiers,
            self._input.durations[recording_id],
            recording.original_path,
            original=recording.annotation_path,
        )

    def _iterate_phone_rows(self, utterance_id: str) -> Iterator[tuple[str | float, ...]]:
        if utterance_id not in self.alignments:
            return
        span, speaker_id, _, line = self.utterances[utterance_id]
        words = zip(self._input.restore_words(line), self.alignments[utterance_id].words, strict=True)
        for word_number, (word, phones) in enumerate(words, 1):
            for start, end, label, score in phones:
                times = round(start, 3), round(end, 3), round(end, 3) - round(start, 3)
                yield span.recording, speaker_id, utterance_id, word_number, word, label, *times, score

    def _iterate_utterance_rows(self) -> Iterator[tuple[str | float, ...]]:
        """Yield a row for each utterance and line, the most doubtful first."""
        for recording_id, lines in self._input.lines.items():
            for utterance_id, line in lines.items():
                if utterance_id not in self.utterances:
                    yield utterance_id, recording_id, "", "", "", UNALIGNED_SCORE, "", "", " ".join(line.original_words)
        for utterance_id in sorted(self.utterances, key=lambda key: (self._get_score(key), key)):
            utterance = self.utterances[utterance_id]
            span = utterance.span
            assert span.end is not None
            row = utterance_id, span.recording, utterance.speaker_id, float(span.start), float(span.end)
            worst_word = self._find_worst_word(utterance_id, utterance)
            yield *row, self._get_score(utterance_id), *worst_word, " ".join(utterance.line.original_words)

    def _find_worst_word(self, utterance_id: str, utterance: Utterance) -> tuple[str, str | float]:
        """Return the word that lowers the score most, and its start."""
        if utterance_id not in self.alignments:
            return "", ""
        words = self.alignments[utterance_id].words
        totals = [sum(phone.score * (phone.end - phone.start) for phone in phones) for phones in words]
        index = totals.index(min(totals))
        return self._input.restore_words(utterance.line)[index], words[index][0].start

    def _write_line_tables(self) -> None:
        scores = {key: UNALIGNED_SCORE for lines in self._input.lines.values() for key in lines}
        for utterance_id, line in self.located_lines.items():
            scores[utterance_id] = self._get_score(utterance_id) if line.score is None else line.score
        write_table(self._directory / SCORES_FILE, {key: f"{score:.3f}" for key, score in scores.items()})
        if self.located_lines:
            write_tables(self._directory, self.tables)
        if self._input.normalizer is not None:
            write_normalizer(self._directory, self._input.normalizer)

    def _add_recording_tables(self, recording_id: str) -> None:
        recording = self._input.recordings[recording_id]
        self.tables["wav.scp"][recording_id] = recording.source
        self.tables["reco2dur"][recording_id] = f"{self._input.durations[recording_id]:.10g}"
        input_tables = self._input.data.tables if self._input.data else {}
        inherited_keys = {
            "reco2source": recording_id,
            "reco2annotation": recording_id,
            "spk2source": recording.speaker_id,
        }
        for table_name, key in inherited_keys.items():
            if key in input_tables.get(table_name, ()):
                self.tables[table_name][key] = input_tables[table_name][key]
