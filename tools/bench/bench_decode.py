"""Greedy decoding and export, from features on disk to a file, against ESPnet's encoder of the same size.

ESPnet's own inference takes one utterance at a time. It is also timed on our batches.
"""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import kaldiio
import networks
import torch
from timing import Row, compare_times
from workloads import SMALL_UTTERANCE_COUNT, list_wav_files, select_by_duration, write_data_directory

import recrep
from recrep.data.batches import bucket_by_length
from recrep.io.table import read_table, write_table
from recrep.models.batch_inference import BATCH_FRAMES

HOURS = 1


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings. `corpus` is an optional directory of WAV files, and `work_directory` is temporary."""
    files, model = list_wav_files(corpus, work_directory, 100), work_directory / "model"
    for size, selected_files in (("small", files[:SMALL_UTTERANCE_COUNT]), ("large", select_by_duration(files, HOURS))):
        data, options = work_directory / f"{size}_fbank", recrep.feature_options("fbank", num_mel_bins=networks.DIM)
        recrep.compute_features(write_data_directory(work_directory / size, selected_files), data, options)
        if size == "small":  # Barely trained: the time does not depend on the weights.
            recrep.train_model(networks.build_config("asr={epochs: 1, learning_rate: 1e-5}"), data, model)
            network, metadata = recrep.load_model(model)
            peer = networks.build_espnet_model(network, len(metadata.tokenizer.symbols)).eval()
        for ngpu in networks.DEVICES:
            recrep_workloads = {
                "decode": partial(recrep.decode_data, model, data, work_directory / "text", greedy=True, ngpu=ngpu),
                "extract": partial(
                    recrep.extract_features, model, data, work_directory / "export", layer=3, dim=64, ngpu=ngpu
                ),
            }
            for case, workload in recrep_workloads.items():
                run_peer = partial(_run_espnet, peer, data, work_directory / "peer", case, ngpu)
                workloads = {"espnet": partial(run_peer, 1), "espnet, batched": partial(run_peer, BATCH_FRAMES)}
                yield from compare_times(
                    f"{case}, {'GPU' if ngpu else 'CPU'}", size, workload, workloads, 3 if size == "small" else 1
                )


@torch.inference_mode()
def _run_espnet(
    model: torch.nn.ModuleDict, data: Path, output_path: Path, case: str, ngpu: int, batch_frames: int
) -> None:
    features, text = kaldiio.load_scp(str(data / "feats.scp")), {}
    lengths = {key: int(frames) for key, frames in read_table(data / "utt2num_frames").items()}
    with networks.use_peer_settings(ngpu) as device, kaldiio.WriteHelper(f"ark:{output_path}.ark") as write:
        for utterance_ids in (group[::-1] for group in bucket_by_length(lengths, batch_frames)):
            x = torch.nn.utils.rnn.pad_sequence([torch.tensor(features[key]) for key in utterance_ids], True).to(device)
            h, steps, _ = model.to(device)["encoder"](x / 20, torch.tensor([lengths[key] for key in utterance_ids]))
            rows = (model["ctc"].argmax(h) if case == "decode" else h[..., :64]).cpu().numpy()
            for key, row, count in zip(utterance_ids, rows, steps.tolist(), strict=True):
                if case == "decode":
                    text[key] = " ".join(str(token) for token, _ in groupby(row[:count].tolist()) if token)
                else:
                    write(key, row[:count].repeat(4, 0)[: lengths[key]])
    write_table(output_path, text)
