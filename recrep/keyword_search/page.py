"""hits.html: a page that needs no network, and plays each hit from its recording."""

import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np

from recrep.keyword_search.index import Hit, SearchIndex
from recrep.keyword_search.matches import Matches

CONTEXT_SECONDS = 1.5
_MAX_ROWS = 5000  # Shared among the queries, since browsers are slow on larger tables.
_MIN_ROWS_PER_QUERY = 10


class _Row(NamedTuple):
    hit: Hit
    audio_url: str | None
    texts: list[str]  # The recognised words before, within and after the hit.


class _Section(NamedTuple):
    query: str
    hit_count: int
    rows: list[_Row]


def write_page(path: Path, output_directory: Path, index: SearchIndex, matches: Mapping[str, Matches]) -> None:
    """Write the best `matches` of each query to `path`, with links that are valid from `output_directory`."""
    row_count = max(_MAX_ROWS // len(matches), _MIN_ROWS_PER_QUERY)
    best_words = index.words[index.words["is_best"]]
    midpoints = (best_words["start"] + best_words["end"]) // 2
    context_steps = round(CONTEXT_SECONDS / (index.record.frames_per_step * index.record.frame_shift))
    page_directory = output_directory.resolve()
    index_directory = index.directory.resolve()
    sections = []
    for query, query_matches in matches.items():
        shown = query_matches.select(slice(row_count))
        utterances = index.find_utterances(shown.starts)
        context_starts = np.maximum(shown.starts - context_steps, index.offsets[utterances])
        context_ends = np.minimum(shown.ends + context_steps, index.offsets[utterances + 1])
        boundaries = midpoints.searchsorted(np.column_stack([context_starts, shown.starts, shown.ends, context_ends]))
        rows = []
        for hit, word_indices in zip(index.iterate_hits(query, *shown), boundaries, strict=True):
            groups = np.split(best_words["word"][: word_indices[-1]], word_indices[:-1])[1:]
            texts = [" ".join(index.record.vocabulary[word_id] for word_id in group) for group in groups]
            audio_path = index.record.audio_paths.get(hit.recording)
            audio_url = _format_url(index_directory / audio_path, page_directory) if audio_path else None
            rows.append(_Row(hit, audio_url, texts))
        sections.append(_Section(query, len(query_matches.scores), rows))
    template = jinja2.Template(files(__package__).joinpath("hits.html").read_text("utf-8"), autoescape=True)
    page = template.render(sections=sections, context_seconds=CONTEXT_SECONDS, has_words=len(best_words) > 0)
    path.write_text(page, "utf-8", "replace")


def _format_url(audio_path: Path, page_directory: Path) -> str:
    """Return a relative URL, which stays valid if the page and the audio are moved or served together."""
    return quote(os.fsencode(os.path.relpath(audio_path, page_directory)))
