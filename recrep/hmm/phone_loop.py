"""The latent model: a loop of left-to-right units with Gaussian states, Bayesian or not."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recrep.hmm.dirichlet import DirichletCategorical
from recrep.hmm.inference import Posteriors, Transitions, run_forward_backward, run_viterbi
from recrep.hmm.normal_wishart import GaussianEmissions
from recrep.nn.linear import multiply_matrices
from recrep.types import FloatArray, IntArray

_TRANSITION_CONCENTRATION = 1.0  # A uniform prior on each state's self-loop probability.
_INITIAL_FORWARD_PROBABILITY = 1 / 3  # Initially, a state lasts three frames on average.
_CHUNK_FRAMES = 4096


class Statistics(NamedTuple):
    """Expected sufficient statistics."""

    gaussians: Tensor  # (S, P)
    units: Tensor  # (U,)
    transitions: Tensor  # (K, U, 2): self-loop and forward.


class HmmParameters(NamedTuple):
    """The parameters in the form that inference uses."""

    emissions: Tensor  # (P, S), float32.
    transitions: Transitions


class PhoneLoopHmm(nn.Module):
    """A loop of U = `num_units` units, each with K = `num_states` left-to-right states of `dim` dimensions.

    State k of unit u has the index kU + u, among S = KU states. `full` selects full covariances, and
    `concentration` is the Dirichlet parameter of each unit. Without `bayesian`, estimates are maximum-likelihood.
    The argument `frame_statistics` (T, P) is a result of `gaussians.compute_sufficient_statistics`.
    """

    def __init__(
        self, num_units: int, num_states: int, dim: int, full: bool, concentration: float, bayesian: bool
    ) -> None:
        super().__init__()
        self.shape = (num_states, num_units)
        self.bayesian = bayesian
        self.gaussians = GaussianEmissions(num_states * num_units, dim, full, bayesian)
        self.units = DirichletCategorical((num_units,), concentration, bayesian)
        self.transitions = DirichletCategorical((num_states, num_units, 2), _TRANSITION_CONCENTRATION, bayesian)

    def compute_parameters(self) -> HmmParameters:
        """Return the emission parameters and the log transition weights of the current statistics."""
        emissions = self.gaussians.compute_natural_parameters().T.float()
        initial = self.units.compute_log_weights().cpu().numpy()
        transition_weights = self.transitions.compute_log_weights().permute(2, 0, 1)  # (2, K, U)
        self_loop, forward = transition_weights.contiguous().cpu().numpy()
        return HmmParameters(emissions, Transitions(initial, self_loop, forward))

    def infer_posteriors(
        self, frame_statistics: Tensor, lengths: IntArray, parameters: HmmParameters, path: IntArray | None = None
    ) -> Posteriors:
        """Run forward-backward on concatenated sequences of `lengths` frames. `path` (T,) forces the state indices."""
        scores = self._compute_scores(frame_statistics, parameters)
        if path is not None:
            state_indices = np.arange(math.prod(self.shape)).reshape(self.shape)
            scores[state_indices != path[:, None, None]] = np.finfo(np.float32).min / 2
        return run_forward_backward(scores, lengths, parameters.transitions)

    def find_best_path(self, frame_statistics: Tensor, parameters: HmmParameters) -> IntArray:
        """Return the unit (T,) at each frame of one sequence's Viterbi path."""
        unit_path, _ = run_viterbi(self._compute_scores(frame_statistics, parameters), parameters.transitions)
        return unit_path

    def accumulate_statistics(self, frame_statistics: Tensor, occupancy: Tensor, counts: Transitions) -> Statistics:
        """Return the statistics of the state posteriors `occupancy` (T, S) and the expected transition `counts`."""
        transition_counts = np.stack([counts.self_loop, counts.forward], axis=-1)
        return Statistics(
            gaussians=multiply_matrices(occupancy.T, frame_statistics).double(),
            units=torch.from_numpy(counts.initial).to(frame_statistics.device),
            transitions=torch.from_numpy(transition_counts).to(frame_statistics.device),
        )

    def initialize_states(self, frames: Tensor, states: Tensor, total_frames: int) -> None:
        """Fit the Gaussians to `frames` (N, D) with the state indices `states` (N,), and make all units equiprobable.

        `frames` is a sample, whose statistics are scaled to a corpus of `total_frames`.
        """
        statistics = self.gaussians.statistics.zero_()
        scale = total_frames / len(frames)
        for chunk, state_indices in zip(frames.split(_CHUNK_FRAMES), states.split(_CHUNK_FRAMES), strict=True):
            frame_statistics = self.gaussians.compute_sufficient_statistics(chunk).to(statistics)
            statistics.index_add_(0, state_indices.to(statistics.device), frame_statistics, alpha=scale)
        frames_per_state = total_frames / len(statistics)
        probabilities = torch.tensor([1 - _INITIAL_FORWARD_PROBABILITY, _INITIAL_FORWARD_PROBABILITY])
        self.units.statistics.fill_(frames_per_state * _INITIAL_FORWARD_PROBABILITY)
        self.transitions.statistics[:] = frames_per_state * probabilities

    def update_parameters(self, statistics: Statistics, step_size: float, scale: float) -> None:
        """Interpolate the stored statistics towards `scale` times `statistics`, with the weight `step_size`.

        A posterior's natural parameters are the prior's plus statistics, so this is a natural-gradient step.
        Without priors it is stepwise EM.
        """
        self.gaussians.statistics.lerp_(scale * statistics.gaussians, step_size)
        self.units.statistics.lerp_(scale * statistics.units, step_size)
        self.transitions.statistics.lerp_(scale * statistics.transitions, step_size)

    def compute_kl(self) -> float:
        """Return KL(posterior ‖ prior) of all parameters, in nats; 0 if the model is not Bayesian."""
        if not self.bayesian:
            return 0.0
        return float(self.gaussians.compute_kl() + self.units.compute_kl() + self.transitions.compute_kl())

    def _compute_scores(self, frame_statistics: Tensor, parameters: HmmParameters) -> FloatArray:
        """Return the log-likelihoods (T, K, U)."""
        scores = multiply_matrices(frame_statistics, parameters.emissions)
        return scores.unflatten(1, self.shape).cpu().numpy()
