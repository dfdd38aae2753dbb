"""Runs a model over a dataset in batches, on the thread pool or in a launcher's jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import nn

from recrep.data.batches import Batch, bucket_by_length, make_batch
from recrep.data.dataset import Dataset
from recrep.decoding.emissions import Emissions
from recrep.features.pca import Pca
from recrep.models.speech_model import SpeechModel
from recrep.nn.sequences import upsample_steps
from recrep.runtime.device import use_device
from recrep.runtime.launcher import Launcher
from recrep.runtime.progress import show_progress
from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray

BATCH_FRAMES = 12_000

Network = TypeVar("Network", bound=nn.Module)
Group = TypeVar("Group")
Result = TypeVar("Result")


def apply_to_groups(
    function: Callable[[Network, Sequence[Group]], Iterable[Result]],
    network: Network,
    groups: Sequence[Group],
    launcher: Launcher | None,
) -> Iterable[Result]:
    """Return `function(network, groups)`, computed in this process or divided among the jobs of `launcher`.

    A group is never split, so the results do not depend on the number of jobs.
    """
    if launcher is None:
        return function(network, groups)
    uses_gpu = bool(launcher.ngpu)
    return launcher.run_jobs("model", partial(_run_job, function, network, int(uses_gpu)), groups, uses_gpu)


def map_batches(
    function: Callable[[SpeechModel, Batch], list[Result]],
    network: SpeechModel,
    dataset: Dataset,
    utterance_ids: Iterable[str],
    launcher: Launcher | None = None,
) -> Iterable[Result]:
    """Apply `function` to batches of `utterance_ids`, shortest first, in evaluation mode and without gradients."""
    lengths = {utterance_id: dataset.lengths[utterance_id] for utterance_id in utterance_ids}
    groups = bucket_by_length(lengths, BATCH_FRAMES)
    if network.training:
        network.eval()
    return apply_to_groups(partial(_run_batches, function, dataset), network, groups, launcher)


def compute_batch_emissions(network: SpeechModel, batch: Batch) -> list[tuple[str, Emissions]]:
    """Return the id and the unpadded log-probabilities of each utterance of `batch`."""
    token_log_probs, step_counts, label_log_probs = network.compute_log_probs(batch.features, batch.lengths)
    token_array = token_log_probs.cpu().numpy()
    label_array = None if label_log_probs is None else label_log_probs.cpu().numpy()
    input_array = batch.features.cpu().numpy() if network.config.hybrid.enabled else None
    results = []
    for row, (utterance_id, num_steps) in enumerate(zip(batch.utterance_ids, step_counts.tolist(), strict=True)):
        labels = None if label_array is None else label_array[row, : batch.host_lengths[row]]
        inputs = None if input_array is None else input_array[row, : batch.host_lengths[row]]
        results.append((utterance_id, Emissions(token_array[row, :num_steps], labels, inputs)))
    return results


def compute_emissions(
    network: SpeechModel, dataset: Dataset, utterance_ids: Iterable[str]
) -> Iterable[tuple[str, Emissions]]:
    """Yield each of `utterance_ids` with its log-probabilities, shortest first."""
    return map_batches(compute_batch_emissions, network, dataset, utterance_ids)


def compute_layer_outputs(
    network: SpeechModel,
    dataset: Dataset,
    utterance_ids: Iterable[str],
    layers: Mapping[str, Pca | None],
    launcher: Launcher | None = None,
) -> Iterable[tuple[str, str, FloatArray]]:
    """Yield (utterance id, layer name, values) for each of `utterance_ids` and each of `layers`.

    The values (num_frames, dim) are at the input's frame rate, and projected by the layer's `Pca` unless that is None.
    """
    return map_batches(partial(_compute_batch_layers, layers), network, dataset, utterance_ids, launcher)


def _run_job(
    function: Callable[[Network, Sequence[Group]], Iterable[Result]],
    network: Network,
    ngpu: int,
    groups: Sequence[Group],
) -> Iterator[Result]:
    with use_device(ngpu, nj=1) as device, torch.no_grad():
        yield from function(network.to(device), groups)


@torch.no_grad()
def _run_batches(
    function: Callable[[SpeechModel, Batch], list[Result]],
    dataset: Dataset,
    network: SpeechModel,
    groups: Sequence[list[str]],
) -> Iterator[Result]:
    def run_batch(utterance_ids: list[str]) -> list[Result]:
        batch = make_batch(utterance_ids, [dataset[utterance_id] for utterance_id in utterance_ids])
        return function(network, batch.to(network.device))

    batch_results: Iterable[list[Result]] = map_in_threads(run_batch, groups)
    if len(groups) > 1:
        batch_results = show_progress(batch_results, "batches", len(groups))
    for results in batch_results:
        yield from results


def _compute_batch_layers(
    layers: Mapping[str, Pca | None], network: SpeechModel, batch: Batch
) -> list[tuple[str, str, FloatArray]]:
    results = []
    remaining_layers = set(layers)
    for layer, padded_values in network.iterate_layers(batch.features, batch.lengths):
        if layer not in remaining_layers:
            continue
        stride = network.layer_strides[layer]
        pca = layers[layer]
        for utterance_id, num_frames, row in zip(
            batch.utterance_ids, batch.host_lengths, padded_values.cpu(), strict=True
        ):
            steps = row[: (num_frames + stride - 1) // stride]
            if pca is not None:
                steps = torch.from_numpy(pca.project(steps.numpy()))
            frames = upsample_steps(steps, stride, num_frames)
            results.append((utterance_id, layer, frames.contiguous().numpy()))
        remaining_layers.remove(layer)
        if not remaining_layers:  # The layers above are never computed.
            break
    return results
