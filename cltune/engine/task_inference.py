"""Infers an example's task: that of the network which is least uncertain of it (von Oswald et al., 2020)."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.errors import OptionError

_FAR = 1e300  # the gap of the top logit itself, and of padding
_SMALLEST_EXPONENT = -600.0  # below it, exp is many times slower


def check_heads(widths: Iterable[int]) -> None:
    """Refuses a task of one class, whose network would be certain of every example."""
    if min(widths) < 2:
        raise OptionError(
            "data.tasks", "the task is inferred from each head's entropy, so each needs two classes or more."
        )


def least_entropy(logits: Sequence[Tensor], chosen: Tensor | None = None) -> Tensor:
    """The probabilities of the head with the least entropy, and 0 for the classes of the other heads.

    logits: for each task, its own network's on its own head. A row is NaN if any of them is not finite.
    chosen: each example's task, where the method picks that itself.
    """
    check_heads(own.shape[1] for own in logits)
    widest = max(own.shape[1] for own in logits)
    # As (classes, tasks, examples): torch is slow along many short rows.
    heads = torch.stack(
        [F.pad(own.detach(), (0, widest - own.shape[1]), value=-torch.inf).T for own in logits], 1
    )
    chosen = _log_entropy(heads.double()).T.argmin(dim=1) if chosen is None else chosen
    tasks = torch.arange(len(logits), device=chosen.device)
    kept = heads.softmax(dim=0) * (chosen == tasks[:, None])
    scores = torch.cat([kept[: own.shape[1], task].T for task, own in enumerate(logits)], 1)
    return scores.where(torch.cat(list(logits), 1).T.isfinite().all(dim=0)[:, None], torch.nan)


def _log_entropy(logits: Tensor) -> Tensor:
    """The logarithm of the entropy along the first axis, which itself rounds to 0 for all confident heads.

    With gaps g below the top logit, and S = Σ exp(−g), the entropy is Σ exp(−g) (log(1+S)/S + g/(1+S)).
    """
    top, at = logits.max(dim=0, keepdim=True)
    gaps = (top - logits).scatter(0, at, torch.inf).clamp(max=_FAR)
    least = gaps.amin(dim=0)
    shares = (least - gaps).clamp(min=_SMALLEST_EXPONENT).exp() * (gaps < _FAR)
    rest = shares.sum(dim=0) * (-least).clamp(min=_SMALLEST_EXPONENT).exp()
    return (shares * (rest.log1p() / rest + gaps / (1 + rest))).sum(dim=0).log() - least
