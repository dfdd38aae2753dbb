"""Finds a task by its name, and opens model directories through their task."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from recrep.config.schema import TaskName
from recrep.errors import RecrepError
from recrep.models.metadata import METADATA_FILE, ModelMetadata, read_metadata
from recrep.tasks.base import Task
from recrep.types import StrPath

if TYPE_CHECKING:
    from torch import nn


def get_task(name: TaskName) -> Task:
    """Return the task whose package is `recrep.tasks.<name>`."""
    task: Task = import_module(f"recrep.tasks.{name}.task").TASK
    return task


def open_model_directory(model_directory: StrPath) -> tuple[Task, ModelMetadata]:
    """Return a model's task and its validated metadata, without loading its weights or torch."""
    metadata = read_metadata(Path(model_directory))
    task = get_task(metadata.config.task)
    try:
        task.check_config(metadata.config)
        error_message = task.find_metadata_error(metadata)
    except RecrepError as error:
        error_message = str(error).rstrip(".")
    if error_message:
        raise RecrepError(f"{Path(model_directory, METADATA_FILE)}: damaged ({error_message}).")
    return task, metadata


def load_model(folder: StrPath) -> tuple[nn.Module, ModelMetadata]:
    """Return the network of the model directory `folder`, on the CPU and in evaluation mode, and its metadata."""
    task, _ = open_model_directory(folder)
    from recrep.models.storage import load_weights

    return load_weights(folder, task.build_model)
