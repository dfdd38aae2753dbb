"""`recrep extract`: a model's learned features, as a data directory or as a Kaldi archive."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from recrep.datadir.directory import FEATURE_TABLES, DataDir, warn_if_invalid_for_kaldi, write_tables
from recrep.datadir.skipped import log_skipped
from recrep.errors import RecrepError, format_truncated_list
from recrep.features import store
from recrep.importer.options import ImportOptions, is_data_directory
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, check_output_directory, stage_output
from recrep.io.specifiers import (
    is_specifier,
    open_matrix_writer,
    parse_rspecifier,
    parse_wspecifier,
    read_matrices,
    read_text_table,
)
from recrep.runtime.launcher import Launcher
from recrep.tasks.base import Task
from recrep.tasks.inference_io import (
    AUDIO_DIRECTORY,
    check_audio_input,
    check_device_options,
    check_no_import_options,
    import_data,
    open_session,
    publish_imported_audio,
)
from recrep.tasks.registry import open_model_directory
from recrep.tasks.requests import ExportOptions, LearnedFeatures
from recrep.types import FloatArray, StrPath

if TYPE_CHECKING:
    from recrep.data.dataset import Dataset
    from recrep.models.inference_session import InferenceSession

log = logging.getLogger(__name__)


def extract_features(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    *,
    layer: str | int | None = None,
    dim: int | None = None,
    decorrelate: bool = True,
    paste: bool = False,
    from_audio: bool = False,
    utt2spk: StrPath | None = None,
    tier: str | Sequence[str] = (),
    channel: int | None = None,
    encoding: str = "utf-8",
    normalize: bool = True,
    ngpu: int | None = None,
    nj: int | None = None,
    cmd: str | None = None,
) -> None:
    """Write the learned features of `data`, with the input's keys and frame counts, to `out`.

    `data` is a data directory, an rspecifier of features, or anything that `import_corpus` takes, with its `tier`,
    `channel`, `encoding` and `normalize`. With an rspecifier, `utt2spk` is an rspecifier of the speakers; without it,
    each utterance is its own speaker. `out` is a new data directory or a wspecifier.

    `layer` is a number from 1, "y", "z" or "labels". With `decorrelate`, it is projected onto the principal axes that
    it had in training, of which `dim` are kept. With `paste`, the input's columns come first.
    """
    model_directory = Path(model)
    options = ExportOptions(None if layer is None else str(layer), dim, decorrelate, paste)
    import_options = ImportOptions(tier, channel, encoding, normalize)
    check_device_options(ngpu, nj)
    _check_input(data, utt2spk, from_audio, import_options)
    _check_output(data, out, cmd)
    task, metadata = open_model_directory(model_directory)
    task.check_export(model_directory, metadata, options)
    speakers = None if utt2spk is None else _read_utt2spk(utt2spk)
    is_imported = not is_specifier(data) and not is_data_directory(data)

    with ExitStack() as stack:
        if is_specifier(out):
            staging_directory = Path(stack.enter_context(TemporaryDirectory(prefix="recrep-")))
        else:
            output_files = (*store.OUTPUT_FILES, AUDIO_DIRECTORY) if is_imported else store.OUTPUT_FILES
            staged_output = stage_output(Path(out), ArtifactType.LEARNED_FEATURES, output_files)
            staging_directory = stack.enter_context(staged_output)
        data_directory = None
        if not is_specifier(data):
            data_path = import_data(data, staging_directory, import_options, nj)
            data_directory = DataDir(data_path, FEATURE_TABLES if from_audio else ())
        launcher = Launcher.from_command(cmd, Path(out).resolve(), nj, ngpu)
        session = stack.enter_context(open_session(model_directory, ngpu, nj, launcher))
        exporter = _Exporter(task, session, options, staging_directory)

        if data_directory is None:
            if speakers is None and "speaker" in (metadata.input_config.cmvn, metadata.config.input.cmvn):
                log.warning("%s normalises by speaker; without --utt2spk, each utterance is its own speaker.", model)
            exporter.export_stream(parse_rspecifier(data).display_name, read_matrices(data), speakers, out)
            return
        source = session.open_directory(data_directory, staging_directory, nj)
        if is_specifier(out):
            if source.skipped_utterances:
                log.warning("%s: no features for %s.", data, format_truncated_list(source.skipped_utterances))
            entries = ((key, source.read_features(key)) for key in sorted(source.utt2spk))
            exporter.export_stream(source.name, entries, source.utt2spk, out)
            return
        if is_imported:
            publish_imported_audio(source.data.tables["wav.scp"], staging_directory, Path(out))
        exporter.export_directory(session.create_dataset(source), Path(out))
        warn_if_invalid_for_kaldi(data_directory)


def compute_learned_features(
    task: Task, session: InferenceSession[Any], dataset: Dataset, options: ExportOptions
) -> LearnedFeatures:
    """Return the task's features for `dataset`; with `options.paste`, after the input's columns."""
    matrices, details = task.extract_features(session, dataset, options)
    if not options.paste:
        return LearnedFeatures(matrices, details)
    pasted = ((key, np.hstack([dataset.read_raw(key), matrix])) for key, matrix in matrices)
    return LearnedFeatures(pasted, [*details, "pasted"])


class _Exporter:
    """Computes and writes the learned features of one command."""

    def __init__(
        self, task: Task, session: InferenceSession[Any], options: ExportOptions, staging_directory: Path
    ) -> None:
        self._task = task
        self._session = session
        self._options = options
        self._staging_directory = staging_directory
        self._details: list[str] = []
        self._utt2spk: dict[str, str] = {}  # Of the part of a stream that was read so far.
        self._output_dim = 0

    def export_directory(self, dataset: Dataset, output_directory: Path) -> None:
        """Stage a copy of the dataset's data directory that has the learned features."""
        matrices, details = compute_learned_features(self._task, self._session, dataset, self._options)
        shard = store.write_matrices(
            matrices,
            dataset.data,
            self._staging_directory,
            output_directory.resolve(),
            self._session.describe_output(*details),
            store.get_frame_shift(dataset.data, self._session.metadata.features),
            dataset.skipped_utterances,
        )
        log_skipped(output_directory, dataset.skipped_utterances)
        output_dim = next(iter(shard.stats.values())).shape[1] - 1
        log.info("%s: %d dimensions for %d utterances", output_directory, output_dim, len(shard.locations))

    def export_stream(
        self, name: str, entries: Iterable[tuple[str, FloatArray]], utt2spk: Mapping[str, str] | None, out: StrPath
    ) -> None:
        """Write the learned features of `entries`, in their order, to the wspecifier or the directory `out`."""
        matrices = self._iterate_stream_features(name, entries, utt2spk)
        if is_specifier(out):
            with open_matrix_writer(out) as writer:
                for utterance_id, matrix in matrices:
                    writer.write(utterance_id, matrix)
        else:
            self._write_stream_directory(matrices, Path(out).resolve())
        log.info("%s: %d dimensions for %d utterances", out, self._output_dim, len(self._utt2spk))

    def _iterate_stream_features(
        self, name: str, entries: Iterable[tuple[str, FloatArray]], utt2spk: Mapping[str, str] | None
    ) -> Iterator[tuple[str, FloatArray]]:
        from recrep.data.input_source import split_stream_by_speaker

        for source in split_stream_by_speaker(name, entries, utt2spk):
            dataset = self._session.create_dataset(source)
            matrices, self._details = compute_learned_features(self._task, self._session, dataset, self._options)
            outputs = dict(matrices)
            self._utt2spk.update(source.utt2spk)
            for utterance_id in source.utt2spk:
                self._output_dim = outputs[utterance_id].shape[1]
                yield utterance_id, outputs.pop(utterance_id)
        if not self._utt2spk:
            raise RecrepError(f"{name}: holds no features. Did the command that writes them fail?")

    def _write_stream_directory(self, matrices: Iterable[tuple[str, FloatArray]], output_directory: Path) -> None:
        staging_directory = self._staging_directory
        shard = store.write_shard(matrices, self._utt2spk, staging_directory, output_directory / "feats.1.ark")
        write_tables(staging_directory, {"utt2spk": self._utt2spk} | shard.to_tables())
        provenance = self._session.describe_output(*self._details)
        frame_shift = self._session.frame_shift if self._session.metadata.features.options else None
        store.finish_directory(staging_directory, output_directory, [shard.stats], provenance, frame_shift, {})


def _check_input(data: StrPath, utt2spk: StrPath | None, from_audio: bool, import_options: ImportOptions) -> None:
    if not is_specifier(data):
        if utt2spk is not None:
            raise RecrepError(f"--utt2spk goes with an rspecifier, but {data} has its own speakers.")
        check_audio_input([Path(data)], import_options)
        return
    reads_stdin = parse_rspecifier(data).reads_stdin
    check_no_import_options(import_options, f"{data} is an rspecifier of features")
    if from_audio:
        raise RecrepError(
            f"--from-audio needs a data directory or recordings, but {data} is an rspecifier of features."
        )
    if utt2spk is not None and parse_rspecifier(utt2spk).reads_stdin and reads_stdin:
        raise RecrepError("--utt2spk and the features cannot both come from standard input.")


def _check_output(data: StrPath, out: StrPath, cmd: str | None) -> None:
    if cmd and (is_specifier(data) or is_specifier(out)):
        raise RecrepError("--cmd needs directories as input and output. With specifiers, launch the whole pipeline.")
    if is_specifier(out):
        parse_wspecifier(out)
    else:
        check_output_directory(out)
        check_distinct_paths(data, out)


def _read_utt2spk(rspecifier: StrPath) -> Mapping[str, str]:
    table = read_text_table(rspecifier)
    for utterance_id, speaker_id in table.items():
        if len(speaker_id.split()) != 1:
            raise RecrepError(f"{table.get_location(utterance_id)}: expected an utterance and one speaker.")
    return table
