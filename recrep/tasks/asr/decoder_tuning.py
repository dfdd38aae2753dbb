"""Chooses a recogniser's language model and decoding weights on dev."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from recrep.data.dataset import Dataset
from recrep.decoding.ctc_decoder import AlignmentCache, CtcDecoder, Hypothesis, decode_greedy
from recrep.decoding.emissions import Emissions
from recrep.decoding.settings import DecoderSettings
from recrep.models.batch_inference import compute_emissions
from recrep.models.speech_model import SpeechModel
from recrep.runtime.thread_pool import map_in_threads
from recrep.scoring.wer import compute_error_rate
from recrep.tasks.asr.language_models import LanguageModel, LanguageModelFactory

log = logging.getLogger(__name__)

_MAX_DEV_FRAMES = 120_000  # Twenty minutes suffice for four weights.


class TunedDecoder(NamedTuple):
    """A language model with its best settings, and their dev error rate in per cent."""

    error_rate: float
    settings: DecoderSettings
    lm: LanguageModel

    def describe(self, has_dev: bool) -> str:
        """Return the settings for the log, and the error rate if there was a dev set to measure it on."""
        return f"{self.settings}; {self.error_rate:.2f}% errors on dev" if has_dev else str(self.settings)


class DecoderTuner(ABC):
    """Tunes the decoder of `model` on a sample of `dev`. Without `dev`, an adapted model keeps its weights."""

    def __init__(self, model: SpeechModel, dev: Dataset | None, language_models: LanguageModelFactory) -> None:
        text = language_models.text
        self.config = language_models.config
        self.tokenizer = text.tokenizer
        self.language_models = language_models
        self.references: list[Sequence[str]] = []
        self.emissions: list[Emissions] = []
        if dev is None:
            return
        transcripts = {key: words for key, words in text.transcripts["dev"].items() if words}
        for utterance_id, emissions in compute_emissions(
            model, dev, dev.sample_utterances(transcripts, _MAX_DEV_FRAMES)
        ):
            words = transcripts[utterance_id]
            self.references.append(words if language_models.lexicon else self.tokenizer.get_reference(words))
            self.emissions.append(self._compress_emissions(emissions))

    @abstractmethod
    def choose_decoder(self) -> TunedDecoder | None:
        """Return the decoder with the fewest errors on dev, or None for greedy decoding."""

    def _compress_emissions(self, emissions: Emissions) -> Emissions:
        return emissions

    def _get_inherited_settings(self, lm: LanguageModel) -> DecoderSettings | None:
        """Return the settings of the model given by --init, if there is no dev and they were tuned for such an `lm`."""
        inherited = self.language_models.inherited_settings
        if self.references or inherited is None or not inherited.has_lm or lm.ngram is None:
            return None
        return inherited if inherited.over_tokens == lm.over_tokens else None

    def _apply_fixed_settings(self, settings: DecoderSettings) -> DecoderSettings:
        """Return `settings` with the beam and the weights that the config fixes."""
        search = self.config.search
        fixed = {"weight": search.weight if settings.has_lm else 0.0, "bonus": search.bonus, "beam": search.beam}
        fixed |= (
            {"ctc_weight": search.ctc_weight} if self.config.hybrid.enabled else {"frame_weight": search.frame_weight}
        )
        return replace(settings, **{name: value for name, value in fixed.items() if value is not None})

    def _compute_error_rate(self, hypotheses: Iterable[Sequence[str]]) -> float:
        pairs = zip(self.references, hypotheses, strict=True)
        return compute_error_rate(pairs, by_character=self.config.asr.dev_unit == "char")


class CtcDecoderTuner(DecoderTuner):
    """Tunes the prefix beam search, and its rescoring with frame labels over `phones`."""

    # The values that are tried. Ties go to the earlier one.
    _LM_WEIGHTS = (0.4, 0.3, 0.5, 0.2, 0.65, 0.1, 0.8, 1.0, 1.3, 0.0)
    _BONUS_OFFSETS = (0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0)
    _UNLISTED_COSTS = (0.5, 1.0, 0.25, 0.0, 2.0, 4.0)
    _FRAME_WEIGHTS = (0.15, 0.1, 0.25, 0.05, 0.0)

    def __init__(
        self, model: SpeechModel, dev: Dataset | None, language_models: LanguageModelFactory, phones: Sequence[str]
    ) -> None:
        super().__init__(model, dev, language_models)
        self.phones = phones

    def choose_decoder(self) -> TunedDecoder | None:
        """Return the decoder with the fewest errors on dev, or None if that is greedy decoding."""
        candidates = self.language_models.list_candidates(has_dev=bool(self.references))
        best = min(map(self._tune_weights, candidates), key=lambda tuned: tuned.error_rate, default=None)
        if (
            best is None
            or self.config.search.lm != "auto"
            or self.language_models.given
            or self.language_models.lexicon
        ):
            return best
        hypotheses = (decode_greedy(emissions.tokens, self.tokenizer).words for emissions in self.emissions)
        greedy_error_rate = self._compute_error_rate(hypotheses)
        if greedy_error_rate < best.error_rate:
            log.info("search: none, as greedy decoding does better on dev, with %.2f%% errors", greedy_error_rate)
            return None
        return best

    def _tune_weights(self, lm: LanguageModel) -> TunedDecoder:
        lexicon = self.language_models.lexicon
        if inherited := self._get_inherited_settings(lm):
            return TunedDecoder(0.0, self._apply_fixed_settings(replace(inherited, has_lexicon=bool(lexicon))), lm)
        decoder = CtcDecoder(self.tokenizer, lm.ngram, lm.over_tokens, lexicon, self.phones)
        untuned = DecoderSettings(lm.ngram is not None, lm.over_tokens, bool(lexicon), beam=self.config.search.beam)
        alignment_caches: list[AlignmentCache] = [{} for _ in self.emissions]

        @cache
        def decode_dev(settings: DecoderSettings) -> list[Hypothesis]:
            def decode_utterance(index: int) -> Hypothesis:
                return decoder.decode_emissions(self.emissions[index], settings, 1, alignment_caches[index])[0]

            return list(map_in_threads(decode_utterance, range(len(self.emissions))))

        # The bonus repays the n-gram's cost of a typical word, which lets the weight and the offset be tuned apart.
        hypotheses = decode_dev(untuned)
        count = sum(len(hypothesis.tokens if lm.over_tokens else hypothesis.words) for hypothesis in hypotheses)
        total_lm_cost = -sum(hypothesis.scores[2] for hypothesis in hypotheses)
        mean_lm_cost = total_lm_cost / count if count else untuned.bonus / untuned.weight

        def make_settings(weight: float, offset: float, unlisted_cost: float, frame_weight: float) -> DecoderSettings:
            weight = self._apply_fixed_settings(replace(untuned, weight=weight)).weight
            bonus = round(offset + weight * mean_lm_cost, 2)
            settings = replace(
                untuned, weight=weight, bonus=bonus, unlisted_cost=unlisted_cost, frame_weight=frame_weight
            )
            settings = self._apply_fixed_settings(settings)
            return settings if self.phones else replace(settings, frame_weight=0.0)

        def compute_dev_error(*point: float) -> float:
            return self._compute_error_rate(hypothesis.words for hypothesis in decode_dev(make_settings(*point)))

        unlisted_costs = self._UNLISTED_COSTS if decoder.is_open_vocabulary else self._UNLISTED_COSTS[:1]
        axes = self._LM_WEIGHTS, self._BONUS_OFFSETS, unlisted_costs, self._FRAME_WEIGHTS
        point = minimize_by_coordinates(compute_dev_error, axes)
        return TunedDecoder(compute_dev_error(*point), make_settings(*point), lm)


def minimize_by_coordinates(
    compute_cost: Callable[..., float], axes: Sequence[Sequence[float]], min_gain: float = 0.0
) -> list[float]:
    """Return a point of the grid `axes` with a low `compute_cost(*point)`, by two sweeps of coordinate descent.

    The first value of each axis is its default, from which another must lower the cost by over `min_gain`.
    """
    point = [values[0] for values in axes]
    for _ in range(2):
        for axis, values in enumerate(axes):
            candidates = [[*point[:axis], value, *point[axis + 1 :]] for value in values]
            costs = [compute_cost(*candidate) for candidate in candidates]
            best_index = int(np.argmin(costs))
            point = candidates[best_index if costs[best_index] < costs[0] - min_gain else 0]
    return point
