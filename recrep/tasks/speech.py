"""What the tasks that train a SpeechModel share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from recrep.config.schema import Config, InputConfig
from recrep.errors import RecrepError
from recrep.tasks.base import Task
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.requests import ExportOptions, LearnedFeatures

if TYPE_CHECKING:
    from recrep.data.dataset import Dataset
    from recrep.models.feature_frontend import FeatureFrontend
    from recrep.models.inference_session import InferenceSession
    from recrep.models.metadata import ModelMetadata
    from recrep.models.speech_model import SpeechModel


class SpeechTask(Task):
    """A task whose network is a SpeechModel."""

    inherits_settings = True
    is_speech_model = True

    def build_model(self, metadata: ModelMetadata) -> SpeechModel:
        """Return the SpeechModel that `metadata` describes, with initial weights."""
        from recrep.models.speech_model import SpeechModel

        num_tokens = len(metadata.tokenizer.symbols) if metadata.tokenizer else 0
        input_dim = metadata.adapted_dim or metadata.input_dim
        return SpeechModel(metadata.config, input_dim, num_tokens, metadata.view_dim, metadata.num_labels)

    def check_epochs(self, epochs: int) -> None:
        """Raise RecrepError if the task's schedule has no epoch."""
        if epochs == 0:
            raise RecrepError(f"{self.name}.epochs is 0, so there is nothing to train.")

    def check_second_view(self, config: Config, inputs: TrainingInputs) -> None:
        """Raise RecrepError unless the setting and the input of a second view are both given or both absent."""
        if config.view.enabled != (inputs.view is not None):
            raise RecrepError("view.enabled and --view SCP go together.")

    def check_export(self, model_directory: Path, metadata: ModelMetadata, options: ExportOptions) -> None:
        """Raise RecrepError if the model lacks the layer or the principal axes that `options` ask for."""
        from recrep.tasks.layer_export import check_layer_options

        check_layer_options(model_directory, metadata, options)

    def extract_features(
        self, session: InferenceSession[SpeechModel], dataset: Dataset, options: ExportOptions
    ) -> LearnedFeatures:
        """Return the values of one layer, projected onto its principal axes."""
        from recrep.models.batch_inference import compute_layer_outputs
        from recrep.tasks.layer_export import select_layer

        layer, pca = select_layer(session, options)
        details = []
        if layer != session.network.default_export_layer:
            details.append(f"layer {layer}")
        if pca is not None:
            details.append(f"{pca.directions.shape[1]} axes")
        outputs = compute_layer_outputs(session.network, dataset, dataset.lengths, {layer: pca}, session.launcher)
        return LearnedFeatures(((utterance_id, values) for utterance_id, _, values in outputs), details)

    def create_frontend(
        self, session: InferenceSession[SpeechModel], options: ExportOptions, normalize: bool
    ) -> FeatureFrontend:
        """Return a module with its own copy of the network."""
        from recrep.models.feature_frontend import FeatureFrontend
        from recrep.tasks.layer_export import select_layer

        layer, pca = select_layer(session, options)
        normalization = session.metadata.input_config if normalize else InputConfig(cmvn="none")
        gmm = session.get_gmm().model if session.metadata.adapted_dim else None
        return FeatureFrontend(session.network, session.metadata.input_dim, normalization, layer, pca, gmm)
