"""Trains a tagger from CoNLL files and word vectors."""

import logging

from recrep.errors import RecrepError
from recrep.features.store import FeatureProvenance
from recrep.io.atomic_output import compute_file_digest
from recrep.io.conll import read_conll, resolve_conll_path
from recrep.io.vectors import list_lookup_forms, read_vectors
from recrep.models.metadata import VECTORS_FILE, ModelMetadata
from recrep.models.storage import save_model
from recrep.runtime import distributed
from recrep.tasks.tagger.data import Sentences, build_vocabulary
from recrep.tasks.tagger.hub_vectors import describe_vectors, resolve_vectors_path
from recrep.tasks.tagger.model import Tagger
from recrep.tasks.tagger.training_module import TaggerTrainingModule
from recrep.training.phases import TrainingContext
from recrep.types import StrPath

log = logging.getLogger(__name__)


def train_tagger(context: TrainingContext, train: StrPath, dev: StrPath | None, embeddings: StrPath) -> None:
    """Train on the CoNLL file `train` with the word vectors `embeddings`. `dev` selects the epoch to keep."""
    config = context.config
    train_path = resolve_conll_path(train)
    sentence_sets = [read_conll(path) for path in (train, dev) if path is not None]
    train_sentences = sentence_sets[0]
    vectors_path = resolve_vectors_path(embeddings)
    with_helpers = config.tagger.helper_weight > 0
    if with_helpers and len(train_sentences[0].rows[0]) < 3:
        raise RecrepError(f"{train_path}: has no column between word and tag. Set tagger.helper_weight to 0.")
    vocabulary = build_vocabulary(train_sentences, with_helpers, describe_vectors(vectors_path))
    if vocabulary.tags == ["O"]:
        raise RecrepError(f"{train_path}: marks no span, so there is nothing to learn.")
    rows_by_set = [[sentence.rows for sentence in sentences] for sentences in sentence_sets]
    phases = context.create_phase_runner(rows_by_set, compute_file_digest(vectors_path))

    words = {word for sentence in train_sentences for word in sentence.words}
    vectors = read_vectors(vectors_path, {form for word in words for form in list_lookup_forms(word)})
    train_set = Sentences(train_sentences, vocabulary, vectors)
    dev_set = None if dev is None else Sentences(sentence_sets[1], vocabulary, vectors)
    num_covered = sum(train_set.types[index].vector_row >= 0 for tokens in train_set.tokens for index in tokens)
    if not num_covered:
        raise RecrepError(f"{vectors_path}: has a vector for no word of {train_path}.")
    coverage = 100 * num_covered / sum(train_set.lengths.values())
    log.info("word vectors: %s, for %.1f%% of the training text", vocabulary.vectors, coverage)

    model = Tagger(config, vectors.dim, vocabulary)
    if model.word_decoder is not None:
        rows = [vectors.get_row(word) for word in vocabulary.words[: config.tagger.decoder_words]]
        model.word_decoder.vectors.numpy()[:] = vectors.get_vectors([-1, *rows])
    phases.log_start(model, f"{len(train_sentences)} sentences", {})
    phases.run_phase(TaggerTrainingModule(model, train_set, dev_set, context.device), config.tagger.epochs)
    if not distributed.is_main_process():
        return

    log.info("%s: kept epoch %d", context.output_directory, phases.summary.best_epoch)
    (context.staging_directory / VECTORS_FILE).write_bytes(vectors.to_bytes())
    metadata = ModelMetadata(
        config=config,
        features=FeatureProvenance(),
        input_dim=vectors.dim,
        training=phases.summary,
        tagger_vocabulary=vocabulary,
    )
    save_model(context.staging_directory, model, metadata)
