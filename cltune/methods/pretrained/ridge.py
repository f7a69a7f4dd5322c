"""Ridge regression on frozen features, as in RanPAC (McDonnell et al. 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.errors import OptionError
from cltune.methods import Learner, Method, Net, Phase, State, Task
from cltune.options import Positive

PENALTIES = tuple(10.0**power for power in range(-8, 9))
_BLOCK = 1000


@dataclass(frozen=True)
class Ridge(Method):
    """Trains nothing by gradient: fits a linear classifier to the features of all tasks so far, exactly.

    ridge: the penalty ρ. If unset, each task chooses it on a fifth of its own training examples.
    """

    ridge: Positive | None = None

    no_ema = no_eval_every = "it makes no updates."
    updates_per_batch = 0
    runs_alone = True

    def features(self, net: Net, x: Tensor, state: State) -> Tensor:
        return net.logits_and_features(x)[1]

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        net, kept = run.net(task.index), run.state.kept
        with torch.no_grad():
            pairs = [(self.features(net, batch.x, run.state), batch.y) for batch in run.batches()]
        h, labels = (torch.cat(parts) for parts in zip(*pairs, strict=True))
        dtype = h.dtype
        if self.ridge:  # a small one would be lost in the rounding of a float32 Gram matrix
            h = h.double()
        y = F.one_hot(labels, net.module.head.out_features).to(h)
        kept["gram"] = _gram(h).add_(kept.get("gram", 0))
        kept["targets"] = kept.get("targets", 0) + h.T @ y
        ridge = self.ridge or _best_penalty(h, y)
        while (solution := _solved(kept["gram"], kept["targets"], ridge)) is None:
            if self.ridge:
                raise OptionError(
                    "method.ridge", f"{ridge:g} is lost in rounding, even in float64. Raise it."
                )
            ridge *= 10  # chosen on one task, it was lost in the rounding of the sum over all
        kept["solution"] = solution.to(dtype)
        run.note("ridge", ridge)
        if task.last:
            del kept["gram"]
        yield from ()

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        return self.features(net, x, state) @ state.kept["solution"]


def _gram(h: Tensor) -> Tensor:
    """The lower triangle of hᵀh, which is half the work and all that Cholesky's method reads."""
    gram = h.new_zeros(h.shape[1], h.shape[1])
    for start in range(0, h.shape[1], _BLOCK):
        gram[start:, start : start + _BLOCK] = h[:, start:].T @ h[:, start : start + _BLOCK]
    return gram


def _solved(gram: Tensor, targets: Tensor, ridge: float) -> Tensor | None:
    """The ridge solution, or None if the matrix is not positive definite in this precision."""
    if not gram.diagonal().isfinite().all():
        return torch.full_like(targets, torch.nan)  # the run then counts as diverged
    shifted = gram.clone()
    shifted.diagonal().add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(shifted)
    return None if failed else torch.cholesky_solve(targets, factor)


def _best_penalty(h: Tensor, y: Tensor) -> float:
    """The ρ with the least squared error on the last fifth, solved over features or examples if fewer."""
    cut = max(1, int(0.8 * len(h)))
    if cut < h.shape[1]:
        gram, targets, held = _gram(h[:cut].T), y[:cut], h[cut:] @ h[:cut].T
    else:
        gram, targets, held = _gram(h[:cut]), h[:cut].T @ y[:cut], h[cut:]
    # Smaller penalties vanish when they are added to the diagonal, so all of them would give one result.
    smallest = float(gram.diagonal().min()) * torch.finfo(h.dtype).eps / 10
    errors = {}
    for ridge in (ridge for ridge in PENALTIES if ridge >= smallest):
        if (solution := _solved(gram, targets, ridge)) is not None:
            errors[ridge] = float((held @ solution - y[cut:]).square().sum())
    return min(errors, key=errors.__getitem__, default=PENALTIES[-1])
