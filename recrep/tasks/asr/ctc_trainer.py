"""The training of a CTC recogniser's network."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from recrep.config.schema import AsrConfig
from recrep.data.dataset import Dataset
from recrep.data.phones import PhoneSet, Pronouncer
from recrep.data.word_splicing import WordSplicer
from recrep.hmm.label_alignment import count_labels
from recrep.io.frame_labels import read_frame_labels
from recrep.io.graphemes import GraphemeSplitter
from recrep.models.metadata import ModelMetadata
from recrep.models.speech_model import SpeechModel
from recrep.runtime import distributed
from recrep.tasks.asr.decoder_tuning import CtcDecoderTuner, DecoderTuner
from recrep.tasks.asr.frame_labels import AlignedSet, align_training_set, warn_of_missing_labels
from recrep.tasks.asr.language_models import LanguageModelFactory
from recrep.tasks.asr.pseudo_labels import generate_ctc_targets
from recrep.tasks.asr.text_resources import TextResources
from recrep.tasks.initial_model import InitialModel
from recrep.training.gmm_alignment import Transcripts, train_gmm
from recrep.training.phases import PhaseRunner, TrainingContext
from recrep.training.speech_training import (
    SpeechData,
    create_training_module,
    fit_input_normalization,
    initialize_encoder,
    log_training_start,
)
from recrep.training.training_set import TrainingSet
from recrep.training.warm_start import warm_start_model
from recrep.types import StrPath

log = logging.getLogger(__name__)

# With less than this fraction of the initial recogniser's training speech, a run adapts it instead of retraining it.
_RETRAINING_FRACTION = 0.8
_MIN_LEARNING_RATE_SCALE = 0.1
_ASSUMED_TRAINING_FRAMES = 180_000  # Half an hour, for an initial model that does not record its own.


class CtcTrainer:
    """Trains the network of one run, and creates the tuner of its decoder.

    Attributes:
        datasets: The network's input for each set.
        phones: The phones of the frame labels, if the run aligns the transcripts itself.
        num_labels: The number of frame-label classes.
    """

    def __init__(
        self,
        context: TrainingContext,
        data: SpeechData,
        text: TextResources,
        language_models: LanguageModelFactory,
        initial: InitialModel | None,
    ) -> None:
        self.context = context
        self.config = context.config
        self.data = data
        self.text = text
        self.language_models = language_models
        self.initial = initial
        self.datasets: dict[str, Dataset] = dict(data.datasets)
        self.phones: list[str] = []
        self.num_labels = 0
        self.num_frames = sum(data.datasets["train"].lengths.values())

    @property
    def data_fraction(self) -> float:
        """The training speech as a fraction of that of the initial recogniser; 1 without such a model."""
        if self.initial is None or self.initial.metadata.tokenizer is None:
            return 1.0
        return self.num_frames / (self.initial.metadata.training.num_frames or _ASSUMED_TRAINING_FRAMES)

    @property
    def is_adaptation(self) -> bool:
        """Whether the initial recogniser has learned from clearly more speech than this run has."""
        return self.data_fraction < _RETRAINING_FRACTION

    def train_network(self, phases: PhaseRunner, alignments: StrPath | None) -> tuple[SpeechModel, ModelMetadata]:
        """Train on the transcripts, then on each round of pseudo-labels. `alignments` is the file of --alignments."""
        config = self.config
        training_sets = self.build_training_sets(alignments)
        view_dim = self.data.get_view_dim(self.initial.metadata if self.initial else None)
        num_tokens = len(self.text.tokenizer.symbols)
        model = SpeechModel(config, self.datasets["train"].dim, num_tokens, view_dim, self.num_labels)
        self.initialize_weights(model)
        log_training_start(phases, model, training_sets)

        create_module = partial(create_training_module, self.context, model, self._get_schedule(), training_sets)
        unlabelled = training_sets.get("unlabelled")
        phases.run_phase(create_module(unlabelled if config.elbo_uses_unlabelled else None), config.asr.epochs)
        for round_number in range(1, config.pseudo.rounds + 1):
            labelled = self.label_unlabelled_set(model, training_sets)
            phases.run_phase(create_module(labelled), config.pseudo.epochs, f"pseudo-labels, round {round_number}")
        averaging = ", averaged with the next best" if config.asr.average > 1 else ""
        log.info("%s: kept epoch %d%s", self.context.output_directory, phases.summary.best_epoch, averaging)

        # An adapted model still holds what it learned before, so the next adaptation is as cautious as this one.
        phases.summary.num_frames = round(self.num_frames / min(self.data_fraction, 1))
        metadata = ModelMetadata(
            config=config,
            features=self.data.provenance,
            input_dim=self.data.input_dim,
            adapted_dim=self.datasets["train"].dim if config.hybrid.enabled else 0,
            tokenizer=self.text.tokenizer,
            training=phases.summary,
            view_dim=view_dim,
            num_labels=self.num_labels,
            phones=self.phones,
            graphemes=self.text.graphemes,
            has_pca=True,
        )
        return model, metadata

    def restore_state(self, model_directory: Path, metadata: ModelMetadata) -> None:
        """Take from a finished model what `train_network` would have computed."""
        self.phones = metadata.phones

    def build_training_sets(self, alignments: StrPath | None) -> dict[str, TrainingSet]:
        """Return each set, and give "train" the frame labels and the splicer that the config asks for."""
        training_sets = {}
        for name in self.datasets:
            tokenizer = self.text.tokenizer if name in self.text.tables else None
            training_sets[name] = self.data.build_training_set(
                self.context, name, self.text.tables.get(name), tokenizer
            )
        train = training_sets["train"]
        dataset = self.datasets["train"]
        if alignments is not None:
            train.frame_labels, label_names = read_frame_labels(alignments, dataset.lengths)
            self.num_labels = len(label_names)
        makes_labels = self.config.labels.align and alignments is None
        if makes_labels or self.config.augment.splice:
            transcripts = {key: train.words[key] for key in train.usable if key in dataset.lengths}
            phone_set = self.create_phone_set(transcripts, names_letters=True)
            aligned = distributed.run_on_main(partial(self._align_with_new_gmm, transcripts, phone_set))
            if makes_labels:
                train.frame_labels = aligned.labels
                self.phones = phone_set.phones
                self.num_labels = count_labels(len(self.phones))
            if self.config.augment.splice:
                train.splicer = WordSplicer(aligned.segments, dataset.utt2spk)
        if self.num_labels:
            warn_of_missing_labels(train.usable, train.frame_labels)
        return training_sets

    def create_phone_set(self, transcripts: Transcripts, names_letters: bool) -> PhoneSet:
        """Return the phones of `transcripts`. Adaptation also keeps those of the initial model."""
        splitter = GraphemeSplitter(self.text.graphemes)
        pronouncer = Pronouncer(self.text.lexicon, self.config.tokens.unit == "phone", splitter, names_letters)
        phones = pronouncer.collect_phones(word for words in transcripts.values() for word in words)
        if self.initial is not None and self.is_adaptation:
            phones = sorted({*phones, *self.initial.metadata.phones})
        return PhoneSet(phones, pronouncer)

    def initialize_weights(self, model: SpeechModel) -> None:
        """Copy the initial model's weights into `model`, or without one fit its input normalisation."""
        if self.initial is None:
            fit_input_normalization(model, self.datasets["train"])
            initialize_encoder(model, self.data)
            return
        directory, source, metadata, _ = self.initial
        same_labels = bool(self.phones) and self.phones == metadata.phones
        warm_start_model(model, self.text.tokenizer, source, metadata, directory, same_labels)

    def label_unlabelled_set(self, model: SpeechModel, training_sets: Mapping[str, TrainingSet]) -> TrainingSet:
        """Return the set "unlabelled" with the transcripts that `model` gives it."""
        dataset = self.datasets["unlabelled"]
        unlabelled = training_sets["unlabelled"]
        utterance_ids = [key for key in unlabelled.usable if key in dataset.lengths]
        generate = partial(generate_ctc_targets, model, dataset, utterance_ids, training_sets["train"])
        return unlabelled.with_targets(distributed.run_on_main(generate))

    def create_tuner(self, model: SpeechModel) -> DecoderTuner:
        """Return the tuner of the decoder of `model`."""
        return CtcDecoderTuner(model, self.datasets.get("dev"), self.language_models, self.phones)

    def save_extra_files(self, model_directory: Path) -> None:
        """Write the files that this type of recogniser has beside its network and its n-gram."""

    def _align_with_new_gmm(self, transcripts: Transcripts, phone_set: PhoneSet) -> AlignedSet:
        dataset = self.datasets["train"]
        gmm = train_gmm(dataset, transcripts, phone_set)
        return align_training_set(gmm, dataset, transcripts, phone_set, uses_tied_states=False)

    def _get_schedule(self) -> AsrConfig:
        """Return the schedule. Adaptation lowers its learning rate, which limits catastrophic forgetting."""
        scale = self.config.asr.adaptation_scale
        if scale is None:
            scale = max(self.data_fraction, _MIN_LEARNING_RATE_SCALE) if self.is_adaptation else 1.0
        if scale == 1 or self.initial is None or self.initial.metadata.tokenizer is None:
            return self.config.asr
        log.info("adapting %s, with the learning rate scaled by %.2g", self.initial.directory, scale)
        return replace(self.config.asr, learning_rate=scale * self.config.asr.learning_rate)
