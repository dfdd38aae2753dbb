"""The inference network: from the input, and in training a second view, to the latent variables.

| Model        | Latents, in order                  | The task reads |
| RecRep       | q(z | h)                           | z              |
| +H           | q(y | h), q(z | y, h)              | y              |
| RecVCCAP     | q(y | h), q(z | g), q(o | n)       | y              |
| RecVCCAP +H  | q(y | h), q(z | y, g), q(o | y, n) | y              |

The shared encoder computes h from the input. The private encoders compute g from the input and n from the second view.
"""

from typing import cast

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from recrep.config.schema import Config
from recrep.encoders.base import Encoder
from recrep.encoders.stack import build_lower_encoder
from recrep.nn.latents import Encoding, Latents, build_latent_layer


class LatentEncoder(nn.Module):
    """The lower encoder with the latent layers on it. Under +P, a frozen copy of this module is the prior."""

    def __init__(self, config: Config, input_dim: int, view_dim: int = 0) -> None:
        """Build it for input frames of size `input_dim`, and a second view of size `view_dim` if that is not 0."""
        super().__init__()
        self.hierarchical = config.recrep.hierarchical
        self.shared = build_lower_encoder(config.encoder, input_dim)
        self.private = nn.ModuleDict()  # Keyed by the latent that each feeds.
        if view_dim:
            private_config = replace(config.encoder, hidden_dim=config.view.hidden_dim)
            self.private["z"] = build_lower_encoder(private_config, input_dim)
            self.private["o"] = build_lower_encoder(private_config, view_dim)

        latent_dims = _get_latent_dims(config, view_dim > 0)
        self.heads = nn.ModuleDict()
        for name, latent_dim in latent_dims.items():
            encoder = cast(Encoder, self.private[name]) if name in self.private else self.shared
            head_input_dim = encoder.output_dim
            if self._is_conditioned_on_y(name):
                head_input_dim += config.recrep.y_dim
            self.heads[name] = build_latent_layer(head_input_dim, latent_dim, config.recrep.connections)
        # The upper layers read the first latent or, without RecRep, the shared encoder's output.
        self.output_dim = next(iter(latent_dims.values()), self.shared.output_dim)

    def forward(
        self, inputs: Tensor, lengths: Tensor, view: Tensor | None = None, samples: Latents | None = None
    ) -> Encoding:
        """Encode `inputs` (B, T, D) with `lengths` (B,). Without `view` (B, T, U), a multi-view encoder infers only y.

        The values in `samples` are used instead of new ones, so that a prior has the same conditions as a posterior.
        """
        hidden, step_lengths = self.shared.encode_layers(inputs, lengths)
        latents: Latents = {}
        for name, head in self.heads.items():
            head_input = hidden[-1]
            if name in self.private:
                if view is None:
                    break
                head_input, _ = self.private[name](inputs if name == "z" else view, lengths)
            if self._is_conditioned_on_y(name):
                head_input = torch.cat([head_input, latents["y"].value], dim=-1)
            value = samples[name].value if samples else None
            latents[name] = head(head_input, step_lengths, value)
        output = next(iter(latents.values())).value if latents else hidden[-1]
        return Encoding(output, step_lengths, latents, hidden)

    def _is_conditioned_on_y(self, latent_name: str) -> bool:
        return self.hierarchical and latent_name != "y"


def _get_latent_dims(config: Config, has_view: bool) -> dict[str, int]:
    """Return the size of each latent variable, in the order of inference."""
    recrep = config.recrep
    if not recrep.enabled:
        return {}
    if has_view:
        return {"y": recrep.y_dim, "z": recrep.z_dim, "o": config.view.o_dim}
    if recrep.hierarchical:
        return {"y": recrep.y_dim, "z": recrep.z_dim}
    return {"z": recrep.z_dim}
