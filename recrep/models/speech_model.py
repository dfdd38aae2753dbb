"""RecRep and the CTC recogniser, as one model whose parts the config enables."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recrep.config.schema import Config
from recrep.data.augment import spec_augment
from recrep.data.batches import Batch
from recrep.features.deltas import add_deltas
from recrep.models.latent_encoder import LatentEncoder
from recrep.models.sequence_model import ELBO, LossOutput, SequenceModel
from recrep.nn.frame_head import FrameHead
from recrep.nn.latents import Encoding, Latents
from recrep.nn.normalization import GlobalMvn, GlobalMvnPca
from recrep.nn.sequences import extract_windows
from recrep.objectives.base import ModelOutputs
from recrep.objectives.ctc import CtcObjective
from recrep.objectives.elbo import SpeechElboObjective
from recrep.objectives.frame_classification import FrameClassificationObjective
from recrep.runtime.device import copy_to_device

FRAME_CLASSIFICATION = "frame_classification"


class SpeechModel(SequenceModel):
    """A model of speech features: a recogniser, or without tokens a pretrained encoder."""

    def __init__(
        self, config: Config, input_dim: int, num_tokens: int = 0, view_dim: int = 0, num_labels: int = 0
    ) -> None:
        """Build the model for feature vectors of size `input_dim`.

        `num_tokens` counts the CTC outputs, `view_dim` is the size of the second view, and `num_labels` counts the
        classes of the frame labels. Each is 0 for a model without that part.
        """
        reduced_dim = min(input_dim, config.encoder.input_dim or input_dim)
        encoder_input_dim = reduced_dim * (1 + config.encoder.delta_order)
        super().__init__(config, LatentEncoder(config, encoder_input_dim, view_dim), num_tokens)
        self.input_scale = GlobalMvn(input_dim) if reduced_dim == input_dim else GlobalMvnPca(input_dim, reduced_dim)
        self.view_dim = view_dim
        self.is_encoder_frozen = num_tokens > 0 and config.asr.freeze_encoder

        dimensions = self._get_dimensions(view_dim, num_labels)
        if num_tokens:
            self.add_objective("ctc", CtcObjective(config, dimensions))
        if num_labels:
            objective = FrameClassificationObjective(config, dimensions)
            self.add_objective(FRAME_CLASSIFICATION, objective, config.labels.weight)
        if config.recrep.enabled:
            self.add_objective(ELBO, SpeechElboObjective(config, dimensions))
        self._add_configured_objectives(dimensions)

    @property
    def frame_head(self) -> FrameHead | None:
        """The classifier of frame labels, or None for a model that was trained without them."""
        objective = self._get_objectives().get(FRAME_CLASSIFICATION)
        return objective.head if isinstance(objective, FrameClassificationObjective) else None

    @property
    def feature_dim(self) -> int:
        """The size of the vectors that `compute_representation` returns."""
        return self.config.recrep.z_dim if self._exports_z else self.encoder.output_dim

    @cached_property
    def layer_strides(self) -> dict[str, int]:
        """The number of input frames per step of each layer that can be exported, by its name in `iterate_layers`."""
        hidden_strides = [spec.stride for spec in self.encoder.shared.layer_specs]
        if self.upper_encoder is not None:
            hidden_strides += [self.latent_stride * spec.stride for spec in self.upper_encoder.layer_specs]
        strides = {
            str(layer_number): stride for layer_number, stride in enumerate(hidden_strides, self._first_layer_number)
        }
        # Without its second view, a multi-view model infers only y.
        for name in ["y"] if self.view_dim else self.encoder.heads:
            strides[name] = self.latent_stride
        if self.frame_head is not None:
            strides["labels"] = 1
        return strides

    @property
    def default_export_layer(self) -> str:
        """The name of the layer that `extract` exports by default."""
        if self.frame_head is not None:
            return "labels"
        if self._exports_z:
            return "z"
        return next(iter(self.encoder.heads), str(self._latent_layer_number))

    def train(self, mode: bool = True) -> "SpeechModel":
        """Set the training mode. A frozen encoder stays in evaluation mode."""
        super().train(mode)
        self.encoder.train(mode and not self.is_encoder_frozen)
        return self

    def iterate_layers(self, features: Tensor, lengths: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Yield each layer's name and output (B, steps, dim), for `features` (B, T, D) with `lengths` (B,).

        The order is bottom-up, so a caller that stops early does not compute the upper layers.
        """
        encoding = self._encode_features(features, lengths)
        for layer_number, layer in enumerate(encoding.hidden, self._first_layer_number):
            yield str(layer_number), layer
        for name, latent in encoding.latents.items():
            yield name, latent.value
        if self.frame_head is not None:
            yield "labels", self.frame_head(encoding.hidden[-1])
        if self.upper_encoder is not None:
            upper_layers, _ = self.upper_encoder.encode_layers(encoding.output, encoding.lengths)
            for layer_number, layer in enumerate(upper_layers, self._latent_layer_number + 1):
                yield str(layer_number), layer

    def compute_representation(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` (B, T, D) to learned features (B, K, feature_dim) at the latent rate, and their lengths."""
        encoding = self._encode_features(features, lengths)
        representation = encoding.latents["z"].value if self._exports_z else encoding.output
        return representation, encoding.lengths

    def compute_log_probs(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Map `features` (B, T, D) to token log probabilities (B, S, V), their lengths (B,), and those of the labels.

        The frame labels' log probabilities are (B, K × latent_stride, num_labels), or None without a frame head.
        """
        encoding = self._encode_features(features, lengths)
        logits, step_lengths = self._compute_logits(encoding)
        label_log_probs = None
        if self.frame_head is not None:
            label_log_probs = self.frame_head.compute_logits(encoding.hidden[-1]).log_softmax(-1)
        return logits.log_softmax(-1), step_lengths, label_log_probs

    def compute_loss(self, batch: Batch) -> LossOutput:
        """Return the weighted sum of the objectives that apply to `batch`, and its terms."""
        normalized = self.input_scale(batch.features)  # (B, T, D)
        clean_inputs = self._append_deltas(normalized, batch.lengths)
        inputs = clean_inputs
        if self.training:
            masked = spec_augment(normalized, batch.get_host_lengths(), self.config.augment)
            inputs = self._append_deltas(masked, batch.lengths)
        inputs = self._transform_inputs(inputs, batch)
        view = None if batch.view is None else batch.view.nan_to_num(0)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.is_encoder_frozen):
            encoding: Encoding = self.encoder(inputs, batch.lengths, view)

        def infer_latents(encoder: LatentEncoder) -> Latents:
            result: Encoding = encoder(clean_inputs, batch.lengths, view, encoding.latents)
            return result.latents

        outputs = ModelOutputs(clean_inputs, encoding, self.upper_encoder, self.output, infer_latents)
        return self._sum_objectives(outputs, batch)

    @property
    def _exports_z(self) -> bool:
        """Without a recogniser or a second view, no objective requires y to be informative, but z must be."""
        return self.output is None and not self.view_dim

    @property
    def _latent_layer_number(self) -> int:
        """The number of the lower encoder's last layer. An encoder may expose fewer layers than it has."""
        return max(self.config.encoder.latent_layer, len(self.encoder.shared.layer_specs))

    @property
    def _first_layer_number(self) -> int:
        return self._latent_layer_number - len(self.encoder.shared.layer_specs) + 1

    def _encode_features(self, features: Tensor, lengths: Tensor) -> Encoding:
        inputs = self._append_deltas(self.input_scale(features), lengths)
        encoding: Encoding = self.encoder(inputs, lengths)
        return encoding

    def _append_deltas(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Append Kaldi's time derivatives to `features` (B, T, D), giving (B, T, D × (1 + delta_order))."""
        order = self.config.encoder.delta_order
        if not order:
            return features
        width = 4 * order + 1
        impulse_responses = add_deltas(np.eye(width, dtype=np.float32), order)
        filters = torch.from_numpy(impulse_responses[width // 2].reshape(-1, width))  # (1 + order, width)
        filters = copy_to_device(filters, features.device).to(features.dtype)
        windows = extract_windows(features, lengths, width)  # (B, T, width, D)
        return (filters @ windows).flatten(2)
