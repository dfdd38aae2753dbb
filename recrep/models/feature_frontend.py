"""A trained encoder as a torch module for use in other models."""

from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recrep.config.schema import InputConfig
from recrep.errors import RecrepError
from recrep.features.pca import Pca
from recrep.models.speech_model import SpeechModel
from recrep.nn.sequences import extract_windows, make_length_mask, upsample_steps
from recrep.types import FloatArray

if TYPE_CHECKING:
    from recrep.hmm.gmm_hmm import GmmHmm

_VARIANCE_FLOOR = 1e-10  # As in recrep.features.cmvn.


class FeatureFrontend(nn.Module):
    """Maps padded input features and their lengths to learned features. `recrep.Model.as_module` creates one.

    The module owns a copy of `network`, starts in evaluation mode, and is differentiable. In training mode, dropout
    is active and latents are sampled. It outputs `layer`, projected by `pca` unless that is None. `normalization` is
    the CMVN that it applies to each row with that row's own statistics. The `gmm` of a hybrid model then adapts
    each row as one speaker; gradients pass through that transform, but not through its estimation.

    Attributes:
        input_dim: The dimension of the input features.
        output_dim: The dimension of the learned features.
    """

    pca_mean: Tensor | None
    pca_directions: Tensor | None

    def __init__(
        self,
        network: SpeechModel,
        input_dim: int,
        normalization: InputConfig,
        layer: str,
        pca: Pca | None,
        gmm: "GmmHmm | None" = None,
    ) -> None:
        super().__init__()
        self.network = deepcopy(network)
        self.input_dim = input_dim
        self.normalization = normalization
        self.layer = layer
        self.gmm = gmm
        self.register_buffer("pca_mean", None if pca is None else torch.tensor(pca.mean))
        self.register_buffer("pca_directions", None if pca is None else torch.tensor(pca.directions))
        self.to(network.device).eval()
        with torch.no_grad():
            probe, _ = self(torch.zeros(1, 1, input_dim, device=network.device), torch.tensor([1]))
        self.output_dim: int = probe.size(2)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the learned features (B, T, output_dim) of `features` (B, T, input_dim), and `lengths` (B,).

        `lengths` are frame counts. The output has the input's frame rate, and is zero on padding.
        """
        self._check_input(features, lengths)
        frame_counts = lengths.to(features.device, torch.long)
        mask = make_length_mask(frame_counts, features.size(1))[..., None]  # (B, T, 1)
        normalized = self._normalize_rows(features.where(mask, 0), mask)
        if self.gmm is not None:
            normalized = self._adapt_rows(self.gmm, normalized, frame_counts)
        layers = self.network.iterate_layers(normalized, frame_counts)
        steps = next(values for layer, values in layers if layer == self.layer)  # (B, K, H)
        if self.pca_mean is not None and self.pca_directions is not None:
            steps = (steps - self.pca_mean) @ self.pca_directions
        stride = self.network.layer_strides[self.layer]
        rows = []
        for row, num_frames in zip(steps, frame_counts.tolist(), strict=True):
            num_steps = (num_frames + stride - 1) // stride
            frames = upsample_steps(row[:num_steps], stride, num_frames)
            rows.append(functional.pad(frames, (0, 0, 0, features.size(1) - num_frames)))
        return torch.stack(rows), lengths

    def _check_input(self, features: Tensor, lengths: Tensor) -> None:
        if features.ndim != 3 or features.size(2) != self.input_dim or lengths.shape != features.shape[:1]:
            raise RecrepError(
                f"features must have shape (B, T, {self.input_dim}) and lengths shape (B,); "
                f"got {tuple(features.shape)} and {tuple(lengths.shape)}."
            )
        if lengths.is_floating_point() or lengths.min() < 1 or lengths.max() > features.size(1):
            raise RecrepError(f"lengths must be integers from 1 to T={features.size(1)}; got {lengths.tolist()}.")

    def _adapt_rows(self, gmm: "GmmHmm", normalized: Tensor, frame_counts: Tensor) -> Tensor:
        """Return a hybrid network's input (B, T, adapted_dim) for `normalized` (B, T, D), as `AdaptedDataset` does."""
        rows = zip(normalized.detach().float().cpu().numpy(), frame_counts.tolist(), strict=True)
        speaker_transforms = np.stack([gmm.estimate_speaker_transform([row[:count]]) for row, count in rows])
        cepstra = _apply_affine(normalized, gmm.reduction)
        context_width = (gmm.lda.shape[1] - 1) // cepstra.size(2)
        spliced = extract_windows(cepstra, frame_counts, context_width).flatten(2)
        adapted = _apply_affine(_apply_affine(spliced, gmm.lda), speaker_transforms)
        return torch.cat([adapted, normalized], dim=-1) if self.network.config.hybrid.paste_input else adapted

    def _normalize_rows(self, features: Tensor, mask: Tensor) -> Tensor:
        """Apply CMVN to each row of `features` (B, T, D), which is zero where `mask` (B, T, 1) is false."""
        if self.normalization.cmvn == "none":
            return features
        frame_counts = mask.sum(1, keepdim=True)
        mean = features.sum(1, keepdim=True) / frame_counts
        centered = (features - mean) * mask
        if not self.normalization.norm_vars:
            return centered
        variance = centered.square().sum(1, keepdim=True) / frame_counts
        return centered / variance.clamp(min=_VARIANCE_FLOOR).sqrt()


def _apply_affine(features: Tensor, transform: FloatArray) -> Tensor:
    """Apply `transform` (D', D + 1), or one for each row (B, D', D + 1), to `features` (B, T, D)."""
    matrix = features.new_tensor(transform).mT
    return features @ matrix[..., :-1, :] + matrix[..., -1:, :]
