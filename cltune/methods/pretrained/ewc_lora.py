"""EWC on the merged update of LoRA, as in EWC-LoRA."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from cltune.methods import Learner, Phase, State, Task, Terms
from cltune.methods.pretrained.plain_lora import PlainLoRA
from cltune.methods.regularising.sensitivity import fisher_diagonal
from cltune.models.lora import BASE, DOWN, UP, adapted
from cltune.models.network import Tensors
from cltune.options import Count, Share


@dataclass(frozen=True)
class EWCLoRA(PlainLoRA):
    """Penalises Σ F (BA)², where F is the empirical Fisher information of the whole weight W + Σ BA."""

    fisher_samples: Count = 1000
    decay: Share = 1.0

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "penalty": 40_000.0} if task else {"new": 1.0}

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        return tuple(default * factor for factor in (0.001, 0.01, 0.1, 1, 10))

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield from super().learn(run, task)
        if task.last:
            return
        net, old = run.net(task.index), run.state.kept.get("fisher", {})
        # The gradient by the frozen W is that by W + Σ BA.
        bases: Tensors = {
            layer + BASE: net.module.get_parameter(layer + BASE) for layer in adapted(net.params)
        }
        by_bases = net.using(bases, net.params | net.buffers)
        new = fisher_diagonal(by_bases, run.batches(self.fisher_samples), slice(*task.heads[-1]), True)
        run.state.kept["fisher"] = {name: self.decay * old.get(name, 0) + new[name] for name in new}

    def penalty(self, state: State) -> Terms:
        if "penalty" not in state.task.terms:
            return {}
        params, fisher = state.params, state.kept["fisher"]
        costs = [
            (fisher[layer + BASE] * (params[layer + UP] @ params[layer + DOWN]).square()).sum()
            for layer in adapted(params)
        ]
        return {"penalty": torch.stack(costs).sum()}
