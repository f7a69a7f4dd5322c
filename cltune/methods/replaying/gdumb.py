"""Greedy sampler and dumb learner (Prabhu et al. 2020)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from cltune.methods import Learner, Method, Phase, Task
from cltune.options import Count


@dataclass(frozen=True)
class GDumb(Method):
    """GDumb: stores the first examples of each class, and trains a fresh network on those alone."""

    buffer: Count = 2000

    def examples_in_a_pass(self, examples: int) -> int:
        return min(examples, self.buffer)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        rows = torch.cat([run.memory_rows(), *(batch.rows for batch in run.batches())])
        run.set_memory(run.balanced(rows, self.buffer))
        run.reinitialize()
        yield Phase(rows=run.memory_rows())
