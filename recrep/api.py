"""A trained model for use from Python: it is loaded once, and computes in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from recrep.audio.reader import AudioReader
from recrep.data.dataset import Dataset, NoFramesError
from recrep.data.input_source import FeatureSource, Waveform
from recrep.errors import RecrepError
from recrep.importer.segmentation import iterate_waveforms
from recrep.io.ctm import CtmWord, Segment
from recrep.models.feature_frontend import FeatureFrontend
from recrep.pipelines.extract import compute_learned_features
from recrep.runtime.device import use_device
from recrep.tasks.inference_io import check_device_options, open_session
from recrep.tasks.registry import open_model_directory
from recrep.tasks.requests import DecodingOptions, ExportOptions
from recrep.types import FloatArray, StrPath

_SPEAKER_ID = "speaker"
_MAX_AMPLITUDE = 8  # Float audio may overshoot ±1. Values beyond this are on the 16-bit scale by mistake.
_MAX_CHANNELS = 64


class Transcript(NamedTuple):
    """The words of one recording, as a string and with their times in seconds and their confidences."""

    text: str
    words: list[CtmWord]


class _Position(NamedTuple):
    """The origin of an utterance."""

    recording_index: int
    start: float  # Seconds.


class Model:
    """The model in the directory `folder`, on a GPU unless `ngpu` is 0, and with `nj` threads (default: 1).

    The argument `audio` of each method is one recording, or a list of recordings of one speaker. Those are normalised
    together, and the method returns a list of results. A recording is the path of an audio file of any length, or
    samples with their `rate` in Hz; in a list, it may also be a pair (samples, rate). Samples are a numpy array or a
    torch tensor of int16, int32, or floats within ±1, with the shape (num_samples,), (num_samples, num_channels) or
    (num_channels, num_samples). Channels are mixed.
    """

    def __init__(self, folder: StrPath, *, ngpu: int | None = None, nj: int | None = None) -> None:
        check_device_options(ngpu, nj)
        self.directory = Path(folder).absolute()
        self._task, self.metadata = open_model_directory(folder)
        self._ngpu = ngpu
        self._nj = nj or 1
        with open_session(self.directory, ngpu, self._nj) as session:
            self._session = session

    def transcribe(self, audio: Any, rate: int | None = None, **search: Any) -> Any:
        """Return the `Transcript` of `audio`, as `decode_data` gives it with the options `search`."""
        options = DecodingOptions(**search)
        self._task.check_transcription(self.directory, self.metadata, options)
        recordings = _list_recordings(audio)
        words: list[list[CtmWord]] = [[] for _ in recordings]
        with self._use_device():
            dataset, positions = self._load_audio(recordings, rate, split=True)
            results = dict(self._task.transcribe_utterances(self._session, dataset, options)) if dataset else {}
        for utterance_id, position in positions.items():
            for start_frame, end_frame, word, confidence in results.get(utterance_id, ()):
                start = self._convert_to_seconds(position, start_frame)
                end = self._convert_to_seconds(position, end_frame)
                words[position.recording_index].append(CtmWord(start, end, word, round(confidence, 3)))
        transcripts = [Transcript(" ".join(word.label for word in sequence), sequence) for sequence in words]
        return transcripts if _is_recording_list(audio) else transcripts[0]

    def label_units(self, audio: Any, rate: int | None = None) -> Any:
        """Return the units of `audio` as a list of `Segment`, with times in seconds."""
        self._task.check_unit_labeling(self.directory)
        recordings = _list_recordings(audio)
        segments: list[list[Segment]] = [[] for _ in recordings]
        with self._use_device():
            dataset, positions = self._load_audio(recordings, rate, split=True)
            results = dict(self._task.label_units(self._session, dataset)) if dataset else {}
        for utterance_id, position in positions.items():
            for start_frame, end_frame, label in results.get(utterance_id, ()):
                start = self._convert_to_seconds(position, start_frame)
                end = self._convert_to_seconds(position, end_frame)
                segments[position.recording_index].append(Segment(start, end, label))
        return segments if _is_recording_list(audio) else segments[0]

    def extract(
        self,
        audio: Any,
        rate: int | None = None,
        *,
        layer: str | int | None = None,
        dim: int | None = None,
        decorrelate: bool = True,
        paste: bool = False,
        from_audio: bool = False,
    ) -> Any:
        """Return the learned features of `audio` as a numpy array (num_frames, dim), as `extract_features` gives them.

        A recording is never split, so row i belongs to its frame i. Without `rate`, and unless `from_audio`, an array
        is a matrix (num_frames, input_dim) of the model's input features, before normalisation.
        """
        options = self._check_export(layer, dim, decorrelate, paste)
        recordings = _list_recordings(audio)
        if not recordings:
            return []
        with self._use_device():
            if rate is None and not from_audio and all(map(_is_array, recordings)):
                dataset = self._load_features(recordings)
            else:
                dataset, _ = self._load_audio(recordings, rate, split=False)
            if dataset is None:
                raise RecrepError("audio is shorter than one frame, so it has no features.")
            results = dict(compute_learned_features(self._task, self._session, dataset, options).matrices)
        no_frames = next(iter(results.values()))[:0]
        matrices = [results.get(_format_utterance_id(index), no_frames) for index in range(len(recordings))]
        return matrices if _is_recording_list(audio) else matrices[0]

    def as_module(
        self,
        *,
        layer: str | int | None = None,
        dim: int | None = None,
        decorrelate: bool = True,
        normalize: bool = True,
    ) -> FeatureFrontend:
        """Return a torch module that maps padded input features (B, T, D) and lengths (B,) to learned features.

        `layer`, `dim` and `decorrelate` are as for `extract`. With `normalize`, each row is normalised by its own
        statistics, as `extract` does for one matrix; without it, the caller applies the model's CMVN. Training the
        module does not change this `Model`.
        """
        options = self._check_export(layer, dim, decorrelate, paste=False)
        return self._task.create_frontend(self._session, options, normalize)

    def _check_export(self, layer: str | int | None, dim: int | None, decorrelate: bool, paste: bool) -> ExportOptions:
        options = ExportOptions(None if layer is None else str(layer), dim, decorrelate, paste)
        self._session.get_resource(options, lambda: self._task.check_export(self.directory, self.metadata, options))
        return options

    @contextmanager
    def _use_device(self) -> Iterator[None]:
        with use_device(self._ngpu, self._nj), torch.no_grad():
            yield

    def _load_audio(
        self, recordings: Sequence[Any], rate: int | None, split: bool
    ) -> tuple[Dataset | None, dict[str, _Position]]:
        """Return the utterances of `recordings`, and their positions in order. With `split`, long ones are cut."""
        waveforms = {}
        positions = {}
        for recording_index, recording in enumerate(recordings):
            with _open_recording(recording, rate) as reader:
                for utterance_index, (start, samples) in enumerate(iterate_waveforms(reader, split)):
                    utterance_id = _format_utterance_id(recording_index, utterance_index)
                    waveforms[utterance_id] = Waveform(samples, reader.rate)
                    positions[utterance_id] = _Position(recording_index, start)
        source = self._session.open_waveforms("audio", waveforms, dict.fromkeys(waveforms, _SPEAKER_ID))
        return self._create_dataset(source), positions

    def _load_features(self, matrices: Sequence[Any]) -> Dataset | None:
        input_dim = self.metadata.input_dim
        features = {}
        for index, matrix in enumerate(map(_convert_to_numpy, matrices)):
            if matrix.ndim != 2 or matrix.shape[1] != input_dim or matrix.dtype.kind != "f":
                raise RecrepError(
                    f"without rate, audio must be a path or a float feature matrix (num_frames, {input_dim}); "
                    f"got {matrix.dtype} of shape {matrix.shape}. For samples, set rate."
                )
            features[_format_utterance_id(index)] = matrix
        return self._create_dataset(FeatureSource("features", features, dict.fromkeys(features, _SPEAKER_ID)))

    def _create_dataset(self, source: FeatureSource) -> Dataset | None:
        """Return the network's input, or None if no utterance of `source` has a frame."""
        try:
            return self._session.create_dataset(source)
        except NoFramesError:
            return None

    def _convert_to_seconds(self, position: _Position, frame: int) -> float:
        """Return the time of an utterance's `frame` in its recording, rounded as in a CTM file."""
        return round(position.start + self._session.frame_shift * frame, 3)


def _format_utterance_id(recording_index: int, utterance_index: int = 0) -> str:
    return f"{recording_index:06}-{utterance_index:06}"


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 0


def _is_samples_with_rate(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and _is_array(value[0]) and not _is_array(value[1])


def _is_recording_list(audio: object) -> bool:
    """Return whether `audio` lists recordings. A list of numbers, or of lists of numbers, is one recording."""
    if not isinstance(audio, list | tuple):
        return False
    return all(isinstance(item, str | PathLike) or _is_array(item) or _is_samples_with_rate(item) for item in audio)


def _list_recordings(audio: Any) -> Sequence[Any]:
    return list(audio) if _is_recording_list(audio) else [audio]


def _convert_to_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        tensor = values.float() if values.dtype == torch.bfloat16 else values  # numpy has no bfloat16.
        return tensor.numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError:
        raise RecrepError("audio must be a path, an array of samples, or a list of paths or arrays.") from None


def _open_recording(recording: Any, rate: int | None) -> AudioReader:
    if isinstance(recording, str | PathLike):
        if not Path(recording).is_file():
            raise RecrepError(f"{recording}: no such file.")
        return AudioReader(fspath(recording), may_be_command=False)
    if _is_samples_with_rate(recording):
        recording, rate = recording
    samples = _convert_to_numpy(recording)
    if not rate or samples.ndim not in (1, 2) or (samples.ndim == 2 and min(samples.shape) > _MAX_CHANNELS):
        raise RecrepError(
            "audio must be a path, or samples (num_samples,), (num_samples, num_channels) or "
            f"(num_channels, num_samples) with rate set; got shape {samples.shape}, rate={rate}."
        )
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    return AudioReader.from_samples(_scale_samples(samples), int(rate))


def _scale_samples(samples: NDArray[Any]) -> FloatArray:
    """Return `samples` as float32 within ±1."""
    if samples.dtype.name in ("int16", "int32"):
        return (samples / -float(np.iinfo(samples.dtype).min)).astype(np.float32)
    if samples.dtype.kind != "f":
        raise RecrepError(f"samples must be int16, int32, or floats within ±1; got {samples.dtype}.")
    peak = np.abs(samples).max(initial=0)
    if peak > _MAX_AMPLITUDE:
        raise RecrepError(f"samples must be int16, int32, or floats within ±1; got floats up to {peak:g}.")
    return samples.astype(np.float32, copy=False)
