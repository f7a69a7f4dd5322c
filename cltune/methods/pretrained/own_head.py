"""The methods for pretrained networks train only a task's own outputs, whatever the scenario."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.methods import HEAD, Batch, State


def own_loss(logits: Tensor, batch: Batch, state: State) -> Tensor:
    start, stop = state.task.heads[-1]
    return F.cross_entropy(logits[:, start:stop], batch.y - start)


def own_rows(state: State) -> dict[str, Tensor]:
    """For `Phase.trainable`, so that weight decay cannot erase the other tasks' outputs."""
    return {name: only_rows(state.params[name], slice(*state.task.heads[-1])) for name in HEAD}


def only_rows(value: Tensor, rows: slice) -> Tensor:
    mask = torch.zeros_like(value, dtype=torch.bool)
    mask[rows] = True
    return mask
