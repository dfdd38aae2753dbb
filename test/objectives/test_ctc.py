import itertools

import pytest
import torch

from recrep.data.tokens import Tokenizer
from recrep.decoding.ctc_decoder import decode_greedy
from recrep.objectives.ctc import compute_ctc_loss, count_required_steps


@pytest.mark.parametrize("target", [[1], [1, 2], [1, 1, 2], [2, 2, 2]])
@pytest.mark.parametrize("num_steps", [1, 3, 4, 5])
def test_the_loss_sums_over_every_path(target, num_steps):
    torch.manual_seed(0)
    log_probs = torch.randn(1, 6, 3).log_softmax(-1)
    paths = [
        path
        for path in itertools.product(range(3), repeat=num_steps)
        if [token for token, _ in itertools.groupby(path) if token] == target
    ]
    assert bool(paths) == (num_steps >= count_required_steps(target))
    probability = sum((log_probs[0, range(num_steps), path].sum().exp() for path in paths), torch.zeros(()))
    torch.testing.assert_close(compute_ctc_loss(log_probs, torch.tensor([num_steps]), [target])[0], -probability.log())


def test_the_best_path_merges_repeats():
    hypothesis = decode_greedy(torch.eye(3)[[1, 1, 0, 1, 2, 2]].numpy(), Tokenizer("word", ["<blk>", "a", "b"]))
    assert (hypothesis.words, hypothesis.steps) == (["a", "a", "b"], [0, 3, 4])
