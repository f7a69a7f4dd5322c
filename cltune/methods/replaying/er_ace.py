"""ER with asymmetric cross-entropy (Caccia et al. 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.methods import Batch, Learner, Method, Net, Network, Phase, Replay, State, Task, Terms, Update
from cltune.options import Count, Size


@dataclass(frozen=True)
class ERACE(Method):
    """Replay in which new examples cannot push down the outputs of old classes.

    variant: the authors' has a cosine head. Avalanche's has a linear one, leaves only the batch's own classes
        in the softmax, and fills a class-balanced memory from a whole task before it trains on it.
    """

    buffer: Size = 2000
    replay_size: Count | None = None
    variant: Literal["paper", "avalanche"] = "paper"

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "replay": 1.0} if task else {"new": 1.0}

    def rescheduled(self, lambdas: dict[str, float], task: int) -> dict[str, float]:
        return lambdas if self.buffer else {"new": lambdas["new"]}

    def extend_network(self, network: Network) -> None:
        if self.variant == "paper":
            network.head = CosineHead(network.head)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        run.state.running.setdefault("largest label", run.place(torch.tensor(0)))
        if self.variant == "avalanche":
            rows = torch.cat([run.memory_rows(), *(batch.rows for batch in run.batches())])
            run.set_memory(run.balanced(rows, self.buffer))
        # Only replayed examples set new classes against old ones, so the memory needs them from the start.
        paper = self.variant == "paper"
        replay = Replay(self.buffer, (("replay", self.replay_size),), insert=paper, early=True)
        # The cosine head's gradient is steep: one hard example in a batch of two can undo every task.
        yield Phase(replay=replay, no_short_batch=paper)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        new = batch.part("new")
        logits = net(new.x)
        if self.variant == "paper" or state.task.index:
            outputs = torch.arange(logits.shape[1], device=logits.device)
            allowed = (new.y[:, None] == outputs).any(0)
            if self.variant == "paper":
                allowed = allowed | (outputs >= state.running["largest label"].maximum(new.y.amax()))
            logits = logits.masked_fill(~allowed, -torch.inf)
        terms = new.cross_entropy(logits)
        if "replay" in state.task.terms:
            old = batch.part("replay")
            terms |= old.cross_entropy(net(old.x))  # a pass of its own, as in the authors' code
        return terms

    def after_step(self, update: Update, state: State) -> dict[str, Any]:
        return {"largest label": state.running["largest label"].maximum(update.batch.y.amax())}


class CosineHead(nn.Linear):
    """Scores a class by 10 times the cosine of the features and its weights, starting from `linear`'s."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, bias=False)
        self.weight = linear.weight

    def forward(self, features: Tensor) -> Tensor:
        x, weight = (rows / (rows.norm(dim=1, keepdim=True) + 1e-5) for rows in (features, self.weight))
        return 10 * F.linear(x, weight)
