"""The task `units`: acoustic unit discovery."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.tasks.base import Task
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.registry import get_task
from recrep.tasks.requests import DecodingRequest, ExportOptions, LearnedFeatures

if TYPE_CHECKING:
    from collections.abc import Iterable

    from recrep.data.dataset import Dataset
    from recrep.models.inference_session import InferenceSession
    from recrep.models.metadata import ModelMetadata
    from recrep.tasks.units.model import UnitModel
    from recrep.training.phases import TrainingContext


class UnitsTask(Task):
    """Discovery of phone-like units without transcripts."""

    name = "units"
    description = "a unit model"
    accepted_inputs = ("init",)

    def list_sections(self, config: Config) -> tuple[str, ...]:
        """Return the sections of the phone loop and of the chosen encoder."""
        return "input", "units", config.units.encoder

    def check_inputs(self, config: Config, inputs: TrainingInputs) -> None:
        """Raise RecrepError if the inputs do not match `config`."""
        super().check_inputs(config, inputs)
        if (config.units.source == "recrep") != (inputs.init is not None):
            raise RecrepError(
                "units.source=recrep and --init MODEL go together: units then read that model's features."
            )

    def find_metadata_error(self, metadata: ModelMetadata) -> str | None:
        """Return why `metadata` cannot describe a unit model; None if it can."""
        error_message = metadata.find_unexpected_component("frontend")
        if error_message or metadata.frontend is None:
            return error_message
        frontend_task = get_task(metadata.frontend.config.task)
        if not frontend_task.is_speech_model:
            return f"its front end must be a RecRep model, but is {frontend_task.description}"
        return frontend_task.find_metadata_error(metadata.frontend)

    def build_model(self, metadata: ModelMetadata) -> UnitModel:
        """Return the unit model that `metadata` describes, with its front end if it has one."""
        from recrep.models.speech_model import SpeechModel
        from recrep.tasks.units.model import UnitModel

        if metadata.frontend is None:
            return UnitModel(metadata.config, metadata.input_dim)
        frontend = get_task(metadata.frontend.config.task).build_model(metadata.frontend)
        assert isinstance(frontend, SpeechModel)
        return UnitModel(metadata.config, metadata.input_dim, frontend)

    def train_model(self, context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
        """Discover units in the data directory `train`, whose transcripts are never opened."""
        from recrep.tasks.units.training import train_units

        train_units(context, train, inputs.init)

    def decode(self, request: DecodingRequest) -> dict[str, str]:
        """Write the unit segments and posteriorgrams, and return the unit sequences."""
        from recrep.io.atomic_output import ArtifactType
        from recrep.tasks.inference_io import open_decoding_job
        from recrep.tasks.units.output_files import OUTPUT_FILES

        with open_decoding_job(request, ArtifactType.UNITS, OUTPUT_FILES) as job:
            from recrep.tasks.units.inference import write_units

            return write_units(job)

    def check_unit_labeling(self, model_directory: Path) -> None:
        """Accept every unit model."""

    def label_units(
        self, session: InferenceSession[UnitModel], dataset: Dataset
    ) -> Iterable[tuple[str, Iterable[tuple[int, int, str]]]]:
        """Yield each utterance id with the runs of its best path."""
        from recrep.tasks.units.inference import iterate_runs, label_utterances

        labels = session.network.labels
        for labeling in label_utterances(session, dataset):
            yield labeling.utterance_id, iterate_runs(labeling.runs, labels)

    def check_export(self, model_directory: Path, metadata: ModelMetadata, options: ExportOptions) -> None:
        """Raise RecrepError if `options` choose a layer or a dimension."""
        if options.layer is not None or options.dim is not None:
            raise RecrepError(f"{model_directory}: is a unit model, which has one code and takes no --layer or --dim.")

    def extract_features(
        self, session: InferenceSession[UnitModel], dataset: Dataset, options: ExportOptions
    ) -> LearnedFeatures:
        """Return the codes that the phone loop observes."""
        from recrep.tasks.units.inference import extract_codes

        return LearnedFeatures(extract_codes(session, dataset), [])


TASK = UnitsTask()
