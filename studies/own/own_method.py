"""A method: experience replay that also keeps the features of replayed examples where they were."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch.nn.functional as F

from cltune.methods import Batch, Learner, Method, Net, Phase, Replay, State, Task, Terms
from cltune.options import Count


@dataclass(frozen=True)
class AnchoredReplay(Method):
    buffer: Count = 200

    capturable = True  # it keeps nothing outside `state`

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "replay": 1.0, "anchor": 0.1} if task else {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase(replay=Replay(self.buffer))
        run.state.kept["teacher"] = {"params": dict(run.state.params), "buffers": dict(run.state.buffers)}

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        logits, features = net.logits_and_features(batch.x)
        terms = batch.cross_entropy(logits)
        if "anchor" in state.task.terms:
            # With λ = 0 for "replay", nothing is drawn from the memory.
            part = "replay" if "replay" in batch.parts else "new"
            _, before = net.frozen(**state.kept["teacher"]).logits_and_features(batch.part(part).x)
            terms["anchor"] = F.mse_loss(batch.split(features)[part], before)
        return terms
