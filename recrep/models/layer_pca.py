"""axes.safetensors: a PCA of each layer of a model, fitted on its training set. Reading it does not load torch."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy
from safetensors import SafetensorError

from recrep.errors import RecrepError
from recrep.features.pca import CovarianceAccumulator, Pca
from recrep.models.metadata import PCA_FILE

if TYPE_CHECKING:
    from recrep.data.dataset import Dataset
    from recrep.models.speech_model import SpeechModel

PCA_FRAMES = 180_000
_STORED_FIELDS = ("mean", "directions", "deviations")  # The keys of the fields of Pca, in their order.


def save_layer_pca(model_directory: Path, network: SpeechModel, train: Dataset) -> None:
    """Fit a PCA to each layer of `network` on about `PCA_FRAMES` frames of `train`, and store it."""
    from recrep.models.batch_inference import compute_layer_outputs

    accumulators = {layer: CovarianceAccumulator() for layer in network.layer_strides}
    utterance_ids = train.sample_utterances(train.lengths, PCA_FRAMES)
    for _, layer, values in compute_layer_outputs(network, train, utterance_ids, dict.fromkeys(accumulators)):
        accumulators[layer].add_frames(values[:: network.layer_strides[layer]])
    arrays = {}
    for layer, accumulator in accumulators.items():
        for field, array in zip(_STORED_FIELDS, accumulator.compute_pca(), strict=True):
            arrays[f"{layer}.{field}"] = array
    (model_directory / PCA_FILE).write_bytes(safetensors.numpy.save(arrays))


def load_layer_pca(model_directory: Path) -> dict[str, Pca]:
    """Return the stored PCA of each layer by name: the numbered layers first, then the latents, then `labels`."""
    path = model_directory / PCA_FILE
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        layers = {key.rpartition(".")[0] for key in arrays}
        ordered_layers = sorted(layers, key=lambda layer: (not layer.isdecimal(), len(layer), layer))
        pcas = {layer: Pca(*(arrays[f"{layer}.{field}"] for field in _STORED_FIELDS)) for layer in ordered_layers}
    except (SafetensorError, KeyError):
        pcas = {}
    if not pcas or not all(pca.mean.ndim == 1 and pca.directions.shape == 2 * pca.mean.shape for pca in pcas.values()):
        raise RecrepError(f"{path}: damaged.")
    return pcas
