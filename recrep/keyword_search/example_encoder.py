"""The vectors by which a spoken example is compared with a corpus, and the file that holds their parameters."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from scipy.fft import dct

from recrep.features.deltas import add_deltas
from recrep.features.options import FbankOptions, FeatureOptions, MfccOptions
from recrep.features.pca import CovarianceAccumulator
from recrep.hmm.transforms import splice_frames
from recrep.keyword_search.example_normalization import ExampleNormalizer
from recrep.keyword_search.example_search import normalize_rows
from recrep.keyword_search.index import build_damage_error
from recrep.keyword_search.transcript_scores import average_frames
from recrep.types import FloatArray

NUM_CEPSTRA = 13
WINDOW_FRAMES = 9  # The network reads this many frames, which are _WINDOW_STRIDE apart.
MODEL_DIM = 32
_WINDOW_STRIDE = 2
_LIFTER_CUTOFF = 8  # The cepstrum that gets half the weight. Higher ones mostly tell speakers apart.
_UNSUPERVISED_MODEL_WEIGHT = 0.3


class ExampleEncoder(NamedTuple):
    """Maps the features of an utterance to one vector for each step.

    A vector is a projection of the model's features. If `layers` is not empty, it is followed by liftered cepstra and
    by the output of that network, which `recrep.keyword_search.contrastive_training` has trained on the corpus.
    """

    model_projection: FloatArray  # (model_dim + 1, K): the last row is the bias.
    cepstral_projection: FloatArray  # (input_dim, C), for speaker-normalised input features.
    layers: list[FloatArray]  # Each is (inputs + 1, outputs), with ReLUs between them.

    def compute_vectors(self, model_steps: FloatArray, normalized: FloatArray, frames_per_step: int) -> FloatArray:
        """Return unit vectors (num_steps, D), from the model's features by step and the input `normalized` by frame."""
        parts = [normalize_rows(_apply_affine(self.model_projection, model_steps))]
        if self.layers:
            cepstra = normalized @ self.cepstral_projection
            parts[0] *= _UNSUPERVISED_MODEL_WEIGHT
            parts.append(compute_liftered_cepstra(cepstra, frames_per_step))
            parts.append(apply_network(self.layers, compute_windows(cepstra, frames_per_step)))
        return normalize_rows(np.hstack(parts))


def compute_liftered_cepstra(cepstra: FloatArray, frames_per_step: int) -> FloatArray:
    """Return unit vectors (num_steps, 3 C) of `cepstra` (T, C) with their derivatives, weighted to the low ones."""
    lifter = 1 / (1 + (np.arange(cepstra.shape[1]) / _LIFTER_CUTOFF) ** 2)
    # These are about the reciprocal standard deviations of the derivatives of standardised cepstra.
    weights = np.outer([1, 4.5, 11], lifter).ravel()
    return normalize_rows(average_frames(add_deltas(cepstra), frames_per_step) * weights)


def compute_windows(cepstra: FloatArray, frames_per_step: int) -> FloatArray:
    """Return the network's input (num_steps, WINDOW_FRAMES × C) for `cepstra` (T, C)."""
    spliced = splice_frames(cepstra, WINDOW_FRAMES // 2 * _WINDOW_STRIDE).reshape(len(cepstra), -1, cepstra.shape[1])
    return average_frames(spliced[:, ::_WINDOW_STRIDE].reshape(len(cepstra), -1), frames_per_step)


def apply_network(layers: list[FloatArray], windows: FloatArray) -> FloatArray:
    """Return the unit vectors that the network of `layers` gives for the result of `compute_windows`."""
    hidden = windows
    for layer in layers[:-1]:
        hidden = np.maximum(_apply_affine(layer, hidden), 0)
    return normalize_rows(_apply_affine(layers[-1], hidden))


def estimate_model_projection(model_steps: FloatArray) -> FloatArray:
    """Return the `model_projection` onto the principal components of `model_steps` (N, model_dim), half whitened."""
    pca = CovarianceAccumulator([model_steps]).compute_pca().keep_components(MODEL_DIM)
    matrix = pca.directions / np.sqrt(pca.stds + 1e-6)
    return np.vstack([matrix, -pca.mean @ matrix])


def estimate_cepstral_projection(normalized: FloatArray, options: FeatureOptions | None) -> FloatArray:
    """Return the `cepstral_projection` for frames like `normalized` (T, D). Its outputs have unit variance.

    It selects the low MFCCs, or computes them from filterbanks. Other features give their principal components.
    """
    dim = normalized.shape[1]
    basis: FloatArray
    if isinstance(options, MfccOptions):
        basis = np.eye(dim)[:, : options.num_ceps]
    elif isinstance(options, FbankOptions):
        first_bin = int(options.use_energy and not options.htk_compat)
        basis = np.zeros((dim, options.num_mel_bins))
        basis[first_bin : first_bin + options.num_mel_bins] = dct(np.eye(options.num_mel_bins), norm="ortho")
    else:
        basis = CovarianceAccumulator([normalized]).compute_pca().directions
    basis = basis[:, :NUM_CEPSTRA].astype(np.float32)
    projection: FloatArray = basis / (normalized @ basis).std(axis=0).clip(min=1e-3)
    return projection


def save_example_encoder(path: Path, encoder: ExampleEncoder, normalizer: ExampleNormalizer) -> None:
    """Write `encoder` and `normalizer` to the safetensors file `path`."""
    arrays = normalizer._asdict() | encoder._asdict()
    arrays |= {f"layers.{index}": layer for index, layer in enumerate(arrays.pop("layers"))}
    path.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def load_example_encoder(path: Path) -> tuple[ExampleEncoder, ExampleNormalizer]:
    """Read the file of `save_example_encoder`."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        layers = [arrays[name] for name in sorted(arrays) if name.startswith("layers.")]
        encoder = ExampleEncoder(arrays["model_projection"], arrays["cepstral_projection"], layers)
        return encoder, ExampleNormalizer(*(arrays[name] for name in ExampleNormalizer._fields))
    except (SafetensorError, KeyError):
        raise build_damage_error(path) from None


def _apply_affine(matrix: FloatArray, values: FloatArray) -> FloatArray:
    return values @ matrix[:-1] + matrix[-1]
