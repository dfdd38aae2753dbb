"""A training step with CTC and Adam, against ESPnet's pyramidal encoder of the same size."""

from collections.abc import Iterator
from pathlib import Path

import networks
import torch
from timing import Row, Workload, compare_times

from recrep.data.batches import Batch
from recrep.models.speech_model import SpeechModel
from recrep.nn.sequences import make_length_mask
from recrep.runtime.device import use_device
from recrep.training.optimizer import GradientUpdater, LossTerms

TOKENS = 32
SIZES = {"small": (10, 200), "large": (32, 600)}  # Utterances, and frames in the longest.


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. The time does not depend on the values, so the input is random and `corpus` is not read."""
    for ngpu in networks.DEVICES:
        for size, (rows, frames) in SIZES.items():
            torch.manual_seed(0)
            lengths = torch.linspace(frames, 0.8 * frames, rows).long()
            x = torch.randn(rows, frames, networks.DIM) * make_length_mask(lengths, frames)[..., None]
            targets = [torch.randint(1, TOKENS, (length // 12,)).tolist() for length in lengths.tolist()]
            batch = Batch([], x, lengths, targets, host_lengths=lengths.tolist())
            model = SpeechModel(networks.build_config(), networks.DIM, TOKENS)
            workloads = _build_recrep_step(model, batch, ngpu), {"espnet": _build_espnet_step(model, batch, ngpu)}
            yield from compare_times(f"a step, {'GPU' if ngpu else 'CPU'}", size, *workloads, rounds=20 if ngpu else 2)


def _build_recrep_step(model: SpeechModel, batch: Batch, ngpu: int) -> Workload:
    updater = GradientUpdater(model.to("cuda" if ngpu else "cpu"), model.config.asr)

    def compute_loss(device: torch.device) -> tuple[torch.Tensor, LossTerms]:
        terms = model.compute_loss(batch.to(device)).terms
        return terms["loss"] / 200, terms

    def run_step() -> float:
        with use_device(ngpu) as device:
            terms = updater.run_step(lambda: compute_loss(device), 0.5)
        return terms["loss"].item()  # Waits for a GPU.

    return run_step


def _build_espnet_step(recrep_model: SpeechModel, batch: Batch, ngpu: int) -> Workload:
    model = networks.build_espnet_model(recrep_model, TOKENS).to("cuda" if ngpu else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, batch.targets)), True, -1)

    def run_step() -> float:
        with networks.use_peer_settings(ngpu) as device:
            optimizer.zero_grad()
            h, steps, _ = model["encoder"](batch.features.to(device), batch.lengths)
            loss = model["ctc"](h, steps.to(device), labels.to(device), (labels >= 0).sum(1).to(device))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
        return loss.item()

    return run_step
