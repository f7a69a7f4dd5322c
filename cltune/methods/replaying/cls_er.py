"""Experience replay with complementary learning systems (Arani et al. 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.methods import Batch, Learner, Method, Net, Phase, Replay, State, Task, Terms, Update
from cltune.options import Count, Fraction, Share, Size

_DECAY = 0.99
# The authors' shortest tasks, of Permuted MNIST, last 4.7 times 1 / (1 − decay) updates.
_HORIZONS_IN_A_TASK = 4


@dataclass(frozen=True)
class CLSER(Method):
    """CLS-ER: replay that matches a plastic and a stable average of the network. The stable one predicts.

    plastic, stable: the chance that this average moves after an update.
    decay: of the stable average, and of the plastic one unless that has a `plastic_decay`.
        Unset, it is 0.99, or less after a first task so short that such an average could not follow.
    These defaults are the authors' for Split MNIST, which like cltune's are for a single pass.
    """

    buffer: Size = 2000
    replay_size: Count | None = None
    plastic: Share = 1.0
    stable: Share = 0.9
    decay: Fraction | None = None
    plastic_decay: Fraction | None = None

    no_ema = "it predicts with an average of its own."

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "consistency": 0.5} if task else {"new": 1.0}

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        """Around the authors' λ, which diverges at cltune's default rate."""
        return super().grid(term, 2.0 if term == "consistency" else default)

    def rescheduled(self, lambdas: dict[str, float], task: int) -> dict[str, float]:
        return lambdas if self.buffer else {"new": lambdas["new"]}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        state = run.state
        if not task.index:
            copy = {"params": dict(state.params), "buffers": dict(state.buffers)}
            state.running = {"plastic": copy, "stable": copy, "steps": run.place(torch.tensor(0))}
            state.kept["decay"] = run.place(torch.tensor(self.decay or _DECAY, dtype=torch.float64))
        yield Phase(replay=Replay(self.buffer, (("replay", self.replay_size),)), noise=2)
        if not (task.index or self.decay):
            decay = min(max(1 - _HORIZONS_IN_A_TASK / int(state.running["steps"]), 0), _DECAY)
            state.kept["decay"] = run.place(torch.tensor(decay, dtype=torch.float64))
            run.note("decay", decay)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        terms = {}
        # The averages learn their batch-norm statistics from this pass, so the first task has one too.
        old = batch.part("replay" if "replay" in batch.parts else "new")
        plastic, stable = (net.using(**state.running[name])(old.x) for name in ("plastic", "stable"))
        if "consistency" in state.task.terms:
            teacher = torch.where((old.losses(stable) < old.losses(plastic))[:, None], stable, plastic)
            terms["consistency"] = F.mse_loss(net(old.x), teacher)  # a pass of its own, as the authors have
        return terms | {"new": batch.losses(net(batch.x)).mean()}

    def after_step(self, update: Update, state: State) -> dict[str, Any]:
        steps = state.running["steps"] + 1
        decays = {"plastic": self.plastic_decay or state.kept["decay"], "stable": state.kept["decay"]}
        changed = {"steps": steps}
        for (name, decay), draw in zip(decays.items(), update.batch.noise, strict=True):
            share = (1 / (steps + 1).to(update.change)).clamp(min=1 - decay)
            move, average = torch.where(draw < getattr(self, name), share, 0), state.running[name]["params"]
            changed[name] = {
                "params": {k: value + move * (state.params[k] - value) for k, value in average.items()}
            }
        return changed

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        return net.using(**state.running["stable"])(x)
