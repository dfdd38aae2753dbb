"""Unit discovery: GMM-HMM, DP-HMM, HMM-VAE and BHMMVAE are one model, switched by the config.

features → [RecRep] → normalisation and deltas → identity, VAE or matched encoder → loop of units
"""

import numpy as np
import torch
from torch import Tensor, nn

from recrep.config.schema import Config
from recrep.hmm.phone_loop import HmmParameters, PhoneLoopHmm
from recrep.models.speech_model import SpeechModel
from recrep.nn.feedforward import FrameVae, build_mlp
from recrep.nn.normalization import GlobalMvn
from recrep.nn.sequences import upsample_steps
from recrep.runtime.device import copy_to_device
from recrep.tasks.units.frames import Frames, iterate_windows, map_blocks
from recrep.types import FloatArray, IntArray

SILENCE = "sil"


class UnitModel(nn.Module):
    """An encoder and a phone loop over features of `input_dim` dimensions.

    `front` is an optional frozen speech model, whose learned features replace the input features. The values that the
    loop observes, after the encoder, are called codes.
    """

    is_silence: Tensor  # (U,)

    def __init__(self, config: Config, input_dim: int, front: SpeechModel | None = None) -> None:
        super().__init__()
        self.config = config
        units = config.units
        self.front = None if front is None else front.requires_grad_(False)
        self.static_dim = input_dim if front is None else front.feature_dim
        dim = self.static_dim * (1 + units.delta_order)
        self.input_scale = GlobalMvn(dim)
        self.vae = self.matched = None
        if units.encoder == "vae":
            self.vae = FrameVae(dim, config.vae)
            dim = config.vae.latent_dim
        elif units.encoder == "matched":
            window_dim = self.static_dim * (2 * config.matched.context + 1)
            self.matched = build_mlp(window_dim, config.matched.hidden_dims, dim)
        self.code_scale = GlobalMvn(dim)
        self.loop = PhoneLoopHmm(
            units.count, units.states, dim, units.covariance == "full", units.concentration, units.bayesian
        )
        self.register_buffer("is_silence", torch.zeros(units.count, dtype=torch.bool))

    @property
    def device(self) -> torch.device:
        """The device that holds the model."""
        return self.is_silence.device

    @property
    def labels(self) -> list[str]:
        """The labels of the units. With `units.silence`, the first stands for all silence units."""
        speech_labels = [f"u{unit_number}" for unit_number in range(1, int((~self.is_silence).sum()) + 1)]
        return [SILENCE, *speech_labels] if self.config.units.silence else speech_labels

    @torch.no_grad()
    def compute_frontend_features(self, features: FloatArray) -> FloatArray:
        """Return the front end's features (T, static_dim) for one utterance's `features` (T, input_dim)."""
        assert self.front is not None
        self.front.eval()
        stride = self.front.latent_stride
        outputs = []
        for window, interior in iterate_windows(len(features), size=1500 * stride, margin=75 * stride):
            x = torch.from_numpy(features[window]).to(self.device)
            steps, _ = self.front.compute_representation(x[None], torch.tensor([len(x)], device=self.device))
            outputs.append(upsample_steps(steps[0], stride, len(x))[interior].cpu())
        return torch.cat(outputs).numpy()

    def predict_match(self, frames: Frames, t: Tensor) -> Tensor:
        """Return the matched encoder's output (B, D) for the windows around the frame indices `t` (B,)."""
        assert self.matched is not None
        context = self.config.matched.context
        neighbors = frames.get_neighbors(t, torch.arange(-context, context + 1))  # (B, W)
        window = frames.values[neighbors, : self.static_dim]  # (B, W, static_dim)
        return self.matched(copy_to_device(window.flatten(1), self.device))

    def encode_frames(self, frames: Frames, t: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the mean (B, D) of the codes at the frame indices `t` (B,), and a VAE's variance (B, D)."""
        if self.matched is not None:
            return self.code_scale(self.predict_match(frames, t)), None
        y = frames.values[t].to(self.device)
        if self.vae is None:
            return y, None
        q = self.vae.compute_posterior(y)
        return q.mean, q.log_var.exp()

    def compute_codes(self, frames: Frames, t: Tensor | None = None) -> Tensor:
        """Return the mean codes (B, D) on the CPU, at the frame indices `t` (B,) or by default at all frames."""
        staging_directory = None
        if t is None:
            t = torch.arange(len(frames))
            staging_directory = frames.staging_directory
        return map_blocks(lambda block: self.encode_frames(frames, block)[0], t, staging_directory)

    @torch.no_grad()
    def label_frames(self, utterance: Frames, parameters: HmmParameters) -> tuple[IntArray, FloatArray]:
        """Return the best path (T,) of `utterance` as indices into `labels`, and the posteriorgram (T, len(labels))."""
        unit_to_label = (~self.is_silence).cumsum(0).cpu()
        if not self.config.units.silence:
            unit_to_label -= 1
        unit_to_label[self.is_silence.cpu()] = 0

        paths = []
        posteriorgram = torch.zeros(len(utterance), len(self.labels))
        for window, interior in iterate_windows(len(utterance)):
            t = torch.arange(window.start, window.stop)
            frame_statistics = self.loop.gaussians.compute_sufficient_statistics(*self.encode_frames(utterance, t))
            units = self.loop.find_best_path(frame_statistics, parameters)
            paths.append(unit_to_label[units[interior]])
            posteriors = self.loop.infer_posteriors(frame_statistics, np.array([len(t)]), parameters)
            unit_posteriors = torch.from_numpy(posteriors.states)[interior].sum(1)  # (T, U)
            posteriorgram[window][interior].index_add_(1, unit_to_label, unit_posteriors)
        return torch.cat(paths).numpy(), posteriorgram.numpy()
