"""SD-LoRA (Wu et al. 2025)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.methods import Learner, Phase, State, Task
from cltune.methods.pretrained.plain_lora import PlainLoRA
from cltune.models.lora import UP, adapted
from cltune.models.network import Tensors
from cltune.options import Positive


@dataclass(frozen=True)
class SDLoRA(PlainLoRA):
    """Keeps only the direction of each old update, BA / (‖B‖ ‖A‖), and learns the size of every update anew.

    magnitude: where the sizes start in each task. There is one for each task, shared by all layers.
    """

    magnitude: Positive = 0.8

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        run.state.params["magnitudes"] = run.place(torch.ones(task.index + 1)) * self.magnitude
        yield from super().learn(run, task)

    def frozen_up(self, down: Tensor, up: Tensor) -> Tensor:
        return up / (up.norm() * down.norm()).clamp(min=1e-12)

    def weights(self, state: State, task: int) -> tuple[Tensors, Tensors]:
        params, buffers = super().weights(state, task)
        magnitudes = params.pop("magnitudes")
        for layer in adapted(params):
            by_task = params[layer + UP].unflatten(1, (len(magnitudes), -1))
            params[layer + UP] = (by_task * magnitudes[:, None]).flatten(1)
        return params, buffers
