"""LoRA with new matrices for each task, on which O-LoRA, InfLoRA, SD-LoRA and EWC-LoRA build."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cltune.errors import OptionError
from cltune.methods import Batch, Learner, Method, Net, Network, Phase, State, Task, Terms
from cltune.methods.pretrained.own_head import own_loss, own_rows
from cltune.models.lora import DOWN, UP, adapted
from cltune.models.network import Tensors


@dataclass(frozen=True)
class PlainLoRA(Method):
    """Trains new LoRA matrices and the task's own outputs, on top of the frozen updates of earlier tasks.

    Σ BA is one product of the matrices set side by side, so merging leaves the shared weights untouched.
    """

    needs_disjoint_tasks = runs_alone = True
    no_ema = "each task has new matrices, whose average with the last task's means nothing."

    def extend_network(self, network: Network) -> None:
        if not adapted(dict(network.named_parameters())):
            raise OptionError(
                "model.lora", "this method needs a timm or transformers model with a rank here."
            )

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        if task.index:
            self.merge(run)
        yield Phase(trainable=own_rows(run.state))

    def merge(self, run: Learner) -> None:
        """Freezes the last task's matrices, and starts new ones as peft does."""
        state = run.state
        old = state.kept.setdefault("old", {})
        for layer in adapted(state.params):
            down, up = state.params[layer + DOWN], state.params[layer + UP]
            old |= side_by_side(old, layer, down, self.frozen_up(down, up))
            state.params[layer + DOWN] = run.place(
                nn.init.kaiming_uniform_(torch.empty(down.shape), math.sqrt(5))
            )
            state.params[layer + UP] = torch.zeros_like(up)

    def frozen_up(self, down: Tensor, up: Tensor) -> Tensor:
        return up

    def weights(self, state: State, task: int) -> tuple[Tensors, Tensors]:
        params, old = dict(state.params), state.kept.get("old", {})
        for layer in adapted(old):
            params |= side_by_side(old, layer, params[layer + DOWN], params[layer + UP])
        return params, state.buffers

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        return {"new": own_loss(net(batch.x), batch, state)}


def side_by_side(old: Tensors, layer: str, down: Tensor, up: Tensor) -> Tensors:
    """A layer's matrices, whose product is that of the old ones plus `up @ down`."""
    if layer + DOWN in old:
        down, up = torch.cat([old[layer + DOWN], down]), torch.cat([old[layer + UP], up], 1)
    return {layer + DOWN: down, layer + UP: up}
