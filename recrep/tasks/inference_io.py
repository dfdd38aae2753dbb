"""Opens the model, the DATA argument and the output of an inference command. Only `open_session` loads torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from recrep.datadir.directory import FEATURE_TABLES, TEXT_TABLES, DataDir
from recrep.errors import RecrepError
from recrep.importer.options import DEFAULT_OPTIONS, DataArgument, ImportOptions, check_data_argument, is_data_directory
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.specifiers import is_specifier
from recrep.tasks.requests import DecodingRequest

if TYPE_CHECKING:
    from recrep.models.inference_session import InferenceSession
    from recrep.runtime.launcher import Launcher

AUDIO_DIRECTORY = "audio"
_IMPORT_DIRECTORY = ".data"


class DecodingJob(NamedTuple):
    """A decoding request whose audio input and output directory are open."""

    request: DecodingRequest
    data: DataDir
    is_imported: bool  # Whether `data` was made from the user's recordings, and lasts only as long as the job.
    staging_directory: Path

    def key_results(self, results: Mapping[str, str]) -> dict[str, str]:
        """Return the utterances' `results` sorted by id; for imported data, joined into one for each recording."""
        if not self.is_imported:
            return dict(sorted(results.items()))
        spans = self.data.spans
        labels: dict[str, list[str]] = {recording_id: [] for recording_id in self.data.skipped_utterances}
        for utterance_id in sorted(spans, key=lambda key: (spans[key].start, key)):
            labels.setdefault(spans[utterance_id].recording, []).extend(results[utterance_id].split())
        return {recording_id: " ".join(labels[recording_id]) for recording_id in sorted(labels)}


def check_device_options(ngpu: int | None, nj: int | None) -> None:
    """Raise RecrepError if `ngpu` or `nj` is out of range on any machine."""
    if ngpu is not None and ngpu < 0:
        raise RecrepError(f"--ngpu must be 0 for the CPU, or a number of GPUs; got {ngpu}.")
    if nj is not None and nj < 0:
        raise RecrepError(f"--nj must be at least 1; got {nj}.")


def check_audio_input(data_paths: list[Path], options: ImportOptions) -> None:
    """Raise RecrepError if one of `data_paths` does not exist, or if `options` would be ignored."""
    for path in data_paths:
        if is_specifier(path) and not path.exists():
            raise RecrepError(f"{path}: expected a data directory or recordings; this command takes no specifier.")
    check_data_argument(data_paths)
    if is_data_directory(data_paths):
        check_no_import_options(options, f"{data_paths[0]} is a data directory")


def check_no_import_options(options: ImportOptions, reason: str) -> None:
    """Raise RecrepError, with `reason`, unless `options` are the defaults."""
    if ImportOptions(options.tier_patterns, options.channel, options.encoding, options.normalize) != DEFAULT_OPTIONS:
        raise RecrepError(f"--tier, --channel, --encoding and --keep-text apply to imported recordings, but {reason}.")


def import_data(
    data: DataArgument, staging_directory: Path, options: ImportOptions, nj: int | None, for_inference: bool = True
) -> Path:
    """Return `data` if it is a data directory, and otherwise its import, made below `staging_directory`."""
    from recrep.importer.staging import resolve_data_directory

    import_directory = staging_directory / _IMPORT_DIRECTORY
    return resolve_data_directory(data, import_directory, options, for_inference=for_inference, nj=nj)


def publish_imported_audio(wav_scp: MutableMapping[str, str], staging_directory: Path, output_directory: Path) -> None:
    """Move the mono copies that `import_data` made into the output, and point `wav_scp` at their final paths."""
    import_directory = (staging_directory / _IMPORT_DIRECTORY).resolve()
    for recording_id, source in list(wav_scp.items()):
        path = Path(source)
        if path.is_relative_to(import_directory):
            (staging_directory / AUDIO_DIRECTORY).mkdir(exist_ok=True)
            path.rename(staging_directory / AUDIO_DIRECTORY / path.name)
            wav_scp[recording_id] = str(output_directory.resolve() / AUDIO_DIRECTORY / path.name)


@contextmanager
def open_decoding_job(
    request: DecodingRequest, artifact_type: ArtifactType, output_files: tuple[str, ...]
) -> Iterator[DecodingJob]:
    """Check and open the audio input of `request`, and stage its output, which is published if the block succeeds."""
    check_audio_input(request.data_paths, request.import_options)
    ignored_tables = (*TEXT_TABLES, *FEATURE_TABLES) if request.from_audio else TEXT_TABLES
    with stage_output(request.output_directory, artifact_type, output_files) as staging_directory:
        data_directory = import_data(request.data_paths, staging_directory, request.import_options, request.nj)
        is_imported = not is_data_directory(request.data_paths)
        yield DecodingJob(request, DataDir(data_directory, ignored_tables), is_imported, staging_directory)


@contextmanager
def open_session(
    model_directory: Path, ngpu: int | None = 0, nj: int | None = None, launcher: Launcher | None = None
) -> Iterator[InferenceSession[Any]]:
    """Load a model. Within the block, torch computes without gradients on `nj` threads, or on a GPU."""
    import torch

    from recrep.models.inference_session import InferenceSession
    from recrep.runtime.device import use_device
    from recrep.tasks.registry import load_model

    with use_device(0 if launcher else ngpu, nj) as device, torch.no_grad():
        network, metadata = load_model(model_directory)
        yield InferenceSession(model_directory, network, metadata, device, launcher)
