"""Memory aware synapses (Aljundi et al. 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.methods import Learner, Method, Phase, State, Task, Terms, flat, importance
from cltune.options import Count


@dataclass(frozen=True)
class MAS(Method):
    """Memory aware synapses: holds each weight by how much the size of the logits depends on it."""

    samples: Count = 1000

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "penalty": 0.01} if task else {"new": 1.0}

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        return (0.0001, 0.001, 0.01, 0.1, 1.0)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase()
        if task.last:
            return

        def squared_norm(logits: Tensor, label: Tensor) -> Tensor:
            return logits[task.outputs].square().sum()

        own = flat(importance(run.net(task.index), run.batches(self.samples), squared_norm, torch.abs))
        mixed = (run.state.kept.get("importance", own) + own) / 2
        run.state.kept = {"importance": mixed, "anchor": flat(run.state.params)}

    def penalty(self, state: State) -> Terms:
        if "penalty" not in state.task.terms:
            return {}
        moved = flat(state.params) - state.kept["anchor"]
        return {"penalty": (state.kept["importance"] * moved * moved).sum()}
