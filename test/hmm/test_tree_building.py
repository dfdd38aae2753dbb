"""Tree splits against exhaustive search, and the lookup of seen and unseen contexts."""

from itertools import product

import numpy as np

from recrep.hmm.state_tying import get_pdf, get_state_pdfs, is_valid_tying
from recrep.hmm.tree_building import MIN_LEAF_FRAMES, build_state_tying

NUM_PHONES = 6  # Phone 5 has no frames.


def generate_frames():
    """State 0 of phone 1 depends on whether phone 2 or 3 precedes it. Those two phones are similar."""
    rng = np.random.default_rng(0)
    triphone_states = rng.integers(0, [5, 5, 5, 3], (6000, 4)).astype(np.int32)
    left, phones, _, states = triphone_states.T
    features = rng.normal(size=(6000, 2)).astype(np.float32)
    features[:, 0] += np.array([-20, 0, 10, 11, 25])[phones]
    features[:, 1] += 3 * ((phones == 1) & (states == 0) & np.isin(left, [2, 3]))
    return features, triphone_states


def compute_log_likelihood(features, labels):
    groups = [features[labels == label] for label in np.unique(labels)]
    return sum(-0.5 * len(group) * np.log(group.var(axis=0)).sum() for group in groups)


def test_first_split_is_the_best_of_all_phone_sets():
    features, triphone_states = generate_frames()
    tying, pdfs = build_state_tying(features, triphone_states, NUM_PHONES, max_pdfs=3 * NUM_PHONES + 1)
    roots = 3 * triphone_states[:, 1] + triphone_states[:, 3]
    candidates = []
    for root, column, members in product(range(3, 15), (0, 2), product([False, True], repeat=4)):
        is_yes = (roots == root) & np.array([False, *members])[triphone_states[:, column]]
        if is_yes.any():
            candidates.append(compute_log_likelihood(features, np.where(is_yes, -1, roots)))
    np.testing.assert_allclose(compute_log_likelihood(features, pdfs), max(candidates), rtol=1e-5)
    assert get_pdf(tying, 2, 1, 0, 0) == get_pdf(tying, 3, 1, 4, 0) != get_pdf(tying, 4, 1, 0, 0)


def test_lookup_agrees_with_training_and_covers_unseen_contexts():
    features, triphone_states = generate_frames()
    tying, pdfs = build_state_tying(features, triphone_states, NUM_PHONES, max_pdfs=50)
    assert tying.num_pdfs == 50
    assert is_valid_tying(tying)
    assert [get_pdf(tying, *row) for row in triphone_states] == pdfs.tolist()
    assert np.unique(pdfs, return_counts=True)[1].min() >= MIN_LEAF_FRAMES
    triphones = np.array(list(product(range(NUM_PHONES), repeat=3)), np.int32)
    state_pdfs = get_state_pdfs(tying, triphones)
    assert np.unique(state_pdfs).tolist() == list(range(50))
    assert (state_pdfs[triphones[:, 1] == 0] == [0, 1, 2]).all()


def test_tying_with_a_cycle_is_invalid():
    tying, _ = build_state_tying(*generate_frames(), NUM_PHONES, max_pdfs=20)
    tying.nodes[0, 2] = 0
    assert not is_valid_tying(tying)
