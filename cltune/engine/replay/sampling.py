"""Every random choice of a phase: shuffles, replay, augmentation and dropout keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from torch import Tensor

from cltune.data.augment import DRAWS, VIEW_DRAWS, flip_crop
from cltune.data.resident import ResidentTasks
from cltune.engine.replay.memory import MemoryTimeline, Reservoir, balanced_slots, reservoir_slots
from cltune.errors import OptionError
from cltune.methods.base import Phase, Replay, Task
from cltune.models.dropout import KEY_RANGE
from cltune.models.network import Tensors
from cltune.spec import Train
from cltune.support.randomness import shuffled, stream


@dataclass(frozen=True)
class Timetable:
    """The shape of a phase, which all runs of a stack have in common.

    sizes: the batches of a whole epoch. batches: in all epochs. replay: examples drawn, by part.
    """

    sizes: tuple[int, ...]
    batches: int
    repeats: int
    replay: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, examples: int, held: int, train: Train, phase: Phase, task: Task) -> "Timetable":
        whole, rest = divmod(examples, train.batch_size)
        sizes = [train.batch_size] * whole + ([rest] if rest else [])
        if rest == 1 and whole:  # batch norm cannot train on one example
            sizes[-2:] = [train.batch_size + 1]
        batches = (phase.epochs or 0) * len(sizes) or train.steps or train.epochs * len(sizes)
        parts = phase.replay.draws if phase.replay and held else ()
        due = [(part, size) for part, size in parts if task.index or part in task.terms]
        replay = tuple((part, min(size or train.batch_size, held)) for part, size in due)
        return cls(tuple(sizes), batches, phase.repeats, replay)

    @property
    def updates(self) -> int:
        return self.batches * self.repeats

    def updates_of_size(self, size: int) -> int:
        epochs, rest = divmod(self.batches, len(self.sizes))
        return (epochs * self.sizes.count(size) + self.sizes[:rest].count(size)) * self.repeats

    def epoch_at(self, update: int) -> float:
        return update // self.repeats / len(self.sizes)


@dataclass(frozen=True)
class Chunk:
    """Consecutive updates with `size` new examples each. Every tensor is (updates, ...)."""

    size: int
    tensors: Tensors


@dataclass
class Feed:
    """The input of one phase for one seed and order. `memory` moves on as the chunks are taken.

    name: (seed, task, phase), which with a purpose and an epoch names each random stream.
    rows: the examples to train on. noise: uniform numbers for each update, by who asked for them.
    """

    data: ResidentTasks
    rows: np.ndarray
    name: tuple[int, int, int]
    task: Task
    phase: Phase
    timetable: Timetable
    memory: Reservoir
    dropout: bool
    noise: dict[str, int]

    def chunks(self, rows_at_once: int) -> Iterator[Chunk]:
        table = self.timetable
        for epoch, done in enumerate(range(0, table.batches, len(table.sizes))):
            yield from self._epoch(epoch, np.array(table.sizes[: table.batches - done]), rows_at_once)

    def _epoch(self, epoch: int, sizes: np.ndarray, rows_at_once: int) -> Iterator[Chunk]:
        rows = self.rows[shuffled(len(self.rows), *self.name, "shuffle", epoch)][: sizes.sum()]
        repeats = self.timetable.repeats
        batch = np.repeat(np.arange(len(sizes)), repeats)
        written, slots, replayed = self._replay(epoch, rows, sizes, batch)
        per_update = {
            name: self._stream(name, epoch).random((len(batch), n)) for name, n in self.noise.items()
        }
        if self.dropout:
            per_update["key"] = (self._stream("dropout", epoch).random(len(batch)) * KEY_RANGE).astype(
                np.int64
            )
        parts = dict(self.timetable.replay)
        augmenting = self.data.sequence.split.augment or (self.phase.transform and not self.phase.views)
        viewer = self._stream("views", epoch) if self.phase.views else None
        augmenters = {part: self._stream(f"augment {part}", epoch) for part in ("new", *parts) if augmenting}
        starts = np.cumsum(sizes) - sizes
        first = 0
        for size, alike in groupby(sizes[batch].tolist()):
            end = first + len(list(alike))
            stride = max(1, rows_at_once // (size + sum(parts.values())) // (1 + self.phase.views))
            for start in range(first, end, stride):
                updates = np.arange(start, min(start + stride, end))
                positions = starts[batch[updates], None] + np.arange(size)
                counts = {"new": size} | parts
                uniform = [
                    rng.random((len(updates), counts[part], DRAWS), np.float32)
                    for part, rng in augmenters.items()
                ]
                chosen = np.hstack([rows[positions], replayed[updates]])
                tensors = self._examples(chosen, uniform)
                if viewer:
                    tensors["views"] = self._views(chosen, viewer)
                if self.phase.replay and self.phase.replay.logits:
                    last_repeat = (updates % repeats == repeats - 1)[:, None]
                    tensors["write"] = self.data.upload(np.where(last_repeat, written[positions] + 1, 0))
                    tensors["read"] = self.data.upload(slots[updates] + 1)
                for name, values in per_update.items():
                    tensor = self.data.upload(values[updates])
                    tensors[name] = tensor.to(self.data.dtype) if tensor.is_floating_point() else tensor
                yield Chunk(size, tensors)
            first = end

    def _replay(
        self, epoch: int, rows: np.ndarray, sizes: np.ndarray, batch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slot that each row is written to, and the slots and rows that each update replays."""
        written, slots = np.full(len(rows), -1), np.zeros((len(batch), 0), np.int64)
        if not (replay := self.phase.replay):
            return written, slots, slots
        # Each example is offered once, in the last whole epoch, when its logits are at their best.
        last_whole = max(0, self.timetable.batches // len(self.timetable.sizes) - 1)
        offering = replay.insert and epoch == last_whole and self.memory.tasks <= self.task.index
        offered = rows if offering else rows[:0]
        batch_of = np.repeat(np.arange(len(sizes)), sizes)[: len(offered)]
        timeline = MemoryTimeline(self.memory, len(sizes), offered, batch_of, self._slots(replay, offered))
        old_below = self.data.sequence.train.starts[self.task.index] if replay.earlier_tasks else None
        for part, size in self.timetable.replay:
            uniform = self._stream(f"draw {part}", epoch).random((len(batch), size))
            slots = np.hstack([slots, timeline.draw(batch, uniform, old_below)])
        if offering:
            written = timeline.written
            self.memory = Reservoir(timeline.final_rows(), self.memory.seen + len(rows), self.task.index + 1)
        return written, slots, timeline.rows(slots, batch[:, None])

    def _slots(self, replay: Replay, offered: np.ndarray) -> np.ndarray:
        examples, held = self.data.sequence.train, self.memory.rows
        if len(held) > replay.capacity and replay.logits:
            raise OptionError(
                "method.name", f"the memory holds {len(held)} examples, more than its capacity."
            )
        if not len(offered):
            return offered
        if not replay.balanced:
            return reservoir_slots(
                self.memory, replay.capacity, stream(*self.name, "reservoir").random(len(offered))
            )
        rows = np.concatenate([held, offered])
        keys = stream(self.name[0], "memory keys").random(len(examples.index))[rows]
        return balanced_slots(
            len(held), max(replay.capacity, len(held)), self.data.sequence.class_numbers(rows), keys
        )

    def _examples(self, rows: np.ndarray, uniform: list[np.ndarray]) -> Tensors:
        examples, flat, augment = self.data.sequence.train, rows.ravel(), None
        if uniform:
            uploaded = self.data.upload(np.hstack(uniform).reshape(-1, DRAWS))
            augment = partial(self._augment, uploaded, not self.phase.views)
        tensors = {"x": self.data.inputs(examples, flat, augment)}
        if (
            masks := self.data.masks(examples, flat, self.task.outputs, self.task.scenario == "task")
        ) is not None:
            tensors["mask"] = masks
        # Labels, rows and tasks travel as one tensor, since each tensor costs a copy at every update.
        both = self.data.upload(np.stack([examples.label[rows], rows, examples.task[rows]], axis=1))
        return {name: value.unflatten(0, rows.shape) for name, value in tensors.items()} | {"numbers": both}

    def _views(self, rows: np.ndarray, generator: np.random.Generator) -> Tensor:
        copies = np.repeat(rows[:, None], self.phase.views, axis=1)
        uniform = self.data.upload(generator.random((copies.size, VIEW_DRAWS), np.float32))
        x = self.data.inputs(self.data.sequence.train, copies.ravel(), partial(self._augment, uniform, True))
        return x.unflatten(0, copies.shape)

    def _augment(self, uniform: Tensor, transformed: bool, x: Tensor) -> Tensor:
        if self.data.sequence.split.augment:
            x = flip_crop(x, uniform)
        return self.phase.transform(x, uniform) if self.phase.transform and transformed else x

    def _stream(self, purpose: str, epoch: int) -> np.random.Generator:
        return stream(*self.name, purpose, epoch)
