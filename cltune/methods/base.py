"""What a method is. It describes one run, and knows nothing of λ, optimisers, devices or stacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from cltune.methods.batch import Batch
from cltune.methods.pending import Pending
from cltune.models.network import Net, Network, Tensors

Terms = dict[str, Tensor]
GRID_FACTORS = (1 / 16, 1 / 4, 1, 4, 16)


@dataclass(frozen=True)
class Task:
    """A task. index: from 0. terms: those to compute, without any whose λ is 0. heads: of tasks 0..index.

    scenario: the one that it trains in, which is "task" where the task is inferred at test time.
    growing: train.head is "growing", so the outputs of later tasks are left out of training.
    """

    index: int
    last: bool
    scenario: str
    terms: tuple[str, ...]
    heads: tuple[tuple[int, int], ...]
    growing: bool = False

    @property
    def outputs(self) -> slice:
        """The outputs that this task's cross-entropy covers."""
        if self.scenario == "task":
            return slice(*self.heads[-1])
        return slice(0, self.heads[-1][1]) if self.growing else slice(None)

    @property
    def old_outputs(self) -> list[slice]:
        """The outputs that earlier tasks trained, one slice for each separate softmax."""
        if self.scenario == "task":
            return [slice(*head) for head in self.heads[:-1]]
        return [slice(0, stop) for _, stop in self.heads[-2:-1]]


@dataclass
class State:
    """All that a run knows. Its params, buffers, kept and running pass from task to task.

    params: what the optimiser trains. buffers: batch-norm statistics and the like.
    kept: the method's own tensors, in dictionaries nested at will. Constant during a phase.
    running: like `kept`, but for what `Method.after_step` changes.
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
    running: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Update:
    """The update just made. Its vectors are laid out like `flat(state.params)`.

    gradient: what the optimiser was given. change: of the parameters. losses: the terms, unweighted.
    gradients: with `Method.needs_gradients`, each term's own, unweighted.
    """

    batch: Batch
    losses: Terms
    gradient: Tensor
    change: Tensor
    gradients: Tensors = field(default_factory=dict)


def flat(tensors: Tensors) -> Tensor:
    return torch.cat([value.flatten() for value in tensors.values()])


@dataclass(frozen=True)
class Replay:
    """A memory of `capacity` examples.

    draws: the name and size of each part that joins every batch from the second task on. None means the
        batch size. Any terms may use a part, and it is drawn whatever their λ.
    logits: keep what `Batch.remember` is given. earlier_tasks: draw no example of the current task.
    insert: offer it each incoming batch. If not, it holds what `Learner.set_memory` was given.
    balanced: keep the classes level, where a plain reservoir keeps a uniform sample of the stream.
    early: offer each example in the first epoch. Otherwise it is in the last, when its logits are best.
    """

    capacity: int
    draws: tuple[tuple[str, int | None], ...] = (("replay", None),)
    logits: bool = False
    earlier_tasks: bool = False
    insert: bool = True
    balanced: bool = False
    early: bool = False


@dataclass(frozen=True)
class Phase:
    """A stretch of training with a fresh optimiser. Two phases are equal if they can share a stack.

    epochs, lr: replace those of [train]; this rate has no schedule.
    repeats: updates for each incoming batch, each with new replayed examples and augmentation.
    transform: a further augmentation, (images in [0, 1], uniform numbers) -> images.
    all_tasks: train on every task so far.
    lookahead: compute `Method.penalty` where the other terms' update alone would lead.
    trainable: by parameter, True where it may change. Parameters left out are free.
    auxiliary: further tensors, trained in place by their own Adam at `auxiliary_lr`.
    rows: train on these examples, in place of the task's.
    views: this many copies of each batch, each augmented by itself, in `Batch.views`. They get `transform`,
        and `Batch.x` then does not.
    noise: this many uniform numbers for each update, in `Batch.noise`.
    no_short_batch: an epoch's last examples join the batch before them, if they are fewer than half of one.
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
    rows: Tensor | None = field(default=None, compare=False)
    views: int = 0
    noise: int = 0
    no_short_batch: bool = False
    # For built-in methods: work that the phase begins with.
    _pending: Pending | None = field(default=None, compare=False)


class Learner(Protocol):
    """One run, as `Method.learn` sees it between phases."""

    state: State

    def net(self, task: int) -> Net:
        """The network for a task, in evaluation mode."""

    def batches(
        self, limit: int | None = None, size: int | None = None, rows: Tensor | None = None
    ) -> Iterator[Batch]:
        """A random `limit` of the current task's training examples, or of `rows` the first. Not augmented."""

    def memory_rows(self) -> Tensor:
        """The examples in the memory, as `Batch.rows` names them."""

    def set_memory(self, rows: Tensor) -> None:
        """Replaces the memory's examples."""

    def balanced(self, rows: Tensor, capacity: int) -> Tensor:
        """At most `capacity` of `rows`: the first ones of each class, in numbers as equal as can be."""

    def place(self, tensor: Tensor) -> Tensor:
        """The tensor on the run's device and in its precision. Sample on the CPU, so all devices agree."""

    def reinitialize(self) -> None:
        """Forgets everything: the network gets its initial weights back."""

    def note(self, name: str, value: Any) -> None:
        """Stores a JSON value with this task's results."""


@dataclass(frozen=True)
class Method:
    """A method. Subclass it as a frozen dataclass, whose fields are the keys of [method].

    `loss`, `penalty`, `weights`, `combine` and `after_step` may be mapped over several runs. They must not
    call `.item()`, branch on a tensor's value, index with booleans or draw random numbers. `learn` may
    do anything.
    """

    needs_task_identity: ClassVar[bool] = False
    # With `needs_task_identity`: it also runs in the class scenario, where it trains as if told the task,
    # and the network with the least entropy on its own head answers.
    infers_task: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False
    # Every label of a task must lie in that task's own head, which blurry boundaries break.
    needs_disjoint_tasks: ClassVar[bool] = False
    # `after_step` reads `Update.gradients`, which costs a backward pass for each term.
    needs_gradients: ClassVar[bool] = False
    # Why `train.ema` or `train.eval_every` is refused, if it is.
    no_ema: ClassVar[str | None] = None
    no_eval_every: ClassVar[str | None] = None
    # The head is not among what it trains, so `train.head_lr` does nothing.
    no_head_lr: ClassVar[bool] = False
    # Its runs are too large to hold many at once.
    runs_alone: ClassVar[bool] = False
    # It learns little or diverges under SGD, so its default optimiser is Adam.
    needs_adam: ClassVar[bool] = False

    @property
    def updates_per_batch(self) -> int:
        """For each incoming batch. It is 0 for a method that trains nothing by gradient."""
        return 1

    def defaults_for(self, optimizer: str, lr: float, fan_in: int) -> dict[str, Any]:
        """Other defaults for its options, where the usual ones do not suit this training.

        fan_in: the largest of any layer, or 0 in a network with batch norm.
        """
        return {}

    def examples_in_a_pass(self, examples: int) -> int:
        """Of so many in all tasks, how many its last network is trained on. That sets the default epochs."""
        return examples

    def terms(self, task: int) -> dict[str, float]:
        """The loss terms of a task, counted from 0, with their default λ."""
        return {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        """Prepares, yields each phase for the trainer to run, and tidies up."""
        yield Phase()

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        """Each term as an unweighted scalar. By default, parts that have no term count with "new"."""
        own = batch.split(batch.losses(net(batch.x)))
        # The index is read only if need be, as a step that reads it is recorded anew in every task.
        unweighted = [part for part in batch.parts if part != "new" and part not in state.task.terms]
        if spare := [own.pop(part) for part in unweighted if part not in self.terms(state.task.index)]:
            own["new"] = torch.cat([own["new"], *spare])
        return {part: losses.mean() for part, losses in own.items()}

    def penalty(self, state: State) -> Terms:
        """Further terms that need no data."""
        return {}

    def references(self, task: int) -> tuple[str, ...]:
        """Further losses that `loss` returns. They have no λ, and only `combine` sees their gradients."""
        return ()

    def combine(self, gradients: dict[str, Tensor], state: State) -> Tensor:
        """The vector to descend, from each term's gradient times its weight, and each reference's."""
        return torch.stack([gradients[term] for term in state.task.terms]).sum(0)

    def after_step(self, update: Update, state: State) -> dict[str, Any]:
        """New values for entries of `state.running`. `state` has the parameters after the update."""
        return {}

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        """A finite score for each output. The largest among the possible classes is the prediction."""
        return net(x)

    def choose_task(self, net: Net, x: Tensor, state: State) -> Tensor | None:
        """With `infers_task`: each example's task, or None to leave that to the entropy. net: any task's."""
        return None

    def extend_network(self, network: Network) -> None:
        """Adds, wraps or freezes modules, once, before the first task. `Net.call` runs them."""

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
