"""Trains an aligner, and writes its model directory."""

import logging
import time
from pathlib import Path

import numpy as np
from torch import nn

from recrep.alignment.inputs import AlignmentInput
from recrep.alignment.utterance_features import FeatureLoader, FeatureSpec
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.features.store import FeatureProvenance
from recrep.io.graphemes import read_graphemes
from recrep.io.lexicon import read_pronunciations
from recrep.io.text import write_lines
from recrep.models.gmm_storage import StoredGmm, save_gmm
from recrep.models.metadata import LEXICON_FILE, ModelMetadata
from recrep.models.storage import save_model
from recrep.runtime import distributed
from recrep.tasks.inputs import TrainingInputs
from recrep.training.aligner_training import (
    ALIGNER_FEATURES,
    AlignerTrainer,
    create_phone_set,
    warn_of_little_speech,
)
from recrep.training.datasets import get_configured_features
from recrep.training.phases import TrainingContext

log = logging.getLogger(__name__)


def train_aligner(context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
    """Train on the directory `train`, and write the model into `context.staging_directory`."""
    if distributed.get_world_size() > 1:
        raise RecrepError("an aligner trains in one process. Leave out --ngpu and torchrun.")
    staging_directory = context.staging_directory
    lexicon = {} if inputs.lexicon is None else read_pronunciations(inputs.lexicon)
    graphemes = [] if inputs.graphemes is None else read_graphemes(inputs.graphemes)
    is_imported = train.is_relative_to(staging_directory)
    alignment_input = AlignmentInput(train, is_imported)
    errors = ErrorCollector()
    alignment_input.check_recordings(errors)
    errors.raise_if_any()

    # Stored features may be of any type, so they are used only if the settings ask for the same.
    provenance = get_configured_features(context.config) or FeatureProvenance(ALIGNER_FEATURES)
    assert provenance.options is not None
    name = "the training set" if is_imported else str(train)
    loader = FeatureLoader(alignment_input, name, staging_directory, context.nj, context.ngpu)
    phone_set = create_phone_set(alignment_input.list_words(), lexicon, graphemes)
    trainer = AlignerTrainer(loader, FeatureSpec(provenance.options, context.config.input), phone_set)
    summary = context.create_phase_runner(
        trainer.digests, alignment_input.list_transcripts(), lexicon, graphemes
    ).summary
    if unknown_words := trainer.pronunciations.unknown_words:
        examples = format_truncated_list(sorted(unknown_words))
        log.warning("%s lacks %d words, which are spelled: %s", inputs.lexicon, len(unknown_words), examples)

    start_time = time.monotonic()
    gmm = trainer.train_model().gmm
    warn_of_little_speech(trainer.training_set.utterances)
    summary.seconds = round(time.monotonic() - start_time, 1)
    summary.parameters = sum(array.size for array in gmm.to_arrays().values())
    summary.num_frames = sum(trainer.training_set.dataset.lengths.values())
    num_pdfs = gmm.tying.num_pdfs
    metadata = ModelMetadata(
        config=context.config,
        features=provenance,
        input_dim=trainer.training_set.dataset.dim,
        training=summary,
        num_labels=num_pdfs,
        phones=phone_set.phones,
        graphemes=graphemes,
    )
    save_model(staging_directory, nn.Module(), metadata)
    uniform_log_priors = np.full(num_pdfs, -np.log(num_pdfs), np.float32)  # Only networks use priors.
    save_gmm(staging_directory, StoredGmm(gmm, uniform_log_priors))
    if lexicon:
        entries = (" ".join([word, *phones]) for word, variants in lexicon.items() for phones in variants)
        write_lines(staging_directory / LEXICON_FILE, entries)
