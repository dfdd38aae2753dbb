"""Loads a Config from YAML files, model directories and `section.name=value` assignments."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from recrep.config.layers import ConfigLayers
from recrep.config.schema import Config, TaskName
from recrep.errors import RecrepError
from recrep.io.records import Record, load_record
from recrep.types import StrPath

METADATA_FILE = "model.json"
MODEL_FORMAT = 3


class _StoredSettings(Record, kw_only=True):
    """The part of model.json that holds the model's settings."""

    config: dict[str, Any]
    format: int = MODEL_FORMAT


def load_config(*paths: StrPath, overrides: Iterable[str] = ()) -> Config:
    """Return the defaults, overridden by each of `paths` in order, and then by `overrides` such as `asr.epochs=10`.

    A path is a YAML file, or a model directory, which stands for the settings that the model was trained with.
    """
    return load_config_layers(paths, overrides).build_settings(Config)


def load_config_layers(paths: Iterable[StrPath], overrides: Iterable[str] = ()) -> ConfigLayers:
    """Return the values that `paths` and `overrides` set, as for `load_config` but not yet validated."""
    layers = ConfigLayers()
    for path in paths:
        if Path(path).is_dir():
            _add_model_settings(layers, Path(path))
        else:
            layers.add_yaml(path)
    for override in overrides:
        layers.add_assignment(override)
    return layers


def load_task_name(paths: Iterable[StrPath], overrides: Iterable[str] = ()) -> TaskName:
    """Return the task that `paths` and `overrides` choose. Their other settings may be valid only over a model's."""
    layers = load_config_layers(paths, overrides)
    layers.values = {name: value for name, value in layers.values.items() if name == "task"}
    return layers.build_settings(Config).task


def _add_model_settings(layers: ConfigLayers, model_directory: Path) -> None:
    """Add a model's settings, except those that describe its own run and not the model."""
    path = model_directory / METADATA_FILE
    if not path.is_file():
        raise RecrepError(f"{model_directory}: has no {METADATA_FILE}; expected a model directory or a YAML file.")
    settings = load_record(path, _StoredSettings).config
    for section in ("task", "sets", "export"):
        settings.pop(section, None)
    # Further rounds need unlabelled audio, which the next run may not have.
    if isinstance(settings.get("pseudo"), dict):
        settings["pseudo"].pop("rounds", None)
    layers.add_values(settings, str(path))
