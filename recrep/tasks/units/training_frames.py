"""Loads the training frames of a unit model."""

import logging
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from recrep.config.schema import Config
from recrep.data.dataset import Dataset
from recrep.errors import RecrepError
from recrep.features.cmvn import cmvn_stats
from recrep.features.options import MfccOptions
from recrep.features.store import DEFAULT_FRAME_SHIFT, FeatureProvenance, get_frame_shift
from recrep.features.voice_activity import get_gain_direction
from recrep.tasks.units.frames import Frames, allocate_tensor
from recrep.tasks.units.inputs import iterate_unit_inputs
from recrep.tasks.units.model import UnitModel

log = logging.getLogger(__name__)

UNIT_FEATURES = FeatureProvenance(MfccOptions(use_energy=False))  # For bare audio; as in the recipes.
MIN_FRAMES = 100
_SAMPLE_FRAMES = 200_000  # Enough to estimate a mean and a variance.


def adapt_config_to_features(config: Config, provenance: FeatureProvenance, dim: int) -> Config:
    """Return `config`, with `units.silence` turned off if the energy cannot be estimated from the features."""
    if not config.units.silence or get_gain_direction(provenance.options, dim) is not None:
        return config
    log.warning(
        "pauses will get units like any other sound: their loudness cannot be read from these features. "
        "If they are MFCCs or log filterbanks, describe them in the config's features section."
    )
    return replace(config, units=replace(config.units, silence=False))


def load_frames(
    model: UnitModel, dataset: Dataset, provenance: FeatureProvenance, staging_directory: Path
) -> tuple[Frames, dict[str, str]]:
    """Fit `model.input_scale`, and return the normalised frames and the reason for each skipped utterance.

    The frames are memory-mapped in `staging_directory`.
    """
    skipped_utterances = dict(dataset.skipped_utterances)
    utterance_ids, excess_ids = _draw_utterances(model.config, dataset, provenance)
    skipped_utterances |= dict.fromkeys(excess_ids, "was not drawn, as the set is longer than units.max_hours")

    capacity = sum(dataset.lengths[utterance_id] for utterance_id in utterance_ids)
    values = allocate_tensor((capacity, len(model.input_scale.mean)), torch.float32, staging_directory)
    speech_mask = allocate_tensor((capacity,), torch.bool, staging_directory)
    offsets = [0]
    speakers = []
    for utterance in iterate_unit_inputs(model, dataset, provenance, utterance_ids):
        if utterance.is_mute:
            skipped_utterances[utterance.utterance_id] = "has no speech: its speaker's loudness hardly changes"
            continue
        rows = slice(offsets[-1], offsets[-1] + len(utterance.features))
        values.numpy()[rows] = utterance.features
        speech_mask.numpy()[rows] = utterance.speech_mask
        offsets.append(rows.stop)
        speakers.append(dataset.data.utt2spk[utterance.utterance_id])
    _, speaker_indices = np.unique(speakers, return_inverse=True)
    frames = Frames(
        values=values[: offsets[-1]],
        offsets=torch.tensor(offsets),
        speakers=torch.from_numpy(speaker_indices),
        speech_mask=speech_mask[: offsets[-1]],
        staging_directory=staging_directory,
    )

    num_speech_frames = int(frames.speech_mask.count_nonzero())
    min_frames = max(MIN_FRAMES, model.config.units.count)
    if num_speech_frames < min_frames:
        cause = "" if speakers else " Its loudness hardly changes: is it silence, or steady noise?"
        raise RecrepError(
            f"{dataset.data.path}: has {num_speech_frames} frames of speech, and units need {min_frames}.{cause}"
        )
    sample = frames.values[sample_speech_frames(frames)]
    if (sample == sample[0]).all():
        raise RecrepError(f"{dataset.data.path}: its features are constant, so there are no units to find.")
    model.input_scale.fit(cmvn_stats(sample.numpy()))
    for block in frames.values.split(_SAMPLE_FRAMES):
        block[:] = model.input_scale(block)
    return frames, skipped_utterances


def _draw_utterances(config: Config, dataset: Dataset, provenance: FeatureProvenance) -> tuple[list[str], list[str]]:
    """Return random utterance ids up to `units.max_hours`, and the remaining ids."""
    frame_shift = get_frame_shift(dataset.data, provenance) or DEFAULT_FRAME_SHIFT
    remaining_frames = config.units.max_hours * 3600 / frame_shift
    utterance_ids = np.random.default_rng(config.seed).permutation(list(dataset.lengths)).tolist()
    for index, utterance_id in enumerate(utterance_ids):
        if remaining_frames <= 0:
            return utterance_ids[:index], utterance_ids[index:]
        remaining_frames -= dataset.lengths[utterance_id]
    return utterance_ids, []


def sample_speech_frames(frames: Frames) -> torch.Tensor:
    """Return the indices of random speech frames, for estimating normalisation statistics."""
    return frames.sample_frames(True, _SAMPLE_FRAMES)
