"""Phone posteriors from the tied states of a GMM-HMM."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from recrep.data.dataset import Dataset
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.hmm.state_tying import StateTying, get_state_pdfs
from recrep.models.adapted_dataset import AdaptedDataset
from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray

_LIKELIHOOD_SCALE = 0.3  # A GMM of spliced frames is overconfident.


def compute_phone_membership(tying: StateTying) -> FloatArray:
    """Return a matrix (num_pdfs, num_phones) that is 1 where a pdf is a state of a phone, and otherwise 0."""
    num_phones = len(tying.roots)
    triphones = np.indices((num_phones,) * 3, np.int32).reshape(3, -1).T.copy()
    membership = np.zeros((tying.num_pdfs, num_phones), np.float32)
    membership[get_state_pdfs(tying, triphones), triphones[:, 1:2]] = 1
    return membership


def compute_gmm_posteriorgrams(gmm: GmmHmm, dataset: Dataset) -> Iterator[tuple[str, FloatArray]]:
    """Yield each utterance id of `dataset` with the square roots (num_frames, num_phones) of its phone posteriors."""
    adapted = AdaptedDataset(dataset, gmm, paste_input=False)
    membership = compute_phone_membership(gmm.tying)

    def compute_posteriorgram(utterance_id: str) -> tuple[str, FloatArray]:
        log_likelihoods = gmm.compute_log_likelihoods(adapted[utterance_id])
        return utterance_id, np.sqrt(softmax(_LIKELIHOOD_SCALE * log_likelihoods, axis=1) @ membership)

    return map_in_threads(compute_posteriorgram, dataset.lengths)
