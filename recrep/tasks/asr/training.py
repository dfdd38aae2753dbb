"""From transcribed data directories to a recogniser with a tuned decoder."""

import logging
from pathlib import Path

from msgspec.structs import replace

from recrep.datadir.skipped import read_skipped, write_skipped
from recrep.decoding.ctc_decoder import CtcDecoder
from recrep.io.atomic_output import compute_file_digest
from recrep.models.layer_pca import save_layer_pca
from recrep.models.metadata import ModelMetadata
from recrep.models.speech_model import SpeechModel
from recrep.models.storage import save_model
from recrep.runtime import distributed
from recrep.tasks.asr.ctc_trainer import CtcTrainer
from recrep.tasks.asr.hybrid_trainer import HybridTrainer
from recrep.tasks.asr.language_models import LanguageModelFactory
from recrep.tasks.asr.text_resources import TextResources, load_text_resources
from recrep.tasks.asr.token_migration import restore_format_2_tokens
from recrep.tasks.initial_model import load_initial_model
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.registry import load_model
from recrep.training.phases import TrainingContext
from recrep.training.speech_training import SpeechData, open_data_directories

log = logging.getLogger(__name__)

_TRANSCRIBED_SETS = ("train", "dev")


def train_recogniser(context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
    """Train the network and tune the decoder, and write both into the staging directory.

    If only the decoder's settings or inputs differ from those of the finished model, its network is kept.
    """
    config = context.config
    paths = {"train": train, "dev": inputs.dev, "unlabelled": inputs.unlabelled}
    directories = open_data_directories(paths, _TRANSCRIBED_SETS)
    tables = {
        name: directories[name].require_table("text", "to train a recogniser")
        for name in _TRANSCRIBED_SETS
        if name in directories
    }
    initial = load_initial_model(inputs.init)
    text = load_text_resources(config, tables, inputs, initial)
    data = SpeechData.open_sets(context, directories, inputs.view, initial.metadata if initial else None)
    alignments_digest = compute_file_digest(Path(inputs.alignments)) if inputs.alignments else None

    def list_key_values(text: TextResources) -> list[object]:
        transcripts = list(text.transcripts.values())
        initial_digest = initial.weights_digest if initial else None
        values = data.list_key_values(
            config, initial_digest, transcripts, text.tokenizer, alignments_digest, text.lexicon
        )
        if config.hybrid.enabled:
            values.append(text.lexicon)
        return [*values, *text.graphemes]

    text = restore_format_2_tokens(context, text, lambda text: context.compute_key(*list_key_values(text)))
    language_models = LanguageModelFactory(config, text, inputs, initial)
    given = language_models.given
    if given or language_models.lexicon:  # What does not suit the tokens is refused before training, not after it.
        CtcDecoder(
            text.tokenizer, given.ngram if given else None, bool(given and given.over_tokens), language_models.lexicon
        )
    phases = context.create_phase_runner(*list_key_values(text), decoder_key=language_models.key)

    trainer = (HybridTrainer if config.hybrid.enabled else CtcTrainer)(context, data, text, language_models, initial)
    if not phases.is_network_trained:
        model, metadata = trainer.train_network(phases, inputs.alignments)
    if not distributed.is_main_process():
        return
    if phases.is_network_trained:
        model, metadata = _load_finished_network(context)
        trainer.restore_state(context.output_directory, metadata)
    _save_recogniser(context.staging_directory, model.to(context.device), metadata, trainer)


def _load_finished_network(context: TrainingContext) -> tuple[SpeechModel, ModelMetadata]:
    log.info("%s: the network is trained already; tuning its search again", context.output_directory)
    write_skipped(context.staging_directory, read_skipped(context.output_directory))
    model, metadata = load_model(context.output_directory)
    assert isinstance(model, SpeechModel)
    return model, replace(metadata, config=context.config)


def _save_recogniser(model_directory: Path, model: SpeechModel, metadata: ModelMetadata, trainer: CtcTrainer) -> None:
    """Fit the export's PCA, tune the decoder, and write all of the model's files."""
    save_layer_pca(model_directory, model, trainer.datasets["train"])
    tuner = trainer.create_tuner(model)
    tuned = tuner.choose_decoder()
    if tuned is not None:
        log.info("search: %s", tuned.describe(bool(tuner.references)))
        trainer.language_models.save_files(model_directory, tuned.lm)
        if metadata.config.hybrid.enabled and tuner.references:
            metadata.training.history[metadata.training.best_epoch - 1]["dev_search_error"] = tuned.error_rate
    metadata.decoder_settings = tuned.settings if tuned else None
    metadata.decoder_key = trainer.language_models.key
    trainer.save_extra_files(model_directory)
    save_model(model_directory, model, metadata)
