"""The task `pretrain`: a RecRep encoder that learns from the ELBO alone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.requests import DecodingOptions
from recrep.tasks.speech import SpeechTask

if TYPE_CHECKING:
    from recrep.models.metadata import ModelMetadata
    from recrep.training.phases import TrainingContext


class PretrainTask(SpeechTask):
    """Representation learning without transcripts."""

    name = "pretrain"
    description = "a pretrained model"
    accepted_inputs = ("dev", "init", "view")

    def list_sections(self, config: Config) -> tuple[str, ...]:
        """Return the sections of the network, of augmentation and of the schedule."""
        return "input", "encoder", "recrep", "objectives", "view", "augment", "pretrain"

    def get_settings(self, config: Config) -> dict[str, Any]:
        """Return the settings of those sections, without the two that need transcripts."""
        settings = super().get_settings(config)
        del settings["recrep"]["alpha"], settings["augment"]["splice"]
        return settings

    def check_config(self, config: Config) -> None:
        """Raise RecrepError if the ELBO is disabled."""
        if not config.recrep.enabled:
            raise RecrepError("task is pretrain, but with recrep.enabled false there is nothing to pretrain.")

    def check_inputs(self, config: Config, inputs: TrainingInputs) -> None:
        """Raise RecrepError if the inputs do not match `config`."""
        super().check_inputs(config, inputs)
        self.check_epochs(config.pretrain.epochs)
        self.check_second_view(config, inputs)

    def train_model(self, context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
        """Pretrain on the data directory `train`, whose transcripts are never opened."""
        from recrep.tasks.pretrain.training import pretrain_model

        pretrain_model(context, train, inputs)

    def check_decoding(self, model_directory: Path, metadata: ModelMetadata, options: DecodingOptions) -> None:
        """Raise RecrepError, since a pretrained model has no output layer."""
        raise RecrepError(f"{model_directory}: was only pretrained and has no recogniser. Train one with --init.")


TASK = PretrainTask()
