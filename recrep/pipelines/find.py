"""`recrep find`: the times at which written words or spoken examples occur in a corpus."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recrep.datadir.skipped import SKIPPED_FILE, log_skipped, write_skipped
from recrep.errors import RecrepError, format_truncated_list
from recrep.importer.options import ImportOptions, is_data_directory, list_data_paths
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, check_output_directory, stage_output
from recrep.io.tsv import write_tsv
from recrep.keyword_search.index import INDEX_DIRECTORY, Hit, SearchIndex, open_index
from recrep.keyword_search.index_key import compute_index_key
from recrep.keyword_search.matches import Matches
from recrep.keyword_search.page import write_page
from recrep.keyword_search.queries import list_written_queries, read_example
from recrep.keyword_search.text_search import TextSearch
from recrep.tasks.inference_io import check_audio_input, check_device_options, open_session
from recrep.tasks.registry import open_model_directory
from recrep.types import StrPath

if TYPE_CHECKING:
    from recrep.models.inference_session import InferenceSession

log = logging.getLogger(__name__)

HITS_FILE = "hits.tsv"
PAGE_FILE = "hits.html"


def find_keywords(
    model: StrPath,
    data: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    query: str | Sequence[str] = (),
    queries: StrPath | None = None,
    example: StrPath | Sequence[StrPath] = (),
    max_hits: int | None = None,
    from_audio: bool = False,
    tier: str | Sequence[str] = (),
    channel: int | None = None,
    encoding: str = "utf-8",
    normalize: bool = True,
    ngpu: int | None = None,
    nj: int | None = None,
) -> list[Hit]:
    """Write `out/hits.tsv` and `out/hits.html`, and return the hits: query by query, and the best first.

    `query` is one or several written words or phrases, and `queries` a text file with one on each line; both need a
    recogniser. `example` is instead one or several audio files, each of one word or phrase. `max_hits` limits the hits
    of each query. `data` and the other options are those of `decode_data`.

    The acoustic scores of `data` are kept in `out/index`, and reused until the model or the data changes.
    """
    model_directory = Path(model)
    output_directory = Path(out)
    data_paths = list_data_paths(data)
    import_options = ImportOptions(tier, channel, encoding, normalize)
    check_device_options(ngpu, nj)
    if max_hits is not None and max_hits < 1:
        raise RecrepError(f"--max-hits must be at least 1; got {max_hits}.")
    written_queries = list_written_queries([query] if isinstance(query, str) else query, queries, encoding)
    example_paths = [example] if isinstance(example, str | os.PathLike) else example
    if bool(written_queries) == bool(example_paths):
        raise RecrepError("expected either written queries (--query WORD, --queries FILE) or --example AUDIO.")
    examples = {os.fsencode(path).decode(errors="replace"): read_example(path) for path in example_paths}
    check_output_directory(out)
    task, metadata = open_model_directory(model_directory)
    if not task.reads_audio:
        raise RecrepError(f"{model_directory}: is {task.description}, and takes no audio.")
    if written_queries:
        task.check_written_queries(model_directory)
    elif metadata.features.options is None:
        raise RecrepError(f"{model_directory}: --example needs a model that computes its features from audio.")
    # With a data directory, the encoding is only that of the file of queries.
    is_queries_encoding = queries is not None and is_data_directory(data_paths)
    check_audio_input(data_paths, ImportOptions(tier, channel, "utf-8" if is_queries_encoding else encoding, normalize))
    for path in (model_directory, *data_paths):
        check_distinct_paths(path, out)
    if is_queries_encoding:
        import_options = ImportOptions()

    index_directory = output_directory / INDEX_DIRECTORY
    output_files = HITS_FILE, PAGE_FILE, SKIPPED_FILE
    with (
        stage_output(output_directory, ArtifactType.HITS, output_files, parts=(INDEX_DIRECTORY,)) as staging_directory,
        ExitStack() as stack,
    ):

        @cache
        def get_session() -> "InferenceSession[Any]":
            return stack.enter_context(open_session(model_directory, ngpu, nj))

        key = compute_index_key(model_directory, data_paths, import_options, from_audio)
        index = open_index(index_directory, key)
        if index is None:
            from recrep.pipelines.keyword_index import build_index

            log.info("indexing into %s; further queries will reuse it", index_directory)
            index = build_index(task, get_session(), data_paths, index_directory, key, import_options, from_audio, nj)
        if examples:
            from recrep.pipelines.keyword_index import search_examples

            matches = search_examples(task, get_session(), index, examples)
        else:
            matches = _search_written_queries(index, written_queries)
        matches = {name: query_matches.select(slice(max_hits)) for name, query_matches in matches.items()}
        hits = [hit for name, query_matches in matches.items() for hit in index.iterate_hits(name, *query_matches)]
        write_tsv(staging_directory / HITS_FILE, Hit._fields, hits)
        write_page(staging_directory / PAGE_FILE, output_directory, index, matches)
        write_skipped(staging_directory, index.record.skipped_utterances)
    log_skipped(output_directory, index.record.skipped_utterances)
    log.info("%s: %d hits; %s plays them", output_directory / HITS_FILE, len(hits), output_directory / PAGE_FILE)
    return hits


def _search_written_queries(index: SearchIndex, queries: list[str]) -> dict[str, Matches]:
    """Return the matches of those `queries` that the model can spell. It is an error if there is none."""
    search = TextSearch(index)
    results = {query: search.find_matches(query) for query in queries}
    matches = {query: query_matches for query, query_matches in results.items() if query_matches is not None}
    if len(matches) < len(queries):
        assert index.record.alphabet is not None
        names = format_truncated_list([repr(query) for query in queries if query not in matches])
        symbols = format_truncated_list(index.record.alphabet.symbols, 100)
        message = f"{names} cannot be written with the model's symbols, which are {symbols}."
        if not matches:
            raise RecrepError(message)
        log.warning("%s", message)
    return matches
