"""Migration of state dictionary keys from older model and checkpoint formats."""

import re
from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")

_RENAMING_FORMAT = 3  # The first format with the current keys. Formats 1 and 2 have the same keys as each other.

# Pairs of an attribute path in formats 1 and 2, as a regular expression, and its replacement, applied in order.
# A path may start at any depth, because a unit model nests a speech model, and a prior is an encoder alone.
_RENAMED_KEYS = [
    # Encoders and latents.
    (r"(heads\.[yzo])\.(forward|backward)s", r"\1.\2_chain"),
    (r"(forward|backward)s", r"\1_rnn"),
    (r"link", "transition"),
    (r"upper", "upper_encoder"),
    (r"deviation", "std"),
    (r"input_scale\.axes", "input_scale.components"),
    # Speech objectives.
    (r"frame_head\.unfold", "frame_head.upsample"),
    (r"frame_head", "objectives.frame_classification.head"),
    (r"generators\.([zo])\.mean", r"objectives.elbo.decoders.\1.network"),
    # Taggers.
    (r"characters", "character_embedding"),
    (r"speller", "character_rnn"),
    (r"words", "word_embedding"),
    (r"crf", "objectives.tagging.crf"),
    (r"generator\.mean", "generator.network"),
    (r"generator", "objectives.elbo.decoder"),
    # Unit models.
    (r"loop\.moves", "loop.transitions"),
]


def migrate_state_dict(state: Mapping[str, Value], format: int) -> dict[str, Value]:
    """Return `state`, which was stored in `format`, with the keys of the current format.

    The order of the entries is kept. Optimizer state has no attribute paths, and passes through unchanged.
    """
    if format >= _RENAMING_FORMAT:
        return dict(state)
    return {_migrate_key(key): value for key, value in state.items()}


def _migrate_key(key: str) -> str:
    for pattern, replacement in _RENAMED_KEYS:
        key = re.sub(rf"(?<![^.]){pattern}(?![^.])", replacement, key)  # Matches whole path components only.
    return key
