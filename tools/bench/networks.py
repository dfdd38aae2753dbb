"""Builds recrep's 3×256 pyramidal encoder, and ESPnet's with the same number of parameters."""

from collections.abc import Iterator
from contextlib import contextmanager

import peers
import torch
from torch import nn

import recrep
from recrep.runtime.device import use_device
from recrep.runtime.process_pool import count_available_cores

DIM, HIDDEN = 40, 256
SETTINGS = ["recrep.enabled=false", f"encoder={{hidden_dim: {HIDDEN}, strides: [1, 2, 2], dropout: 0}}"]
DEVICES = range(1 + torch.cuda.is_available())


def build_config(*settings: str) -> recrep.Config:
    """Return the benchmark's config, with the overrides `settings`."""
    return recrep.load_config(overrides=[*SETTINGS, *settings])


def build_espnet_model(recrep_model: nn.Module, num_tokens: int) -> nn.ModuleDict:
    """Return an encoder and a CTC layer with as many parameters as `recrep_model`.

    ESPnet drops and projects steps where recrep concatenates them, so its projections are widened to match.
    """
    peers.install_peers("espnet")
    from espnet2.asr.ctc import CTC
    from espnet2.asr.encoder.rnn_encoder import RNNEncoder

    def build_model(width: int) -> nn.ModuleDict:
        encoder = RNNEncoder(DIM, "lstm", True, True, 3, HIDDEN, width, 0.0, (2, 2, 1))
        return nn.ModuleDict({"encoder": encoder, "ctc": CTC(num_tokens, width)})

    base_count = _count_parameters(build_model(1))
    count_per_width = _count_parameters(build_model(2)) - base_count
    width = (_count_parameters(recrep_model) - base_count) // count_per_width
    return build_model(8 * (width // 8))


def _count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


@contextmanager
def use_peer_settings(ngpu: int) -> Iterator[torch.device]:
    """Give all cores to torch's own threads, and flush denormal numbers as recrep does."""
    with use_device(ngpu) as device:
        torch.set_num_threads(count_available_cores())
        yield device
