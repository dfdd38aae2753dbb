"""Initialisation of a speech model from the weights of another."""

from operator import attrgetter
from pathlib import Path

from torch import Tensor

from recrep.config.schema import Config
from recrep.data.tokens import Tokenizer
from recrep.errors import RecrepError, format_truncated_list
from recrep.models.metadata import ModelMetadata
from recrep.models.speech_model import FRAME_CLASSIFICATION, SpeechModel

# Weights have another meaning or another shape if one of these settings differs.
_STRUCTURAL_SETTINGS = (
    "input.cmvn",
    "input.norm_vars",
    "encoder.input_dim",
    "encoder.delta_order",
    "encoder.cell",
    "encoder.window",
    "encoder.hidden_dim",
    "encoder.strides",
    "encoder.latent_layer",
    "recrep.enabled",
    "recrep.hierarchical",
    "recrep.y_dim",
    "recrep.z_dim",
    "recrep.decoder_dim",
    "recrep.connections",
    "view.enabled",
    "hybrid.paste_input",
)
_NEW_TOKEN_MARGIN = 1.0  # How far a new token's logit starts below the mean logit of the known tokens.


def warm_start_model(
    model: SpeechModel,
    tokenizer: Tokenizer | None,
    source: SpeechModel,
    source_metadata: ModelMetadata,
    source_directory: Path,
    same_labels: bool = False,
) -> None:
    """Copy into `model` each part of `source` that both have. `source_directory` is named in error messages.

    Each token of `tokenizer` that the source knows keeps its output weights. The frame head is copied only if
    `same_labels` says that each frame label has the same meaning in both models.
    """
    _check_structure(model, source, source_directory)
    excluded_prefixes = ["output.", *_find_mismatched_objectives(model, source)]
    if not same_labels:
        excluded_prefixes.append(f"objectives.{FRAME_CLASSIFICATION}.")
    adds_recogniser = source_metadata.tokenizer is None and tokenizer is not None
    if adds_recogniser and model.config.recrep.hierarchical and not model.view_dim:
        if model.is_encoder_frozen:
            raise RecrepError(
                f"{source_directory}: pretraining under +H leaves y empty, so asr.freeze_encoder cannot be set."
            )
        # The ELBO alone collapses y to noise, which would give the recogniser no signal.
        excluded_prefixes.append("encoder.heads.y.")
    weights = {key: value for key, value in source.state_dict().items() if not key.startswith(tuple(excluded_prefixes))}
    if tokenizer is not None and source_metadata.tokenizer is not None:
        for key in "output.weight", "output.bias":
            margin = _NEW_TOKEN_MARGIN if key == "output.bias" else 0.0
            source_rows = source.get_parameter(key).detach()
            weights[key] = _map_token_rows(source_rows, source_metadata.tokenizer.symbols, tokenizer.symbols, margin)
    model.load_state_dict(weights, strict=False)


def _map_token_rows(source_rows: Tensor, source_symbols: list[str], symbols: list[str], margin: float) -> Tensor:
    """Return a row for each of `symbols`: its row of `source_rows`, or else the mean of those rows minus `margin`.

    A mean of logits never exceeds their maximum, so a new token cannot win on any input before it is trained.
    The blank is in both lists, so at least one row is known.
    """
    source_indices = {symbol: index for index, symbol in enumerate(source_symbols)}
    known_indices = [index for index, symbol in enumerate(symbols) if symbol in source_indices]
    known_rows = source_rows[[source_indices[symbols[index]] for index in known_indices]]
    new_row = known_rows.mean(0) - margin
    rows = new_row.expand(len(symbols), *new_row.shape).clone()
    rows[known_indices] = known_rows
    return rows


def _check_structure(model: SpeechModel, source: SpeechModel, source_directory: Path) -> None:
    """Raise a `RecrepError` unless the encoder weights of `source` fit `model` and mean the same in it."""
    differences = []
    for name in _list_structural_settings(model.config):
        actual = attrgetter(name)(source.config)
        expected = attrgetter(name)(model.config)
        if actual != expected:
            differences.append(f"{name} {actual}, not {expected}")
    if not differences and model.view_dim != source.view_dim:
        raise RecrepError(
            f"{source_directory}: its second view had {source.view_dim} dimensions, not {model.view_dim}."
        )
    if not differences and type(model.encoder.shared) is not type(source.encoder.shared):
        differences.append(f"encoder.type {source.config.encoder.type!r}, not {model.config.encoder.type!r}")
    # Options that leave the shapes alone may differ, such as which layers are trained.
    if not differences and _get_shapes(model, "encoder.") != _get_shapes(source, "encoder."):
        differences.append(f"encoder.options {source.config.encoder.options}, not {model.config.encoder.options}")
    if differences:
        raise RecrepError(
            f"{source_directory}: cannot start from this model, which has {format_truncated_list(differences)}."
        )


def _list_structural_settings(config: Config) -> list[str]:
    names = list(_STRUCTURAL_SETTINGS)
    if config.encoder.window:
        names.append("encoder.window_dims")
    if config.view.enabled:
        names += ["view.o_dim", "view.hidden_dim"]
    return names


def _find_mismatched_objectives(model: SpeechModel, source: SpeechModel) -> list[str]:
    """Return the key prefixes of the objectives whose weights have other shapes in `source`."""
    prefixes = [f"objectives.{name}." for name in model.objectives]
    return [prefix for prefix in prefixes if _get_shapes(model, prefix) != _get_shapes(source, prefix)]


def _get_shapes(model: SpeechModel, prefix: str) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in model.state_dict().items() if key.startswith(prefix)}
