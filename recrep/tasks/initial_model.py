"""The model that `--init` names."""

from pathlib import Path
from typing import NamedTuple

from recrep.io.atomic_output import compute_file_digest
from recrep.models.metadata import WEIGHTS_FILE, ModelMetadata
from recrep.models.speech_model import SpeechModel
from recrep.tasks.registry import load_model
from recrep.types import StrPath


class InitialModel(NamedTuple):
    """A trained model that another one starts from."""

    directory: Path
    model: SpeechModel
    metadata: ModelMetadata
    weights_digest: str


def load_initial_model(init: StrPath | None) -> InitialModel | None:
    """Load the model directory `init`, which `train_model` has checked. Return None if there is none."""
    if init is None:
        return None
    model, metadata = load_model(init)
    assert isinstance(model, SpeechModel)
    return InitialModel(Path(init), model, metadata, compute_file_digest(Path(init, WEIGHTS_FILE)))
