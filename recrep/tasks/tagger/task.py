"""The task `tagger`: chunks and entities in text."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.tasks.base import Task
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.requests import DecodingRequest
from recrep.tasks.search_grids import get_paper_grid

if TYPE_CHECKING:
    from recrep.models.metadata import ModelMetadata, TrainingSummary
    from recrep.tasks.tagger.model import Tagger
    from recrep.training.phases import TrainingContext


class TaggerTask(Task):
    """Sequence tagging of CoNLL files."""

    name = "tagger"
    description = "a text tagger"
    accepted_inputs = ("dev", "embeddings")
    reads_audio = False

    def list_sections(self, config: Config) -> tuple[str, ...]:
        """Return the sections of the network and of the tagger."""
        return "encoder", "recrep", "objectives", "tagger"

    def check_config(self, config: Config) -> None:
        """Raise RecrepError if the encoder subsamples."""
        if set(config.encoder.strides) != {1}:
            raise RecrepError("a tagger needs a step for each word, so encoder.strides must be like [1, 1].")

    def check_inputs(self, config: Config, inputs: TrainingInputs) -> None:
        """Raise RecrepError if the word vectors are missing, or if an input would be ignored."""
        super().check_inputs(config, inputs)
        if inputs.embeddings is None:
            raise RecrepError("a tagger needs --embeddings FILE: GloVe, word2vec text, or what `recrep vectors` makes.")

    def find_metadata_error(self, metadata: ModelMetadata) -> str | None:
        """Return why `metadata` cannot describe a tagger; None if it can."""
        if metadata.tagger_vocabulary is None:
            return "a tagger needs a vocabulary"
        tags = metadata.tagger_vocabulary.tags
        if not tags or not all(re.fullmatch(r"O|[BIES]-.+", tag) for tag in tags):
            return "its tags are not O and BIOES tags"
        return metadata.find_unexpected_component("tagger_vocabulary")

    def build_model(self, metadata: ModelMetadata) -> Tagger:
        """Return the tagger that `metadata` describes, with initial weights."""
        from recrep.tasks.tagger.model import Tagger

        assert metadata.tagger_vocabulary is not None
        return Tagger(metadata.config, metadata.input_dim, metadata.tagger_vocabulary)

    def train_model(self, context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
        """Train a tagger on the CoNLL file `train`."""
        from recrep.tasks.tagger.training import train_tagger

        assert inputs.embeddings is not None
        train_tagger(context, train, inputs.dev, inputs.embeddings)

    def get_search_grid(self, config: Config) -> dict[str, tuple[float, ...]]:
        """Return the grids of the RecRep paper. A softmax decoder has no sigma."""
        return get_paper_grid(config, self.name, ["recrep.sigma"])

    def get_dev_error(self, summary: TrainingSummary) -> float:
        """Return 100 minus the dev F1 of the epoch that was kept."""
        return 100 - summary.history[summary.best_epoch - 1]["dev_f1"]

    def decode(self, request: DecodingRequest) -> dict[str, str]:
        """Write tags.conll, and return the tags by the line at which their sentence starts."""
        from recrep.tasks.tagger.inference import tag_text

        return tag_text(request)


TASK = TaggerTask()
