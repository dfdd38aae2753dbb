"""`recrep search`: a hyperparameter search, scored on dev.

The model directories of the trials are its only state. The sampler is seeded, so a rerun asks for the same trials,
finds the finished ones up to date, and resumes the one that was interrupted.
"""

import logging
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import optuna

from recrep.config.layers import ConfigLayers, flatten_settings, format_yaml
from recrep.config.schema import Config
from recrep.errors import DivergenceError, RecrepError
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.text import write_lines
from recrep.pipelines.train import train_model
from recrep.tasks.registry import get_task
from recrep.types import StrPath

log = logging.getLogger(__name__)

BEST_CONFIG_FILE = "best.yaml"
TRIALS_FILE = "trials.tsv"

Grid = Mapping[str, Sequence[Any]]  # The values of each setting, by its dotted name.
GridPoint = tuple[int, ...]  # An index into the values of each setting.


def search_settings(
    config: Config,
    train: StrPath,
    out: StrPath,
    *,
    dev: StrPath,
    grid: Grid | None = None,
    trials: int = 20,
    pretrain: StrPath | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train up to `trials` points of `grid` in the directory `out`, and return the settings of the best.

    `options` are passed to `train_model`. With `pretrain`, a data directory, each trial starts from a model that is
    pretrained with the trial's settings.
    """
    if pretrain is not None and options.get("init") is not None:
        raise RecrepError("give --pretrain or --init, not both.")
    grid = _validate_grid(config, grid)
    trial_count = min(trials, math.prod(map(len, grid.values())))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    rng = random.Random(0)
    axes = {name: optuna.distributions.CategoricalDistribution(range(len(values))) for name, values in grid.items()}
    dev_errors: dict[GridPoint, float] = {}
    with stage_output(Path(out), ArtifactType.HYPERPARAMETER_SEARCH, (BEST_CONFIG_FILE, TRIALS_FILE)) as staging:
        while len(dev_errors) < trial_count:
            trial = study.ask(dict(axes))
            point = tuple(trial.params[name] for name in grid)
            if point in dev_errors:  # The sampler tends to repeat its best point.
                study.enqueue_trial({name: rng.randrange(len(values)) for name, values in grid.items()})
            else:
                settings = _get_point_settings(grid, point)
                trial_directory = Path(out, f"trial{len(dev_errors) + 1}")
                log.info("%s: %s", trial_directory, ", ".join(f"{name}={value}" for name, value in settings.items()))
                trial_config = _override_settings(config, settings)
                dev_errors[point] = _run_trial(trial_config, train, trial_directory, pretrain, options | {"dev": dev})
            study.tell(trial, dev_errors[point])
        best_point = min(dev_errors, key=dev_errors.__getitem__)
        if dev_errors[best_point] == math.inf:
            raise RecrepError("every trial diverged. Try lower learning rates.")
        best_settings = _get_point_settings(grid, best_point)
        _write_trials(staging / TRIALS_FILE, grid, dev_errors)
        (staging / BEST_CONFIG_FILE).write_text(format_yaml(_build_layers(best_settings).values))
    best_path = Path(out, BEST_CONFIG_FILE)
    log.info("%s: the best of %d trials, with %.2f%% error on dev", best_path, len(dev_errors), dev_errors[best_point])
    return best_settings


def _validate_grid(config: Config, grid: Grid | None) -> Grid:
    """Return `grid`, or else the task's own, as plain values. Raises RecrepError for a value that is invalid."""
    task = get_task(config.task)
    default_grid = task.get_search_grid(config)
    if not default_grid:
        raise RecrepError(f"a search compares errors on dev, so task must be asr or tagger, not {config.task}.")
    grid = {name: msgspec.to_builtins(list(values)) for name, values in (grid or default_grid).items()}
    for name, values in grid.items():
        if not values:
            raise RecrepError(f"{name} has no values to try.")
        for value in values:
            task.check_config(_override_settings(config, {name: value}))
    return grid


def _run_trial(
    config: Config, train: StrPath, trial_directory: Path, pretrain: StrPath | None, options: dict[str, Any]
) -> float:
    """Train one trial, and return its dev error rate, which is infinite if it diverges."""
    try:
        if pretrain is not None:
            shared_options: dict[str, Any] = {name: options.get(name) for name in ("view", "ngpu", "nj")}
            pretrain_config = _override_settings(config, {"task": "pretrain"})
            train_model(pretrain_config, pretrain, trial_directory / "pretrain", **shared_options)
            options = options | {"init": trial_directory / "pretrain"}
            if config.asr.freeze_encoder:
                options["view"] = None
        metadata = train_model(config, train, trial_directory, **options)
    except DivergenceError as error:
        log.warning("%s: %s", trial_directory, error)
        return math.inf
    return get_task(config.task).get_dev_error(metadata.training)


def _write_trials(path: Path, grid: Grid, dev_errors: Mapping[GridPoint, float]) -> None:
    rows = [["folder", "dev_error", *grid]]
    for trial_number, (point, dev_error) in enumerate(dev_errors.items(), 1):
        rows.append([f"trial{trial_number}", f"{dev_error:.2f}", *map(str, _get_point_settings(grid, point).values())])
    write_lines(path, map("\t".join, rows))


def _get_point_settings(grid: Grid, point: GridPoint) -> dict[str, Any]:
    return {name: values[index] for (name, values), index in zip(grid.items(), point, strict=True)}


def _build_layers(settings: Mapping[str, Any]) -> ConfigLayers:
    layers = ConfigLayers()
    for name, value in settings.items():
        layers.set_value(tuple(name.split(".")), value, "the search")
    return layers


def _override_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    return _build_layers(flatten_settings(config) | dict(settings)).build_settings(Config)
