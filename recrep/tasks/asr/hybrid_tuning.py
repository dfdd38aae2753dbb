"""Chooses a hybrid recogniser's language model and decoding weights on dev."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from recrep.data.dataset import Dataset
from recrep.decoding.emissions import Emissions
from recrep.decoding.hmm_decoder import HmmHypothesis
from recrep.decoding.hybrid_decoder import (
    NUM_RESCORED,
    HybridDecoder,
    combine_scores,
    create_hybrid_phone_set,
    get_hmm_weights,
)
from recrep.decoding.lattice import Lattice
from recrep.decoding.settings import DecoderSettings, get_untuned_hybrid_settings
from recrep.models.gmm_storage import StoredGmm
from recrep.models.speech_model import SpeechModel
from recrep.runtime.thread_pool import map_in_threads
from recrep.tasks.asr.decoder_tuning import DecoderTuner, TunedDecoder, minimize_by_coordinates
from recrep.tasks.asr.language_models import LanguageModel, LanguageModelFactory
from recrep.tasks.asr.text_resources import Sentence

# The changes to the untuned settings that are tried. Ties go to the earlier one.
_LM_WEIGHT_FACTORS = (1.0, 0.9, 1.1, 0.8, 1.25, 0.65, 1.5, 0.5)
_BONUS_OFFSETS = (0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0)
_UNLISTED_COST_OFFSETS = (0.0, -1.0, 1.0, -2.0, 2.0, -4.0, 4.0)
_OTHER_GMM_WEIGHTS = (0.0, 0.6)
_CTC_WEIGHTS = (0.1, 0.2, 0.4)


class HybridDecoderTuner(DecoderTuner):
    """Tunes the weights on lattices, which are generated once for each n-gram and each share of the GMM."""

    def __init__(
        self,
        model: SpeechModel,
        dev: Dataset | None,
        language_models: LanguageModelFactory,
        gmm: StoredGmm,
        phones: Sequence[str],
        pseudo_sentences: Sequence[Sentence],
    ) -> None:
        """`pseudo_sentences` are the confident parts of the pseudo-labels, as further text for the n-gram."""
        self.gmm = gmm
        self.pseudo_sentences = pseudo_sentences
        super().__init__(model, dev, language_models)
        self.phone_set = create_hybrid_phone_set(phones, language_models.lexicon, self.tokenizer.unit)

    def choose_decoder(self) -> TunedDecoder:
        """Choose in turn the n-gram, the GMM's share, whether pseudo-labels extend the n-gram, and CTC's weight."""
        candidates = self.language_models.list_candidates(bool(self.references), self.phone_set)
        results = [self._tune_weights(lm, self._get_untuned_settings(lm)) for lm in candidates]
        best, lattices = min(results, key=lambda result: result[0].error_rate)
        if not self.references:
            return best
        for gmm_weight in _OTHER_GMM_WEIGHTS:
            settings = replace(best.settings, gmm_weight=gmm_weight)
            best, lattices = self._keep_better((best, lattices), self._tune_weights(best.lm, settings))
        if self.pseudo_sentences and best.lm.sentences:
            sentences = [*best.lm.sentences, *self.pseudo_sentences]
            extended = self.language_models.estimate_candidate(sentences, best.lm.over_tokens, self.phone_set)
            best, lattices = self._keep_better((best, lattices), self._tune_weights(extended, best.settings))
        return self._tune_ctc_weight(best, lattices)

    def build_decoder(self, lm: LanguageModel) -> HybridDecoder:
        """Return the decoder that searches with `lm`."""
        return HybridDecoder(*self.gmm, self.phone_set, self.tokenizer, lm.ngram, lm.over_tokens)

    def _compute_min_gain(self, error_rate: float) -> float:
        """Return the standard error of `error_rate`, in per cent. A smaller gain on dev is likely to be chance."""
        by_character = self.config.asr.dev_unit == "char"
        token_count = sum(len(" ".join(words) if by_character else words) for words in self.references)
        return math.sqrt(100 * error_rate / token_count)

    def _compress_emissions(self, emissions: Emissions) -> Emissions:
        """Keep only what the search reads, and release the padded batch that the arrays are views of."""
        assert emissions.frames is not None and emissions.inputs is not None
        fmllr_features = emissions.inputs[:, : self.gmm.model.output_dim].copy()
        return Emissions(emissions.tokens.copy(), emissions.frames.astype(np.float16), fmllr_features)

    def _keep_better(
        self, current: tuple[TunedDecoder, list[Lattice]], alternative: tuple[TunedDecoder, list[Lattice]]
    ) -> tuple[TunedDecoder, list[Lattice]]:
        gain = current[0].error_rate - alternative[0].error_rate
        return alternative if gain > self._compute_min_gain(current[0].error_rate) else current

    def _get_untuned_settings(self, lm: LanguageModel) -> DecoderSettings:
        settings = self._get_inherited_settings(lm) or get_untuned_hybrid_settings(lm.ngram is not None, lm.over_tokens)
        return self._apply_fixed_settings(replace(settings, has_lexicon=bool(self.language_models.lexicon)))

    def _tune_weights(self, lm: LanguageModel, initial: DecoderSettings) -> tuple[TunedDecoder, list[Lattice]]:
        """Search dev with `initial`, and return the best weights on those lattices, with the lattices."""
        if not self.references:
            return TunedDecoder(0.0, initial, lm), []
        decoder = self.build_decoder(lm)

        def generate_lattice(emissions: Emissions) -> Lattice:
            return decoder.generate_lattice(decoder.compute_log_likelihoods(emissions, initial.gmm_weight), initial)

        lattices = list(map_in_threads(generate_lattice, self.emissions))

        def make_settings(factor: float, bonus_offset: float, cost_offset: float) -> DecoderSettings:
            weight = round(factor * initial.weight, 2)
            bonus = initial.bonus + bonus_offset
            cost = initial.unlisted_cost + cost_offset
            return self._apply_fixed_settings(replace(initial, weight=weight, bonus=bonus, unlisted_cost=cost))

        @cache
        def compute_dev_error(*point: float) -> float:
            weights = get_hmm_weights(make_settings(*point))
            return self._compute_error_rate(decoder.hmm.find_best_words(lattice, weights) for lattice in lattices)

        axes = _LM_WEIGHT_FACTORS, _BONUS_OFFSETS, _UNLISTED_COST_OFFSETS if decoder.is_open_vocabulary else [0.0]
        min_gain = self._compute_min_gain(compute_dev_error(*(axis[0] for axis in axes)))
        point = minimize_by_coordinates(compute_dev_error, axes, min_gain)
        return TunedDecoder(compute_dev_error(*point), make_settings(*point), lm), lattices

    def _tune_ctc_weight(self, tuned: TunedDecoder, lattices: Sequence[Lattice]) -> TunedDecoder:
        """Rescore the best word sequences of `lattices` with CTC, and return `tuned` with the best weight."""
        decoder = self.build_decoder(tuned.lm)

        def score_candidates(index: int) -> list[tuple[HmmHypothesis, float]]:
            candidates = decoder.hmm.find_hypotheses(lattices[index], get_hmm_weights(tuned.settings), NUM_RESCORED)
            return list(zip(candidates, decoder.compute_ctc_scores(self.emissions[index], candidates), strict=True))

        nbest_lists = list(map_in_threads(score_candidates, range(len(lattices))))

        def compute_dev_error(ctc_weight: float) -> float:
            winners = (
                max(nbest, key=lambda pair: combine_scores(pair[0], pair[1], ctc_weight)) for nbest in nbest_lists
            )
            return self._compute_error_rate(winner.words for winner, _ in winners)

        weights = [tuned.settings.ctc_weight, *(_CTC_WEIGHTS if self.config.search.ctc_weight is None else ())]
        (ctc_weight,) = minimize_by_coordinates(compute_dev_error, [weights], self._compute_min_gain(tuned.error_rate))
        return TunedDecoder(compute_dev_error(ctc_weight), replace(tuned.settings, ctc_weight=ctc_weight), tuned.lm)
