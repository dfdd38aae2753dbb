"""A recogniser's own transcripts of unlabelled audio, for it to train on."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from recrep.data.batches import NO_LABEL, Batch
from recrep.data.dataset import Dataset
from recrep.data.word_splicing import SpliceSegment, list_segments
from recrep.decoding.ctc_decoder import CtcDecoder
from recrep.decoding.hybrid_decoder import HybridDecoder, get_hmm_weights
from recrep.decoding.prefix_beam_search import ScoreWeights
from recrep.decoding.settings import DecoderSettings
from recrep.hmm.transcript_graph import NO_WORD
from recrep.models.batch_inference import compute_batch_emissions, compute_emissions, map_batches
from recrep.models.speech_model import SpeechModel
from recrep.tasks.asr.language_models import estimate_token_ngram
from recrep.training.training_set import TrainingSet
from recrep.types import IntArray

_CTC_BEAM = 12
_CTC_TOKEN_MARGIN = 6.0
_MIN_CONFIDENCE = 0.5  # A less certain word gets no frame labels, and is not added to the n-gram's text.


class PseudoAlignment(NamedTuple):
    """A hybrid model's best path for one utterance."""

    labels: IntArray  # The tied state of each frame, or NO_LABEL in an uncertain word.
    segments: list[SpliceSegment]
    confidences: list[float]  # Of each segment; 1 for a pause.

    @property
    def words(self) -> list[str]:
        """The transcript."""
        return [segment.word for segment in self.segments if segment.word]

    def list_confident_phrases(self) -> list[list[str]]:
        """Return the runs of consecutive words that are not uncertain."""
        pairs = [(one.word, value) for one, value in zip(self.segments, self.confidences, strict=True) if one.word]
        runs = groupby(pairs, key=lambda pair: pair[1] >= _MIN_CONFIDENCE)
        return [[word for word, _ in run] for is_confident, run in runs if is_confident]


def generate_ctc_targets(
    model: SpeechModel, dataset: Dataset, utterance_ids: Iterable[str], train: TrainingSet
) -> dict[str, list[int]]:
    """Return the best tokens of each utterance under an n-gram of `train`, which makes them better than greedy ones."""
    assert train.tokenizer is not None
    settings = model.config.pseudo
    sentences = [train.words[utterance_id] for utterance_id in train.usable]
    ngram = estimate_token_ngram(train.tokenizer, sentences, settings.order)
    decoder = CtcDecoder(train.tokenizer, ngram, over_tokens=True)
    weights = ScoreWeights(settings.weight, settings.bonus, 0)
    return {
        utterance_id: next(decoder.iterate_hypotheses(emissions.tokens, weights, _CTC_BEAM, _CTC_TOKEN_MARGIN)).tokens
        for utterance_id, emissions in compute_emissions(model, dataset, utterance_ids)
    }


def generate_pseudo_alignments(
    model: SpeechModel,
    dataset: Dataset,
    utterance_ids: Iterable[str],
    decoder: HybridDecoder,
    settings: DecoderSettings,
) -> dict[str, PseudoAlignment]:
    """Decode each utterance with `decoder`, and return its words, their confidences and its tied states."""

    def align_batch(network: SpeechModel, batch: Batch) -> list[tuple[str, PseudoAlignment]]:
        results = []
        for utterance_id, emissions in compute_batch_emissions(network, batch):
            scores = decoder.compute_log_likelihoods(emissions, settings.gmm_weight)
            lattice = decoder.generate_lattice(scores, settings)
            (best,) = decoder.hmm.find_hypotheses(lattice, get_hmm_weights(settings))
            labels = decoder.hmm.align_pdfs(lattice, best, scores).astype(np.int32)
            word_indices = np.full(len(labels), NO_WORD)
            for word_index, (start, end) in enumerate(best.frames):
                word_indices[start:end] = word_index
                if best.confidences[word_index] < _MIN_CONFIDENCE:
                    labels[start:end] = NO_LABEL
            segments = list_segments(utterance_id, word_indices, best.words)
            first_indices = (word_indices[segment.get_rows(len(labels)).start] for segment in segments)
            confidences = [1.0 if index == NO_WORD else best.confidences[index] for index in first_indices]
            results.append((utterance_id, PseudoAlignment(labels, segments, confidences)))
        return results

    return dict(map_batches(align_batch, model, dataset, utterance_ids))
