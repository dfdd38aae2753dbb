"""The next transformer layers of the model that gave the stored features, followed by recurrent layers.

The layers are stock torch modules whose weights are stored with the model, so loading it needs neither the hub nor
transformers. They are fine-tuned by low-rank adaptation (LoRA; Hu et al., 2022), which tolerates the learning rate
of the recurrent layers, and under which weight decay pulls towards the pretrained weights instead of zero.
"""

from collections.abc import Iterable
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from recrep.config.layers import ConfigLayers, Settings
from recrep.config.schema import EncoderConfig, Fraction, Size
from recrep.encoders import birnn
from recrep.encoders.base import Encoder, LayerSpec
from recrep.errors import RecrepError
from recrep.features.cmvn import cmvn_stats
from recrep.features.options import FeatureOptions, PretrainedOptions
from recrep.features.pretrained_layers import FEED_FORWARD_FACTOR, TransformerWeights, read_next_layers
from recrep.nn.dropout import Dropout
from recrep.nn.normalization import GlobalMvn
from recrep.nn.sequences import count_steps, make_length_mask
from recrep.types import FloatArray

_FRAMES_PER_STEP = 2  # Stored features repeat each 20 ms step of the pretrained model.
_MAX_ATTENTION_STEPS = 1500  # Longer input is split into blocks of 30 s, so that time grows linearly.
_STATISTICS_FRAMES = 10_000


class PretrainedEncoderOptions(Settings, frozen=True, kw_only=True):
    """The settings in `encoder.options`."""

    layers: Annotated[int, Meta(ge=0, le=64)] = 0  # Transformer layers to fine-tune; 0 uses the features as they are.
    rank: Size = 16  # Rank of the update of each of their weight matrices.
    projection_dim: Size = 128  # Their output is projected to this size for the recurrent layers.
    dropout: Fraction = 0.2  # On the input of that projection.
    bypass_dim: Annotated[int, Meta(ge=0)] = 0  # Leading columns that go directly to the recurrent layers.


class LowRankLinear(nn.Module):
    """A frozen linear layer plus a trainable update of rank `rank`, which starts at zero."""

    def __init__(self, input_dim: int, output_dim: int, rank: int) -> None:
        super().__init__()
        self.pretrained = nn.Linear(input_dim, output_dim).requires_grad_(False)
        self.down = nn.Linear(input_dim, rank, bias=False)
        self.up = nn.Linear(rank, output_dim, bias=False)
        nn.init.zeros_(self.up.weight)
        self.scale = 1 / rank

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (..., input_dim) to (..., output_dim)."""
        update = self.up(self.scale * self.down(x))
        return self.pretrained(x) + update


class TransformerLayer(nn.Module):
    """Self-attention and a feed-forward layer on vectors of size `dim`, each with a residual connection."""

    def __init__(self, dim: int, rank: int) -> None:
        super().__init__()
        self.query = LowRankLinear(dim, dim, rank)
        self.key = LowRankLinear(dim, dim, rank)
        self.value = LowRankLinear(dim, dim, rank)
        self.attention_output = LowRankLinear(dim, dim, rank)
        self.attention_norm = nn.LayerNorm(dim).requires_grad_(False)
        self.feed_forward_input = LowRankLinear(dim, FEED_FORWARD_FACTOR * dim, rank)
        self.feed_forward_output = LowRankLinear(FEED_FORWARD_FACTOR * dim, dim, rank)
        self.feed_forward_norm = nn.LayerNorm(dim).requires_grad_(False)

    def copy_weights(self, sources: dict[str, nn.Module]) -> None:
        """Copy the weights of `sources`, which has a Linear or LayerNorm for the name of each submodule."""
        for name, source in sources.items():
            module = self.get_submodule(name)
            target = module.pretrained if isinstance(module, LowRankLinear) else module
            zero_bias = {"bias": torch.zeros_like(target.get_parameter("bias"))}  # Whisper's keys have no bias.
            target.load_state_dict(zero_bias | source.state_dict())

    def forward(self, x: Tensor, mask: Tensor, num_heads: int, is_pre_norm: bool) -> Tensor:
        """Map `x` (B, S, dim) to the same shape. Only the steps where `mask` (B, S) is true are attended to."""
        if is_pre_norm:
            x = x + self._apply_attention(self.attention_norm(x), mask, num_heads)
            return x + self._apply_feed_forward(self.feed_forward_norm(x))
        x = self.attention_norm(x + self._apply_attention(x, mask, num_heads))
        return self.feed_forward_norm(x + self._apply_feed_forward(x))

    def _apply_attention(self, x: Tensor, mask: Tensor, num_heads: int) -> Tensor:
        def split_heads(vectors: Tensor) -> Tensor:
            return vectors.unflatten(-1, (num_heads, -1)).transpose(1, 2)  # (B, num_heads, S, dim / num_heads)

        query = split_heads(self.query(x))
        key = split_heads(self.key(x))
        value = split_heads(self.value(x))
        context = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None, :])
        return self.attention_output(context.transpose(1, 2).flatten(2))

    def _apply_feed_forward(self, x: Tensor) -> Tensor:
        hidden = functional.gelu(self.feed_forward_input(x))
        return self.feed_forward_output(hidden)


class TransformerStack(nn.Module):
    """`num_layers` pretrained layers between standardised vectors of size `dim`.

    The model standardises its input, but the layers expect the stored values. The stack therefore first restores
    the mean and standard deviation that those have in the training set.
    """

    # These are buffers, so that they are stored with the weights. num_heads is 0 until the weights are loaded.
    num_heads: Tensor
    is_pre_norm: Tensor

    def __init__(self, dim: int, num_layers: int, rank: int) -> None:
        super().__init__()
        self.input_statistics = GlobalMvn(dim)
        self.layers = nn.ModuleList(TransformerLayer(dim, rank) for _ in range(num_layers))
        self.output_scale = GlobalMvn(dim)
        self.register_buffer("num_heads", torch.zeros(()))
        self.register_buffer("is_pre_norm", torch.zeros(()))

    @torch.no_grad()
    def initialize_weights(self, weights: TransformerWeights, matrices: Iterable[FloatArray]) -> None:
        """Copy `weights`, and estimate the input and output statistics from the stored features `matrices`."""
        for layer, sources in zip(self.layers, weights.layers, strict=True):
            assert isinstance(layer, TransformerLayer)
            layer.copy_weights(sources)
        self.num_heads.fill_(weights.num_heads)
        self.is_pre_norm.fill_(weights.is_pre_norm)
        input_stats = []
        output_stats = []
        frame_count = 0
        for matrix in matrices:
            input_stats.append(cmvn_stats(matrix))
            if frame_count < _STATISTICS_FRAMES:  # Running the layers is the expensive part.
                steps = torch.tensor(matrix[::_FRAMES_PER_STEP], dtype=torch.float32)
                output = self.apply_layers(steps[None], torch.tensor([len(steps)]))
                output_stats.append(cmvn_stats(output[0].numpy()))
            frame_count += len(matrix)
        self.input_statistics.fit(sum(input_stats[1:], input_stats[0]))
        self.output_scale.fit(sum(output_stats[1:], output_stats[0]))

    def apply_layers(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map `x` (B, S, dim), on the scale of the stored features and with `lengths` (B,), to the last layer."""
        num_heads = round(float(self.num_heads))
        if num_heads < 1 or x.size(2) % num_heads:
            raise RecrepError(f"the pretrained layers are not loaded, or are damaged: num_heads is {num_heads}.")
        is_pre_norm = bool(self.is_pre_norm)
        mask = make_length_mask(lengths, x.size(1))
        x = x.where(mask[..., None], 0)
        mask[:, ::_MAX_ATTENTION_STEPS] = True  # A block of padding alone would have no step to attend to.
        outputs = []
        for block, block_mask in zip(
            x.split(_MAX_ATTENTION_STEPS, 1), mask.split(_MAX_ATTENTION_STEPS, 1), strict=True
        ):
            for layer in self.layers:
                block = layer(block, block_mask, num_heads, is_pre_norm)
            outputs.append(block)
        return torch.cat(outputs, dim=1)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map standardised `x` (B, S, dim) with `lengths` (B,) to the standardised output of the last layer."""
        restored = x * self.input_statistics.std + self.input_statistics.mean
        return self.output_scale(self.apply_layers(restored, lengths))


class PretrainedEncoder(Encoder):
    """Optional transformer layers and a learned projection, both every 20 ms, and then a `PyramidalBiRnn`."""

    def __init__(self, config: EncoderConfig, input_dim: int) -> None:
        super().__init__(config, input_dim)
        options = _parse_options(config)
        self.bypass_dim = options.bypass_dim
        self.pretrained_dim = input_dim - options.bypass_dim
        if self.pretrained_dim < 1:
            raise RecrepError(
                f"encoder.options.bypass_dim is {self.bypass_dim}, but the input has {input_dim} columns."
            )
        self.transformer = None
        if options.layers:
            self.transformer = TransformerStack(self.pretrained_dim, options.layers, options.rank)
        self.dropout = Dropout(options.dropout)
        self.projection = nn.Linear(self.pretrained_dim, options.projection_dim)
        self.recurrent = birnn.PyramidalBiRnn(config, options.bypass_dim + options.projection_dim)
        # The recurrent layers share out their own work, and only a transformer needs torch's threads.
        self.uses_torch_threads = options.layers > 0

    @classmethod
    def describe_layers(cls, config: EncoderConfig) -> list[LayerSpec]:
        """Describe the recurrent layers, after checking `config.options`."""
        _parse_options(config)
        return birnn.PyramidalBiRnn.describe_layers(config)

    def initialize_weights(self, options: FeatureOptions | None, matrices: Iterable[FloatArray]) -> None:
        """Load the layers above the features that `options` describe. `matrices` are a sample of those features."""
        if self.transformer is None:
            return
        if not isinstance(options, PretrainedOptions):
            actual = "of unknown origin" if options is None else options.kind
            raise RecrepError(f"encoder.options.layers requires features of the kind pretrained; these are {actual}.")
        weights = read_next_layers(options, len(self.transformer.layers))
        if weights.dim != self.pretrained_dim:
            raise RecrepError(
                f"encoder.options.bypass_dim is {self.bypass_dim}; expected {self.input_dim - weights.dim}, since "
                f"the input has {self.input_dim} columns and {options.model} has {weights.dim}. "
                "A hybrid recogniser also needs hybrid.paste_input."
            )
        self.transformer.initialize_weights(weights, matrices)

    def compute_layers(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        """Map `features` (B, T, D) to each recurrent layer's output (B, ceil(T / stride), 2 × hidden_dim)."""
        step_lengths = count_steps(lengths, _FRAMES_PER_STEP)
        steps = features[:, ::_FRAMES_PER_STEP, self.bypass_dim :]  # (B, S, pretrained_dim)
        if self.transformer is not None:
            steps = self.transformer(steps, step_lengths)
        projected = self.projection(self.dropout(steps))  # (B, S, projection_dim)
        frames = projected.repeat_interleave(_FRAMES_PER_STEP, dim=1)[:, : features.size(1)]
        frames = torch.cat([features[..., : self.bypass_dim], frames], dim=-1)
        return self.recurrent.compute_layers(frames, lengths)


def _parse_options(config: EncoderConfig) -> PretrainedEncoderOptions:
    section = ("encoder", "options")
    layers = ConfigLayers()
    layers.add_values(config.options, "settings", section)
    options = layers.build_settings(PretrainedEncoderOptions, section)
    if options.layers and (config.input_dim or config.delta_order):
        raise RecrepError(
            "encoder.options.layers requires encoder.input_dim and encoder.delta_order to be 0; "
            f"got {config.input_dim} and {config.delta_order}."
        )
    return options
