"""Model directories: model.json and weights.safetensors, which are self-contained and hold no code."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from msgspec.structs import replace
from safetensors import SafetensorError
from torch import nn
from torch.overrides import TorchFunctionMode

from recrep.config.loading import MODEL_FORMAT
from recrep.errors import RecrepError
from recrep.io.records import save_record
from recrep.models.metadata import METADATA_FILE, WEIGHTS_FILE, ModelMetadata, read_metadata
from recrep.models.migration import migrate_state_dict
from recrep.types import StrPath

Network = TypeVar("Network", bound=nn.Module)


def save_model(model_directory: Path, model: nn.Module, metadata: ModelMetadata) -> None:
    """Write the weights of `model` and its `metadata` in the current format, whichever one they were loaded from."""
    weights = {name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    (model_directory / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))
    frontend = None if metadata.frontend is None else replace(metadata.frontend, format=MODEL_FORMAT)
    save_record(model_directory / METADATA_FILE, replace(metadata, format=MODEL_FORMAT, frontend=frontend))


def load_weights(
    model_directory: StrPath, build_model: Callable[[ModelMetadata], Network]
) -> tuple[Network, ModelMetadata]:
    """Return the model in `model_directory`, on the CPU and in evaluation mode, and its metadata.

    `build_model` builds the untrained network that the metadata describes.
    """
    metadata = read_metadata(Path(model_directory))
    path = Path(model_directory, WEIGHTS_FILE)
    try:
        weights = safetensors.torch.load(path.read_bytes())
        with _AllocationLimit(2 * sum(tensor.numel() for tensor in weights.values())):
            model = build_model(metadata)
        model.load_state_dict(migrate_state_dict(weights, metadata.format))
    except (SafetensorError, RuntimeError, KeyError, MemoryError):  # KeyError is for a dtype that torch lacks.
        raise RecrepError(f"{path}: damaged, or not the weights that {METADATA_FILE} describes.") from None
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise RecrepError(f"{path}: damaged (it holds NaN or infinite values).")
    return model.eval(), metadata


class _AllocationLimit(TorchFunctionMode):
    """Raises `MemoryError` once new tensors exceed `max_elements`, so that damaged metadata cannot exhaust memory.

    Building the model on the meta device would do the same, but costs a second of imports.
    """

    def __init__(self, max_elements: int) -> None:
        self._remaining_elements = max_elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones) and args:
            shape = args if isinstance(args[0], int) else args[0]
            self._remaining_elements -= prod(shape)
            if self._remaining_elements < 0:
                raise MemoryError
        return func(*args, **kwargs or {})
