"""Runs a recogniser over a dataset: text, word times and N-best lists."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from recrep.data.batches import Batch
from recrep.data.dataset import Dataset
from recrep.data.tokens import Tokenizer
from recrep.datadir.skipped import log_skipped, write_skipped
from recrep.decoding.ctc_decoder import CtcDecoder, Hypothesis, decode_greedy
from recrep.decoding.emissions import Emissions
from recrep.decoding.hybrid_decoder import HybridDecoder, create_hybrid_phone_set
from recrep.decoding.settings import DecoderSettings
from recrep.decoding.word_timing import WordFrames, compute_word_frames
from recrep.features.store import DEFAULT_FRAME_SHIFT, get_frame_shift
from recrep.io.annotations import ANNOTATIONS_DIRECTORY, write_annotations
from recrep.io.arpa import read_arpa
from recrep.io.ctm import CtmWord, Segment, write_ctm
from recrep.io.drafts import DRAFT_TIER, WORDS_TIER
from recrep.io.lexicon import read_pronunciations
from recrep.io.table import write_table
from recrep.io.text import write_lines
from recrep.models.batch_inference import compute_batch_emissions, map_batches
from recrep.models.inference_session import InferenceSession
from recrep.models.metadata import LANGUAGE_MODEL_FILE, LEXICON_FILE
from recrep.models.speech_model import SpeechModel
from recrep.tasks.asr.decoding_options import (
    NBEST_FILE,
    NBEST_SCORES_FILE,
    TEXT_FILE,
    WORDS_CTM_FILE,
    resolve_decoder_settings,
)
from recrep.tasks.inference_io import DecodingJob, open_session
from recrep.tasks.requests import DecodingOptions
from recrep.types import StrPath

log = logging.getLogger(__name__)

Search = Callable[[Emissions], list[Hypothesis]]


class Recognition(NamedTuple):
    """The result for one utterance."""

    utterance_id: str
    hypotheses: list[Hypothesis]  # Best first.
    words: list[WordFrames]  # Of the best hypothesis.


def create_search(session: InferenceSession[SpeechModel], options: DecodingOptions) -> Search:
    """Return the function that decodes an utterance's emissions. `session` builds each decoder only once."""
    tokenizer = session.metadata.tokenizer
    assert tokenizer is not None
    settings = resolve_decoder_settings(session.model_directory, session.metadata, options)
    if settings is None:
        return partial(_search_greedily, tokenizer)
    # Weights and the beam are arguments of each search, so decoders that differ only in them are the same.
    file_versions = _get_file_version(options.lm), _get_file_version(options.lexicon)
    key = "decoder", file_versions, settings.has_lm, settings.over_tokens, settings.has_lexicon
    decoder = session.get_resource(key, partial(_build_decoder, session, options, settings))
    return partial(decoder.decode_emissions, settings=settings, num_best=options.nbest or 1)


def recognize_utterances(
    session: InferenceSession[SpeechModel], dataset: Dataset, search: Search
) -> Iterable[Recognition]:
    """Yield the result of `search` for each utterance of `dataset` that has frames, shortest first."""
    return map_batches(partial(_recognize_batch, search), session.network, dataset, dataset.lengths, session.launcher)


def write_transcripts(job: DecodingJob) -> dict[str, str]:
    """Decode `job.data` into `job.staging_directory`, and return the content of its `text`."""
    request = job.request
    with open_session(request.model_directory, request.ngpu, request.nj, request.launcher) as session:
        search = create_search(session, request.options)
        dataset = session.create_dataset(session.open_directory(job.data, job.staging_directory, request.nj))
        frame_shift = get_frame_shift(dataset.data, session.metadata.features) or DEFAULT_FRAME_SHIFT
        writes_annotations = request.annotate or job.is_imported
        text = dict.fromkeys(dataset.skipped_utterances, "")
        words: dict[str, list[CtmWord]] = {}
        drafts: dict[str, list[Segment]] = defaultdict(list)
        nbest_lists = {}
        for utterance_id, hypotheses, word_frames in recognize_utterances(session, dataset, search):
            span = dataset.data.get_span(utterance_id)
            text[utterance_id] = " ".join(hypotheses[0].words)
            recording_words = words.setdefault(span.recording, [])
            for start_frame, end_frame, word, confidence in word_frames:
                start = span.start + frame_shift * start_frame
                end = span.start + frame_shift * end_frame
                recording_words.append(CtmWord(start, end, word, confidence))
            if text[utterance_id] and writes_annotations:
                end = span.start + frame_shift * dataset.lengths[utterance_id]
                drafts[span.recording].append(Segment(span.start, end, text[utterance_id]))
            if request.options.nbest:
                nbest_lists[utterance_id] = hypotheses

    write_ctm(job.staging_directory / WORDS_CTM_FILE, words)
    if writes_annotations:
        for recording_id, recording_words in words.items():
            word_segments = [Segment(word.start, word.end, word.label) for word in recording_words]
            write_annotations(
                job.staging_directory / ANNOTATIONS_DIRECTORY,
                recording_id,
                {DRAFT_TIER: drafts[recording_id], WORDS_TIER: word_segments},
                dataset.data.get_recording_duration(recording_id),
                dataset.data.get_original_path(recording_id),
                original=dataset.data.get_annotation_path(recording_id),
            )
    if request.options.nbest:
        _write_nbest_lists(job.staging_directory, nbest_lists)
    text = job.key_results(text)
    write_table(job.staging_directory / TEXT_FILE, text)
    write_skipped(job.staging_directory, dataset.skipped_utterances)
    log_skipped(request.output_directory, dataset.skipped_utterances)
    key_type = "recordings" if job.is_imported else "utterances"
    log.info("%s: %d %s", request.output_directory / TEXT_FILE, len(text), key_type)
    return text


def _get_file_version(path: StrPath | None) -> tuple[str, int, int] | None:
    """Return a value that changes when the file at `path` is replaced or edited."""
    if not path:
        return None
    status = os.stat(path)
    return os.path.abspath(path), status.st_mtime_ns, status.st_size


def _build_decoder(
    session: InferenceSession[SpeechModel], options: DecodingOptions, settings: DecoderSettings
) -> CtcDecoder | HybridDecoder:
    tokenizer = session.metadata.tokenizer
    assert tokenizer is not None
    stored_lm_path = session.model_directory / LANGUAGE_MODEL_FILE if settings.has_lm else None
    stored_lexicon_path = session.model_directory / LEXICON_FILE if settings.has_lexicon else None
    lm_path = options.lm or stored_lm_path
    lexicon_path = options.lexicon or stored_lexicon_path
    lexicon = read_pronunciations(lexicon_path, tokenizer.unit != "phone") if lexicon_path else {}
    if options.lexicon and stored_lexicon_path:  # A word without phones keeps the model's pronunciations.
        stored_lexicon = read_pronunciations(stored_lexicon_path, True)
        lexicon = {word: pronunciations or stored_lexicon.get(word, []) for word, pronunciations in lexicon.items()}
    lm = read_arpa(lm_path) if lm_path else None
    if session.metadata.adapted_dim:
        phone_set = create_hybrid_phone_set(session.metadata.phones, lexicon, tokenizer.unit)
        return HybridDecoder(*session.get_gmm(), phone_set, tokenizer, lm, settings.over_tokens)
    return CtcDecoder(tokenizer, lm, settings.over_tokens, lexicon, session.metadata.phones)


def _search_greedily(tokenizer: Tokenizer, emissions: Emissions) -> list[Hypothesis]:
    return [decode_greedy(emissions.tokens, tokenizer)]


def _recognize_batch(search: Search, network: SpeechModel, batch: Batch) -> list[Recognition]:
    results = []
    for (utterance_id, emissions), num_frames in zip(
        compute_batch_emissions(network, batch), batch.host_lengths, strict=True
    ):
        hypotheses = search(emissions)
        words = compute_word_frames(hypotheses[0], emissions.tokens, network.total_stride, 0, num_frames)
        results.append(Recognition(utterance_id, hypotheses, list(words)))
    return results


def _write_nbest_lists(directory: Path, nbest_lists: Mapping[str, list[Hypothesis]]) -> None:
    text_lines = []
    score_lines = []
    for utterance_id in sorted(nbest_lists):
        for rank, hypothesis in enumerate(nbest_lists[utterance_id], 1):
            key = f"{utterance_id}-{rank}"
            text_lines.append(" ".join([key, *hypothesis.words]))
            score_lines.append(" ".join([key, *(f"{score:.4f}" for score in hypothesis.scores)]))
    write_lines(directory / NBEST_FILE, text_lines)
    write_lines(directory / NBEST_SCORES_FILE, score_lines)
