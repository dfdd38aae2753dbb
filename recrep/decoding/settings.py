"""The settings of the decoder that a model stores."""

import msgspec


class DecoderSettings(msgspec.Struct, frozen=True):
    """The language model, lexicon and weights of a decoder. The defaults suit CTC with an untuned word n-gram.

    Attributes:
        has_lm: Whether the model directory holds an n-gram.
        over_tokens: Whether that n-gram is over tokens and not words.
        has_lexicon: Whether the model directory holds a lexicon.
        weight: The weight of the n-gram's log-probability.
        bonus: The insertion bonus for each word of the n-gram, in nats.
        unlisted_cost: The cost of each token of a word that the n-gram lacks, in nats; for a hybrid model, of
            the whole word.
        frame_weight: The weight of the frame-label score in rescoring.
        beam: The number of prefixes that the search keeps. The limits of a hybrid model's search grow with it.
        ctc_weight: The weight of the CTC score when a hybrid model rescores.
        gmm_weight: The share of the GMM-HMM in the state scores of a hybrid model, from 0 to 1.
    """

    has_lm: bool
    over_tokens: bool
    has_lexicon: bool
    weight: float = 0.4
    bonus: float = 1.0
    unlisted_cost: float = 0.5
    frame_weight: float = 0.0
    beam: int = 24
    ctc_weight: float = 0.0
    gmm_weight: float = 0.0

    def __str__(self) -> str:
        lm_type = "token" if self.over_tokens else "word"
        parts = [f"{lm_type} n-gram with weight {self.weight:g}" if self.has_lm else "no n-gram"]
        parts.append(f"bonus {self.bonus:g}")
        if self.frame_weight:
            parts.append(f"frame labels with weight {self.frame_weight:g}")
        if self.gmm_weight:
            parts.append(f"GMM with weight {self.gmm_weight:g}")
        if self.ctc_weight:
            parts.append(f"CTC with weight {self.ctc_weight:g}")
        if self.has_lexicon:
            parts.append("lexicon")
        return ", ".join(parts)


def get_untuned_hybrid_settings(has_lm: bool, over_tokens: bool) -> DecoderSettings:
    """Return the settings of a hybrid model's decoder for an n-gram that has not been tuned on dev."""
    return DecoderSettings(
        has_lm, over_tokens, False, weight=1.1 if has_lm else 0.0, bonus=0.0, unlisted_cost=1.0, gmm_weight=0.3
    )
