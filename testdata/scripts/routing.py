"""Choose tokens on which no router or indexer is near a tie, which rounding could decide."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

import reference

SIGMOID_SLOPE = 0.25  # at its steepest
PICK_SCALE = 10  # an indexer has so many candidates that it gets a tenth of the margin


def gap(scores: torch.Tensor, chosen: int) -> torch.Tensor:
    """Return each row's distance from its last chosen score to its first rejected one."""
    best = scores.topk(chosen + 1).values
    return best[:, -2] - best[:, -1]


def gaps(router: Any, inputs: tuple[torch.Tensor, ...], outputs: Any) -> torch.Tensor:
    """Return the gap for each token, in units of a logit."""
    logits, chosen = outputs[0], outputs[2].shape[-1]
    if type(router).__name__.startswith("Gemma4"):
        return gap(logits.log(), chosen)  # it returns probabilities
    bias = inputs[1] if len(inputs) > 1 else getattr(router, "e_score_correction_bias", None)
    if bias is None:
        return gap(logits, chosen)
    if hasattr(router, "score_fn"):  # DeepSeek V4's, whose slope stays under a half
        return gap(2 * (router.score_fn(logits) + bias), chosen)
    scores = (logits.sigmoid() + bias) / SIGMOID_SLOPE
    if getattr(router, "num_group", 1) == 1:
        return gap(scores, chosen)
    groups = scores.unflatten(1, (router.num_group, -1))
    ranks = groups.topk(2).values.sum(2)
    rejected = ranks < ranks.topk(router.topk_group).values[:, -1:]
    scores = groups.masked_fill(rejected[..., None], -torch.inf).flatten(1)
    return torch.minimum(gap(ranks, router.topk_group), gap(scores, chosen))


@contextlib.contextmanager
def watching(model: reference.Model) -> Iterator[list[torch.Tensor]]:
    """Collect each token's gap, from every call of a router or an indexer."""
    seen: list[torch.Tensor] = []
    code = sys.modules[type(model).__module__]
    select: Any = getattr(code, "select_topk_indices", None)

    def pick(scores: torch.Tensor, budget: int) -> Any:
        if scores.shape[-1] > budget:
            apart = gap(scores.flatten(0, -2), budget).nan_to_num(torch.inf)
            seen.append(PICK_SCALE * apart.view(-1, scores.shape[-2]).amin(0))
        return select(scores, budget)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(code, "select_topk_indices", pick, create=True))
        for module in model.modules():
            if type(module).__name__.endswith("Router") and not hasattr(module, "tid2eid"):
                hook = module.register_forward_hook(lambda *call: seen.append(gaps(*call)))
                stack.enter_context(hook)
        yield seen


def clear_tokens(
    model: reference.Model, draw: Callable[[], torch.Tensor], margin: float
) -> torch.Tensor:
    """Draw tokens, and draw again those at which a gap is under the margin."""
    tokens = draw()
    while True:
        with watching(model) as seen:
            reference.logits(model, tokens)
        if not seen or not (close := torch.stack(seen).amin(0) < margin).any():
            return tokens
        tokens = torch.where(close, draw(), tokens)
