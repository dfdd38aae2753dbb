"""The input of a unit model: features with deltas, normalised over speech frames only, and a speech mask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from recrep.data.dataset import Dataset
from recrep.datadir.directory import group_by_speaker
from recrep.features.cmvn import apply_cmvn, cmvn_stats
from recrep.features.deltas import add_deltas
from recrep.features.store import FeatureProvenance
from recrep.features.voice_activity import compute_gain_offsets, detect_speech, estimate_log_energy, get_gain_direction
from recrep.models.batch_inference import apply_to_groups
from recrep.runtime.launcher import Launcher
from recrep.runtime.progress import show_progress
from recrep.runtime.thread_pool import map_in_threads
from recrep.tasks.units.frames import Frames
from recrep.tasks.units.model import UnitModel
from recrep.types import BoolArray, FloatArray

Result = TypeVar("Result")

_MAX_STATS_FRAMES = 300_000  # A speaker's statistics come from about this many frames at most, sampled evenly.


class UnitInput(NamedTuple):
    """One utterance as a unit model reads it."""

    utterance_id: str
    features: FloatArray  # (num_frames, dim)
    speech_mask: BoolArray  # (num_frames,)
    is_mute: bool  # The speaker has no speech frame at all, so normalisation can only amplify noise.
    log_energy: FloatArray | None  # (num_frames,), or None if the model does not detect silence.


def iterate_unit_inputs(
    model: UnitModel, dataset: Dataset, provenance: FeatureProvenance, utterance_ids: Iterable[str]
) -> Iterator[UnitInput]:
    """Yield the input of `model` for each of `utterance_ids`, one speaker after another.

    `dataset` is normalised as the model's front end requires, if it has one. `provenance` describes its features.
    """
    gain_direction = get_gain_direction(provenance.options, dataset.dim) if model.config.units.silence else None
    for speaker_utterance_ids in _group_by_speaker(dataset, utterance_ids):
        yield from _iterate_speaker_inputs(model, dataset, speaker_utterance_ids, gain_direction)


def map_speakers(
    function: Callable[[UnitModel, UnitInput], Result],
    model: UnitModel,
    dataset: Dataset,
    provenance: FeatureProvenance,
    launcher: Launcher | None,
) -> Iterable[Result]:
    """Apply `function` to every utterance of `dataset`. All utterances of a speaker go to the same job."""
    groups = _group_by_speaker(dataset, dataset.lengths)
    return apply_to_groups(partial(_map_utterances, function, dataset, provenance), model, groups, launcher)


def to_frames(model: UnitModel, utterance: UnitInput) -> Frames:
    """Return `utterance` as `Frames`, standardised with the statistics of the model's training set."""
    features = model.input_scale(torch.tensor(utterance.features))
    offsets = torch.tensor([0, len(features)])
    speaker_indices = torch.tensor([0])
    return Frames(features, offsets, speaker_indices, torch.from_numpy(utterance.speech_mask))


def _group_by_speaker(dataset: Dataset, utterance_ids: Iterable[str]) -> list[list[str]]:
    utt2spk = {utterance_id: dataset.utt2spk[utterance_id] for utterance_id in utterance_ids}
    return list(group_by_speaker(utt2spk).values())


def _map_utterances(
    function: Callable[[UnitModel, UnitInput], Result],
    dataset: Dataset,
    provenance: FeatureProvenance,
    model: UnitModel,
    groups: Sequence[list[str]],
) -> Iterable[Result]:
    utterance_ids = [utterance_id for group in groups for utterance_id in group]
    inputs = iterate_unit_inputs(model, dataset, provenance, utterance_ids)
    return show_progress(map_in_threads(partial(function, model), inputs), "utterances", len(utterance_ids))


def _iterate_speaker_inputs(
    model: UnitModel, dataset: Dataset, utterance_ids: list[str], gain_direction: FloatArray | None
) -> Iterator[UnitInput]:
    """Yield the inputs of one speaker. With `gain_direction=None`, every frame counts as speech."""
    config = model.config
    log_energies = {}
    gain_shifts = {}
    if gain_direction is None:
        speech_masks = {key: np.ones(dataset.lengths[key], bool) for key in utterance_ids}
    else:
        log_energies = {key: estimate_log_energy(dataset.read_raw(key), gain_direction) for key in utterance_ids}
        gains = compute_gain_offsets(list(log_energies.values()))
        gain_shifts = dict(zip(utterance_ids, np.outer(gains, gain_direction), strict=True))
        equalized_energies = list(map(np.add, log_energies.values(), gains))
        speech_masks = dict(zip(utterance_ids, detect_speech(equalized_energies), strict=True))

    def compute_features(utterance_id: str) -> FloatArray:
        if model.front:
            static_features = model.compute_frontend_features(dataset[utterance_id])
        else:
            static_features = dataset.read_raw(utterance_id) + gain_shifts.get(utterance_id, 0)
        return add_deltas(static_features, config.units.delta_order)

    ids_with_speech = [key for key in utterance_ids if speech_masks[key].any()]
    is_mute = not ids_with_speech
    cached_features = {}
    stats = None
    if config.input.cmvn == "speaker":
        step = 1 + sum(dataset.lengths[key] for key in utterance_ids) // _MAX_STATS_FRAMES
        cached_features = {key: compute_features(key) for key in (ids_with_speech or utterance_ids)[::step]}
        utterance_stats = [cmvn_stats(matrix[speech_masks[key] | is_mute]) for key, matrix in cached_features.items()]
        stats = np.sum(utterance_stats, axis=0)

    for utterance_id in utterance_ids:
        features = cached_features.pop(utterance_id, None)
        if features is None:
            features = compute_features(utterance_id)
        speech_mask = speech_masks[utterance_id]
        if config.input.cmvn == "utterance":
            stats = cmvn_stats(features[speech_mask] if speech_mask.any() else features)
        if stats is not None:
            features = apply_cmvn(features, stats, config.input.norm_vars)
        yield UnitInput(utterance_id, features, speech_mask, is_mute, log_energies.get(utterance_id))
