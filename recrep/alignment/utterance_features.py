"""The features of utterances that are to be aligned, without their long pauses, and the times of their frames."""

import logging
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from recrep.alignment.byte_shift import has_shifted_bytes, write_restored_audio
from recrep.alignment.inputs import AlignmentInput, Utterance
from recrep.audio.reader import AudioReader
from recrep.config.schema import InputConfig
from recrep.data.dataset import Dataset
from recrep.data.input_source import InputSource
from recrep.datadir.directory import TEXT_TABLES, DataDir, write_tables
from recrep.errors import format_truncated_list
from recrep.features.options import FeatureOptions, SpectralOptions
from recrep.features.source import ensure_features
from recrep.features.store import FeatureProvenance, read_provenance
from recrep.features.voice_activity import estimate_log_energy, get_gain_direction
from recrep.io.ark import read_entry
from recrep.types import FloatArray, IntArray

log = logging.getLogger(__name__)

# A frame is in a long pause if the smoothed log energy of the window around it varies by less than this many nats.
_MAX_PAUSE_ENERGY_RANGE = 1.5
_MIN_PAUSE_DEPTH = 3.0  # In nats below the utterance's peak.
_PAUSE_WINDOW_FRAMES = 101
_SMOOTHING_FRAMES = 9


class FeatureSpec(NamedTuple):
    """How the input of a GMM-HMM is computed from audio and normalised."""

    options: FeatureOptions
    normalization: InputConfig


class TrimmedSource(InputSource):
    """The features of `utterances` in `data`, without the interior of long pauses.

    A minute of silence would otherwise dominate the normalisation of its speaker, and so harm other utterances.
    """

    def __init__(self, name: str, data: DataDir, utterances: Mapping[str, Utterance], options: FeatureOptions) -> None:
        super().__init__(name, {key: utterance.group_id for key, utterance in utterances.items()})
        self._feats_scp = data.tables["feats.scp"]
        self._options = options

    def read_features(self, utterance_id: str) -> FloatArray:
        """Return the frames (T, D) of `utterance_id` that are kept; none if it is too short to have features."""
        if utterance_id not in self._feats_scp:
            return np.empty((0, 0), np.float32)
        features = read_entry(self._feats_scp, utterance_id)
        return features[self._select_frames(features)] if len(features) else features

    def convert_to_seconds(self, utterance_id: str, boundaries: FloatArray) -> FloatArray:
        """Return the times, from the utterance's start, of fractional `boundaries` between the frames that are kept."""
        options = self._options
        frames = self._select_frames(read_entry(self._feats_scp, utterance_id))
        original_boundaries = np.interp(boundaries, np.arange(len(frames) + 1), np.append(frames, frames[-1] + 1))
        offset = 0.0
        if isinstance(options, SpectralOptions) and options.snip_edges:
            offset = (options.window_size - options.window_shift) / 2
        return np.asarray((original_boundaries * options.window_shift + offset) / options.sample_frequency)

    def _select_frames(self, features: FloatArray) -> IntArray:
        direction = get_gain_direction(self._options, features.shape[1])
        if direction is None:
            return np.arange(len(features))
        log_energy = uniform_filter1d(estimate_log_energy(features, direction), _SMOOTHING_FRAMES)
        peaks = maximum_filter1d(log_energy, _PAUSE_WINDOW_FRAMES)
        is_kept = peaks - minimum_filter1d(log_energy, _PAUSE_WINDOW_FRAMES) >= _MAX_PAUSE_ENERGY_RANGE
        if is_kept.any():  # Steady sound that is loud, such as noise that masks the speech, is not a pause.
            is_kept |= peaks > log_energy.max() - _MIN_PAUSE_DEPTH
        is_kept[: _PAUSE_WINDOW_FRAMES // 4] = True
        is_kept[-(_PAUSE_WINDOW_FRAMES // 4) :] = True
        return np.flatnonzero(is_kept)


class UtteranceSet(NamedTuple):
    """Utterances with their normalised features. `dataset` lacks those that have no frames."""

    utterances: Mapping[str, Utterance]
    dataset: Dataset
    source: TrimmedSource
    spec: FeatureSpec


class FeatureLoader:
    """Computes features for spans of the recordings of `alignment_input`, below `staging_directory`."""

    def __init__(
        self, alignment_input: AlignmentInput, name: str, staging_directory: Path, nj: int | None, ngpu: int
    ) -> None:
        """`name` identifies the data in messages. `nj` and `ngpu` are those of feature extraction."""
        self.input = alignment_input
        self.name = name
        self._staging_directory = staging_directory
        self._nj = nj
        self._ngpu = ngpu
        self._directory_numbers = count()
        self._sources: dict[str, str] = {}
        self._restored_ids: list[str] = []
        for recording_id in alignment_input.durations:
            self._sources[recording_id] = self._restore_audio(recording_id)
        if self._restored_ids:
            log.warning(
                "damaged by lost bytes, as after a transfer in text mode; restored copies are aligned (%d): %s",
                len(self._restored_ids),
                format_truncated_list(self._restored_ids, 3),
            )

    def get_source(self, recording_id: str) -> str:
        """Return the value of wav.scp for `recording_id`, or the path of its restored copy."""
        return self._sources[recording_id]

    def load_utterances(self, utterances: Mapping[str, Utterance], spec: FeatureSpec) -> UtteranceSet:
        """Return `utterances` with their features. Those that the input stores are used if they match `spec`."""
        data = self.input.data
        if data is None or not self._has_features(data, utterances, spec.options):
            data = self._compute_features(utterances, spec.options)
        source = TrimmedSource(self.name, data, utterances, spec.options)
        return UtteranceSet(utterances, Dataset(source, spec.normalization), source, spec)

    def _restore_audio(self, recording_id: str) -> str:
        """Return the source of a recording, after writing a restored copy if it needs one."""
        source = self.input.wav_scp[recording_id]
        with AudioReader(source) as audio:
            if not has_shifted_bytes(audio):
                return source
            path = self._staging_directory.resolve() / f".restored{len(self._restored_ids)}.wav"
            write_restored_audio(audio, path)
        self._restored_ids.append(recording_id)
        return str(path)

    def _has_features(self, data: DataDir, utterances: Mapping[str, Utterance], options: FeatureOptions) -> bool:
        if self._restored_ids or "feats.scp" not in data.tables or read_provenance(data).options != options:
            return False
        return all(utterance == self.input.utterances.get(key) for key, utterance in utterances.items())

    def _compute_features(self, utterances: Mapping[str, Utterance], options: FeatureOptions) -> DataDir:
        directory = self._staging_directory / f".utterances{next(self._directory_numbers)}"
        directory.mkdir(exist_ok=True)
        recording_ids = {utterance.span.recording for utterance in utterances.values()}
        tables = {
            "wav.scp": {recording_id: self.get_source(recording_id) for recording_id in recording_ids},
            "segments": {key: str(utterance.span) for key, utterance in utterances.items()},
            "utt2spk": {key: key for key in utterances},
        }
        write_tables(directory, tables)
        expected = FeatureProvenance(options)
        features_directory = directory / "features"
        return ensure_features(DataDir(directory), expected, features_directory, TEXT_TABLES, self._nj, self._ngpu)[0]
