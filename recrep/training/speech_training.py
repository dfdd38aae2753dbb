"""The steps that pretraining and the training of a recogniser share."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from recrep.config.schema import Config, ScheduleConfig
from recrep.data.dataset import Dataset
from recrep.data.second_view import SecondView
from recrep.data.tokens import Tokenizer
from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.datadir.overlap import check_disjoint_audio
from recrep.features.store import FeatureProvenance
from recrep.io.lexicon import Pronunciations
from recrep.io.table import Table
from recrep.models.layer_pca import PCA_FRAMES
from recrep.models.metadata import ModelMetadata
from recrep.models.speech_model import SpeechModel
from recrep.nn.normalization import GlobalMvnPca
from recrep.training.datasets import get_configured_features, open_datasets
from recrep.training.phases import PhaseRunner, TrainingContext
from recrep.training.speech_module import SpeechTrainingModule
from recrep.training.training_set import TrainingSet, make_speed_copies
from recrep.types import StrPath


def open_data_directories(paths: Mapping[str, StrPath | None], transcribed: Collection[str]) -> dict[str, DataDir]:
    """Open the sets that have a path, and check that none shares audio with "dev".

    Only the transcripts of the `transcribed` sets are opened.
    """
    directories = {
        name: DataDir(Path(path), () if name in transcribed else TEXT_TABLES) for name, path in paths.items() if path
    }
    if "dev" in directories:
        for name in sorted(directories.keys() - {"dev"}):
            check_disjoint_audio(directories[name], directories["dev"])
    return directories


class SpeechData(NamedTuple):
    """The features of a run's sets, which are named "train", "dev" and "unlabelled"."""

    datasets: dict[str, Dataset]
    provenance: FeatureProvenance
    second_view: SecondView | None

    @classmethod
    def open_sets(
        cls,
        context: TrainingContext,
        directories: Mapping[str, DataDir],
        view: StrPath | None,
        initial_metadata: ModelMetadata | None,
    ) -> "SpeechData":
        """Read or compute the features of `directories`, and open the second `view` if there is one."""
        requested = get_configured_features(context.config)
        datasets, provenance = open_datasets(context, directories, context.config.input, initial_metadata, requested)
        second_view = None if view is None else SecondView(view, list(datasets.values()))
        return cls(datasets, provenance, second_view)

    @property
    def input_dim(self) -> int:
        """The dimension of the features."""
        return self.datasets["train"].dim

    def list_key_values(
        self,
        config: Config,
        initial_digest: str | None,
        transcripts: Sequence[Mapping[str, Sequence[str]]] = (),
        tokenizer: Tokenizer | None = None,
        alignments_digest: str | None = None,
        lexicon: Pronunciations | None = None,
    ) -> list[object]:
        """Return the values that identify the run's data in its training key. Stored keys depend on their order."""
        runs_aligner = config.labels.align or config.augment.splice > 0
        return [
            {name: dataset.digest for name, dataset in self.datasets.items()},
            transcripts,
            tokenizer and (tokenizer.symbols, tokenizer.lexicon),
            initial_digest,
            self.second_view and self.second_view.digest,
            alignments_digest,
            runs_aligner and (lexicon or {}),
        ]

    def get_view_dim(self, initial_metadata: ModelMetadata | None) -> int:
        """Return the dimension of the second view. A frozen encoder keeps that of its own training."""
        if self.second_view is not None:
            return self.second_view.dim
        return initial_metadata.view_dim if initial_metadata else 0

    def build_training_set(
        self, context: TrainingContext, name: str, text: Table | None = None, tokenizer: Tokenizer | None = None
    ) -> TrainingSet:
        """Return the set `name` at each speed of the augmentation; dev only at its own."""
        speeds = [1.0] if name == "dev" else context.config.augment.speeds
        prefix = context.staging_directory / f".{name}.speed"
        copies = make_speed_copies(self.datasets[name], self.provenance, speeds, prefix, context.nj)
        return TrainingSet(copies, text, tokenizer, context.config, self.second_view)


def fit_input_normalization(model: SpeechModel, train: Dataset) -> None:
    """Fit the global mean and variance normalisation of `model`, and its input PCA if it has one, on `train`."""
    model.input_scale.fit(train.compute_stats())
    if isinstance(model.input_scale, GlobalMvnPca):
        utterance_ids = train.sample_utterances(train.lengths, PCA_FRAMES)
        model.input_scale.fit_pca(train[utterance_id] for utterance_id in utterance_ids)


def initialize_encoder(model: SpeechModel, data: SpeechData) -> None:
    """Let the encoder of `model` set the weights that depend on the features in `data`, such as pretrained ones."""
    train = data.datasets["train"]
    utterance_ids = train.sample_utterances(train.lengths, PCA_FRAMES)
    model.encoder.shared.initialize_weights(data.provenance.options, map(train.read_raw, utterance_ids))


def log_training_start(phases: PhaseRunner, model: SpeechModel, training_sets: Mapping[str, TrainingSet]) -> None:
    """Record and log how many utterances are trained on, and those that are skipped."""
    description = f"{len(training_sets['train'].usable)} utterances"
    if "unlabelled" in training_sets:
        description += f" and {len(training_sets['unlabelled'].usable)} unlabelled ones"
    skipped_utterances: dict[str, str] = {}
    for training_set in training_sets.values():
        skipped_utterances |= training_set.skipped_utterances
    phases.log_start(model, description, skipped_utterances)


def create_training_module(
    context: TrainingContext,
    model: SpeechModel,
    schedule: ScheduleConfig,
    training_sets: Mapping[str, TrainingSet],
    unlabelled: TrainingSet | None = None,
) -> SpeechTrainingModule:
    """Return the module that trains `model` on the set "train" and on `unlabelled`, and evaluates it on "dev"."""
    train = training_sets["train"]
    dev = training_sets.get("dev")
    return SpeechTrainingModule(model, schedule, train, dev, unlabelled, train.tokenizer, context.device)
