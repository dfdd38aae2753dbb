"""The evidence lower bound (ELBO) of Eq. 6, 9 and 10, with the prior updating of +P."""

import copy
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from recrep.config.schema import Config
from recrep.data.batches import Batch
from recrep.nn.decoders import GaussianDecoder
from recrep.nn.latents import compute_total_kl
from recrep.nn.sequences import extract_windows, make_length_mask, stack_steps
from recrep.objectives.base import ModelDimensions, ModelOutputs, Objective, ObjectiveLoss


class PriorUpdater:
    """Implements +P (Section 3.3): every `period` epochs, the posterior of `encoder` becomes the prior.

    The prior is a frozen copy of `encoder`, because augmentation would invalidate stored posteriors.
    This class is no `nn.Module`, which keeps that copy out of the model's weights. A `period` of 0 never updates.
    """

    def __init__(self, encoder: nn.Module, period: int) -> None:
        self.encoder = encoder
        self.period = period
        self.prior: nn.Module | None = None  # None is N(0, I).

    def on_epoch_end(self, epochs_done: int) -> None:
        """Replace the prior if `epochs_done` is a multiple of the period."""
        if self.period and epochs_done % self.period == 0:
            self.load_state_dict(self.encoder.state_dict())

    def state_dict(self) -> dict[str, Any]:
        """Return the prior's weights, or an empty dictionary before the first update."""
        return {} if self.prior is None else self.prior.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the prior an encoder with the weights `state`, unless that is empty."""
        if not state:
            return
        # Moving the copy, even to its own device, restores the contiguous LSTM weights that cuDNN requires.
        device = next(self.encoder.parameters()).device
        self.prior = copy.deepcopy(self.encoder).to(device).eval().requires_grad_(False)
        self.prior.load_state_dict(state)


class ElboObjective(Objective):
    """The negative ELBO, beta × KL − log-likelihood. A subclass defines the likelihood."""

    def __init__(self, config: Config, dimensions: ModelDimensions) -> None:
        super().__init__(config, dimensions)
        self.prior_updater: PriorUpdater | None = None  # Set for each training phase.

    @abstractmethod
    def compute_log_likelihood(self, outputs: ModelOutputs, batch: Any) -> Tensor:
        """Return the log-likelihood of the reconstruction target at each latent step: (B, K)."""

    def compute_loss(self, outputs: ModelOutputs, batch: Any) -> ObjectiveLoss:
        """Return the negative ELBO in nats. Its parts are logged as "log_lik" and "kl"."""
        priors = None
        if self.prior_updater is not None and self.prior_updater.prior is not None:
            with torch.no_grad():
                priors = outputs.infer_latents(self.prior_updater.prior)
        step_log_likelihoods = self.compute_log_likelihood(outputs, batch)  # (B, K)
        valid = make_length_mask(outputs.hidden_lengths, step_log_likelihoods.size(1))
        log_likelihood = step_log_likelihoods.where(valid, 0).sum()
        kl = compute_total_kl(outputs.encoding.latents, priors).where(valid, 0).sum()
        loss = self.config.recrep.beta * kl - log_likelihood
        return ObjectiveLoss(loss, {"log_lik": log_likelihood, "kl": kl})

    def on_phase_start(self, model: Any) -> None:
        """Reset the prior to N(0, I)."""
        period = 0 if model.is_encoder_frozen else self.config.recrep.prior_period
        self.prior_updater = PriorUpdater(model.encoder, period)

    def on_epoch_end(self, model: Any, epochs_done: int) -> None:
        """Under +P, replace the prior when that is due."""
        assert self.prior_updater is not None
        self.prior_updater.on_epoch_end(epochs_done)

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return the prior, which only training needs."""
        return {"prior": self.prior_updater}


class SpeechElboObjective(ElboObjective):
    """Reconstructs the input features from z and, if there is a second view, that view from o."""

    def __init__(self, config: Config, dimensions: ModelDimensions) -> None:
        super().__init__(config, dimensions)
        # In Eq. 9 each decoder reads y too. Under +H, y affects it only through its own latent.
        self._decoders_read_y = dimensions.view_dim > 0 and not config.recrep.hierarchical
        self.decoders = nn.ModuleDict()  # Keyed by the latent that each decodes.
        self.decoders["z"] = self._build_decoder(config.recrep.z_dim, dimensions.input_dim, config.recrep.sigma)
        if dimensions.view_dim:
            self.decoders["o"] = self._build_decoder(config.view.o_dim, dimensions.view_dim, config.view.sigma)

    def compute_log_likelihood(self, outputs: ModelOutputs, batch: Batch) -> Tensor:
        """Return the log-likelihood of both views at each latent step: (B, K).

        The target is the input without SpecAugment's masks, so the encoder learns to fill them in.
        """
        log_likelihood = self._score_view("z", outputs.inputs, batch.lengths, outputs)
        if "o" in self.decoders:
            assert batch.view is not None
            log_likelihood = log_likelihood + self._score_view("o", batch.view, batch.lengths, outputs)
        return log_likelihood

    def _build_decoder(self, latent_dim: int, frame_dim: int, sigma: float) -> GaussianDecoder:
        recrep = self.config.recrep
        if self._decoders_read_y:
            latent_dim += recrep.y_dim
        target_dim = frame_dim * self.dimensions.hidden.stride * self.dimensions.reconstruction_window
        return GaussianDecoder(latent_dim, recrep.decoder_dim, target_dim, sigma, recrep.delta)

    def _score_view(self, latent_name: str, frames: Tensor, lengths: Tensor, outputs: ModelOutputs) -> Tensor:
        """Return the log-likelihood (B, K) of `frames` (B, T, D) under the decoder of `latent_name`."""
        targets, step_lengths = stack_steps(frames, lengths, self.dimensions.hidden.stride)  # (B, K, stride × D)
        if self.dimensions.reconstruction_window > 1:
            targets = extract_windows(targets, step_lengths, self.dimensions.reconstruction_window).flatten(2)
        latents = outputs.encoding.latents
        codes = latents[latent_name].value
        if self._decoders_read_y:
            codes = torch.cat([codes, latents["y"].value], dim=-1)
        return self.decoders[latent_name](codes, targets, step_lengths, allow_missing=latent_name == "o")
