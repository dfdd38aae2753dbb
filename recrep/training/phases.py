"""One call of `train_model`: its context, its training phases and their checkpoints."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import nn

from recrep.config.schema import Config
from recrep.datadir.skipped import log_skipped, write_skipped
from recrep.io.atomic_output import OutputUpToDate, is_finished
from recrep.models.metadata import TrainingSummary, read_metadata
from recrep.runtime import distributed
from recrep.runtime.thread_pool import get_thread_count
from recrep.training.trainer import TrainingModule, read_checkpoint_key, run_training

log = logging.getLogger(__name__)

_DECODER_SECTION = "search"  # Its settings do not affect the network.


class TrainingContext(NamedTuple):
    """What a task needs to know about the run that it trains in."""

    config: Config
    settings: dict[str, Any]  # The part of `config` that affects the task.
    output_directory: Path
    staging_directory: Path
    device: torch.device
    nj: int | None
    force: bool

    @property
    def ngpu(self) -> int:
        """The number of GPUs that this process uses."""
        return int(self.device.type == "cuda")

    def compute_key(self, *data: object) -> str:
        """Return the key of a network of these settings. `data` are JSON values that identify its inputs."""
        network_settings = {name: value for name, value in self.settings.items() if name != _DECODER_SECTION}
        return compute_digest(network_settings, *data)

    def read_stored_keys(self) -> set[str]:
        """Return the keys of the finished model and of the interrupted run that this run could reuse."""

        def read_keys() -> set[str]:
            keys = {read_checkpoint_key(path) for path in self.staging_directory.glob(".checkpoint1.pt")}
            if is_finished(self.output_directory):
                keys.add(read_metadata(self.output_directory).training.key)
            return keys

        return set() if self.force else distributed.run_on_main(read_keys)

    def create_phase_runner(self, *data: object, decoder_key: str = "") -> "PhaseRunner":
        """Return the runner for a network of these settings and `data`, and seed torch for its initial weights.

        Raises OutputUpToDate if the output directory already holds that network, with a decoder that has
        `decoder_key`.
        """
        phases = PhaseRunner(self, self.compute_key(*data))
        if distributed.run_on_main(lambda: not self.force and is_finished(self.output_directory)):
            metadata = read_metadata(self.output_directory)
            phases.is_network_trained = metadata.training.key == phases.summary.key
            if phases.is_network_trained and metadata.decoder_key == decoder_key:
                log.info("%s: already trained with these settings and data", self.output_directory)
                raise OutputUpToDate
        torch.manual_seed(self.config.seed)
        return phases


class PhaseRunner:
    """Runs the phases of one training in order, each with a checkpoint of its own."""

    def __init__(self, context: TrainingContext, key: str) -> None:
        """`key` identifies the settings and data. With `context.force`, earlier checkpoints are deleted."""
        self._context = context
        self._phase_count = 0
        self.summary = TrainingSummary(key, 0, 0.0, _describe_hardware(context.device), 0, [])
        self.is_network_trained = False  # Whether the output directory holds the network that this run would train.
        if context.force and distributed.is_main_process():
            for checkpoint_path in context.staging_directory.glob(".checkpoint*.pt"):
                checkpoint_path.unlink()

    def log_start(self, model: nn.Module, data_description: str, skipped_utterances: Mapping[str, str]) -> None:
        """Record the size of `model` and the utterances that are not trained on, and log both."""
        if distributed.is_main_process():
            write_skipped(self._context.staging_directory, skipped_utterances)
        log_skipped(self._context.output_directory, skipped_utterances)
        self.summary.parameters = sum(values.numel() for values in model.state_dict().values())
        log.info("training %d parameters on %s, on %s", self.summary.parameters, data_description, self.summary.device)

    def run_phase(self, module: TrainingModule[Any], epochs: int, title: str | None = None) -> None:
        """Train `module` for `epochs`, or resume that. A phase that an earlier run finished is only loaded."""
        if not epochs:
            return
        if title:
            log.info("%s:", title)
        self._phase_count += 1
        checkpoint_path = self._context.staging_directory / f".checkpoint{self._phase_count}.pt"
        state = run_training(module, epochs, self._context.config.seed, self.summary.key, checkpoint_path)
        self.summary.best_epoch = len(self.summary.history) + state.best_epoch
        self.summary.seconds = round(self.summary.seconds + state.seconds, 1)
        self.summary.history += state.history


def compute_digest(*values: object) -> str:
    """Return the SHA-256 of `values` as JSON with sorted keys."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()


def _describe_hardware(device: torch.device) -> str:
    processor = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, --nj {get_thread_count()}"
    world_size = distributed.get_world_size()
    return f"{processor}, {world_size} ranks" if world_size > 1 else processor
