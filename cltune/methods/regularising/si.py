"""Synaptic intelligence (Zenke et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from cltune.methods import Learner, Method, Phase, State, Task, Terms, Update, flat
from cltune.options import Positive


@dataclass(frozen=True)
class SI(Method):
    """Synaptic intelligence: holds each weight by how much its movement has lowered its task's loss.

    damping: the paper's ξ.
    """

    damping: Positive = 0.1

    needs_gradients = True

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "penalty": 0.1} if task else {"new": 1.0}

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        return super().grid(term, 1.0 if term == "penalty" else default)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        state, start = run.state, flat(run.state.params)
        state.running = {"credit": torch.zeros_like(start)}
        yield Phase()
        end = flat(state.params)
        gained = state.running["credit"] / ((end - start).square() + self.damping)
        # A negative importance would push its weight away without bound.
        state.kept = {"importance": (state.kept.get("importance", 0) + gained).relu(), "anchor": end}

    def penalty(self, state: State) -> Terms:
        if "penalty" not in state.task.terms:
            return {}
        moved = flat(state.params) - state.kept["anchor"]
        return {"penalty": (state.kept["importance"] * moved * moved).sum()}

    def after_step(self, update: Update, state: State) -> dict[str, Any]:
        return {"credit": state.running["credit"] - update.gradients["new"] * update.change}
