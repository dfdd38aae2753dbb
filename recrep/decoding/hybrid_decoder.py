"""Decoding of a hybrid recogniser: an HMM search over its tied-state scores, then rescoring with CTC."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from recrep.config.schema import TokenType
from recrep.data.phones import PhoneSet, Pronouncer
from recrep.data.tokens import BLANK, Tokenizer
from recrep.decoding.ctc_decoder import Hypothesis
from recrep.decoding.emissions import Emissions
from recrep.decoding.hmm_decoder import HmmDecoder, HmmHypothesis, HmmPruning, estimate_spelling_ngram
from recrep.decoding.lattice import HmmWeights, Lattice
from recrep.decoding.settings import DecoderSettings
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.io.arpa import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, ArpaModel
from recrep.io.lexicon import Pronunciations
from recrep.types import FloatArray

# Frames are not independent, so their scores are scaled down, as in Kaldi. The weights then have the same
# magnitude as those of the CTC decoder.
ACOUSTIC_SCALE = 0.1
NUM_RESCORED = 20
_GMM_SCALE = 0.5  # A GMM's scores span about twice the range of a network's, so this lets them share an LM weight.
_SPELLING_ORDER = 5
_MAX_RESCORED_STEPS = 3000  # The cost of a CTC score grows with the square of the length.
_DEFAULT_BEAM = DecoderSettings(False, False, False).beam


class HybridDecoder:
    """Finds words in a network's emissions. Threads can share one instance.

    Args:
        gmm: The GMM-HMM whose tied states the network predicts.
        log_priors: The log frequency (num_pdfs,) of each tied state in training.
        phone_set: The phones of `gmm`, and the pronunciations of words.
        tokenizer: The network's CTC tokens.
        lm: An n-gram over words, or with `over_tokens` over graphemes; None makes all words equally likely.
        over_tokens: Whether `lm` is over graphemes.

    Attributes:
        is_open_vocabulary: Whether a word that `lm` lacks can be spelled, which needs graphemes as the phones.
    """

    def __init__(
        self,
        gmm: GmmHmm,
        log_priors: FloatArray,
        phone_set: PhoneSet,
        tokenizer: Tokenizer,
        lm: ArpaModel | None,
        over_tokens: bool = False,
    ) -> None:
        self._gmm = gmm
        self._log_priors = log_priors
        self._tokenizer = tokenizer
        self.is_open_vocabulary = not over_tokens and can_spell_words(phone_set, tokenizer)
        if over_tokens and can_spell_words(phone_set, tokenizer):
            self.hmm = HmmDecoder(gmm.tying, gmm.self_loop_probs, {}, None, lm, phone_set.letter_ids)
            return
        reserved_words = SENTENCE_START, SENTENCE_END, UNKNOWN_WORD
        words = list(phone_set.pronouncer.lexicon)
        if not words:
            words = [
                word for word in (lm.words if lm else tokenizer.symbols[BLANK + 1 :]) if word not in reserved_words
            ]
        pronunciations = {word: phone_set.encode_word(word) for word in words}
        spelling_lm = None
        if self.is_open_vocabulary:
            spelling_lm = estimate_spelling_ngram(words, _SPELLING_ORDER, phone_set.letter_ids)
        self.hmm = HmmDecoder(gmm.tying, gmm.self_loop_probs, pronunciations, lm, spelling_lm, phone_set.letter_ids)

    def decode_emissions(self, emissions: Emissions, settings: DecoderSettings, num_best: int = 1) -> list[Hypothesis]:
        """Return between 1 and `num_best` distinct word sequences, best first."""
        lattice = self.generate_lattice(self.compute_log_likelihoods(emissions, settings.gmm_weight), settings)
        num_candidates = max(num_best, NUM_RESCORED if settings.ctc_weight else 1)
        candidates = self.hmm.find_hypotheses(lattice, get_hmm_weights(settings), num_candidates)
        ctc_scores = self.compute_ctc_scores(emissions, candidates) if num_candidates > 1 else [0.0]
        hypotheses = []
        for candidate, ctc_score in zip(candidates, ctc_scores, strict=True):
            total = combine_scores(candidate, ctc_score, settings.ctc_weight)
            scores = total, ctc_score, candidate.lm_score, candidate.acoustic_score
            hypotheses.append(Hypothesis(candidate.words, [], [], [], scores, candidate.frames, candidate.confidences))
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.scores[0])[:num_best]

    def compute_log_likelihoods(self, emissions: Emissions, gmm_weight: float) -> FloatArray:
        """Return the state scores (num_frames, num_pdfs): log posteriors minus log priors, mixed with the GMM's."""
        assert emissions.frames is not None and emissions.inputs is not None
        scores: FloatArray = emissions.frames - self._log_priors
        if gmm_weight:
            fmllr_features = np.ascontiguousarray(emissions.inputs[:, : self._gmm.output_dim])
            gmm_scores = self._gmm.compute_log_likelihoods(fmllr_features)
            scores *= 1 - gmm_weight
            scores += gmm_weight * _GMM_SCALE * gmm_scores
        return scores

    def generate_lattice(self, log_likelihoods: FloatArray, settings: DecoderSettings) -> Lattice:
        """Search the result of `compute_log_likelihoods`. Both limits of the search grow with `settings.beam`."""
        default = HmmPruning()
        ratio = settings.beam / _DEFAULT_BEAM
        # HmmDecoder scales its beams by the LM weight, which must not narrow them for a low one.
        widening = max(1.0, 0.5 / max(settings.weight, ACOUSTIC_SCALE))
        beam = (default.beam + 2 * math.log(ratio)) * widening
        pruning = HmmPruning(beam, round(default.max_active * ratio), default.lattice_beam * widening)
        return self.hmm.generate_lattice(log_likelihoods, get_hmm_weights(settings), pruning)

    def compute_ctc_scores(self, emissions: Emissions, candidates: Sequence[HmmHypothesis]) -> list[float]:
        """Return log p(tokens | audio) of each of `candidates`; zeros if one has no CTC path or they are too long."""
        num_steps = len(emissions.tokens)
        if num_steps > _MAX_RESCORED_STEPS:
            return [0.0] * len(candidates)
        targets = [self._tokenizer.encode(candidate.words) for candidate in candidates]
        log_probs = torch.from_numpy(emissions.tokens)[:, None].expand(-1, len(targets), -1)  # (S, N, V)
        tokens = torch.tensor([token for target in targets for token in target], dtype=torch.long)
        lengths = torch.tensor([len(target) for target in targets])
        step_counts = torch.full_like(lengths, num_steps)
        losses = torch.nn.functional.ctc_loss(log_probs, tokens, step_counts, lengths, BLANK, "none")
        scores = -losses.numpy()
        return scores.tolist() if np.isfinite(scores).all() else [0.0] * len(candidates)


def create_hybrid_phone_set(phones: Sequence[str], lexicon: Pronunciations, token_type: TokenType) -> PhoneSet:
    """Return the phones of a hybrid model. Only a closed vocabulary of whole words gives letters their names."""
    return PhoneSet(phones, Pronouncer(lexicon, token_type == "phone", names_letters=token_type == "word"))


def can_spell_words(phone_set: PhoneSet, tokenizer: Tokenizer) -> bool:
    """Return whether the phones are graphemes and no lexicon restricts the words."""
    return tokenizer.unit in ("char", "sentencepiece") and not phone_set.pronouncer.lexicon


def get_hmm_weights(settings: DecoderSettings) -> HmmWeights:
    """Return the weights of `settings`, relative to unscaled acoustic scores."""
    return HmmWeights(*(value / ACOUSTIC_SCALE for value in (settings.weight, settings.bonus, settings.unlisted_cost)))


def combine_scores(candidate: HmmHypothesis, ctc_score: float, ctc_weight: float) -> float:
    """Return the total score of `candidate` after rescoring, in nats."""
    return ACOUSTIC_SCALE * candidate.total_score + ctc_weight * ctc_score
