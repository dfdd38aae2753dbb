"""From untranscribed data directories to a pretrained RecRep model."""

import logging
from pathlib import Path

from recrep.models.layer_pca import save_layer_pca
from recrep.models.metadata import ModelMetadata
from recrep.models.speech_model import SpeechModel
from recrep.models.storage import save_model
from recrep.runtime import distributed
from recrep.tasks.initial_model import load_initial_model
from recrep.tasks.inputs import TrainingInputs
from recrep.training.phases import TrainingContext
from recrep.training.speech_training import (
    SpeechData,
    create_training_module,
    fit_input_normalization,
    initialize_encoder,
    log_training_start,
    open_data_directories,
)
from recrep.training.warm_start import warm_start_model

log = logging.getLogger(__name__)


def pretrain_model(context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
    """Train an encoder on the ELBO alone, and write it into the staging directory. No transcript is opened."""
    config = context.config
    directories = open_data_directories({"train": train, "dev": inputs.dev}, transcribed=())
    initial = load_initial_model(inputs.init)
    initial_metadata = initial.metadata if initial else None
    data = SpeechData.open_sets(context, directories, inputs.view, initial_metadata)
    phases = context.create_phase_runner(*data.list_key_values(config, initial and initial.weights_digest))

    training_sets = {name: data.build_training_set(context, name) for name in data.datasets}
    view_dim = data.get_view_dim(initial_metadata)
    model = SpeechModel(config, data.input_dim, view_dim=view_dim)
    if initial:
        warm_start_model(model, None, initial.model, initial.metadata, initial.directory)
    else:
        fit_input_normalization(model, data.datasets["train"])
        initialize_encoder(model, data)
    log_training_start(phases, model, training_sets)
    phases.run_phase(create_training_module(context, model, config.pretrain, training_sets), config.pretrain.epochs)
    log.info("%s: kept epoch %d", context.output_directory, phases.summary.best_epoch)
    if not distributed.is_main_process():
        return

    metadata = ModelMetadata(
        config=config,
        features=data.provenance,
        input_dim=data.input_dim,
        training=phases.summary,
        view_dim=view_dim,
        has_pca=True,
    )
    save_layer_pca(context.staging_directory, model, data.datasets["train"])
    save_model(context.staging_directory, model, metadata)
