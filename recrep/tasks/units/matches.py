"""Nearest-neighbour search: for a frame of speech, the frame with the most similar context window.

Over 0.2 s, the nearest window mostly contains the same phones. What a frame shares with its match is therefore
phonetic, and what it does not share is the speaker, the room and the noise.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recrep.features.voice_activity import HANGOVER_FRAMES, dilate_mask
from recrep.runtime.progress import show_progress
from recrep.runtime.thread_pool import map_in_threads
from recrep.tasks.units.frames import Frames, map_blocks, sample_rows
from recrep.tasks.units.kmeans import assign_clusters, fit_kmeans
from recrep.types import FloatArray, IntArray

_STRIDE = 2  # Adjacent frames are too similar to need separate searches.
_KEY_DIM = 96
_BUCKET_SIZE = 4000  # A frame is compared with about this many, so that the time is linear in the corpus size.
_MIN_DISTANCE_FRAMES = 100  # A nearer window would match because it overlaps the query.
_SAMPLE_FRAMES = 30_000
_QUERY_BLOCK_SIZE = 256
_EXCLUDED = -2.0  # Below any cosine.


class Matches(NamedTuple):
    """Frame indices (N,) of queries and of their nearest neighbours."""

    frames: Tensor
    any_speaker: Tensor  # The best match; the query itself if there is none.
    other_speaker: Tensor  # The best match by another speaker; `any_speaker` if there is none.


def find_matches(frames: Frames, context: int, dims: int) -> Matches:
    """Match every second speech frame, comparing the first `dims` dimensions of `context` frames on each side."""
    speech_mask = dilate_mask(frames.speech_mask.numpy(), HANGOVER_FRAMES // 2)
    t = torch.from_numpy(speech_mask.nonzero()[0][::_STRIDE].copy())
    keys = _compute_keys(frames, t, context, dims)
    speakers = frames.speakers[frames.get_utterance_index(t)].numpy()
    buckets = _split_into_buckets(keys)
    results = map_in_threads(
        lambda members: _search_bucket(keys.numpy()[members], t.numpy()[members], speakers[members]), buckets
    )
    best = np.empty((2, len(t)), np.int64)
    for members, best_members in zip(buckets, show_progress(results, "matching", len(buckets)), strict=True):
        best[:, members] = members[best_members]
    any_speaker, other_speaker = t[torch.from_numpy(best)]
    return Matches(t, any_speaker, other_speaker)


def _split_into_buckets(keys: Tensor) -> list[IntArray]:
    """Return the ascending row indices of each k-means cluster of `keys`."""
    centres = fit_kmeans(sample_rows(keys, _SAMPLE_FRAMES), max(len(keys) // _BUCKET_SIZE, 1), num_iterations=6)
    assignments = assign_clusters(keys, centres)
    buckets: list[IntArray] = []
    for members in assignments.argsort(stable=True).split(assignments.bincount().tolist()):
        # Identical frames all fall into one cluster, so its size must be limited.
        num_buckets = 1 + len(members) // (4 * _BUCKET_SIZE)
        buckets.extend(bucket.numpy() for bucket in members.tensor_split(num_buckets))
    return buckets


def _compute_keys(frames: Frames, t: Tensor, context: int, dims: int) -> Tensor:
    """Return the window around each frame of `t`, projected on the principal axes and scaled to unit length."""
    offsets = torch.arange(-context, context + 1, _STRIDE)

    def extract_windows(t: Tensor) -> Tensor:
        return frames.values[frames.get_neighbors(t, offsets), :dims].flatten(1)

    sample = extract_windows(sample_rows(t, _SAMPLE_FRAMES))
    _, eigenvectors = torch.linalg.eigh((sample.T @ sample).double())
    principal_axes = eigenvectors[:, -_KEY_DIM:].float()
    return map_blocks(lambda block: normalize(extract_windows(block) @ principal_axes), t, frames.staging_directory)


def _search_bucket(keys: FloatArray, times: IntArray, speakers: IntArray) -> IntArray:
    """Return the rows (2, N) of each key's nearest neighbour by any speaker, and by another speaker."""
    best = np.empty((2, len(keys)), np.int64)
    excluded_ranges = times.searchsorted([times - _MIN_DISTANCE_FRAMES, times + _MIN_DISTANCE_FRAMES]).T.tolist()
    for start in range(0, len(keys), _QUERY_BLOCK_SIZE):
        rows = np.arange(start, min(start + _QUERY_BLOCK_SIZE, len(keys)))
        cosines = keys[rows] @ keys.T
        for row, (first, last) in zip(cosines, excluded_ranges[start : start + _QUERY_BLOCK_SIZE], strict=True):
            row[first:last] = _EXCLUDED
        best[0, rows] = _select_best(cosines, rows)
        np.putmask(cosines, speakers[rows, None] == speakers, _EXCLUDED)
        best[1, rows] = _select_best(cosines, best[0, rows])
    return best


def _select_best(cosines: FloatArray, fallback: IntArray) -> IntArray:
    """Return the column of each row's maximum, or `fallback` where all columns are excluded."""
    best = cosines.argmax(axis=1)
    return np.where(cosines[np.arange(len(best)), best] > _EXCLUDED, best, fallback)
