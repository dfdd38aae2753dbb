"""Writes the arrays of an index one utterance at a time, so that memory does not grow with the corpus."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recrep.keyword_search.index import COSTS_FILE, WORDS_FILE
from recrep.keyword_search.transcript_scores import WORD_RECORD, TranscriptScores, compute_costs


def write_rows(path: Path, blocks: Iterable[tuple[int, NDArray[Any]]], num_rows: int) -> NDArray[Any]:
    """Write the .npy file of a matrix with `num_rows`, and return it memory-mapped.

    `blocks` yields, in any order, the index of a first row and a matrix of rows. The writes do not go through a memory
    map, where a full disk would be a bus error.
    """
    header_bytes = 0
    with path.open("wb") as file:
        for first_row, rows in blocks:
            if not header_bytes:
                header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (num_rows, rows.shape[1])}
                np.lib.format.write_array_header_1_0(file, header)
                header_bytes = file.tell()
            file.seek(header_bytes + first_row * rows.shape[1] * rows.itemsize)
            file.write(rows.tobytes())
    return np.asarray(np.load(path, mmap_mode="r"))


def write_transcript_scores(
    directory: Path, scores: TranscriptScores, first_steps: Mapping[str, int], num_steps: int, frames_per_step: int
) -> list[str]:
    """Write the costs and the words of `scores` into `directory`, and return the words by their ids.

    `first_steps` has the offset of each utterance id among the `num_steps` of the index.
    """
    word_ids: dict[str, int] = {}
    word_blocks = []

    def iterate_costs() -> Iterable[tuple[int, NDArray[Any]]]:
        for utterance_id, posteriors, words in scores.utterances:
            costs = compute_costs(posteriors, words, frames_per_step)
            first_step = first_steps[utterance_id]
            records = []
            for word in words:
                start, end = word.convert_to_steps(frames_per_step, len(costs))
                word_id = word_ids.setdefault(word.word, len(word_ids))
                records.append((word_id, first_step + start, first_step + end, word.posterior, word.is_best))
            word_blocks.append(np.array(records, WORD_RECORD))
            yield first_step, costs

    write_rows(directory / COSTS_FILE, iterate_costs(), num_steps)
    all_words = np.concatenate(word_blocks)
    np.save(directory / WORDS_FILE, all_words[np.lexsort((all_words["end"], all_words["start"]))])
    return list(word_ids)
