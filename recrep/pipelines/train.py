"""`recrep train`: from data and a config to a model directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.importer.options import ImportOptions, check_data_argument
from recrep.io.atomic_output import (
    STAGING_DIRECTORY,
    ArtifactType,
    OutputUpToDate,
    check_output_conflicts,
    check_output_directory,
    stage_output,
)
from recrep.models.metadata import MODEL_FILES, ModelMetadata, read_metadata
from recrep.runtime.launcher import requires_torchrun
from recrep.tasks.base import Task
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.registry import get_task, open_model_directory
from recrep.types import StrPath


def train_model(
    config: Config,
    train: StrPath,
    out: StrPath,
    *,
    dev: StrPath | None = None,
    init: StrPath | None = None,
    lexicon: StrPath | None = None,
    unlabelled: StrPath | None = None,
    view: StrPath | None = None,
    embeddings: StrPath | None = None,
    alignments: StrPath | None = None,
    lm: StrPath | None = None,
    lm_text: StrPath | None = None,
    graphemes: StrPath | None = None,
    tier: str | Sequence[str] = (),
    channel: int | None = None,
    encoding: str = "utf-8",
    normalize: bool = True,
    force: bool = False,
    ngpu: int | None = None,
    nj: int | None = None,
) -> ModelMetadata:
    """Train the model that `config` describes into the directory `out`, and return its metadata.

    An interrupted run resumes, and a finished one is left as it is, unless `force` is set or the settings or data
    have changed. `train`, `dev` and `unlabelled` are data directories, or whatever `import_corpus` takes with
    `tier`, `channel`, `encoding` and `normalize`; for a tagger they are CoNLL files. `dev` chooses the epoch to
    keep; without it the last is kept. `init` is a model to continue or adapt, whose settings
    `load_config(init)` gives. The other paths are those of the options of `recrep train`.
    """
    output_directory = Path(out)
    task = get_task(config.task)
    inputs = TrainingInputs(dev, init, lexicon, unlabelled, view, embeddings, alignments, lm, lm_text, graphemes)
    import_options = ImportOptions(tier, channel, encoding, normalize)
    _check_arguments(task, config, train, inputs, output_directory)
    if requires_torchrun(ngpu):
        raise RecrepError(f"to train on {ngpu} GPUs, use `recrep train`, or start your script with torchrun.")

    # torch takes seconds to load, so these imports follow the checks.
    from recrep.runtime import distributed
    from recrep.runtime.device import use_device
    from recrep.runtime.thread_pool import get_thread_count
    from recrep.training.phases import TrainingContext

    with use_device(ngpu, nj) as device, distributed.init_distributed(device):
        with _stage_model(output_directory) as staging_directory:
            if task.reads_audio:
                resolve = partial(_resolve_data_sets, train, inputs, staging_directory, import_options, nj)
                train, inputs = distributed.run_on_main(resolve)
            settings = task.get_settings(config)
            context = TrainingContext(
                config, settings, output_directory, staging_directory, device, get_thread_count(), force
            )
            task.train_model(context, Path(train), inputs)
        return distributed.run_on_main(partial(read_metadata, output_directory))


def _check_arguments(
    task: Task, config: Config, train: StrPath, inputs: TrainingInputs, output_directory: Path
) -> None:
    """Raise RecrepError for any invalid argument that is detectable without reading the data."""
    task.check_config(config)
    task.check_inputs(config, inputs)
    inputs.check_paths()
    if task.reads_audio:
        for data in filter(None, (train, inputs.dev, inputs.unlabelled)):
            check_data_argument(data)
    elif not Path(train).exists():
        raise RecrepError(f"{train}: no such file or directory; expected a CoNLL file, or a directory with one.")
    check_output_directory(output_directory)
    check_output_conflicts(output_directory, ArtifactType.MODEL, set(MODEL_FILES))
    if inputs.init is not None:
        if output_directory.resolve() == Path(inputs.init).resolve():
            raise RecrepError(f"{output_directory}: is also the model to start from. Choose another output directory.")
        initial_task, initial_metadata = open_model_directory(inputs.init)
        if not initial_task.is_speech_model:
            raise RecrepError(
                f"{inputs.init}: is {initial_task.description}, and training can only start from a RecRep model."
            )
        task.check_initial_model(config, Path(inputs.init), initial_metadata)


def _resolve_data_sets(
    train: StrPath, inputs: TrainingInputs, staging_directory: Path, options: ImportOptions, nj: int | None
) -> tuple[Path, TrainingInputs]:
    """Return the sets as data directories. Those that are not yet are imported into `staging_directory`."""
    from recrep.importer.staging import resolve_data_directory

    def resolve_set(name: str, data: StrPath) -> Path:
        return resolve_data_directory(data, staging_directory / f".{name}.data", options, nj=nj)

    train_directory = resolve_set("train", train)
    dev_directory = inputs.dev and resolve_set("dev", inputs.dev)
    unlabelled_directory = inputs.unlabelled and resolve_set("unlabelled", inputs.unlabelled)
    return train_directory, inputs._replace(dev=dev_directory, unlabelled=unlabelled_directory)


@contextmanager
def _stage_model(output_directory: Path) -> Iterator[Path]:
    """Yield the staging directory. The main process locks it, and the other ranks read its checkpoints and features."""
    from recrep.runtime import distributed

    staging_directory = output_directory / STAGING_DIRECTORY
    staging = stage_output(output_directory, ArtifactType.MODEL, MODEL_FILES, resumable=True)
    with staging if distributed.is_main_process() else suppress(OutputUpToDate):
        distributed.wait_for_ranks()
        if not staging_directory.is_dir():
            raise RecrepError(
                f"{output_directory}: rank {distributed.get_rank()} does not see it. "
                "All nodes must share this directory."
            )
        yield staging_directory
        distributed.wait_for_ranks()
