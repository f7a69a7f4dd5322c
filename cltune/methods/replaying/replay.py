"""Methods that rehearse examples from a reservoir. Replay starts with the second task.

New and replayed examples share one forward pass, and so their batch-norm statistics. Each term is
the mean over its own examples.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.data.augment import rand_augment
from cltune.errors import OptionError
from cltune.methods.base import Learner, Method, Phase, Replay, State, Task, Terms
from cltune.methods.batch import Batch
from cltune.models.network import Net, Tensors
from cltune.options import Bounds, Count, Late, Size


@dataclass(frozen=True)
class ER(Method):
    """Experience replay: cross-entropy on the incoming batch and on a batch from memory."""

    buffer: Size = 2000
    replay_size: Count | None = None
    memory: Late[Literal["reservoir", "class-balanced"]] = field(default="reservoir", kw_only=True)
    updates: Late[Count] = field(default=1, kw_only=True)

    @property
    def updates_per_batch(self) -> int:
        return self.updates

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "replay": 1.0} if task else {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield self._phase(task, self.replay_size, "replay")

    def rescheduled(self, lambdas: dict[str, float], task: int) -> dict[str, float]:
        return lambdas if self.buffer else {k: v for k, v in lambdas.items() if k not in ("replay", "logits")}

    def _phase(self, task: Task, size: int | None, *parts: str, **options: bool) -> Phase:
        """A phase that draws no part which no term needs, so that λ = 0 gives exactly the simpler method."""
        off = self.terms(task.index).keys() - task.terms if set(task.terms) <= {"new", *parts} else set()
        draws = tuple((part, size) for part in parts if part not in off)
        replay = Replay(self.buffer, draws, balanced=self.memory == "class-balanced", **options)
        return Phase(repeats=self.updates_per_batch, replay=replay)


@dataclass(frozen=True)
class MIR(ER):
    """Maximally interfered retrieval: replays the candidates that a step on the new batch would harm most."""

    replay_size: Count = 10
    candidates: Count = 50

    def __post_init__(self) -> None:
        if self.replay_size > self.candidates:
            raise OptionError("method.replay_size", f"cannot exceed method.candidates, {self.candidates}.")

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield self._phase(task, self.candidates, "replay", earlier_tasks=True)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        if "replay" in batch.parts:
            rise = self.interference(net, batch.part("new"), batch.part("replay"), state.lr)
            batch = batch.narrowed("replay", rise.topk(min(self.replay_size, len(rise))).indices)
        return batch.cross_entropy(net(batch.x))

    def interference(self, net: Net, new: Batch, candidates: Batch, lr: Tensor) -> Tensor:
        def losses(params: Tensors, examples: Batch) -> Tensor:
            return examples.losses(net.probe(params)(examples.x))

        now = {name: value.detach() for name, value in net.params.items()}
        gradient = torch.func.grad(lambda params: losses(params, new).mean())(now)
        virtual = {name: torch.addcmul(value, gradient[name], lr, value=-1) for name, value in now.items()}
        return losses(virtual, candidates) - losses(now, candidates)


@dataclass(frozen=True)
class RAR(ER):
    """Repeated augmented rehearsal: several updates for each batch, with RandAugment on both parts."""

    repeats: Count = 10
    magnitude: Annotated[int, Bounds(ge=0, le=30)] = 14

    needs_images = True

    @property
    def updates_per_batch(self) -> int:
        return self.repeats

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        phase = self._phase(task, self.replay_size, "replay")
        yield replace(phase, transform=_RandAugment(self.magnitude))

    def ignored(self) -> dict[str, str]:
        return {"updates": "RAR's number of updates is method.repeats."}


@dataclass(frozen=True)
class _RandAugment:
    """A value and not a closure, so that the phases of two runs compare equal."""

    magnitude: int

    def __call__(self, x: Tensor, draws: Tensor) -> Tensor:
        return rand_augment(x, draws, self.magnitude)


@dataclass(frozen=True)
class DER(ER):
    """Dark experience replay: matches the logits that examples had when they entered the memory."""

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "logits": 0.3} if task else {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        parts = ["logits", "replay"] if "replay" in self.terms(task.index) else ["logits"]
        yield self._phase(task, self.replay_size, *parts, logits=True)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        logits = net(batch.x)
        terms, parts = batch.cross_entropy(logits), batch.split(logits)
        batch.remember(parts["new"])
        if "logits" in parts:
            terms["logits"] = F.mse_loss(parts["logits"], batch.recalled["logits"])
        return terms


@dataclass(frozen=True)
class DERPlusPlus(DER):
    """DER++: DER, and cross-entropy on a second, independent batch from memory."""

    def terms(self, task: int) -> dict[str, float]:
        return super().terms(task) | ({"replay": 0.5} if task else {})
