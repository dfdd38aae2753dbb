"""Gradient training of a speech model, with or without transcripts, and optionally with unlabelled audio."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, cycle
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from recrep.config.schema import ScheduleConfig
from recrep.data.batches import Batch, bucket_by_length
from recrep.data.tokens import Tokenizer
from recrep.decoding.ctc_decoder import decode_greedy
from recrep.models.speech_model import SpeechModel
from recrep.runtime import distributed
from recrep.runtime.batch_shard import use_batch_shard
from recrep.runtime.thread_pool import get_thread_count, map_in_threads
from recrep.scoring.wer import compute_error_rate
from recrep.training.optimizer import GradientUpdater, LossTerms
from recrep.training.trainer import TrainingModule, average_per_frame, weight_terms
from recrep.training.training_set import BatchSpec, SampleSpec, TrainingSet

_MAX_LOADER_WORKERS = 4
# The loss is scaled to that of this many frames, so that clip_norm means the same at any batch size.
_FRAMES_PER_LOSS = 100
_DEV_BATCH_FACTOR = 4  # Without gradients, a batch can be this many times as large.


class StepSpec(NamedTuple):
    """The utterances of one update."""

    train: BatchSpec
    unlabelled: BatchSpec  # Empty without an unlabelled set.


class SpeechTrainingModule(TrainingModule[StepSpec]):
    """Trains a `SpeechModel` for one phase."""

    model: SpeechModel

    def __init__(
        self,
        model: SpeechModel,
        schedule: ScheduleConfig,
        train: TrainingSet,
        dev: TrainingSet | None,
        unlabelled: TrainingSet | None,
        tokenizer: Tokenizer | None,
        device: torch.device,
    ) -> None:
        """Move `model` to `device`, and create its optimizer from `schedule`.

        With a `tokenizer`, epochs are ranked by their error rate on `dev`, and otherwise by their loss.
        Each batch of `train` is paired with one of `unlabelled`, which may have pseudo-labels as its targets.
        """
        self.model = model.to(device)
        self.config = model.config
        self.train = train
        self.dev = dev
        self.unlabelled = unlabelled
        self.tokenizer = tokenizer
        self.device = device
        self.average = self.config.asr.average if tokenizer else 1
        self.batch_frames = schedule.batch_frames
        self.updater = GradientUpdater(model, schedule)
        model.on_phase_start()

    def plan_epoch(self, rng: np.random.Generator) -> list[StepSpec]:
        """Return the steps of one pass over the training set. Unlabelled batches are repeated as needed."""
        train_specs = self.train.draw_batches(self.batch_frames, rng)
        if self.unlabelled is None:
            return [StepSpec(spec, {}) for spec in train_specs]
        ratio = self.config.pseudo.ratio if self.unlabelled.targets else self.config.semi.ratio
        unlabelled_specs = self.unlabelled.draw_batches(round(ratio * self.batch_frames), rng)
        return list(map(StepSpec, train_specs, cycle(unlabelled_specs)))

    def load_steps(self, steps: Sequence[StepSpec]) -> Iterable[list[Batch]]:
        """Yield the batches of each of `steps`. For a GPU, worker processes prefetch them into pinned memory."""
        if self.device.type == "cpu":
            return map(self._load_batches, steps)
        num_workers = min(get_thread_count() - 1, _MAX_LOADER_WORKERS)
        loader: DataLoader[Any] = DataLoader(
            cast(Any, steps),
            batch_size=None,
            collate_fn=cast(Any, self._load_batches),
            num_workers=num_workers,
            pin_memory=self.device.type == "cuda",
            multiprocessing_context="fork" if num_workers else None,
        )
        return loader

    def run_step(self, step: list[Batch], progress: float) -> LossTerms:
        """Update the model on the summed loss of the batches in `step`, and return the training batch's terms."""

        def compute_loss() -> tuple[Tensor, LossTerms]:
            train_terms = self._compute_terms(step[0])
            loss = train_terms["loss"]
            for unlabelled_batch in step[1:]:
                loss = loss + self._compute_terms(unlabelled_batch)["loss"]
            # A fixed divisor weights all frames equally, also in a batch that is not full.
            return loss * _FRAMES_PER_LOSS / self.batch_frames, train_terms

        utterance_ids = list(chain.from_iterable(batch.utterance_ids for batch in step))
        with self.model.encoder.shared.use_threads():
            return self.updater.run_step(compute_loss, progress, utterance_ids)

    def evaluate_dev(self) -> tuple[dict[str, float], tuple[float, ...]]:
        """Return the dev metrics, and the sort key by which the lowest epoch is kept."""
        if self.dev is None:
            return {}, ()
        lengths = {utterance_id: self.dev.copies[0].lengths[utterance_id] for utterance_id in self.dev.usable}
        batches = bucket_by_length(lengths, _DEV_BATCH_FACTOR * self.batch_frames)
        local_batches = batches[distributed.get_rank() :: distributed.get_world_size()]
        local_results = list(map_in_threads(self._evaluate_batch, local_batches))
        sums: Counter[str] = Counter()
        hypotheses: dict[str, list[str]] = {}
        for batch_sums, batch_hypotheses in chain.from_iterable(distributed.all_gather_objects(local_results)):
            sums.update(batch_sums)
            hypotheses |= batch_hypotheses
        metrics = average_per_frame(sums)
        if self.tokenizer is None:
            # Under +P the KL terms of different epochs are from different priors, and so are not comparable.
            return metrics, (-metrics["log_lik"] if self.config.recrep.prior_period else metrics["loss"],)
        references = [self.tokenizer.get_reference(self.dev.words[utterance_id]) for utterance_id in hypotheses]
        pairs = zip(references, hypotheses.values(), strict=True)
        error_rate = compute_error_rate(pairs, by_character=self.config.asr.dev_unit == "char")
        # Greedy CTC says little about a hybrid model's HMM search, so its latest epochs are kept.
        sort_key = () if self.config.hybrid.enabled else (error_rate, metrics["ctc"])
        return {"ctc": metrics["ctc"], "error": error_rate}, sort_key

    def on_epoch_end(self, epochs_done: int) -> None:
        """Pass the end of the epoch on to the model's objectives."""
        self.model.on_epoch_end(epochs_done)

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return the model, the state of its objectives, and the optimizer."""
        return self.model.get_checkpoint_parts() | {"optimizer": self.updater}

    def _load_batches(self, step: StepSpec) -> list[Batch]:
        """Load this rank's shard of the training batch, and of the unlabelled batch if there is one."""
        batches = [self.train.load_batch(step.train, distributed.get_batch_shard(len(step.train)))]
        if self.unlabelled is not None:
            shard = distributed.get_batch_shard(len(step.unlabelled))
            batches.append(self.unlabelled.load_batch(step.unlabelled, shard))
        return batches

    def _compute_terms(self, batch: Batch) -> LossTerms:
        batch = batch.to(self.device)
        assert batch.shard is not None
        with use_batch_shard(batch.shard):
            terms = self.model.compute_loss(batch).terms
        return weight_terms(terms, batch.lengths, batch.shard.weight)

    def _evaluate_batch(self, utterance_ids: list[str]) -> tuple[dict[str, float], dict[str, list[str]]]:
        """Return a dev batch's summed loss terms and, for a recogniser, its greedy hypotheses."""
        assert self.dev is not None
        batch = self.dev.load_batch(dict.fromkeys(utterance_ids, SampleSpec(0))).to(self.device)
        terms, outputs = self.model.compute_loss(batch)
        sums = {name: float(value) for name, value in weight_terms(terms, batch.lengths).items()}
        hypotheses = {}
        if self.tokenizer is not None:
            log_probs = outputs.logits.log_softmax(-1).cpu().numpy()
            for utterance_id, row, length in zip(utterance_ids, log_probs, outputs.top_lengths.tolist(), strict=True):
                hypotheses[utterance_id] = decode_greedy(row[:length], self.tokenizer).words
        return sums, hypotheses
