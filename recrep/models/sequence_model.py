"""What the speech model and the tagger share: the encoders, the output layer and the weighted objectives.

input → lower encoder → latents → upper encoder → output layer
              └─────────────┴───────────┴──────────────┴→ objectives
"""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from recrep import objectives
from recrep.config.schema import Config
from recrep.encoders.base import Encoder, LayerSpec
from recrep.encoders.stack import build_upper_encoder
from recrep.models.latent_encoder import LatentEncoder
from recrep.nn.class_lookup import find_subclass
from recrep.nn.latents import Encoding
from recrep.objectives.base import ModelDimensions, ModelOutputs, Objective

ELBO = "elbo"
# The model adds these by itself, with weights from `recrep.alpha` and `labels.weight`.
_BUILT_IN_MODULES = ("base", "ctc", ELBO, "frame_classification")


class LossOutput(NamedTuple):
    """The result of `compute_loss`."""

    terms: dict[str, Tensor]  # Each is summed over the batch, in nats. "loss" is the one to minimise.
    outputs: ModelOutputs


class SequenceModel(nn.Module):
    """A `LatentEncoder`, upper layers with `num_outputs` classes, and objectives that a subclass adds.

    With `num_outputs` 0, as in pretraining, there are no upper layers and no output layer.
    """

    is_encoder_frozen = False

    def __init__(self, config: Config, encoder: LatentEncoder, num_outputs: int) -> None:
        super().__init__()
        self.config = config
        # Optimizer state in checkpoints follows the order in which modules are registered, here and in subclasses.
        self.encoder = encoder
        self.upper_encoder: Encoder | None = None
        self.output: nn.Linear | None = None
        if num_outputs:
            self.upper_encoder = build_upper_encoder(config.encoder, encoder.output_dim)
            self.output = nn.Linear(self.upper_encoder.output_dim, num_outputs)
        self.objectives = nn.ModuleDict()
        self.objective_weights: dict[str, float] = {}

    @property
    def device(self) -> torch.device:
        """The device that holds the model's parameters."""
        return next(self.parameters()).device

    @property
    def latent_stride(self) -> int:
        """The number of input frames per step of the latent layer."""
        return self.encoder.shared.stride

    @property
    def total_stride(self) -> int:
        """The number of input frames per step of the model's last layer."""
        return self.latent_stride * (1 if self.upper_encoder is None else self.upper_encoder.stride)

    def add_objective(self, name: str, objective: Objective, weight: float = 1.0) -> None:
        """Add `objective` to the loss with `weight`. Its parameters are stored under `objectives.<name>`."""
        self.objectives[name] = objective
        self.objective_weights[name] = weight

    def on_phase_start(self) -> None:
        """Tell each objective that a training phase starts."""
        for objective in self._get_objectives().values():
            objective.on_phase_start(self)

    def on_epoch_end(self, epochs_done: int) -> None:
        """Tell each objective that `epochs_done` epochs of the phase are complete."""
        for objective in self._get_objectives().values():
            objective.on_epoch_end(self, epochs_done)

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return the model and the training state of its objectives, by their names in a checkpoint."""
        parts: dict[str, Any] = {"model": self}
        for objective in self._get_objectives().values():
            parts |= objective.get_checkpoint_parts()
        return parts

    def _get_dimensions(self, view_dim: int = 0, num_labels: int = 0) -> ModelDimensions:
        lower_encoder = self.encoder.shared
        top_dim = self.encoder.output_dim if self.upper_encoder is None else self.upper_encoder.output_dim
        return ModelDimensions(
            input_dim=lower_encoder.input_dim,
            hidden=lower_encoder.layer_specs[-1],
            top=LayerSpec(top_dim, self.total_stride),
            reconstruction_window=lower_encoder.reconstruction_window,
            num_outputs=0 if self.output is None else self.output.out_features,
            view_dim=view_dim,
            num_labels=num_labels,
        )

    def _add_configured_objectives(self, dimensions: ModelDimensions) -> None:
        """Add the objectives that `config.objectives` names, sorted so that their order in a file has no effect."""
        for name, weight in sorted(self.config.objectives.items()):
            objective_class = find_subclass(objectives, name, Objective, "objectives", _BUILT_IN_MODULES)
            self.add_objective(name, objective_class(self.config, dimensions), weight)

    def _get_objectives(self) -> dict[str, Objective]:
        return cast(dict[str, Objective], dict(self.objectives))

    def _select_objectives(self, batch: Any) -> dict[str, Objective]:
        """Return the objectives that apply to `batch`. The ELBO has nothing to train in a frozen encoder."""
        selected = {
            name: objective for name, objective in self._get_objectives().items() if objective.accepts_batch(batch)
        }
        if self.is_encoder_frozen:
            selected.pop(ELBO, None)
        return selected

    def _transform_inputs(self, inputs: Tensor, batch: Any) -> Tensor:
        """In training, pass `inputs` (B, T, D) through each objective's `transform_inputs`."""
        if self.training:
            for objective in self._select_objectives(batch).values():
                inputs = objective.transform_inputs(inputs, batch)
        return inputs

    def _sum_objectives(self, outputs: ModelOutputs, batch: Any) -> LossOutput:
        """Return the loss of Eq. 8: (1 − alpha) × negative ELBO + alpha × the weighted sum of the other objectives.

        alpha applies only to a model that has both an ELBO and an output layer.
        """
        selected = self._select_objectives(batch)
        assert selected, "no objective applies to the batch"
        weighted_losses: list[Tensor] = []
        elbo_terms: dict[str, Tensor] = {}
        task_terms: dict[str, Tensor] = {}
        elbo_weight = task_weight = 1.0
        if ELBO in selected:
            if self.output is not None:
                task_weight = self.config.recrep.alpha
                elbo_weight = 1 - task_weight
            elbo_loss, elbo_terms = selected.pop(ELBO).compute_loss(outputs, batch)
            weighted_losses.append(elbo_weight * self.objective_weights[ELBO] * elbo_loss)

        task_losses = []
        for name, objective in selected.items():
            loss, terms = objective.compute_loss(outputs, batch)
            task_losses.append(self.objective_weights[name] * loss)
            task_terms |= terms
        if task_losses:
            weighted_losses.append(task_weight * _sum_tensors(task_losses))
        return LossOutput(elbo_terms | {"loss": _sum_tensors(weighted_losses)} | task_terms, outputs)

    def _compute_logits(self, encoding: Encoding) -> tuple[Tensor, Tensor]:
        """Return the output layer's scores (B, S, num_outputs) and their lengths (B,)."""
        assert self.upper_encoder is not None and self.output is not None
        top, lengths = self.upper_encoder(encoding.output, encoding.lengths)
        return self.output(top), lengths


def _sum_tensors(tensors: list[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0])
