"""Runs a tagger over a CoNLL file. torch is loaded only after the input and the output directory were accepted."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from recrep.errors import RecrepError
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, stage_output
from recrep.io.conll import CONLL_FILE, Sentence, read_conll, resolve_conll_path, write_conll
from recrep.io.vectors import WordVectors
from recrep.models.metadata import VECTORS_FILE
from recrep.tasks.inference_io import check_no_import_options, open_session
from recrep.tasks.requests import DecodingRequest
from recrep.tasks.tagger.data import Sentences

if TYPE_CHECKING:
    from recrep.tasks.tagger.model import Tagger

log = logging.getLogger(__name__)


def tag_text(request: DecodingRequest) -> dict[str, str]:
    """Write tags.conll, which is the input with the tags as a last column. Return them by their sentence's line."""
    if len(request.data_paths) != 1:
        raise RecrepError(f"{request.model_directory}: is a text tagger, and takes one file.")
    check_no_import_options(request.import_options, f"{request.model_directory} is a text tagger")
    output_path = request.output_directory / CONLL_FILE
    check_distinct_paths(resolve_conll_path(request.data_paths[0]), output_path)
    sentences = read_conll(request.data_paths[0], tagged=False)
    with stage_output(request.output_directory, ArtifactType.TAGS, (CONLL_FILE,)) as staging_directory:
        tagged_sentences = list(zip(sentences, _predict_tags(request, sentences), strict=True))
        write_conll(staging_directory / CONLL_FILE, (_append_tags(*pair) for pair in tagged_sentences))
    log.info("%s: %d sentences", output_path, len(sentences))
    return {str(sentence.line): " ".join(tags) for sentence, tags in tagged_sentences}


def _predict_tags(request: DecodingRequest, sentences: list[Sentence]) -> list[list[str]]:
    from recrep.models.batch_inference import apply_to_groups

    vocabulary = request.metadata.tagger_vocabulary
    assert vocabulary is not None
    with open_session(request.model_directory, request.ngpu, request.nj, request.launcher) as session:
        vectors = WordVectors.load(request.model_directory / VECTORS_FILE, request.metadata.input_dim)
        # Tagging is too fast to gain from several jobs, so all sentences are one group.
        groups = [Sentences(sentences, vocabulary, vectors)]
        (tags,) = apply_to_groups(_tag_groups, session.network, groups, request.launcher)
    return tags


def _tag_groups(network: Tagger, groups: Sequence[Sentences]) -> Iterator[list[list[str]]]:
    return map(network.predict_tags, groups)


def _append_tags(sentence: Sentence, tags: list[str]) -> list[list[str]]:
    return [[*row, tag] for row, tag in zip(sentence.rows, tags, strict=True)]
