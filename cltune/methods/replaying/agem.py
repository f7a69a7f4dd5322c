"""Averaged gradient episodic memory (Chaudhry et al. 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.methods import Batch, Learner, Method, Net, Phase, Replay, State, Task, Terms
from cltune.options import Count, Size


@dataclass(frozen=True)
class AGEM(Method):
    """A-GEM: removes from each gradient the part that would raise the loss on a batch from memory."""

    buffer: Size = 2000
    replay_size: Count = 256

    def references(self, task: int) -> tuple[str, ...]:
        return ("replay",) if task and self.buffer else ()

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase(replay=Replay(self.buffer, (("replay", self.replay_size),), insert=False))
        rows = torch.cat([run.memory_rows(), *(batch.rows for batch in run.batches())])
        run.set_memory(run.balanced(rows, self.buffer))

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        parts = [batch.part(name) for name in batch.parts]
        return {name: loss for part in parts for name, loss in part.cross_entropy(net(part.x)).items()}

    def combine(self, gradients: dict[str, Tensor], state: State) -> Tensor:
        if "replay" not in gradients:
            return gradients["new"]
        new, old = gradients["new"], gradients["replay"]
        conflict = (new * old).sum()
        return new - torch.where(conflict < 0, conflict / (old * old).sum().clamp(min=1e-30), 0) * old
