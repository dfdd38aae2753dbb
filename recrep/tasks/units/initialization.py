"""Initial assignments of frames to the states of a phone loop. State k of unit u has the index kU + u."""

from math import ceil

import numpy as np
import torch
from torch import Tensor

from recrep.tasks.units.frames import Frames
from recrep.tasks.units.kmeans import assign_clusters, fit_kmeans
from recrep.tasks.units.model import UnitModel
from recrep.types import IntArray

_SAMPLE_FRAMES = 60_000
_MIN_CLUSTER_FRAMES = 20  # With less data, there are fewer clusters.
_UNITS_PER_PAUSE_UNIT = 10  # One unit in this many is initialised on pauses, whatever their duration.
_RANDOM_STATE_FRAMES = 3


def cluster_frames(model: UnitModel, frames: Frames) -> tuple[Tensor, Tensor]:
    """Run k-means with one cluster for each unit, and assign each sampled frame to all states of its unit.

    Return the codes (N, D) and their state indices (N,).
    """
    num_states, num_units = model.loop.shape
    num_pause_units = 0 if frames.speech_mask.all() else min(ceil(num_units / _UNITS_PER_PAUSE_UNIT), num_units - 1)
    unit_groups = [(False, 0, num_pause_units), (True, num_pause_units, num_units - num_pause_units)]
    group_codes = []
    group_units = []
    for is_speech, first_unit, unit_count in unit_groups:
        if unit_count:
            codes = model.compute_codes(frames, frames.sample_frames(is_speech, _SAMPLE_FRAMES // 2))
            group_codes.append(codes)
            group_units.append(first_unit + assign_clusters(codes, _fit_centres(codes, unit_count)))
    units = torch.cat(group_units)
    states = torch.cat([state * num_units + units for state in range(num_states)])
    return torch.cat(group_codes).repeat(num_states, 1), states


def cluster_states(model: UnitModel, frames: Frames) -> tuple[Tensor, Tensor]:
    """Run k-means with one cluster for each state, and chain clusters that often follow one another into units.

    Return the codes (N, D) and their state indices (N,).
    """
    num_states, num_units = model.loop.shape
    t = frames.sample_frames(None, _SAMPLE_FRAMES)
    codes = model.compute_codes(frames, t)
    next_codes = model.compute_codes(frames, frames.get_neighbors(t, torch.tensor([1]))[:, 0])
    centres = _fit_centres(codes, num_states * num_units)
    num_clusters = len(centres)
    clusters = assign_clusters(codes, centres)
    bigrams = clusters * num_clusters + assign_clusters(next_codes, centres)
    bigram_counts = bigrams.bincount(minlength=num_clusters**2).view(num_clusters, num_clusters)

    # A unit starts with the largest unassigned cluster, and continues with its most frequent unassigned successor.
    cluster_to_state = torch.full((num_clusters,), -1)
    cluster = 0
    for index in range(num_clusters):
        unit, state = divmod(index, num_states)
        counts = bigram_counts[cluster] if state else bigram_counts.sum(1)
        cluster = int(counts.where(cluster_to_state < 0, -1).argmax())
        cluster_to_state[cluster] = state * num_units + unit
    return codes, cluster_to_state[clusters]


def draw_random_path(model: UnitModel, chunks: IntArray) -> IntArray:
    """Return state indices (T,) that fill each of `chunks` (M, 2) with random units of a fixed duration."""
    num_states, num_units = model.loop.shape
    positions = np.concatenate([np.arange(end - start) for start, end in chunks])
    starts_unit = positions % (num_states * _RANDOM_STATE_FRAMES) == 0
    segment_indices = np.cumsum(starts_unit) - 1
    segment_units = torch.randint(num_units, (segment_indices[-1] + 1,)).numpy()
    states = positions // _RANDOM_STATE_FRAMES % num_states
    return states * num_units + segment_units[segment_indices]


def sample_along_path(model: UnitModel, frames: Frames, path: IntArray) -> tuple[Tensor, Tensor]:
    """Return the codes (N, D) of random frames, and their state indices (N,) in `path` (T,)."""
    t = frames.sample_frames(None, _SAMPLE_FRAMES)
    return model.compute_codes(frames, t), torch.from_numpy(path)[t]


def _fit_centres(codes: Tensor, count: int) -> Tensor:
    return fit_kmeans(codes, max(min(count, len(codes) // _MIN_CLUSTER_FRAMES), 1))
