"""Experience replay with complementary learning systems (Arani et al. 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.methods import Batch, Learner, Method, Net, Phase, Replay, State, Task, Terms, Update
from cltune.options import Count, Fraction, Share, Size


@dataclass(frozen=True)
class CLSER(Method):
    """CLS-ER: replay that matches a plastic and a stable average of the network. The stable one predicts.

    plastic, stable: the chance that this average moves after an update.
    """

    buffer: Size = 2000
    replay_size: Count | None = None
    plastic: Share = 0.9
    stable: Share = 0.7
    decay: Fraction = 0.999

    no_ema = "it predicts with an average of its own."

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "consistency": 0.1} if task else {"new": 1.0}

    def rescheduled(self, lambdas: dict[str, float], task: int) -> dict[str, float]:
        return lambdas if self.buffer else {"new": lambdas["new"]}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        state = run.state
        if not task.index:
            copy = {"params": dict(state.params), "buffers": dict(state.buffers)}
            state.running = {"plastic": copy, "stable": copy, "steps": run.place(torch.tensor(0))}
        yield Phase(replay=Replay(self.buffer, (("replay", self.replay_size),)), noise=2)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        logits = net(batch.x)
        terms = {"new": batch.losses(logits).mean()}
        # The averages learn their batch-norm statistics from this pass, so the first task has one too.
        old = batch.part("replay" if "replay" in batch.parts else "new")
        plastic, stable = (net.using(**state.running[name])(old.x) for name in ("plastic", "stable"))
        if "consistency" in state.task.terms:
            teacher = torch.where((old.losses(stable) < old.losses(plastic))[:, None], stable, plastic)
            terms["consistency"] = F.mse_loss(batch.split(logits)["replay"], teacher)
        return terms

    def after_step(self, update: Update, state: State) -> dict[str, Any]:
        steps = state.running["steps"] + 1
        share = (1 / (steps + 1).to(update.change)).clamp(min=1 - self.decay)
        changed = {"steps": steps}
        for name, draw in zip(("plastic", "stable"), update.batch.noise, strict=True):
            move, average = share * (draw < getattr(self, name)), state.running[name]["params"]
            changed[name] = {
                "params": {k: value + move * (state.params[k] - value) for k, value in average.items()}
            }
        return changed

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        return net.using(**state.running["stable"])(x)
