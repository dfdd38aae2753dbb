"""A linear-chain CRF over BIOES tags, which allows only sequences of complete spans."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recrep.nn.sequences import gather_steps, make_length_mask

_LOG_ZERO = -1e4
_MIN_LOG_PROB = -60.0  # Floor of a tag's normalised score, so that no sum in the forward algorithm underflows.


class Crf(nn.Module):
    """A CRF over `tags`. With its transitions left at zero, it decodes a plain softmax to well-formed tags."""

    # Each is 0 where allowed, and _LOG_ZERO elsewhere.
    transition_mask: Tensor  # (V, V), from row to column.
    initial_mask: Tensor  # (V,)
    final_mask: Tensor  # (V,)

    def __init__(self, tags: Sequence[str]) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(len(tags), len(tags)))
        allowed = {
            "transition_mask": [[_is_allowed(previous, tag) for tag in tags] for previous in tags],
            "initial_mask": [_is_allowed("O", tag) for tag in tags],
            "final_mask": [_is_allowed(tag, "O") for tag in tags],
        }
        for name, mask in allowed.items():
            self.register_buffer(name, torch.tensor(mask).logical_not() * _LOG_ZERO, persistent=False)

    def compute_loss(self, logits: Tensor, lengths: Tensor, tags: Tensor) -> Tensor:
        """Return −log p(tags) as (B,), for `logits` (B, T, V), `lengths` (B,) and `tags` (B, T)."""
        num_steps = logits.size(1)
        valid = make_length_mask(lengths, num_steps)
        transitions = self.transitions + self.transition_mask
        emissions = logits.log_softmax(-1).clamp(min=_MIN_LOG_PROB).where(valid[..., None], 0)
        emission_score = emissions.gather(2, tags[..., None]).sum((1, 2))
        transition_score = (transitions[tags[:, :-1], tags[:, 1:]] * valid[:, 1:]).sum(1)
        path_score = emission_score + transition_score

        alphas = self._run_forward_algorithm(emissions, transitions)  # (B, T, V)
        final_scale = gather_steps(alphas, lengths[:, None] - 1)[:, 0] @ self.final_mask.exp()
        log_scales = alphas.sum(2).log().where(make_length_mask(lengths - 1, num_steps), 0)
        log_partition = log_scales.sum(1) + final_scale.log()
        return log_partition - path_score

    def find_best_paths(self, logits: Tensor, lengths: Tensor) -> list[list[int]]:
        """Return the tag ids of each row's Viterbi path, for `logits` (B, T, V) and `lengths` (B,)."""
        transitions = self.transitions + self.transition_mask
        best_scores = [logits[:, 0] + self.initial_mask]
        backpointers = []
        for step_logits in logits.unbind(1)[1:]:
            scores, previous_tags = (best_scores[-1][:, :, None] + transitions).max(1)
            best_scores.append(scores + step_logits)
            backpointers.append(previous_tags.cpu().numpy())
        final_scores = gather_steps(torch.stack(best_scores, dim=1), lengths[:, None] - 1)[:, 0] + self.final_mask
        last_tags = final_scores.argmax(1).tolist()
        paths = []
        for row, length in enumerate(lengths.tolist()):
            reversed_path = [last_tags[row]]
            for step_backpointers in reversed(backpointers[: length - 1]):
                reversed_path.append(int(step_backpointers[row, reversed_path[-1]]))
            paths.append(reversed_path[::-1])
        return paths

    def _run_forward_algorithm(self, emissions: Tensor, transitions: Tensor) -> Tensor:
        """Return the forward probabilities (B, T, V), each computed from the previous step's normalised ones.

        Scaling takes fewer operations than the log domain does.
        """
        transition_weights = transitions.exp()
        predicted = self.initial_mask.exp()
        alphas = []
        for step_weights in emissions.exp().unbind(1):
            alpha = predicted * step_weights
            alphas.append(alpha)
            predicted = (alpha / alpha.sum(1, keepdim=True)) @ transition_weights
        return torch.stack(alphas, dim=1)


def _is_allowed(previous: str, tag: str) -> bool:
    """Return whether the BIOES tag `tag` may follow `previous`."""
    continues_span = tag[0] in "IE"
    if previous[0] in "BI":
        return continues_span and tag[2:] == previous[2:]
    return not continues_span
