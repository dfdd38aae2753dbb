"""The features of an `InputSource` as a model's normalised input."""

import hashlib
from collections.abc import Iterable
from copy import copy

import numpy as np

from recrep.config.schema import InputConfig
from recrep.data.batches import resample_rows
from recrep.data.input_source import DirectorySource, InputSource
from recrep.datadir.directory import DataDir
from recrep.errors import ErrorCollector, RecrepError
from recrep.features.cmvn import apply_cmvn, cmvn_stats
from recrep.types import FloatArray


class NoFramesError(RecrepError):
    """Every utterance of a source is shorter than one frame."""


class Dataset:
    """Maps an utterance id to its features, normalised as `config` specifies.

    `source` is an `InputSource`, or a data directory with a feats.scp. `dim` is the feature dimension that a model
    requires; None accepts that of the first utterance. The constructor reads every matrix once, to accumulate the
    speakers' statistics and so that an invalid matrix stops the job before it starts.
    """

    def __init__(self, source: InputSource | DataDir, config: InputConfig, dim: int | None = None) -> None:
        self.source = DirectorySource(source) if isinstance(source, DataDir) else source
        self.config = config
        self.utt2spk = self.source.utt2spk
        self.lengths: dict[str, int] = {}  # Frame counts of the utterances that have any frames, sorted by id.
        self.skipped_utterances = dict(self.source.skipped_utterances)
        self._speaker_stats: dict[str, FloatArray] = {}
        # Training keys contain this digest, so a change to what it covers would retrain every stored model.
        digest = hashlib.sha256()
        errors = ErrorCollector()
        dim_origin = "the model needs"
        for utterance_id in sorted(self.utt2spk):
            try:
                features = self.source.read_features(utterance_id)
            except RecrepError as error:
                errors.add_message(str(error))
                continue
            if not features.size:
                self.skipped_utterances[utterance_id] = "has no frames"
                continue
            if dim is None:
                dim = features.shape[1]
                dim_origin = f"{utterance_id!r} has"
            if features.shape[1] != dim:
                raise RecrepError(
                    f"{self.source.get_location(utterance_id)}: {utterance_id!r} has {features.shape[1]} dimensions, "
                    f"but {dim_origin} {dim}."
                )
            speaker_id = self.utt2spk[utterance_id]
            self.lengths[utterance_id] = len(features)
            self._speaker_stats[speaker_id] = cmvn_stats(features) + self._speaker_stats.get(speaker_id, 0)
            digest.update(f"{utterance_id} {speaker_id} ".encode() + features.tobytes())
        errors.raise_if_any()
        if dim is None or not self.lengths:
            raise NoFramesError(f"{self.source.name}: no utterance has any frames.")
        self.dim = dim
        self.digest = digest.hexdigest()

    @property
    def data(self) -> DataDir:
        """The data directory of a dataset that was opened on one."""
        assert isinstance(self.source, DirectorySource)
        return self.source.data

    def __getitem__(self, utterance_id: str) -> FloatArray:
        """Return a normalised copy (num_frames, dim) of the features of `utterance_id`."""
        features = self.read_raw(utterance_id)
        if self.config.cmvn == "none":
            return np.array(features)
        if self.config.cmvn == "speaker":
            stats = self._speaker_stats[self.utt2spk[utterance_id]]
        else:
            stats = cmvn_stats(features)
        return apply_cmvn(features, stats, self.config.norm_vars)

    def read_raw(self, utterance_id: str) -> FloatArray:
        """Return the features (num_frames, dim) of `utterance_id` before normalisation. They may be read-only."""
        features = self.source.read_features(utterance_id)
        num_frames = self.lengths[utterance_id]
        return features if len(features) == num_frames else resample_rows(features, num_frames)

    def with_tempo(self, speed: float) -> "Dataset":
        """Return a copy that is `speed` times as fast, by dropping or repeating frames."""
        resampled = copy(self)
        resampled.lengths = {
            utterance_id: max(round(num_frames / speed), 1) for utterance_id, num_frames in self.lengths.items()
        }
        return resampled

    def sample_utterances(self, utterance_ids: Iterable[str], num_frames: int) -> list[str]:
        """Return a deterministic random subset of `utterance_ids` with about `num_frames` frames in total."""
        candidates = sorted(utterance_id for utterance_id in utterance_ids if utterance_id in self.lengths)
        sample = []
        frame_count = 0
        for index in np.random.default_rng(0).permutation(len(candidates)):
            if frame_count >= num_frames:
                break
            sample.append(candidates[index])
            frame_count += self.lengths[candidates[index]]
        return sample

    def compute_stats(self) -> FloatArray:
        """Return the CMVN statistics (2, dim + 1) of all normalised features."""
        stats = np.zeros((2, self.dim + 1))
        for utterance_id in self.lengths:
            stats += cmvn_stats(self[utterance_id])
        return stats
