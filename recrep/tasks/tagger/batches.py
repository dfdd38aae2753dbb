"""Padded batches of sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recrep.data.batches import pad_rows
from recrep.runtime.device import copy_to_device
from recrep.tasks.tagger.data import Sentences


class TextBatch(NamedTuple):
    """B sentences that are padded to T words. The inputs of each of their W distinct words are held once."""

    tokens: Tensor  # (B, T): indices of the distinct words.
    lengths: Tensor  # (B,), in words.
    word_ids: Tensor  # (W,): ids in the vocabulary.
    vectors: Tensor  # (W, D)
    characters: Tensor  # (W, C): character ids, padded.
    character_counts: Tensor  # (W,)
    labels: Tensor | None = None  # (B, T, 2): the ids of the tag and of the auxiliary label, in training.


def make_text_batch(sentences: Sentences, indices: Sequence[int], device: torch.device) -> TextBatch:
    """Return the sentences at `indices` as a batch on `device`, without labels."""
    rows = [sentences.tokens[index] for index in indices]
    type_indices = np.unique(np.concatenate(rows))
    word_types = [sentences.types[index] for index in type_indices]
    character_counts = [len(word.characters) for word in word_types]
    max_count = max(character_counts)
    characters = np.array([word.characters + [0] * (max_count - len(word.characters)) for word in word_types])

    def to_device(values: object) -> Tensor:
        return copy_to_device(torch.as_tensor(values), device)

    return TextBatch(
        tokens=to_device(pad_rows([type_indices.searchsorted(row) for row in rows])),
        lengths=to_device([len(row) for row in rows]),
        word_ids=to_device([word.id for word in word_types]),
        vectors=to_device(sentences.vectors.get_vectors([word.vector_row for word in word_types])),
        characters=to_device(characters),
        character_counts=to_device(character_counts),
    )
