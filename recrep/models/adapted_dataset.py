"""A dataset whose features a GMM-HMM adapts to each speaker."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar, overload

import numpy as np

from recrep.config.schema import InputConfig
from recrep.data.dataset import Dataset
from recrep.data.input_source import InputSource
from recrep.datadir.directory import group_by_speaker
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.io.records import annotate_write_errors
from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray

Item = TypeVar("Item")


class LazySequence(Sequence[Item], Generic[Item]):
    """The values `load_item(key)` for `keys`, each computed when it is read."""

    def __init__(self, load_item: Callable[[str], Item], keys: Sequence[str]) -> None:
        self._load_item = load_item
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "LazySequence[Item]": ...
    def __getitem__(self, index: int | slice) -> "Item | LazySequence[Item]":
        if isinstance(index, slice):
            return LazySequence(self._load_item, self._keys[index])
        return self._load_item(self._keys[index])


def estimate_speaker_transforms(gmm: GmmHmm, dataset: Dataset) -> dict[str, FloatArray]:
    """Return the fMLLR transform of each speaker of `dataset`. It uses no transcripts, in training as in decoding."""
    speaker_utterances = group_by_speaker({key: dataset.utt2spk[key] for key in dataset.lengths})

    def estimate_transform(utterance_ids: list[str]) -> FloatArray:
        return gmm.estimate_speaker_transform(LazySequence(dataset.__getitem__, utterance_ids))

    return dict(zip(speaker_utterances, map_in_threads(estimate_transform, speaker_utterances.values()), strict=True))


class AdaptedDataset(Dataset):
    """The fMLLR features of `dataset` under `gmm`. With `paste_input`, its normalised features follow them."""

    def __init__(self, dataset: Dataset, gmm: GmmHmm, paste_input: bool) -> None:
        vars(self).update(vars(dataset))  # The constructor of Dataset would read every matrix again.
        self.dim = gmm.output_dim + (dataset.dim if paste_input else 0)
        self.speaker_transforms = estimate_speaker_transforms(gmm, dataset)
        self._gmm = gmm
        self._paste_input = paste_input

    def __getitem__(self, utterance_id: str) -> FloatArray:
        """Return the adapted features (num_frames, dim) of `utterance_id`."""
        normalized = super().__getitem__(utterance_id)
        adapted = self._gmm.transform_features(normalized, self.speaker_transforms[self.utt2spk[utterance_id]])
        return np.hstack([adapted, normalized]) if self._paste_input else adapted


class _CachedSource(InputSource):
    """The input matrices of a dataset, stored one after another as float16 in the file `path`."""

    def __init__(self, dataset: Dataset, path: Path) -> None:
        super().__init__(dataset.source.name, dataset.utt2spk)
        self.skipped_utterances = dataset.skipped_utterances
        self._path = path
        self._dim = dataset.dim
        self._extents: dict[str, tuple[int, int]] = {}  # The byte offset and the number of values.
        matrices = map_in_threads(dataset.__getitem__, dataset.lengths)
        with annotate_write_errors(path), path.open("wb") as file:
            for utterance_id, matrix in zip(dataset.lengths, matrices, strict=True):
                self._extents[utterance_id] = file.tell(), matrix.size
                file.write(matrix.clip(-1e4, 1e4).astype(np.float16).data)

    def read_features(self, utterance_id: str) -> FloatArray:
        offset, count = self._extents.get(utterance_id, (0, 0))
        return np.fromfile(self._path, np.float16, count, offset=offset).reshape(-1, self._dim).astype(np.float32)


def cache_dataset(dataset: Dataset, path: Path) -> Dataset:
    """Return a dataset that reads the matrices of `dataset` from the new file `path`, instead of computing them."""
    return Dataset(_CachedSource(dataset, path), InputConfig(cmvn="none"), dataset.dim)
