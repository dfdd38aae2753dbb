"""Decides whether a recipe trains the hybrid recogniser or the paper's CTC recogniser."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recrep.config.layers import ConfigLayers, flatten_settings
from recrep.config.loading import load_config_layers
from recrep.recipe.relocation import is_ctc_default

HYBRID_VARIANT = "hybrid"
HYBRID_CONFIG_FILE = "sized_hybrid.yaml"  # In WORK/data: the hybrid's settings that a recipe has fitted to its data.
_ENABLED = "hybrid.enabled"
_BYPASS_DIM = "encoder.options.bypass_dim"
# The hybrid recogniser would ignore these, so a user who sets one is asking for the CTC recogniser.
_CTC_SETTING_PREFIXES = ("recrep.", "view.", "labels.align", "asr.freeze_encoder", "encoder.window", "units.source")


def add_recogniser_layers(
    layers: ConfigLayers,
    hybrid_files: Sequence[Path],
    work_directory: Path,
    inherited: dict[str, Any],
    user_layers: ConfigLayers,
) -> None:
    """Add the hybrid's settings to the recipe's own `layers`, or else disable the hybrid.

    `hybrid_files` are those of the variant `hybrid`; a recipe without any never chooses it by itself. The user's
    settings decide, then the `inherited` ones of an initial model, then the work directory's, then the recipe's.
    """
    sized_files = list(work_directory.glob(f"data/{HYBRID_CONFIG_FILE}")) if hybrid_files else []
    user_settings = flatten_settings(user_layers.values)
    if _ENABLED in user_settings:
        is_hybrid = user_settings[_ENABLED] is True
    elif inherited:
        is_hybrid = flatten_settings(inherited).get(_ENABLED, False)
    elif is_ctc_default(work_directory) or any(name.startswith(_CTC_SETTING_PREFIXES) for name in user_settings):
        is_hybrid = False
    else:
        is_hybrid = bool(sized_files) or flatten_settings(layers.values).get(_ENABLED, False)
    if not is_hybrid:
        layers.add_assignment(f"{_ENABLED}=false")
        return
    layers.add_layers(load_config_layers([*hybrid_files, *sized_files]))
    strides = user_settings.get("encoder.strides")
    if isinstance(strides, list) and strides:  # The top layer predicts the tied states, however many layers there are.
        layers.add_assignment(f"encoder.latent_layer={len(strides)}")


def clear_unused_bypass(layers: ConfigLayers) -> None:
    """Remove the pretrained encoder's bypass from a CTC recogniser, whose input has no fMLLR columns for it."""
    settings = flatten_settings(layers.values)
    if settings.get("hybrid.paste_input") and not settings.get(_ENABLED) and settings.get(_BYPASS_DIM):
        layers.add_assignment(f"{_BYPASS_DIM}=0")
