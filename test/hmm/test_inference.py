import itertools

import numpy as np
import pytest

from recrep.hmm.inference import Transitions, run_forward_backward, run_viterbi


def draw_weights(rng, states, units):
    """Not normalised, as under variational Bayes."""
    return Transitions(*(np.log(rng.uniform(0.05, 0.9, shape)) for shape in (units, (states, units), (states, units))))


def enumerate_paths(scores, weights):
    """Yield each path's states, log weight and transition counts."""
    frames, states, units = scores.shape
    for forward_steps in itertools.product([False, True], repeat=frames - 1):
        depth = np.cumsum([0, *forward_steps])
        for unit_sequence in itertools.product(range(units), repeat=depth[-1] // states + 1):
            path = [(d % states, unit_sequence[d // states]) for d in depth]
            counts = Transitions(*map(np.zeros_like, weights))
            np.add.at(counts.initial, list(unit_sequence), 1)
            for state, is_forward in zip(path, forward_steps, strict=False):
                (counts.forward if is_forward else counts.self_loop)[state] += 1
            weight = sum((n * w).sum() for n, w in zip(counts, weights, strict=True))
            yield path, weight + sum(float(scores[t][state]) for t, state in enumerate(path)), counts


SHAPES = [(1, 3, 2), (2, 3, 2), (8, 3, 3), (7, 2, 3), (5, 1, 3), (6, 3, 1)]


@pytest.mark.parametrize("std", [1, 40])
@pytest.mark.parametrize("shape", SHAPES)
def test_forward_backward_matches_enumeration(shape, std):
    rng = np.random.default_rng(sum(shape))
    scores, weights = rng.normal(-50, std, shape).astype(np.float32), draw_weights(rng, *shape[1:])
    paths, joint, counts = zip(*enumerate_paths(scores, weights), strict=True)
    evidence = np.logaddexp.reduce(joint)
    probabilities, states = np.exp(joint - evidence), np.zeros(shape)
    for path, probability in zip(paths, probabilities, strict=True):
        states[np.arange(len(path)), *zip(*path, strict=True)] += probability

    posteriors = run_forward_backward(scores.copy(), np.array([len(scores)]), weights)
    assert posteriors.log_evidence == pytest.approx(evidence, abs=1e-3)
    np.testing.assert_allclose(posteriors.states, states, atol=1e-4)
    for actual, path_values in zip(posteriors.counts, zip(*counts, strict=True), strict=True):
        np.testing.assert_allclose(actual, np.tensordot(probabilities, path_values, 1), atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_viterbi_matches_enumeration(shape):
    rng = np.random.default_rng(sum(shape))
    for _ in range(3):
        scores, weights = rng.normal(0, 2, shape).astype(np.float32), draw_weights(rng, *shape[1:])
        units, states = run_viterbi(scores, weights)
        assert (
            list(zip(states, units, strict=True))
            == max(enumerate_paths(scores, weights), key=lambda path_values: path_values[1])[0]
        )


def test_concatenated_sequences_are_independent():
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=(12, 3, 4)).astype(np.float32), draw_weights(rng, 3, 4)
    separate = [
        run_forward_backward(chunk.copy(), np.array([len(chunk)]), weights) for chunk in np.split(scores, [7, 8])
    ]
    concatenated = run_forward_backward(scores, np.array([7, 1, 4]), weights)
    np.testing.assert_allclose(concatenated.states, np.concatenate([chunk.states for chunk in separate]))
    np.testing.assert_allclose(concatenated.counts.forward, sum(chunk.counts.forward for chunk in separate))
    assert concatenated.log_evidence == pytest.approx(sum(chunk.log_evidence for chunk in separate))


@pytest.mark.parametrize("std", [3, 1e6])
def test_an_hour_of_frames_does_not_underflow(std):
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(-1000, std, (360_000, 3, 4)).astype(np.float32), draw_weights(rng, 3, 4)
    weights.initial[0] = -1e6  # A unit that the Dirichlet process has pruned.
    posteriors = run_forward_backward(scores, np.array([len(scores)]), weights)
    assert np.isfinite(posteriors.log_evidence) and all(np.isfinite(chunk).all() for chunk in posteriors.counts)
    np.testing.assert_allclose(posteriors.states.sum((1, 2)), 1, atol=1e-4)
