"""Which weights a model inherits from the model that it starts from."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import make_tiny_config

from recrep import RecrepError
from recrep.data.tokens import Tokenizer
from recrep.models.speech_model import SpeechModel
from recrep.training.warm_start import warm_start_model

SOURCE_SYMBOLS = ["<blk>", "<unk>", "a", "b", "c"]


def build_warm_started(symbols, *overrides, num_labels=7, **options):
    """Return a source model, and a model with the tokens `symbols` that was started from it."""
    torch.manual_seed(0)
    source = SpeechModel(make_tiny_config(), 3, len(SOURCE_SYMBOLS), num_labels=7)
    source.output.bias.data -= 30  # A softmax ignores this offset, but randomly initialised rows would always win.
    model = SpeechModel(make_tiny_config(*overrides), 3, len(symbols), num_labels=num_labels)
    metadata = SimpleNamespace(tokenizer=Tokenizer("char", SOURCE_SYMBOLS))
    warm_start_model(model, Tokenizer("char", symbols), source, metadata, Path("source"), **options)
    return source, model


@pytest.mark.parametrize(("letters", "source_rows"), [("abc", [0, 1, 2, 3, 4]), ("ca", [0, 1, 4, 2])])
def test_known_tokens_keep_their_output_weights(letters, source_rows):
    source, model = build_warm_started(["<blk>", "<unk>", *letters])
    assert torch.equal(model.output.weight, source.output.weight[source_rows])
    assert torch.equal(model.output.bias, source.output.bias[source_rows])
    torch.testing.assert_close(model.encoder.state_dict(), source.encoder.state_dict(), atol=0, rtol=0)


def test_new_tokens_never_win_before_training():
    source, model = build_warm_started(["<blk>", "<unk>", "a", "x", "b", "c", "y"])
    hidden = 100 * torch.randn(2000, model.output.in_features)
    source_to_model = torch.tensor([0, 1, 2, 4, 5])
    assert torch.equal(model.output(hidden).argmax(1), source_to_model[source.output(hidden).argmax(1)])


def test_new_tokens_can_be_learned():
    _, model = build_warm_started(["<blk>", "<unk>", "a", "x", "y"])
    hidden = torch.randn(2, model.output.in_features)
    targets = torch.tensor([3, 4])
    optimizer = torch.optim.SGD(model.output.parameters(), lr=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.output(hidden), targets).backward()
        optimizer.step()
    assert torch.equal(model.output(hidden).argmax(1), targets)


@pytest.mark.parametrize(
    ("same_labels", "num_labels", "is_kept"), [(True, 7, True), (False, 7, False), (True, 9, False)]
)
def test_frame_head_is_kept_only_for_the_same_labels(same_labels, num_labels, is_kept):
    source, model = build_warm_started(SOURCE_SYMBOLS, num_labels=num_labels, same_labels=same_labels)
    for actual, inherited in zip(model.frame_head.parameters(), source.frame_head.parameters(), strict=True):
        assert torch.equal(actual, inherited) == is_kept


@pytest.mark.parametrize(
    ("setting", "message"),
    [("encoder.hidden_dim=5", "encoder.hidden_dim 12, not 5"), ("encoder.type=mlp", "encoder.type '', not 'mlp'")],
)
def test_source_of_another_structure_is_refused(setting, message):
    with pytest.raises(RecrepError, match=f"source: cannot start from this model, which has {message}"):
        build_warm_started(SOURCE_SYMBOLS, setting)
