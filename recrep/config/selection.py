"""The form in which settings enter training keys and recipe stamps.

A setting that is not listed here counts only when it differs from its default. Adding a setting therefore leaves
users' checkpoints and finished stages valid, provided that its default keeps the earlier behaviour.
"""

from collections.abc import Collection
from typing import Any

import msgspec

from recrep.config.schema import Config

# The settings of release 0.3.0, whose keys include them at any value. This table never changes.
_ALWAYS_INCLUDED = {
    "input": "cmvn norm_vars",
    "encoder": "input_dim delta_order cell hidden_dim strides latent_layer dropout window window_dims",
    "recrep": (
        "enabled z_dim hierarchical y_dim update_prior prior_update_epochs delta beta sigma alpha decoder_dim "
        "connections"
    ),
    "view": "enabled o_dim hidden_dim sigma",
    "semi": "ratio",
    "pseudo": "rounds epochs ratio order weight bonus",
    "augment": "speeds freq_masks freq_mask_width time_masks_per_second time_mask_width splice",
    "labels": "align weight dim",
    "tokens": "unit vocab_size",
    "pretrain": "optimizer learning_rate warmup weight_decay clip_norm epochs batch_frames",
    "asr": (
        "optimizer learning_rate warmup weight_decay clip_norm epochs batch_frames dev_unit average freeze_encoder"
    ),
    "search": "lm word_order token_order weight bonus frame_weight beam phones_to_words",
    "tagger": (
        "optimizer learning_rate warmup weight_decay clip_norm epochs batch_words char_dim char_hidden_dim "
        "word_dim input_dropout word_dropout decoder_words crf helper_weight"
    ),
    "units": (
        "source delta_order encoder bayesian count states covariance concentration silence init epochs "
        "batch_frames svi_rate min_updates max_hours"
    ),
    "vae": "optimizer learning_rate warmup weight_decay clip_norm latent_dim hidden_dims sigma init_epochs",
    "matched": (
        "optimizer learning_rate warmup weight_decay clip_norm hidden_dims context match_context "
        "other_speaker epochs batch_frames min_updates"
    ),
}


def select_settings(config: Config, sections: Collection[str]) -> dict[str, Any]:
    """Return the `seed` and the given `sections` of `config` as plain values, in the order of the schema."""
    defaults = msgspec.to_builtins(Config())
    selected: dict[str, Any] = {"seed": config.seed}
    for section, values in msgspec.to_builtins(config).items():
        if section not in sections:
            continue
        included = _ALWAYS_INCLUDED.get(section, "").split()
        kept = {
            name: value for name, value in values.items() if name in included or value != defaults[section].get(name)
        }
        if kept:
            selected[section] = kept
    return selected
