"""Methods that give each task a subnetwork and never change it again.

The backbone's matrices and kernels are masked. Biases, normalisation and the head are copied for
each task.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cltune.methods.base import Learner, Method, Phase, State, Task
from cltune.models.network import HEAD, Tensors
from cltune.options import Count, Fraction, Positive


@dataclass(frozen=True)
class _Subnetworks(Method):
    needs_task_identity = True
    no_ema = "its weights are frozen when a task ends, and an average of them would go on moving."

    def training_mask(self, state: State, name: str) -> Tensor:
        raise NotImplementedError

    def weights(self, state: State, task: int) -> tuple[Tensors, Tensors]:
        params = {name: state.params[name] for name in state.shapes}
        if bank := state.kept.get(f"task {task}"):
            masked = {name: params[name] * mask for name, mask in bank["masks"].items()}
            return bank["params"] | masked, bank["buffers"]
        return params | {k: params[k] * self.training_mask(state, k) for k in _masked(state)}, state.buffers

    def free(self, state: State) -> Tensors:
        """True for the weights that no earlier task uses."""
        return state.kept.get("free") or {
            name: torch.ones_like(state.params[name], dtype=torch.bool) for name in _masked(state)
        }

    def bank(self, state: State, task: Task) -> None:
        masks = {name: self.training_mask(state, name) > 0.5 for name in _masked(state)}
        params = {name: state.params[name] for name in state.shapes if name not in masks}
        state.kept[f"task {task.index}"] = {"masks": masks, "params": params, "buffers": dict(state.buffers)}
        state.kept["free"] = {name: free & ~masks[name] for name, free in self.free(state).items()}


@dataclass(frozen=True)
class PackNet(_Subnetworks):
    """Trains the free weights, releases the smallest of them in each layer, and retrains the rest."""

    prune: Fraction = 0.8
    retrain_epochs: Count = 10
    retrain_lr: Positive = 1e-4

    def defaults_for(self, optimizer: str, lr: float, fan_in: int) -> dict[str, Any]:
        """The usual rate is Adam's, at which SGD would not undo the pruning."""
        return {"retrain_lr": lr} if optimizer == "sgd" else {}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        free = self.free(run.state)
        run.state.kept["in use"] = {name: torch.ones_like(mask) for name, mask in free.items()}
        yield Phase(trainable=free)
        in_use = {name: ~self.released(run.state.params[name], mask) for name, mask in free.items()}
        run.state.kept["in use"] = in_use
        run.state.params |= {name: run.state.params[name] * mask for name, mask in in_use.items()}
        trainable = {name: free[name] & mask for name, mask in in_use.items()}
        yield Phase(epochs=self.retrain_epochs, lr=self.retrain_lr, trainable=trainable)
        self.bank(run.state, task)

    def released(self, weight: Tensor, free: Tensor) -> Tensor:
        ranks = torch.where(free, weight.abs(), torch.inf).flatten().argsort(stable=True).argsort()
        return ranks.view(weight.shape) < round(self.prune * int(free.sum()))

    def training_mask(self, state: State, name: str) -> Tensor:
        return state.kept["in use"][name]


@dataclass(frozen=True)
class WSN(_Subnetworks):
    """Winning subnetworks: learns a score for each weight and uses the top share of each layer."""

    capacity: Fraction = 0.5

    needs_adam = True

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        if task.index == 0:
            for name in _masked(run.state):
                scores = nn.init.kaiming_uniform_(torch.empty(run.state.shapes[name]), a=5**0.5)
                run.state.params[f"score of {name}"] = run.place(scores)
        yield Phase(trainable=self.free(run.state))
        self.bank(run.state, task)

    def training_mask(self, state: State, name: str) -> Tensor:
        scores = state.params[f"score of {name}"].abs()
        fixed = scores.detach()
        dropped = min(round((1 - self.capacity) * fixed.numel()), fixed.numel() - 1)
        chosen = fixed >= fixed.flatten().kthvalue(dropped + 1).values
        return chosen + (scores - fixed)  # the mask's value with the scores' gradient


def _masked(state: State) -> list[str]:
    return [name for name, shape in state.shapes.items() if len(shape) > 1 and name not in HEAD]
