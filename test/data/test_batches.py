import numpy as np
import torch

from recrep import DataDir
from recrep.config.schema import AugmentConfig, InputConfig
from recrep.data.augment import spec_augment
from recrep.data.batches import bucket_by_length
from recrep.data.dataset import Dataset


def test_buckets_hold_each_utterance_once_with_little_padding():
    lengths = {f"u{index}": int(length) for index, length in enumerate(np.random.default_rng(0).integers(50, 600, 500))}
    lengths["long"] = 9000
    batches = bucket_by_length(lengths, 3000, np.random.default_rng(1))
    padded_sizes = [len(batch) * max(map(lengths.get, batch)) for batch in batches]
    assert sorted(key for batch in batches for key in batch) == sorted(lengths)
    assert sorted(padded_sizes)[-2] <= 3000 and ["long"] in batches
    assert sum(padded_sizes) < 1.08 * sum(lengths.values())
    assert sorted(batches) != sorted(bucket_by_length(lengths, 3000, np.random.default_rng(2)))


def test_masks_stay_within_their_widths_and_their_utterance():
    torch.manual_seed(0)
    config = AugmentConfig(freq_masks=1, freq_mask_width=0.25, time_masks_per_second=1, time_mask_width=8)
    masked = spec_augment(torch.ones(4000, 150, 20), torch.full((4000,), 100), config) == 0
    band_widths = masked.all(1).sum(1)
    span_widths = masked.all(2).sum(1)
    assert set(band_widths.tolist()) == set(range(6)) and set(span_widths.tolist()) == set(range(9))
    assert masked.all(2)[:, :100].any(0).all() and not masked.all(2)[:, 100:].any()


def test_each_speaker_is_normalised(data):
    dataset = Dataset(DataDir(data / "dev_fbank"), InputConfig(cmvn="speaker", norm_vars=True))
    frames = np.concatenate([dataset[key] for key in dataset.lengths if key.startswith("s13")])
    np.testing.assert_allclose(frames.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(frames.std(0), 1, atol=1e-4)
