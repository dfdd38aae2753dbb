"""Chooses the layer of a SpeechModel, and its projection, that `ExportOptions` ask for. It does not load torch."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from recrep.errors import RecrepError
from recrep.features.pca import Pca
from recrep.models.layer_pca import load_layer_pca
from recrep.models.metadata import PCA_FILE, ModelMetadata
from recrep.tasks.requests import ExportOptions

if TYPE_CHECKING:
    from recrep.models.inference_session import InferenceSession
    from recrep.models.speech_model import SpeechModel


def check_layer_options(model_directory: Path, metadata: ModelMetadata, options: ExportOptions) -> None:
    """Raise RecrepError for the invalid `options` that can be recognised without the network."""
    if options.dim is not None and not (options.decorrelate and metadata.has_pca):
        advice = "Train it again with --force" if options.decorrelate else "Leave out --raw"
        raise RecrepError(f"{model_directory}: --dim keeps the first principal axes, and there are none. {advice}.")
    if not metadata.has_pca or (options.layer is None and options.dim is None):
        return
    pcas = load_layer_pca(model_directory)
    # This is SpeechModel.default_export_layer wherever the stored layers alone determine it.
    layer = options.layer or ("labels" if "labels" in pcas else None)
    if layer is not None:
        _check_layer(model_directory, layer, pcas)
        _check_dim(model_directory, f"layer {layer}", pcas[layer], options.dim)
    else:
        widest_pca = max(pcas.values(), key=lambda pca: len(pca.mean))
        _check_dim(model_directory, "the widest layer", widest_pca, options.dim)


def select_layer(session: InferenceSession[SpeechModel], options: ExportOptions) -> tuple[str, Pca | None]:
    """Return the name of the layer to export, and its projection or None."""
    model_directory = session.model_directory
    layer = session.network.default_export_layer if options.layer is None else options.layer
    _check_layer(model_directory, layer, session.network.layer_strides)
    if not (options.decorrelate and session.metadata.has_pca):
        return layer, None
    pcas = session.get_resource("pca", partial(load_layer_pca, model_directory))
    if layer not in pcas:
        raise RecrepError(f"{model_directory / PCA_FILE}: damaged (it lacks layer {layer}).")
    _check_dim(model_directory, f"layer {layer}", pcas[layer], options.dim)
    return layer, pcas[layer].keep_components(options.dim)


def _check_layer(model_directory: Path, layer: str, layers: Collection[str]) -> None:
    if layer not in layers:
        raise RecrepError(f"{model_directory}: has no layer {layer!r}. Choose from {', '.join(layers)}.")


def _check_dim(model_directory: Path, layer_description: str, pca: Pca, dim: int | None) -> None:
    if dim is not None and not 0 < dim <= len(pca.mean):
        raise RecrepError(
            f"--dim is {dim}, but {layer_description} of {model_directory} has {len(pca.mean)} dimensions."
        )
