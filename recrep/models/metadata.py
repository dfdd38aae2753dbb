"""model.json, which describes a model apart from its weights. Reading it does not load torch."""

from pathlib import Path
from typing import Annotated

import msgspec

from recrep.config.loading import METADATA_FILE, MODEL_FORMAT
from recrep.config.schema import Config, Count, InputConfig
from recrep.data.tagger_vocabulary import TaggerVocabulary
from recrep.data.tokens import Tokenizer
from recrep.datadir.skipped import SKIPPED_FILE
from recrep.decoding.settings import DecoderSettings
from recrep.errors import RecrepError
from recrep.features.store import FeatureProvenance
from recrep.io.atomic_output import STAGING_DIRECTORY, check_output_complete
from recrep.io.records import Record, load_record

WEIGHTS_FILE = "weights.safetensors"
VECTORS_FILE = "vectors.safetensors"
PCA_FILE = "axes.safetensors"
LANGUAGE_MODEL_FILE = "lm.arpa"
LM_TEXT_FILE = "lm_text.txt"
LEXICON_FILE = "lexicon.txt"
GMM_FILE = "gmm.safetensors"
MODEL_FILES = (
    METADATA_FILE,
    WEIGHTS_FILE,
    VECTORS_FILE,
    PCA_FILE,
    LANGUAGE_MODEL_FILE,
    LM_TEXT_FILE,
    LEXICON_FILE,
    GMM_FILE,
    SKIPPED_FILE,
)
_TASK_COMPONENTS = ("tokenizer", "frontend", "tagger_vocabulary")


class TrainingSummary(msgspec.Struct):
    """The record of a model's training."""

    key: str  # Digest of the settings and data; a run with the same key would give this model again.
    best_epoch: int
    seconds: float  # Spent in epochs, over all resumed runs.
    device: str
    parameters: int
    history: list[dict[str, float]]  # For each epoch: losses in nats per frame, and the dev error rate.
    num_frames: Count = 0  # The transcribed frames that a recogniser has learned from; 0 if that is not recorded.


class ModelMetadata(Record, kw_only=True):
    """The content of model.json.

    Format 1 lacks the decoder, the PCA and frame labels, and reads as a model without them. Formats 1 and 2 have
    other weight keys, which `recrep.models.migration` renames.
    """

    config: Config
    features: FeatureProvenance
    input_dim: Annotated[int, msgspec.Meta(ge=1)]
    adapted_dim: Count = 0  # The dimension of a hybrid network's input, which its GMM-HMM computes from the features.
    tokenizer: Tokenizer | None = None  # A recogniser's output symbols.
    training: TrainingSummary
    # The RecRep model whose features a unit model reads.
    frontend: "ModelMetadata | None" = msgspec.field(default=None, name="front")
    view_dim: Count = 0  # Dimension of the second view that the model was trained with.
    num_labels: Count = 0  # Number of frame-label classes.
    phones: list[str] = []  # The phones whose HMM states are the frame labels, unless those came from --alignments.
    graphemes: list[str] = []  # Letters of several code points, from --graphemes.
    tagger_vocabulary: TaggerVocabulary | None = msgspec.field(default=None, name="inventory")
    decoder_settings: DecoderSettings | None = msgspec.field(default=None, name="search")  # None decodes greedily.
    decoder_key: str = msgspec.field(default="", name="search_key")  # Digest of the decoder's settings and inputs.
    has_pca: bool = msgspec.field(default=False, name="has_axes")
    format: int = MODEL_FORMAT

    @property
    def input_config(self) -> InputConfig:
        """The normalisation of the features for the first network that reads them."""
        return (self.frontend or self).config.input

    def find_unexpected_component(self, *expected: str) -> str | None:
        """Return an error message if a task-specific component other than the `expected` ones is present."""
        for component in _TASK_COMPONENTS:
            if component not in expected and getattr(self, component) is not None:
                return f"the task is {self.config.task}, which has no {component.replace('_', ' ')}"
        return None


def read_metadata(model_directory: Path) -> ModelMetadata:
    """Return the content of model.json. `recrep.tasks.registry.open_model_directory` also checks it for its task."""
    if not (model_directory / METADATA_FILE).is_file():
        if (model_directory / STAGING_DIRECTORY).is_dir():
            raise RecrepError(f"{model_directory}: training has not finished. Run it again to resume.")
        raise RecrepError(f"{model_directory}: not a model: expected a directory with {METADATA_FILE}.")
    check_output_complete(model_directory)
    return load_record(model_directory / METADATA_FILE, ModelMetadata)
