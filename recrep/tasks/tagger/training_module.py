"""Gradient training of the text tagger."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recrep.data.batches import bucket_by_length, pad_rows
from recrep.runtime import distributed
from recrep.runtime.batch_shard import BatchShard, use_batch_shard
from recrep.runtime.device import copy_to_device
from recrep.scoring.spans import SpanScore
from recrep.tasks.tagger.batches import TextBatch, make_text_batch
from recrep.tasks.tagger.data import Sentences
from recrep.tasks.tagger.model import Tagger
from recrep.training.optimizer import GradientUpdater, LossTerms
from recrep.training.trainer import TrainingModule, weight_terms

_WORDS_PER_LOSS = 25  # About one sentence. clip_norm applies to the loss of this many words.


class TaggerTrainingModule(TrainingModule[list[int]]):
    """Trains `model` on `device`. A step is a list of sentence indices into `train`."""

    model: Tagger

    def __init__(self, model: Tagger, train: Sentences, dev: Sentences | None, device: torch.device) -> None:
        self.model = model.to(device)
        self.train = train
        self.dev = dev
        self.device = device
        self.batch_words = model.config.tagger.batch_words
        self.updater = GradientUpdater(model, model.config.tagger)
        model.on_phase_start()

    def plan_epoch(self, rng: np.random.Generator) -> list[list[int]]:
        """Return the batches of one pass over the training set, in random order."""
        return bucket_by_length(self.train.lengths, self.batch_words, rng)

    def run_step(self, step: list[int], progress: float) -> LossTerms:
        """Update the model on the sentences in `step`, and return the loss terms."""
        shard = distributed.get_batch_shard(len(step))
        batch = self._load_batch(step, shard)

        def compute_loss() -> tuple[Tensor, LossTerms]:
            with use_batch_shard(shard):
                terms = self.model.compute_loss(batch).terms
            terms = weight_terms(terms, batch.lengths, shard.weight)
            return terms["loss"] * _WORDS_PER_LOSS / self.batch_words, terms

        with self.model.encoder.shared.use_threads():
            return self.updater.run_step(compute_loss, progress)

    def evaluate_dev(self) -> tuple[dict[str, float], tuple[float, ...]]:
        """Return the span F1 on the dev set, and its negation as the sort key of the epoch."""
        if self.dev is None:
            return {}, ()
        score = SpanScore()
        for sentence, predicted_tags in zip(self.dev.source, self.model.predict_tags(self.dev), strict=True):
            score.add_sentence(sentence.tags, predicted_tags)
        f1 = score.compute_metrics()["f1"]
        return {"f1": f1}, (-f1,)

    def on_epoch_end(self, epochs_done: int) -> None:
        """Pass the end of the epoch on to the model's objectives."""
        self.model.on_epoch_end(epochs_done)

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return the model, the state of its objectives, and the optimizer."""
        return self.model.get_checkpoint_parts() | {"optimizer": self.updater}

    def _load_batch(self, indices: list[int], shard: BatchShard) -> TextBatch:
        """Return the rows `shard` of the sentences at `indices`, padded as the whole batch would be."""
        batch = make_text_batch(self.train, indices, self.device)
        labels = pad_rows([self.train.labels[index] for index in indices])
        return batch._replace(
            tokens=batch.tokens[shard.rows],
            lengths=batch.lengths[shard.rows],
            labels=copy_to_device(labels[shard.rows], self.device),
        )
