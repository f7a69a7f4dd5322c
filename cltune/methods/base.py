"""What a method is. It describes one run, and knows nothing of λ, optimisers, devices or stacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from cltune.methods.batch import Batch
from cltune.models.network import Net, Tensors

Terms = dict[str, Tensor]
GRID_FACTORS = (1 / 16, 1 / 4, 1, 4, 16)


@dataclass(frozen=True)
class Task:
    """index: from 0. terms: those to compute, without any whose λ is 0. heads: of tasks 0..index."""

    index: int
    last: bool
    scenario: str
    terms: tuple[str, ...]
    heads: tuple[tuple[int, int], ...]

    @property
    def outputs(self) -> slice:
        """The outputs that this task's cross-entropy covers."""
        return slice(*self.heads[-1]) if self.scenario == "task" else slice(None)

    @property
    def old_outputs(self) -> list[slice]:
        """The outputs that earlier tasks trained, one slice for each separate softmax."""
        if self.scenario == "task":
            return [slice(*head) for head in self.heads[:-1]]
        return [slice(0, stop) for _, stop in self.heads[-2:-1]]


@dataclass
class State:
    """All that a run knows. The three dictionaries pass from task to task.

    params: what the optimiser trains. buffers: batch-norm statistics and the like.
    kept: the method's own tensors, in dictionaries nested at will. Constant during a phase.
    shapes: of the network's parameters.
    task, lr, auxiliary: of the current or latest phase. `lr` is a scalar tensor.
    """

    params: Tensors
    buffers: Tensors
    kept: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]
    task: Task
    lr: Tensor
    auxiliary: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class Replay:
    """A reservoir of `capacity` examples.

    draws: the name and size of each part that joins every batch from the second task on. None means the
        batch size. Any terms may use a part, and it is drawn whatever their λ.
    logits: keep what `Batch.remember` is given. earlier_tasks: draw no example of the current task.
    """

    capacity: int
    draws: tuple[tuple[str, int | None], ...] = (("replay", None),)
    logits: bool = False
    earlier_tasks: bool = False


@dataclass(frozen=True)
class Phase:
    """A stretch of training with a fresh optimiser. Two phases are equal if they can share a stack.

    epochs, lr: replace those of [train]; this rate has no schedule.
    repeats: updates for each incoming batch, each with new replay draws and augmentation.
    transform: a further augmentation, (images in [0, 1], uniform draws) -> images.
    all_tasks: train on every task so far.
    lookahead: compute `Method.penalty` where the other terms' update alone would lead.
    trainable: by parameter, True where it may change. Parameters left out are free.
    auxiliary: further tensors, trained in place by their own Adam at `auxiliary_lr`.
    """

    epochs: int | None = None
    lr: float | None = None
    repeats: int = 1
    replay: Replay | None = None
    transform: Callable[[Tensor, Tensor], Tensor] | None = None
    all_tasks: bool = False
    lookahead: bool = False
    trainable: Tensors = field(default_factory=dict, compare=False)
    auxiliary: Tensors = field(default_factory=dict, compare=False)
    auxiliary_lr: float = 1e-3


class Learner(Protocol):
    """One run, as `Method.learn` sees it between phases."""

    state: State

    def net(self, task: int) -> Net:
        """The network for a task, in evaluation mode."""

    def batches(self, limit: int | None = None, size: int | None = None) -> Iterator[Batch]:
        """A random `limit` of the current task's training examples, not augmented."""

    def place(self, tensor: Tensor) -> Tensor:
        """On the run's device and in its precision. Draw on the CPU, so all devices get the same draws."""

    def reinitialize(self) -> None:
        """Forgets everything: the network gets its initial weights back."""

    def note(self, name: str, value: Any) -> None:
        """Stores a JSON value with this task's results."""


@dataclass(frozen=True)
class Method:
    """Subclass as a frozen dataclass, whose fields are the keys of [method].

    `loss`, `penalty` and `weights` may be mapped over several runs. They must not call `.item()`,
    branch on a tensor's value, index with booleans or draw random numbers. `learn` may do anything.
    """

    needs_task_identity: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False
    # Why `train.ema` is refused, if it is.
    no_ema: ClassVar[str | None] = None

    def terms(self, task: int) -> dict[str, float]:
        """The loss terms of a task, counted from 0, with their default λ."""
        return {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        """Prepares, yields each phase for the trainer to run, and tidies up."""
        yield Phase()

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        """Each term as an unweighted scalar. By default, parts that have no term count with "new"."""
        declared = self.terms(state.task.index)
        own = batch.split(batch.losses(net(batch.x)))
        if spare := [own.pop(part) for part in batch.parts if part != "new" and part not in declared]:
            own["new"] = torch.cat([own["new"], *spare])
        return {part: losses.mean() for part, losses in own.items()}

    def penalty(self, state: State) -> Terms:
        """Further terms that need no data."""
        return {}

    def weights(self, state: State, task: int) -> tuple[Tensors, Tensors]:
        """The network's parameters and buffers for a task, in training and in evaluation."""
        return state.params, state.buffers

    def rescheduled(self, lambdas: dict[str, float], task: int) -> dict[str, float]:
        """The λ to use in a task, given the study's."""
        return lambdas

    def grid(self, term: str, default: float) -> tuple[float, ...]:
        """The λ values to search where the study gives none."""
        return tuple(default * factor for factor in GRID_FACTORS)

    def ignored(self) -> dict[str, str]:
        """Options that have no effect given the others, with the reason. Setting one is refused."""
        return {}
