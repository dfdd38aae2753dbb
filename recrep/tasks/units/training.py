"""Trains a unit model: the encoder, the loop's initialisation, the loop, and the detection of silence units."""

import logging
from dataclasses import replace

import numpy as np
import torch

from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.features.cmvn import cmvn_stats
from recrep.features.voice_activity import HANGOVER_FRAMES, dilate_mask
from recrep.models.metadata import ModelMetadata
from recrep.models.storage import save_model
from recrep.runtime import distributed
from recrep.tasks.initial_model import load_initial_model
from recrep.tasks.units import initialization
from recrep.tasks.units.correspondence_module import CorrespondenceModule
from recrep.tasks.units.frames import Frames
from recrep.tasks.units.model import UnitModel
from recrep.tasks.units.svi_module import SviModule
from recrep.tasks.units.training_frames import (
    UNIT_FEATURES,
    adapt_config_to_features,
    load_frames,
    sample_speech_frames,
)
from recrep.training.datasets import get_configured_features, open_datasets
from recrep.training.phases import PhaseRunner, TrainingContext
from recrep.types import BoolArray, IntArray, StrPath

log = logging.getLogger(__name__)

_COLLAPSE_THRESHOLD = 5  # Fewer units in use cause a warning.
_MAX_DECODED_FRAMES = 400_000  # For detecting silence units and a collapse.
_DECODED_CHUNK_FRAMES = 6000


def train_units(context: TrainingContext, train: StrPath, init: StrPath | None) -> None:
    """Discover units in the data directory `train`, on the features of the model `init` if there is one."""
    data = DataDir(train, TEXT_TABLES)
    initial = load_initial_model(init)
    frontend_metadata = initial.metadata if initial else None
    requested = get_configured_features(context.config) or (None if "feats.scp" in data.tables else UNIT_FEATURES)
    input_config = (frontend_metadata.config if frontend_metadata else context.config).input
    datasets, provenance = open_datasets(context, {"train": data}, input_config, frontend_metadata, requested)
    dataset = datasets["train"]
    config = adapt_config_to_features(context.config, provenance, dataset.dim)
    phases = context.create_phase_runner(config.units.silence, dataset.digest, initial and initial.weights_digest)

    model = UnitModel(config, dataset.dim, initial.model if initial else None).to(context.device)
    frames, skipped_utterances = load_frames(model, dataset, provenance, context.staging_directory)
    phases.log_start(model, f"{len(frames.speakers)} utterances", skipped_utterances)
    _discover_units(model, frames, phases)

    metadata = ModelMetadata(
        config=config, features=provenance, input_dim=dataset.dim, training=phases.summary, frontend=frontend_metadata
    )
    if distributed.is_main_process():
        save_model(context.staging_directory, model, metadata)


def _discover_units(model: UnitModel, frames: Frames, phases: PhaseRunner) -> None:
    config = model.config
    if model.matched is not None:
        phases.run_phase(CorrespondenceModule(model, frames), config.matched.epochs, "matched encoder")
        torch.manual_seed(config.seed)
        codes = model.compute_codes(frames, sample_speech_frames(frames))
        model.code_scale.fit(cmvn_stats(codes.numpy()))

    _initialize_loop(model, frames, phases)
    observed = frames if model.matched is None else replace(frames, values=model.compute_codes(frames))
    phases.run_phase(SviModule(model, observed, config.units.epochs), config.units.epochs, "loop")

    units, pause_mask = _decode_sample(model, frames)
    if config.units.silence:
        # A vote for each unit, since an energy threshold on frames would keep clicks and remove stop closures.
        votes = np.bincount(units, np.where(pause_mask, 1, -1), config.units.count)
        model.is_silence[:] = torch.from_numpy(votes > 0)
    _log_unit_usage(model, units)


def _log_unit_usage(model: UnitModel, units: IntArray) -> None:
    """Log the number and the mean duration of the speech units in the path `units` (T,), and warn of a collapse."""
    is_speech = ~model.is_silence.cpu().numpy()[units]
    starts_segment = np.diff(units, prepend=-1) != 0
    num_used = len(np.unique(units[is_speech]))
    mean_frames = is_speech.sum() / max((starts_segment & is_speech).sum(), 1)
    silence_note = ", and silence" if model.is_silence.any() else ""
    log.info("%d units in use%s; one lasts %.0f frames on average", num_used, silence_note, mean_frames)
    if num_used < min(_COLLAPSE_THRESHOLD, model.config.units.count / 10):
        log.warning(
            "only %d of %d units are in use. If the data has more sounds, the model has collapsed: give it more "
            "speech, raise units.concentration, or lower units.svi_rate or vae.sigma.",
            num_used,
            model.config.units.count,
        )


def _initialize_loop(model: UnitModel, frames: Frames, phases: PhaseRunner) -> None:
    """Initialise the loop's states as `units.init` specifies, and pretrain any VAE."""
    config = model.config
    torch.manual_seed(config.seed)
    epochs = 0 if model.vae is None else config.vae.init_epochs
    module = SviModule(model, frames, epochs)
    if config.units.init == "pretrain":
        module.forced_path = initialization.draw_random_path(model, module.chunks)
        codes, states = initialization.sample_along_path(model, frames, module.forced_path)
        model.loop.initialize_states(codes, states, len(frames))
        phases.run_phase(module, epochs, "random alignments")
        return
    module.svi_rate = 0  # Without statistics every state is N(0, I), so this trains a standard VAE.
    phases.run_phase(module, epochs, "standard VAE")
    torch.manual_seed(config.seed)
    if config.units.init == "cluster":
        codes, states = initialization.cluster_states(model, frames)
    else:
        codes, states = initialization.cluster_frames(model, frames)
    model.loop.initialize_states(codes, states, len(frames))


@torch.no_grad()
def _decode_sample(model: UnitModel, frames: Frames) -> tuple[IntArray, BoolArray]:
    """Return the Viterbi units (T,) of evenly spaced chunks of `frames`, and a mask (T,) that is true in pauses."""
    parameters = model.loop.compute_parameters()
    stride = 1 + len(frames) // _MAX_DECODED_FRAMES
    units = []
    pause_masks = []
    for start, end in frames.split_into_chunks(_DECODED_CHUNK_FRAMES)[::stride]:
        mean, variance = model.encode_frames(frames, torch.arange(start, end))
        frame_statistics = model.loop.gaussians.compute_sufficient_statistics(mean, variance)
        units.append(model.loop.find_best_path(frame_statistics, parameters))
        pause_masks.append(~dilate_mask(frames.speech_mask[start:end].numpy(), HANGOVER_FRAMES))
    return np.concatenate(units), np.concatenate(pause_masks)
