"""Per-speaker fMLLR with a prior, so that little speech gives a transform near the identity."""

import numpy as np

from recrep.hmm.gmm import DiagonalGmms
from recrep.hmm.state_tying import STATES_PER_PHONE
from recrep.hmm.transforms import accumulate_fmllr_stats, compute_fmllr_prior, estimate_fmllr
from recrep.types import FloatArray, IntArray

MAX_SPEAKER_FRAMES = 12_000
_PRIOR_FRAMES = 300
_SILENCE_WEIGHT = 0.05


class FmllrEstimator:
    """Estimates transforms that adapt speakers to `gmms`, whose first STATES_PER_PHONE pdfs are silence."""

    def __init__(self, gmms: DiagonalGmms) -> None:
        self.gmms = gmms
        self.pdf_weights = np.ones(len(gmms.offsets) - 1, np.float32)
        self.pdf_weights[:STATES_PER_PHONE] = _SILENCE_WEIGHT
        self.prior = compute_fmllr_prior(gmms, self.pdf_weights, _PRIOR_FRAMES)

    def update_transform(self, features: FloatArray, transform: FloatArray, pdfs: IntArray | None = None) -> FloatArray:
        """Return `transform` after one EM step on at most MAX_SPEAKER_FRAMES evenly spaced frames.

        `features` (T, D) are not yet adapted. Without their aligned `pdfs` (T,), the step uses frame posteriors.
        """
        step = 1 + len(features) // MAX_SPEAKER_FRAMES
        sampled_pdfs = None if pdfs is None else pdfs[::step].copy()
        stats = accumulate_fmllr_stats(self.gmms, self.pdf_weights, features[::step], transform, sampled_pdfs)
        return estimate_fmllr([stats, self.prior], transform)
