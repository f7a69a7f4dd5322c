"""Bounds and references with a single loss term."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from cltune.methods.base import Learner, Method, Phase, State, Task, Terms
from cltune.methods.batch import Batch
from cltune.models.network import HEAD, Net


@dataclass(frozen=True)
class Finetune(Method):
    """Trains on each task in turn, with nothing against forgetting: the lower bound."""


@dataclass(frozen=True)
class FinetuneHead(Method):
    """Trains only the head after the first task. The backbone's statistics are frozen too."""

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        params = run.state.params if task.index else {}
        yield Phase(
            trainable={k: torch.zeros_like(p, dtype=torch.bool) for k, p in params.items() if k not in HEAD}
        )

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        if state.task.index:
            net = net.frozen({name: p if name in HEAD else p.detach() for name, p in net.params.items()})
        return batch.cross_entropy(net(batch.x))


@dataclass(frozen=True)
class Joint(Method):
    """Trains a fresh model on all tasks so far, at every task: the upper bound."""

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        run.reinitialize()
        yield Phase(all_tasks=True)


@dataclass(frozen=True)
class Scratch(Method):
    """Trains a fresh model on each task alone: the reference for forward transfer."""

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        run.reinitialize()
        yield Phase()
