from itertools import product

import pytest
import torch

from recrep.scoring.spans import format_tags, parse_spans
from recrep.tasks.tagger.crf import Crf

TAGS = ["O", *(f"{prefix}-{span_type}" for span_type in "ab" for prefix in "BIES")]


def iterate_well_formed_paths(length):
    for path in product(range(len(TAGS)), repeat=length):
        tags = [TAGS[index] for index in path]
        if format_tags(parse_spans(tags), length, bioes=True) == tags:
            yield list(path)


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_and_the_best_path_agree_with_enumeration(seed):
    torch.manual_seed(seed)
    crf = Crf(TAGS)
    logits = 3 * torch.randn(3, 4, len(TAGS))
    lengths = [4, 1, 3]
    crf.transitions.data.normal_()
    reference = torch.zeros(3, 4, dtype=torch.long)
    expected_losses = []
    expected_paths = []
    for row, length in enumerate(lengths):
        paths = list(iterate_well_formed_paths(length))
        path_scores = torch.stack(
            [logits[row, range(length), p].sum() + crf.transitions[p[:-1], p[1:]].sum() for p in paths]
        )
        reference[row, :length] = torch.tensor(paths[-1])
        expected_losses.append(-path_scores.log_softmax(0)[-1])
        expected_paths.append(paths[path_scores.argmax()])
    torch.testing.assert_close(crf.compute_loss(logits, torch.tensor(lengths), reference), torch.stack(expected_losses))
    assert crf.find_best_paths(logits, torch.tensor(lengths)) == expected_paths


def test_logits_that_favour_an_invalid_span_leave_the_loss_finite():
    logits = torch.zeros(1, 300, len(TAGS))
    logits[..., TAGS.index("E-a")] = 500
    loss = Crf(TAGS).compute_loss(logits.requires_grad_(), torch.tensor([300]), torch.zeros(1, 300, dtype=torch.long))
    loss.backward()
    assert 0 < loss.item() < 1e6 and logits.grad.isfinite().all()
