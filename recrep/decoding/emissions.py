"""The output of an acoustic model, which is the input of every decoder."""

from typing import NamedTuple

from recrep.types import FloatArray


class Emissions(NamedTuple):
    """The log-probabilities that a recogniser computes for one utterance.

    Attributes:
        tokens: CTC log-probabilities of shape (num_steps, num_tokens).
        frames: Frame-label log-probabilities of shape (num_frames, num_labels), or None without that output layer.
        inputs: For a hybrid model, the network's input (num_frames, dim), which starts with the fMLLR features.
    """

    tokens: FloatArray
    frames: FloatArray | None
    inputs: FloatArray | None = None
