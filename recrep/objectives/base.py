"""The interface of objectives. A new objective is one module of this package, selected by `objectives`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from recrep.config.schema import Config
from recrep.encoders.base import LayerSpec
from recrep.nn.latents import Encoding, Latents


class ModelDimensions(NamedTuple):
    """The sizes from which an objective builds its parameters. Strides are in input frames."""

    input_dim: int  # Of `ModelOutputs.inputs`.
    hidden: LayerSpec  # Of `ModelOutputs.hidden`.
    top: LayerSpec  # Of `ModelOutputs.top`.
    reconstruction_window: int  # In latent steps; see `Encoder`.
    num_outputs: int  # Tokens or tags; 0 in pretraining.
    view_dim: int = 0  # Of the second view; 0 without one.
    num_labels: int = 0  # Classes of the frame labels; 0 without them.


class ModelOutputs:
    """The activations of one forward pass, which all objectives share.

    The upper layers run when an objective first reads them, so a batch that needs only the ELBO skips them.
    """

    def __init__(
        self,
        inputs: Tensor,
        encoding: Encoding,
        upper_encoder: nn.Module | None,
        output_layer: nn.Module | None,
        infer_latents: Callable[[Any], Latents],
    ) -> None:
        self.inputs = inputs  # (B, T, D): the encoder's input, before SpecAugment and `transform_inputs`.
        self.hidden = encoding.hidden[-1]  # (B, K, H): the lower encoder's last layer.
        self.hidden_lengths = encoding.lengths  # (B,)
        self.encoding = encoding  # The latent variables, and all of the lower encoder's layers.
        # Runs another copy of the model's encoder on `inputs`, conditioned on the samples in `encoding`.
        self.infer_latents = infer_latents
        self._upper_encoder = upper_encoder
        self._output_layer = output_layer
        self._top: tuple[Tensor, Tensor] | None = None
        self._logits: Tensor | None = None

    @property
    def top(self) -> Tensor:
        """The last layer (B, S, H). In pretraining, which has no upper layers, it is `encoding.output`."""
        return self._compute_top()[0]

    @property
    def top_lengths(self) -> Tensor:
        """The lengths (B,) of `top` and `logits`."""
        return self._compute_top()[1]

    @property
    def logits(self) -> Tensor:
        """The output layer's scores (B, S, num_outputs). A model in pretraining has none."""
        assert self._output_layer is not None, "the model has no output layer"
        if self._logits is None:
            self._logits = self._output_layer(self.top)
        return self._logits

    def _compute_top(self) -> tuple[Tensor, Tensor]:
        if self._upper_encoder is None:
            return self.encoding.output, self.encoding.lengths
        if self._top is None:
            self._top = self._upper_encoder(self.encoding.output, self.encoding.lengths)
        return self._top


class ObjectiveLoss(NamedTuple):
    """An objective's result for one batch. All values are scalars, summed over the valid steps of the batch."""

    value: Tensor  # To be minimised.
    terms: dict[str, Tensor]  # Logged under these names for each epoch, divided by the number of input frames.


class Objective(nn.Module, ABC):
    """One term of a model's loss. Its parameters are trained and stored with the model."""

    # Names of batch fields, such as "targets", "labels" or "view". A batch that lacks one skips this objective.
    required_fields: tuple[str, ...] = ()

    def __init__(self, config: Config, dimensions: ModelDimensions) -> None:
        """Record `config` and `dimensions`. A subclass creates its parameters here."""
        super().__init__()
        self.config = config
        self.dimensions = dimensions

    def accepts_batch(self, batch: Any) -> bool:
        """Return whether `batch` has a non-empty value for each of `required_fields`."""
        values = [getattr(batch, name) for name in self.required_fields]
        return all(value is not None and len(value) > 0 for value in values)

    def transform_inputs(self, inputs: Tensor, batch: Any) -> Tensor:
        """Return what the encoder reads in training instead of `inputs` (B, T, D), which must not be modified."""
        return inputs

    @abstractmethod
    def compute_loss(self, outputs: ModelOutputs, batch: Any) -> ObjectiveLoss:
        """Return the loss of `batch`, a `Batch` or the tagger's `TextBatch`, given the model's `outputs`."""

    def on_phase_start(self, model: Any) -> None:
        """Prepare for a training phase of `model`. This is called before any checkpoint is restored."""

    def on_epoch_end(self, model: Any, epochs_done: int) -> None:
        """Update any state that changes between epochs. `epochs_done` counts from the start of the phase."""

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return, by name, the state that checkpoints hold and the trained model does not.

        Each value has the methods `state_dict` and `load_state_dict`.
        """
        return {}
