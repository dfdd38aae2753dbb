"""The interface of a task. Importing a task loads no torch, so that bad options are refused quickly."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from recrep.config.schema import Config
from recrep.config.selection import select_settings
from recrep.errors import RecrepError
from recrep.tasks.inputs import TrainingInputs, format_option
from recrep.tasks.requests import DecodingOptions, DecodingRequest, ExportOptions, LearnedFeatures

if TYPE_CHECKING:
    from collections.abc import Iterable

    from torch import nn

    from recrep.alignment.aligner import Aligner, AlignmentJob
    from recrep.data.dataset import Dataset
    from recrep.decoding.word_timing import WordFrames
    from recrep.keyword_search.transcript_scores import TranscriptScores
    from recrep.models.feature_frontend import FeatureFrontend
    from recrep.models.inference_session import InferenceSession
    from recrep.models.metadata import ModelMetadata, TrainingSummary
    from recrep.training.phases import TrainingContext
    from recrep.types import FloatArray


class Task(ABC):
    """One kind of model: its settings and inputs, and how it is built, trained and applied.

    The module `recrep.tasks.<name>.task` holds the instance as `TASK`. Methods import their implementation when
    they are called.
    """

    name: ClassVar[str]  # The value of the setting `task`.
    description: ClassVar[str]  # How messages name such a model, as in "a recogniser".
    accepted_inputs: ClassVar[tuple[str, ...]]  # Fields of TrainingInputs.
    reads_audio: ClassVar[bool] = True  # Otherwise its data sets are text files.
    reads_transcripts: ClassVar[bool] = False
    inherits_settings: ClassVar[bool] = False  # Whether the settings of the model given by --init are its defaults.
    is_speech_model: ClassVar[bool] = False  # Whether its network is a SpeechModel, which others can start from.

    @abstractmethod
    def list_sections(self, config: Config) -> tuple[str, ...]:
        """Return the names of the sections of `config` that affect this task."""

    def get_settings(self, config: Config) -> dict[str, Any]:
        """Return the settings that affect this task, so that a change to any other does not invalidate its outputs."""
        return {"task": self.name} | select_settings(config, self.list_sections(config))

    def check_config(self, config: Config) -> None:
        """Raise RecrepError if this task cannot be trained with `config`."""
        return None

    def check_inputs(self, config: Config, inputs: TrainingInputs) -> None:
        """Raise RecrepError if an input that `config` needs is missing, or if a given one would be ignored."""
        ignored = sorted(set(inputs.list_given()) - set(self.accepted_inputs))
        if ignored:
            raise RecrepError(f"task {self.name} takes no {' and no '.join(map(format_option, ignored))}.")

    def check_initial_model(self, config: Config, model_directory: Path, metadata: ModelMetadata) -> None:
        """Raise RecrepError if the speech model that --init names cannot serve a run with `config`."""
        if metadata.adapted_dim:
            raise RecrepError(f"{model_directory}: is a hybrid recogniser, and only another one can start from it.")

    def find_metadata_error(self, metadata: ModelMetadata) -> str | None:
        """Return why `metadata`, read from a file, cannot describe a model of this task; None if it can."""
        return metadata.find_unexpected_component()

    @abstractmethod
    def build_model(self, metadata: ModelMetadata) -> nn.Module:
        """Return the network that `metadata` describes, with initial weights."""

    @abstractmethod
    def train_model(self, context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
        """Train on the data set `train`, and write the model into `context.staging_directory`."""

    def get_search_grid(self, config: Config) -> dict[str, tuple[float, ...]]:
        """Return the values that a hyperparameter search tries by default; empty if the task has no dev error."""
        return {}

    def get_dev_error(self, summary: TrainingSummary) -> float:
        """Return the dev error rate, in per cent, of the kept epoch; after the full search if that is recorded."""
        metrics = summary.history[summary.best_epoch - 1]
        return metrics.get("dev_search_error", metrics["dev_error"])

    # Inference. A task overrides what its models can do. The check_* methods run first, and load no torch.

    def check_decoding(self, model_directory: Path, metadata: ModelMetadata, options: DecodingOptions) -> None:
        """Raise RecrepError if the model cannot decode with `options`."""
        if options != DecodingOptions():
            raise RecrepError(f"{model_directory}: is not a recogniser, and so takes no option of the search.")

    def decode(self, request: DecodingRequest) -> dict[str, str]:
        """Write `request.output_directory`, and return the words, units or tags by utterance, recording or sentence."""
        raise RecrepError(f"{request.model_directory}: is {self.description}, which cannot decode.")

    def check_transcription(self, model_directory: Path, metadata: ModelMetadata, options: DecodingOptions) -> None:
        """Raise RecrepError unless `transcribe_utterances` is implemented, and accepts `options`."""
        raise RecrepError(f"{model_directory}: is not a recogniser, but {self.description}.")

    def transcribe_utterances(
        self, session: InferenceSession[Any], dataset: Dataset, options: DecodingOptions
    ) -> Iterable[tuple[str, list[WordFrames]]]:
        """Yield the id and the words of each utterance of `dataset` that has frames, in any order."""
        raise NotImplementedError

    def check_unit_labeling(self, model_directory: Path) -> None:
        """Raise RecrepError unless `label_units` is implemented."""
        raise RecrepError(f"{model_directory}: is not a unit model, but {self.description}.")

    def label_units(
        self, session: InferenceSession[Any], dataset: Dataset
    ) -> Iterable[tuple[str, Iterable[tuple[int, int, str]]]]:
        """Yield each utterance id of `dataset` with its units, as start frame, end frame and label."""
        raise NotImplementedError

    def check_export(self, model_directory: Path, metadata: ModelMetadata, options: ExportOptions) -> None:
        """Raise RecrepError unless `extract_features` is implemented, and accepts `options`."""
        raise RecrepError(f"{model_directory}: is {self.description}, and takes no audio.")

    def extract_features(
        self, session: InferenceSession[Any], dataset: Dataset, options: ExportOptions
    ) -> LearnedFeatures:
        """Return the learned features of `dataset` at its frame rate. The caller applies `options.paste`."""
        raise NotImplementedError

    def create_frontend(
        self, session: InferenceSession[Any], options: ExportOptions, normalize: bool
    ) -> FeatureFrontend:
        """Return a torch module that computes `extract_features`; with `normalize`, it includes the input's CMVN."""
        raise RecrepError(
            f"{session.model_directory}: is {self.description}; a front end needs a recogniser or a pretrained model."
        )

    def check_alignment(self, model_directory: Path, metadata: ModelMetadata) -> None:
        """Raise RecrepError unless the model can align, with the result of `create_aligner`."""
        raise RecrepError(f"{model_directory}: is {self.description}, but aligning needs a recogniser or an aligner.")

    def check_line_alignment(self) -> None:
        """Raise RecrepError if a library that finding the lines of long transcripts needs is not installed."""
        return None

    def create_aligner(self, job: AlignmentJob) -> Aligner:
        """Return the aligner of the model and the data of `job`."""
        raise NotImplementedError

    def check_written_queries(self, model_directory: Path) -> None:
        """Raise RecrepError unless `compute_transcript_scores` is implemented."""
        raise RecrepError(
            f"{model_directory}: is {self.description}, but a written query needs a recogniser. "
            "Any speech model can search for a recording of the word, given as --example."
        )

    def compute_transcript_scores(self, session: InferenceSession[Any], dataset: Dataset) -> TranscriptScores | None:
        """Return the scores of `dataset` that written queries are matched against; None if the model has none."""
        return None

    def compute_example_features(
        self, session: InferenceSession[Any], dataset: Dataset
    ) -> Iterable[tuple[str, FloatArray]]:
        """Yield each utterance id of `dataset` with the features (num_frames, dim) for matching spoken examples."""
        return self.extract_features(session, dataset, ExportOptions()).matrices
