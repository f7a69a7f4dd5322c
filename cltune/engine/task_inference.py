"""Infers an example's task: that of the network which is least uncertain of it (von Oswald et al., 2020)."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cltune.errors import OptionError


def check_heads(widths: Iterable[int]) -> None:
    """Refuses a task of one class, whose network would be certain of every example."""
    if min(widths) < 2:
        raise OptionError(
            "data.tasks", "the task is inferred from each head's entropy, so each needs two classes or more."
        )


def least_entropy(logits: Sequence[Tensor]) -> Tensor:
    """The probabilities of the head with the least entropy, and 0 for the classes of the other heads.

    logits: for each task, its own network's on its own head. A row is NaN if any of them is not finite.
    """
    check_heads(own.shape[1] for own in logits)
    chosen = torch.stack([_log_entropy(own) for own in logits]).argmin(dim=0)
    scores = torch.cat([own.softmax(dim=1) * (chosen == task)[:, None] for task, own in enumerate(logits)], 1)
    return scores.where(torch.cat(list(logits), 1).isfinite().all(dim=1, keepdim=True), torch.nan)


def _log_entropy(logits: Tensor) -> Tensor:
    """The logarithm of the softmax's entropy. The entropy itself rounds to 0 for all confident heads alike.

    With gaps g below the top logit, and S = Σ exp(−g), the entropy is Σ exp(−g) (log(1+S)/S + g/(1+S)).
    """
    ranked = logits.detach().double().sort(dim=1, descending=True).values
    gaps = ranked[:, :1] - ranked[:, 1:]
    rest = (-gaps).exp().sum(dim=1, keepdim=True).clamp(min=1e-300)
    return ((rest.log1p() / rest + gaps / (1 + rest)).log() - gaps).logsumexp(dim=1)
