"""The task `aligner`: a GMM-HMM alone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.tasks.base import Task
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.requests import ExportOptions

if TYPE_CHECKING:
    from collections.abc import Iterable

    from torch import nn

    from recrep.alignment.aligner import Aligner, AlignmentJob
    from recrep.data.dataset import Dataset
    from recrep.models.inference_session import InferenceSession
    from recrep.models.metadata import ModelMetadata
    from recrep.training.phases import TrainingContext
    from recrep.types import FloatArray


class AlignerTask(Task):
    """Forced alignment of words and phones."""

    name = "aligner"
    description = "an aligner"
    accepted_inputs = ("lexicon", "graphemes")
    reads_transcripts = True

    def list_sections(self, config: Config) -> tuple[str, ...]:
        """Return the section of the input's normalisation. The GMM-HMM takes its size from the data."""
        return ("input",)

    def find_metadata_error(self, metadata: ModelMetadata) -> str | None:
        """Return why `metadata` cannot describe an aligner; None if it can."""
        if not metadata.phones or metadata.features.options is None:
            return "an aligner needs phones and feature options"
        return metadata.find_unexpected_component()

    def build_model(self, metadata: ModelMetadata) -> nn.Module:
        """Return a module without weights, since all parameters are those of the GMM-HMM."""
        from torch import nn

        return nn.Module()

    def train_model(self, context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
        """Train on the utterances and the lines of the data directory `train`."""
        from recrep.tasks.aligner.training import train_aligner

        train_aligner(context, train, inputs)

    def check_export(self, model_directory: Path, metadata: ModelMetadata, options: ExportOptions) -> None:
        """Raise RecrepError, since an aligner has no network."""
        raise RecrepError(f"{model_directory}: is an aligner, which has no learned features.")

    def check_alignment(self, model_directory: Path, metadata: ModelMetadata) -> None:
        """Accept every aligner."""

    def create_aligner(self, job: AlignmentJob) -> Aligner:
        """Return an aligner that uses the model's GMM-HMM for lines and for phones."""
        from recrep.tasks.aligner.inference import GmmAligner

        return GmmAligner(job)

    def compute_example_features(
        self, session: InferenceSession[nn.Module], dataset: Dataset
    ) -> Iterable[tuple[str, FloatArray]]:
        """Yield each utterance id with its phone posteriorgram under the speaker-adapted GMMs."""
        from recrep.keyword_search.phone_posteriors import compute_gmm_posteriorgrams

        return compute_gmm_posteriorgrams(session.get_gmm().model, dataset)


TASK = AlignerTask()
