"""InfLoRA (Liang and Li 2024)."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cltune.methods import Learner, Phase, Task
from cltune.methods.pretrained.own_head import own_rows
from cltune.methods.pretrained.plain_lora import PlainLoRA
from cltune.models.from_transformers import PADDING
from cltune.models.lora import DOWN, adapted
from cltune.models.network import Tensors
from cltune.options import Fraction


@dataclass(frozen=True)
class InfLoRA(PlainLoRA):
    """Trains only B. A is fixed to the main directions of the task's inputs, outside those of earlier tasks.

    energy: the share of the first task's inputs that is protected. It rises towards 1 with the classes seen.
    """

    energy: Fraction = 0.95

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        if task.index:
            self.merge(run)
        params, bases = run.state.params, run.state.kept.setdefault("bases", {})
        fixed = {}
        for layer, moment in input_moments(run, task).items():
            basis = bases.get(layer, moment[:, :0]).to(moment)
            directions = torch.linalg.svd(outside(basis, moment)).U[:, : len(params[layer + DOWN])]
            # With too few directions left, the SVD fills up with protected ones.
            params[layer + DOWN] = run.place(outside(basis, directions).T.contiguous() / math.sqrt(3))
            fixed[layer + DOWN] = torch.zeros_like(params[layer + DOWN], dtype=torch.bool)
        yield Phase(trainable=own_rows(run.state) | fixed)
        energy = self.energy + (1 - self.energy) * task.heads[-1][0] / len(params["head.bias"])
        for layer, moment in ({} if task.last else input_moments(run, task)).items():
            basis = run.state.kept["bases"].get(layer, moment[:, :0]).to(moment)
            run.state.kept["bases"][layer] = run.place(widened(basis, moment, energy))


def outside(basis: Tensor, columns: Tensor) -> Tensor:
    return columns - basis @ (basis.T @ columns)


def widened(basis: Tensor, moment: Tensor, energy: float) -> Tensor:
    """The basis, with the fewest further directions that bring it to this share of ‖moment‖²."""
    directions, sizes, _ = torch.linalg.svd(outside(basis, moment))
    left_out = sizes.square().flip(0).cumsum(0).flip(0) / moment.square().sum()
    count = int((left_out > 1 - energy).sum())
    if not basis.numel():  # the authors' first task stops one short
        count = max(count - 1, 1)
    return torch.cat([basis, directions[:, :count]], 1)


@torch.no_grad()
def input_moments(run: Learner, task: Task) -> Tensors:
    """For each layer with matrices, Σ x xᵀ over the task's tokens, in float64 on the CPU."""
    net, sums = run.net(task.index), dict[str, Tensor]()

    def add(layer: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].to(batch.x)
        x = x[batch.x[:, : x.shape[1]] != PADDING] if net.module.integers else x.flatten(0, -2)
        sums[layer] = sums.get(layer, 0) + (x.double().T @ x.double())

    with ExitStack() as hooks:
        for layer in adapted(net.params):
            hooks.enter_context(
                net.module.get_submodule(layer).register_forward_pre_hook(partial(add, layer))
            )
        for batch in run.batches():
            net(batch.x)
    return {layer: moment.cpu() for layer, moment in sums.items()}
