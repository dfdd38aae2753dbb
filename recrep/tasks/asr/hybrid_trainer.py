"""The training of a hybrid recogniser, whose network reads fMLLR features and predicts tied HMM states."""

import logging
from collections.abc import Mapping
from functools import partial
from itertools import count
from pathlib import Path

from torch import Tensor

from recrep.data.dataset import Dataset
from recrep.data.word_splicing import WordSplicer
from recrep.decoding.hybrid_decoder import create_hybrid_phone_set
from recrep.models.adapted_dataset import AdaptedDataset, cache_dataset
from recrep.models.gmm_storage import StoredGmm, load_gmm, save_gmm
from recrep.models.metadata import ModelMetadata
from recrep.models.speech_model import SpeechModel
from recrep.runtime import distributed
from recrep.tasks.asr.ctc_trainer import CtcTrainer
from recrep.tasks.asr.frame_labels import AlignedSet, align_training_set, warn_of_missing_labels
from recrep.tasks.asr.hybrid_tuning import HybridDecoderTuner
from recrep.tasks.asr.pseudo_labels import PseudoAlignment, generate_pseudo_alignments
from recrep.tasks.asr.text_resources import Sentence
from recrep.training.chunked_set import ChunkedTrainingSet
from recrep.training.gmm_alignment import estimate_log_priors, train_gmm
from recrep.training.phases import PhaseRunner
from recrep.training.speech_training import fit_input_normalization, initialize_encoder
from recrep.training.training_set import MAX_FRAMES, TrainingSet, make_speed_copies
from recrep.training.warm_start import warm_start_model
from recrep.types import StrPath

log = logging.getLogger(__name__)

_ADAPTED_WEIGHT = 0.5  # Of the adapted network, when it is interpolated with the initial one.
_STATE_HEAD_PREFIX = "objectives.frame_classification."


class HybridTrainer(CtcTrainer):
    """Trains a speaker-adapted GMM-HMM, and then the network on its features and alignments."""

    gmm: StoredGmm
    pseudo_sentences: list[Sentence] = []
    _initial_weights: dict[str, Tensor] = {}  # Only in an adaptation whose result is interpolated with them.

    def train_network(self, phases: PhaseRunner, alignments: StrPath | None) -> tuple[SpeechModel, ModelMetadata]:
        """Train the network. An adapted one is then interpolated with the initial one, which limits overfitting.

        It also keeps the initial layers that predict the tied states, because the stored state priors are theirs.
        """
        model, metadata = super().train_network(phases, alignments)
        weights = model.state_dict()
        for name, initial in self._initial_weights.items():
            fraction = 1.0 if name.startswith(_STATE_HEAD_PREFIX) else 1 - _ADAPTED_WEIGHT
            weights[name].lerp_(initial.to(weights[name].device), fraction)
        return model, metadata

    def restore_state(self, model_directory: Path, metadata: ModelMetadata) -> None:
        """Take the GMM-HMM of a finished model, and adapt the features with it."""
        super().restore_state(model_directory, metadata)
        self.gmm = load_gmm(model_directory, metadata)
        for name in self.datasets.keys() - {"unlabelled"}:
            self.datasets[name] = AdaptedDataset(self.datasets[name], self.gmm.model, self.config.hybrid.paste_input)

    def build_training_sets(self, alignments: StrPath | None) -> dict[str, TrainingSet]:
        """Return each set with adapted features. "train" is cut into chunks, and has the tied states as its labels."""
        self.gmm, self.phones, aligned = distributed.run_on_main(self._align_training_set)
        self.num_labels = self.gmm.model.tying.num_pdfs
        cache_numbers = count()

        def adapt_features(dataset: Dataset) -> Dataset:
            path = self.context.staging_directory / f".adapted{next(cache_numbers)}"
            paste_input = self.config.hybrid.paste_input
            return distributed.run_on_main(
                lambda: cache_dataset(AdaptedDataset(dataset, self.gmm.model, paste_input), path)
            )

        training_sets: dict[str, TrainingSet] = {}
        for name, original in self.data.datasets.items():
            self.datasets[name] = adapt_features(original)
            speeds = self.config.augment.speeds if name == "train" else [1.0]
            prefix = self.context.staging_directory / f".{name}.speed"
            copies = make_speed_copies(original, self.data.provenance, speeds, prefix, self.context.nj)
            adapted_copies = [
                self.datasets[name].with_tempo(speed) if copy.source is original.source else adapt_features(copy)
                for speed, copy in zip(speeds, copies, strict=True)
            ]
            tokenizer = self.text.tokenizer if name in self.text.tables else None
            arguments = adapted_copies, self.text.tables.get(name), tokenizer, self.config, self.data.second_view
            training_sets[name] = ChunkedTrainingSet(*arguments)

        train = training_sets["train"]
        assert isinstance(train, ChunkedTrainingSet)
        train.frame_labels = aligned.labels
        train.segments = aligned.segments
        if self.config.augment.splice:
            train.splicer = WordSplicer(aligned.segments, self.datasets["train"].utt2spk)
        warn_of_missing_labels(train.usable, aligned.labels)
        return training_sets

    def initialize_weights(self, model: SpeechModel) -> None:
        """Start from the initial model if there is one. A new GMM-HMM gives other features and other states."""
        if self.initial is not None:
            directory, source, metadata, _ = self.initial
            warm_start_model(model, self.text.tokenizer, source, metadata, directory, same_labels=self.is_adaptation)
        else:
            initialize_encoder(model, self.data)
        if not self.is_adaptation:
            fit_input_normalization(model, self.datasets["train"])
        elif self.config.asr.adaptation_scale is None:
            weights = model.state_dict().items()
            self._initial_weights = {name: values.clone() for name, values in weights if values.is_floating_point()}

    def label_unlabelled_set(self, model: SpeechModel, training_sets: Mapping[str, TrainingSet]) -> TrainingSet:
        """Return the set "unlabelled" with the words, confidences and tied states of the tuned decoder."""
        alignments = distributed.run_on_main(partial(self._decode_unlabelled_set, model, training_sets["unlabelled"]))
        self.pseudo_sentences = [phrase for one in alignments.values() for phrase in one.list_confident_phrases()]
        tokenizer = self.text.tokenizer
        labelled = training_sets["unlabelled"].with_targets(
            {key: tokenizer.encode(one.words) for key, one in alignments.items()}
        )
        assert isinstance(labelled, ChunkedTrainingSet)
        labelled.tokenizer = tokenizer
        labelled.frame_labels = {key: alignment.labels for key, alignment in alignments.items()}
        labelled.segments = {key: alignment.segments for key, alignment in alignments.items()}
        labelled.confidences = {key: alignment.confidences for key, alignment in alignments.items()}
        return labelled

    def create_tuner(self, model: SpeechModel) -> HybridDecoderTuner:
        """Return the tuner of the HMM search of `model`."""
        dev = self.datasets.get("dev")
        return HybridDecoderTuner(model, dev, self.language_models, self.gmm, self.phones, self.pseudo_sentences)

    def save_extra_files(self, model_directory: Path) -> None:
        """Write the GMM-HMM."""
        save_gmm(model_directory, self.gmm)

    def _align_training_set(self) -> tuple[StoredGmm, list[str], AlignedSet]:
        """Return the GMM-HMM, its phones and its alignments. Adaptation keeps the initial model's GMM-HMM."""
        dataset = self.data.datasets["train"]
        tokenizer = self.text.tokenizer
        transcripts = {
            utterance_id: words
            for utterance_id, words in self.text.transcripts["train"].items()
            if words and 0 < dataset.lengths.get(utterance_id, 0) <= MAX_FRAMES
            if not (tokenizer.lexicon and tokenizer.find_unknown(words))
        }
        if self.initial is not None and self.is_adaptation:
            gmm = load_gmm(self.initial.directory, self.initial.metadata)
            phone_set = create_hybrid_phone_set(self.initial.metadata.phones, self.text.lexicon, tokenizer.unit)
            return gmm, phone_set.phones, align_training_set(gmm.model, dataset, transcripts, phone_set, True)
        phone_set = self.create_phone_set(transcripts, names_letters=tokenizer.unit == "word")
        model = train_gmm(dataset, transcripts, phone_set)
        aligned = align_training_set(model, dataset, transcripts, phone_set, uses_tied_states=True)
        log_priors = estimate_log_priors(aligned.labels.values(), model.tying.num_pdfs)
        return StoredGmm(model, log_priors), phone_set.phones, aligned

    def _decode_unlabelled_set(self, model: SpeechModel, unlabelled: TrainingSet) -> dict[str, PseudoAlignment]:
        tuner = self.create_tuner(model)
        tuned = tuner.choose_decoder()
        log.info("transcribing the unlabelled audio; search: %s", tuned.describe(bool(tuner.references)))
        decoder = tuner.build_decoder(tuned.lm)
        del tuner  # Frees the emissions of dev.
        return generate_pseudo_alignments(
            model, self.datasets["unlabelled"], unlabelled.usable, decoder, tuned.settings
        )
