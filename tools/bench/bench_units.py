"""An EM epoch of 100 three-state units on 39 MFCC dimensions, against hmmlearn on the same model and frames."""

import copy
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
import soundfile
import torch
from timing import Row, compare_times
from workloads import list_wav_files

import recrep
from recrep.runtime.device import use_device
from recrep.tasks.units.frames import Frames
from recrep.tasks.units.initialization import cluster_frames
from recrep.tasks.units.model import UnitModel
from recrep.tasks.units.svi_module import SviModule

SIZES = {"small": 3_000, "large": 100_000}  # Frames.
BATCH_EM = "encoder=identity bayesian=false svi_rate=1 min_updates=0 batch_frames=1000000000"


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. `corpus` is an optional directory of WAV files, and `work_directory` is temporary."""
    peers.install_peers("hmmlearn")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # It counts the dense matrix's zeros as parameters.
    config = recrep.load_config(overrides=[f"units.{setting}" for setting in BATCH_EM.split()])
    with use_device(ngpu=0):
        files = list_wav_files(corpus, work_directory, utterances=40)
        for size, num_frames in SIZES.items():
            torch.manual_seed(0)
            frames, model = _compute_frames(files, num_frames), UnitModel(config, 13)
            model.loop.initialize_states(*cluster_frames(model, frames), len(frames))
            log_evidence: dict[str, float] = {}
            recrep_workload, peer = (
                partial(_run_recrep_epoch, model, frames, log_evidence),
                partial(_run_hmmlearn_epoch, _build_dense_hmm(model), frames, log_evidence),
            )
            yield from compare_times(
                "EM epoch, 300 states", size, recrep_workload, {"hmmlearn": peer}, 3 if size == "small" else 1
            )
            if not np.isclose(*log_evidence.values(), rtol=1e-5):
                raise recrep.RecrepError(f"the two sides disagree on the log-likelihood: {log_evidence}.")


def _compute_frames(files: list[Path], num_frames: int) -> Frames:
    extractor, utterances = recrep.Extractor(recrep.feature_options("mfcc", delta_order=2)), []
    for path in files:
        samples, rate = soundfile.read(path, dtype="int16", always_2d=True)
        features = extractor(samples[:, 0], rate)
        utterances += [features[start : start + 2000] for start in range(0, len(features), 2000)]
        if sum(map(len, utterances)) >= num_frames:
            break
    values = np.concatenate(utterances)
    values = torch.from_numpy(recrep.apply_cmvn(values, recrep.cmvn_stats(values), norm_vars=True))
    offsets = torch.tensor([0, *map(len, utterances)]).cumsum(0)
    return Frames(values, offsets, torch.zeros(len(utterances)), torch.ones(len(values), dtype=torch.bool))


def _build_dense_hmm(model: UnitModel) -> Any:
    from hmmlearn.hmm import GaussianHMM

    initial, self_loop, forward = (np.exp(part).ravel() for part in model.loop.compute_parameters().transitions)
    units = len(initial)
    # Of hmmlearn's two implementations, scaling is the faster.
    peer = GaussianHMM(len(self_loop), "diag", n_iter=1, init_params="", implementation="scaling")
    peer.startprob_ = np.pad(initial, (0, len(self_loop) - units))
    peer.transmat_ = np.diag(self_loop) + np.diag(forward[:-units], units)
    peer.transmat_[-units:, :units] = np.outer(forward[-units:], initial)
    linear, quadratic = np.split(model.loop.gaussians.compute_natural_parameters()[:, 1:].numpy(), 2, axis=1)
    peer.means_, peer.covars_ = linear / (-2 * quadratic), 1 / (-2 * quadratic)
    return peer


def _run_recrep_epoch(model: UnitModel, frames: Frames, log_evidence: dict[str, float]) -> None:
    module = SviModule(copy.deepcopy(model), frames, epochs=1)
    (step,) = module.plan_epoch(np.random.default_rng(0))
    log_evidence["recrep"] = module.run_step(step, 0)["latent"]


def _run_hmmlearn_epoch(peer: Any, frames: Frames, log_evidence: dict[str, float]) -> None:
    with np.errstate(invalid="ignore"):  # It divides by zero for a state without frames.
        fitted = copy.deepcopy(peer).fit(frames.values.double().numpy(), frames.offsets.diff().numpy())
    log_evidence["hmmlearn"] = fitted.monitor_.history[0]
