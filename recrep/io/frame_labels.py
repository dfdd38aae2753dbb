"""A label for each frame, as Kaldi's ali-to-phones writes them with --per-frame or --write-lengths."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from recrep.errors import ErrorCollector, RecrepError
from recrep.io.ark import read_integer_vectors
from recrep.io.text import decode_text, enumerate_lines, read_bytes, split_words
from recrep.types import IntArray, StrPath

_MAX_FRAME_DIFFERENCE = 3  # Feature extractors differ in how they frame the ends of the audio.
_BINARY_ARCHIVE = re.compile(rb"[^\s\0]+ \0B")

LabelRuns = tuple[list[str], list[int]]  # A run-length encoding: the labels, and the frame count of each.


def read_frame_labels(path: StrPath, lengths: Mapping[str, int]) -> tuple[dict[str, IntArray], list[str]]:
    """Return the class index (frames,) of each utterance of `lengths` that `path` has, and the sorted class names.

    `lengths` gives the number of frames of each utterance.
    """
    errors = ErrorCollector()
    id_by_label: dict[str, int] = {}
    label_ids: dict[str, IntArray] = {}
    for location, utterance_id, (labels, counts) in _read_entries(path):
        if utterance_id not in lengths:
            continue
        if utterance_id in label_ids:
            errors.add_message(f"{location}: {utterance_id!r} is listed twice.")
        elif abs(sum(counts) - lengths[utterance_id]) > _MAX_FRAME_DIFFERENCE or not sum(counts):
            errors.add_message(
                f"{location}: {utterance_id!r} has {sum(counts)} labels for {lengths[utterance_id]} frames. "
                "Run ali-to-phones with --per-frame=true, on alignments at the features' frame rate."
            )
        else:
            label_ids[utterance_id] = np.repeat(
                np.array([id_by_label.setdefault(label, len(id_by_label)) for label in labels], np.int32), counts
            )
    errors.raise_if_any()
    if not label_ids:
        raise RecrepError(f"{path}: has no utterance of the training set, such as {min(lengths)!r}.")
    names = sorted(id_by_label)
    ranks = np.argsort([id_by_label[name] for name in names]).astype(np.int32)
    return {utterance_id: ranks[label_ids[utterance_id]] for utterance_id in sorted(label_ids)}, names


def _read_entries(path: StrPath) -> Iterator[tuple[str, str, LabelRuns]]:
    """Yield the location, utterance id and labels of each entry of the text or binary archive at `path`."""
    if _BINARY_ARCHIVE.match(content := read_bytes(path)):
        for utterance_id, vector in read_integer_vectors(content, path):
            yield str(path), utterance_id, (list(map(str, vector)), [1] * len(vector))
        return
    for line_number, line in enumerate_lines(decode_text(content, path)):  # A pipe cannot be read twice.
        utterance_id, *fields = line.split(maxsplit=1)
        fields = split_words("".join(fields))
        has_lengths = ";" in fields or len(fields) == 2 and fields[1].isdecimal() and fields[0] != fields[1]
        if not has_lengths:
            yield f"{path}:{line_number}", utterance_id, (fields, [1] * len(fields))
        elif len(fields) % 3 == 2 and all(re.fullmatch("[0-9]{1,9}", count) for count in fields[1::3]):
            yield f"{path}:{line_number}", utterance_id, (fields[::3], list(map(int, fields[1::3])))
        else:
            raise RecrepError(f"{path}:{line_number}: expected pairs of a phone and its frames, as `1 12 ; 5 7`.")
