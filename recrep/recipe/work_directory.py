"""Prepares a work directory for a run: resolves the run's tag and settings, and writes its config files."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from recrep.config.layers import ConfigLayers, flatten_settings, format_yaml
from recrep.config.loading import load_config_layers, load_task_name
from recrep.config.schema import Config, TaskName
from recrep.errors import RecrepError
from recrep.features.options import FeatureOptions, feature_options, get_options_class
from recrep.io.atomic_output import ArtifactType, replace_file, stage_output
from recrep.recipe.copy import SHARED_VARIANTS_DIRECTORY
from recrep.recipe.recogniser_type import HYBRID_VARIANT, add_recogniser_layers, clear_unused_bypass
from recrep.recipe.relocation import update_paths_after_move
from recrep.tasks.registry import get_task, open_model_directory

# In WORK/data: the settings that a recipe has fitted to its data, and those of its first aligner.
AUTO_CONFIG_FILE = "sized.yaml"
ALIGNER_CONFIG_FILE = "sized_aligner.yaml"
# These depend on the unlabelled audio of a run, so they are not inherited from an initial model.
_DATA_DEPENDENT_SECTIONS = ("semi", "pseudo")


class RunOptions(NamedTuple):
    """The options of run.sh that determine a run's settings and tag."""

    variants: Sequence[str] = ()
    config_files: Sequence[Path] = ()
    assignments: Sequence[str] = ()  # Each is `section.name=value`.
    tag: str | None = None
    seed: int | None = None
    initial_model: Path | None = None


def prepare_work_directory(recipe_directory: Path, work_directory: Path, options: RunOptions) -> dict[str, str]:
    """Validate every setting, write `exp/<tag>/conf`, and return the shell variables for utils/recipe.sh.

    Users' copies of that script read these variables, so none may be renamed or removed.
    """
    default_config_file = recipe_directory / "conf/default.yaml"
    user_layers = _load_user_layers(recipe_directory, options)
    layers = load_config_layers([default_config_file, *work_directory.glob(f"data/{AUTO_CONFIG_FILE}")])
    inherited = {} if options.initial_model is None else _read_inherited_settings(options.initial_model)
    hybrid_files = [file for file in _list_variant_files(recipe_directory) if file.stem == HYBRID_VARIANT]
    add_recogniser_layers(layers, hybrid_files, work_directory, inherited, user_layers)
    layers.add_values(inherited, str(options.initial_model))
    layers.add_layers(user_layers)
    clear_unused_bypass(layers)
    config = layers.build_settings(Config)
    feature_suffix, feature_settings = _resolve_features(recipe_directory, layers)
    tag = _resolve_tag(work_directory, options)
    task_names = _list_tasks(config, load_task_name([default_config_file]), options.initial_model is not None)

    work_directory.mkdir(parents=True, exist_ok=True)
    update_paths_after_move(work_directory.resolve())
    with stage_output(work_directory / "exp" / tag / "conf", ArtifactType.SETTINGS, ()) as staging_directory:
        for name in task_names:
            (staging_directory / f"{name}.yaml").write_text(format_yaml(get_task(name).get_settings(config)))
    # Runs with the same features share them, and so share this file.
    feature_conf = Path("data/conf", f"{feature_suffix}.conf")
    (work_directory / feature_conf.parent).mkdir(parents=True, exist_ok=True)
    replace_file(work_directory / feature_conf, _format_kaldi_conf(feature_settings).encode())
    reads_lexicon = config.tokens.unit == "phone" or config.labels.align or config.augment.splice > 0
    return {
        "exp": f"exp/{tag}",
        "kind": feature_settings.kind,
        "feats": feature_suffix,
        "feature_conf": str(feature_conf),
        "pretrains": _format_value("pretrain" in task_names),
        "unit": "word" if config.search.phones_to_words else config.tokens.unit,
        "reads_lexicon": _format_value(reads_lexicon),
        "export_layer": str(config.export.layer),
        "export_dim": str(config.export.dim or ""),
        "export_paste": "true" if config.export.paste else "",
        "unit_source": config.units.source,
        "train_set": config.sets.train,
        "unlabelled_set": config.sets.unlabelled,
        "hears_unlabelled": _format_value(config.uses_unlabelled),
        "multi_view": _format_value(config.view.enabled),
        "frozen": _format_value(config.asr.freeze_encoder),
        "vectors": re.sub(r"[^\w.-]", "_", f"vectors_{Path(config.vectors.model).name}_{config.vectors.dim}"),
        "vectors_model": config.vectors.model,
        "vectors_dim": str(config.vectors.dim),
        "aligner_assignments": " ".join(_list_aligner_assignments(work_directory, user_layers)),
    }


def _load_user_layers(recipe_directory: Path, options: RunOptions) -> ConfigLayers:
    variant_files = [file for name in options.variants for file in _find_variant_files(recipe_directory, name)]
    seed_assignments = [] if options.seed is None else [f"seed={options.seed}"]
    return load_config_layers([*variant_files, *options.config_files], [*options.assignments, *seed_assignments])


def _list_variant_files(recipe_directory: Path) -> list[Path]:
    """Return the shared config fragments, then the recipe's own."""
    shared_directory = recipe_directory / SHARED_VARIANTS_DIRECTORY
    if not shared_directory.is_dir():
        shared_directory = recipe_directory.parent / "conf"
    return [*sorted(shared_directory.glob("*.yaml")), *sorted(recipe_directory.glob("conf/*.yaml"))]


def _find_variant_files(recipe_directory: Path, name: str) -> list[Path]:
    all_files = _list_variant_files(recipe_directory)
    if files := [file for file in all_files if file.stem == name]:
        return files
    raise RecrepError(f"unknown variant {name!r}. Choose from {', '.join(sorted({file.stem for file in all_files}))}.")


def _read_inherited_settings(model_directory: Path) -> dict[str, Any]:
    """Return the sections that the model was trained with, and the options of its features."""
    task, metadata = open_model_directory(model_directory)
    if not task.is_speech_model:
        raise RecrepError(f"{model_directory}: is {task.description}; --init takes a recogniser or a pretrained model.")
    sections = set(task.list_sections(metadata.config)).difference(_DATA_DEPENDENT_SECTIONS)
    settings = {name: values for name, values in msgspec.to_builtins(metadata.config).items() if name in sections}
    if metadata.features.options is not None:
        settings["features"] = msgspec.to_builtins(metadata.features.options)
    return settings


def _resolve_tag(work_directory: Path, options: RunOptions) -> str:
    seed_parts = [] if options.seed is None else [f"seed{options.seed}"]
    round_parts = [] if options.initial_model is None else [_name_next_round(work_directory, options.initial_model)]
    tag = options.tag or "+".join([*options.variants, *seed_parts, *round_parts]) or "default"
    if not re.fullmatch(r"\w[\w+.=,-]*", tag):
        raise RecrepError(f"--tag {tag!r} cannot name a directory. Use letters, digits, '_', '-', '+' and '.'.")
    run_directory = (work_directory / "exp" / tag).resolve()
    if options.initial_model is not None and options.initial_model.resolve().is_relative_to(run_directory):
        raise RecrepError(
            f"--init {options.initial_model} belongs to the run {tag!r}, which would overwrite it. "
            "Choose another --tag, or give none."
        )
    return tag


def _name_next_round(work_directory: Path, initial_model: Path) -> str:
    """Return round2 after the run `default`, round3 after round2, and `adapted` after a model from elsewhere."""
    exp_directory = (work_directory / "exp").resolve()
    if exp_directory not in initial_model.resolve().parents:
        return "adapted"
    previous_tag = initial_model.resolve().relative_to(exp_directory).parts[0]
    if match := re.fullmatch(r"(.*round)([0-9]+)", previous_tag):
        return f"{match[1]}{int(match[2]) + 1}"
    return "round2" if previous_tag == "default" else f"{previous_tag}+round2"


def _list_tasks(config: Config, recipe_task_name: TaskName, has_initial_model: bool) -> list[TaskName]:
    """Return the tasks whose models the run may train, after checking `config` for each."""
    task_names: list[TaskName]
    if get_task(recipe_task_name).reads_audio:
        task_names = ["asr", "units"]
        units_need_pretraining = config.units.source == "recrep"
        can_pretrain = config.recrep.enabled and config.pretrain.epochs > 0
        if units_need_pretraining and not can_pretrain:
            raise RecrepError(
                "units.source is recrep, which needs stage 3: set recrep.enabled, and pretrain.epochs above 0."
            )
        if can_pretrain and (units_need_pretraining or not (has_initial_model or config.hybrid.enabled)):
            task_names.append("pretrain")
    elif config.task != recipe_task_name or config.view.enabled or config.units.source == "recrep" or has_initial_model:
        raise RecrepError("this recipe tags text, and these settings are for speech.")
    else:
        task_names = [recipe_task_name]
    for name in task_names:
        get_task(name).check_config(config)
    return task_names


def _list_aligner_assignments(work_directory: Path, user_layers: ConfigLayers) -> list[str]:
    """Return `name=value` for each of the user's settings that the aligner's own config file would override."""
    aligner_layers = load_config_layers(work_directory.glob(f"data/{ALIGNER_CONFIG_FILE}"))
    names = flatten_settings(aligner_layers.values).keys() - {"pseudo.rounds"}  # The aligner has no unlabelled audio.
    user_settings = flatten_settings(user_layers.values)
    return [
        f"{name}={json.dumps(user_settings[name], separators=(',', ':'))}"
        for name in sorted(names & user_settings.keys())
    ]


def _resolve_features(recipe_directory: Path, layers: ConfigLayers) -> tuple[str, FeatureOptions]:
    """Return the suffix of the data directories that hold the run's features, and the options of those features."""
    feature_type = layers.values.get("features", {}).pop("kind", "fbank")
    options_class = get_options_class(feature_type)
    conf_path = recipe_directory / "conf" / f"{feature_type}.conf"
    combined_layers = ConfigLayers()
    if conf_path.exists():
        combined_layers.add_kaldi_conf(conf_path, ("features",))
    combined_layers.add_layers(layers)
    options = combined_layers.build_settings(options_class, ("features",))
    if options == feature_options(feature_type, conf_path if conf_path.exists() else None):
        return feature_type, options
    digest = hashlib.sha256(_format_kaldi_conf(options).encode()).hexdigest()
    return f"{feature_type}_{digest[:6]}", options


def _format_kaldi_conf(options: FeatureOptions) -> str:
    """Return a line for each option that differs from its default."""
    lines = []
    for field in msgspec.structs.fields(options):
        value = getattr(options, field.name)
        if value != field.default:
            lines.append(f"--{field.name.replace('_', '-')}={_format_value(value)}\n")
    return "".join(lines)


def _format_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
