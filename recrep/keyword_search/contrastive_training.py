"""Learns, from the corpus alone, a network whose output is alike for the same sound from different speakers.

Segments of about 0.4 s are paired with their nearest neighbour by another speaker. The most similar pairs are mostly
the same syllables, and the network learns to tell each step's partner from other steps (the InfoNCE loss). Its output
then finds better pairs for the next round.
"""

import numpy as np
import torch
from torch import Tensor, nn

from recrep.features.pca import CovarianceAccumulator
from recrep.hmm.transforms import splice_frames
from recrep.keyword_search.example_encoder import WINDOW_FRAMES, apply_network
from recrep.keyword_search.example_search import normalize_rows
from recrep.types import FloatArray, IntArray

NUM_ROUNDS = 3
MAX_UPDATES_PER_ROUND = 500
_HIDDEN_DIM = 256
_OUTPUT_DIM = 32
_BATCH_SIZE = 256
_TEMPERATURE = 0.15
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.1
_SEGMENT_RADIUS = 6  # Steps.
_SEGMENT_DIM = 96
_MAX_ANCHORS = 10_000
_ANCHOR_BLOCK = 250
_KEPT_FRACTION = 0.3
_MAX_SPEAKER_FRACTION = 0.8  # A speaker with more of the corpus than this may be paired with itself.
# Standard deviations of the augmentation, for standardised cepstra.
_MIXING_STD = 0.015  # Times the index of the cepstrum.
_OFFSET_STD = 0.25
_NOISE_STD = 0.15


def train_network(windows: FloatArray, base_vectors: FloatArray, speakers: IntArray) -> list[FloatArray]:
    """Return the `layers` of an `ExampleEncoder`, from N consecutive steps.

    `windows` (N, inputs) is the network's input, the unit `base_vectors` (N, D) find the first pairs, and `speakers`
    (N,) holds speaker indices. The result is deterministic, and torch's random state is left as it was.
    """
    inputs = torch.from_numpy(windows)
    num_updates = min(MAX_UPDATES_PER_ROUND, 1 + 4 * len(windows) // _BATCH_SIZE)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        linears = [nn.Linear(windows.shape[1], _HIDDEN_DIM), nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)]
        linears.append(nn.Linear(_HIDDEN_DIM, _OUTPUT_DIM))
        network = nn.Sequential(linears[0], nn.ReLU(), linears[1], nn.ReLU(), linears[2])
        optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, NUM_ROUNDS * num_updates)
        vectors = base_vectors
        for round_index in range(NUM_ROUNDS):
            pairs = torch.from_numpy(find_step_pairs(vectors, speakers, round_index))  # (P, 2)
            for _ in range(num_updates):
                batch = pairs[torch.randint(len(pairs), (_BATCH_SIZE,))]  # (B, 2)
                outputs = network(_augment_windows(inputs[batch.flatten()]))
                outputs = nn.functional.normalize(outputs, dim=1).view(_BATCH_SIZE, 2, -1)
                logits = outputs[:, 0] @ outputs[:, 1].T / _TEMPERATURE  # (B, B)
                optimizer.zero_grad()
                nn.functional.cross_entropy(logits, torch.arange(_BATCH_SIZE)).backward()
                optimizer.step()
                schedule.step()
            layers = [torch.vstack([linear.weight.T, linear.bias]).detach().numpy() for linear in linears]
            vectors = np.hstack([base_vectors, apply_network(layers, windows)])
    return layers


def find_step_pairs(vectors: FloatArray, speakers: IntArray, seed: int) -> IntArray:
    """Return indices (P, 2) of the corresponding steps of similar segments in `vectors` (N, D)."""
    num_steps, dim = vectors.shape
    spliced = splice_frames(vectors, _SEGMENT_RADIUS).reshape(num_steps, -1, dim)[:, ::2].reshape(num_steps, -1)
    pca = CovarianceAccumulator([spliced[::5]]).compute_pca().keep_components(_SEGMENT_DIM)
    segments = normalize_rows(pca.project(spliced))
    anchors = np.random.default_rng(seed).permutation(num_steps)[: min(_MAX_ANCHORS, 1 + num_steps // 4)]
    is_dominant = np.bincount(speakers) > _MAX_SPEAKER_FRACTION * num_steps
    nearby = np.arange(-2 * _SEGMENT_RADIUS, 2 * _SEGMENT_RADIUS + 1)
    neighbors = np.empty_like(anchors)
    best_similarities = np.empty(len(anchors))
    for start in range(0, len(anchors), _ANCHOR_BLOCK):
        block = slice(start, start + _ANCHOR_BLOCK)
        similarities = segments[anchors[block]] @ segments.T  # (B, N)
        for row, anchor in zip(similarities, anchors[block], strict=True):
            row[(anchor + nearby).clip(0, num_steps - 1)] = -1
            if not is_dominant[speakers[anchor]]:
                row[speakers == speakers[anchor]] = -1
        neighbors[block] = similarities.argmax(axis=1)
        best_similarities[block] = similarities.max(axis=1)
    is_kept = best_similarities >= np.quantile(best_similarities, 1 - _KEPT_FRACTION)
    centers = np.column_stack([anchors, neighbors])[is_kept]  # (K, 2)
    shifts = np.arange(1 - _SEGMENT_RADIUS, _SEGMENT_RADIUS)[:, None, None]
    pairs: IntArray = (centers + shifts).reshape(-1, 2).clip(0, num_steps - 1)
    return pairs


def _augment_windows(windows: Tensor) -> Tensor:
    """Imitate other speakers and microphones: each of `windows` (B, inputs) gets a random affine map, and noise."""
    frames = windows.view(len(windows), WINDOW_FRAMES, -1)  # (B, W, C)
    batch_size, _, dim = frames.shape
    mixing = torch.eye(dim) + _MIXING_STD * torch.arange(dim) * torch.randn(batch_size, dim, dim)
    offsets = _OFFSET_STD * torch.randn(batch_size, 1, dim)
    return (frames @ mixing + offsets + _NOISE_STD * torch.randn_like(frames)).flatten(1)
