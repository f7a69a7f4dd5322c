"""Methods that hold the parameters near their values at the end of earlier tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cltune.methods.base import Learner, Method, Phase, State, Task, Terms, flat
from cltune.methods.regularising.sensitivity import fisher_diagonal
from cltune.models.network import Tensors
from cltune.options import Count, Share


@dataclass(frozen=True)
class L2(Method):
    """Penalises Σ (θ − θ*)², where θ* is the end of the last task."""

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "penalty": 0.01} if task else {"new": 1.0}

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        return (0.001, 0.01, 0.1, 1.0)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase()
        run.state.kept["anchor"] = flat(run.state.params)

    def penalty(self, state: State) -> Terms:
        if "penalty" not in state.task.terms:
            return {}
        moved = flat(state.params) - state.kept["anchor"]
        return {"penalty": (moved * moved).sum()}


@dataclass(frozen=True)
class EWC(Method):
    """Elastic weight consolidation: penalises Σ F (θ − θ*)², with no factor ½."""

    fisher: Literal["true", "empirical"] = "true"
    fisher_samples: Count = 1000
    online: bool = False
    decay: Share = 1.0

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "penalty": 10.0} if task else {"new": 1.0}

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        return (0.1, 1.0, 10.0, 100.0, 1000.0)

    def ignored(self) -> dict[str, str]:
        return (
            {} if self.online else {"decay": "only online EWC decays its Fisher. Set method.online = true."}
        )

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase()
        if not task.last:
            examples = run.batches(self.fisher_samples)
            fisher = fisher_diagonal(run.net(task.index), examples, task.outputs, self.fisher == "empirical")
            run.state.kept = self.consolidated(run.state.kept, flat(fisher), flat(run.state.params))

    def consolidated(self, kept: Tensors, fisher: Tensor, anchor: Tensor) -> Tensors:
        """A sum of quadratics is one quadratic and a constant, so the cost does not grow with the tasks."""
        constant = anchor.new_zeros(())
        if kept and self.online:
            fisher = self.decay * kept["fisher"] + fisher
        elif kept:
            total, gap = kept["fisher"] + fisher, anchor - kept["anchor"]
            share = torch.where(total > 0, fisher / total, 1.0)
            constant = kept["constant"] + (kept["fisher"] * share * gap * gap).sum()
            fisher, anchor = total, kept["anchor"] + share * gap
        return {"fisher": fisher, "anchor": anchor, "constant": constant}

    def penalty(self, state: State) -> Terms:
        if "penalty" not in state.task.terms:
            return {}
        moved = flat(state.params) - state.kept["anchor"]
        return {"penalty": (state.kept["fisher"] * moved * moved).sum() + state.kept["constant"]}
