"""Every random choice of a phase: shuffles, replay, augmentation and dropout keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from torch import Tensor

from cltune.data.augment import DRAWS, flip_crop
from cltune.data.resident import ResidentTasks
from cltune.engine.memory import MemoryTimeline, Reservoir
from cltune.methods.base import Phase, Task
from cltune.models.dropout import KEY_RANGE
from cltune.models.network import Tensors
from cltune.randomness import shuffled, stream
from cltune.spec import Train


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
        sizes = [train.batch_size] * whole + [rest] * (rest > 0)
        if rest == 1 and whole:  # batch norm cannot train on one example
            sizes[-2:] = [train.batch_size + 1]
        batches = (phase.epochs or 0) * len(sizes) or train.steps or train.epochs * len(sizes)
        draws = phase.replay.draws if phase.replay and held else ()
        due = [(part, size) for part, size in draws if task.index or part in task.terms]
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


def phase_rows(data: ResidentTasks, phase: Phase, task: Task) -> np.ndarray:
    return data.sequence.train.rows(0 if phase.all_tasks else task.index, task.index)


@dataclass
class Feed:
    """The input of one phase for one seed and order. `memory` moves on as the chunks are taken.

    name: (seed, task, phase), which with a purpose and an epoch names each random stream.
    """

    data: ResidentTasks
    name: tuple[int, int, int]
    task: Task
    phase: Phase
    timetable: Timetable
    memory: Reservoir
    dropout: bool

    def chunks(self, rows_at_once: int) -> Iterator[Chunk]:
        table = self.timetable
        for epoch, done in enumerate(range(0, table.batches, len(table.sizes))):
            yield from self._epoch(epoch, np.array(table.sizes[: table.batches - done]), rows_at_once)

    def _epoch(self, epoch: int, sizes: np.ndarray, rows_at_once: int) -> Iterator[Chunk]:
        rows = phase_rows(self.data, self.phase, self.task)
        rows = rows[shuffled(len(rows), *self.name, "shuffle", epoch)][: sizes.sum()]
        repeats = self.timetable.repeats
        batch = np.repeat(np.arange(len(sizes)), repeats)
        written, slots, replayed = self._replay(epoch, rows, sizes, batch)
        keys = (
            (self._stream("dropout", epoch).random(len(batch)) * KEY_RANGE).astype(np.int64)
            if self.dropout
            else None
        )
        parts = dict(self.timetable.replay)
        augmenting = self.data.sequence.split.augment or self.phase.transform
        augmenters = {part: self._stream(f"augment {part}", epoch) for part in ("new", *parts) if augmenting}
        starts = np.cumsum(sizes) - sizes
        first = 0
        for size, alike in groupby(sizes[batch].tolist()):
            end = first + len(list(alike))
            stride = max(1, rows_at_once // (size + sum(parts.values())))
            for start in range(first, end, stride):
                updates = np.arange(start, min(start + stride, end))
                positions = starts[batch[updates], None] + np.arange(size)
                counts = {"new": size} | parts
                draws = [
                    rng.random((len(updates), counts[part], DRAWS), np.float32)
                    for part, rng in augmenters.items()
                ]
                tensors = self._examples(np.hstack([rows[positions], replayed[updates]]), draws)
                if self.phase.replay and self.phase.replay.logits:
                    last_repeat = (updates % repeats == repeats - 1)[:, None]
                    tensors["write"] = self.data.upload(np.where(last_repeat, written[positions] + 1, 0))
                    tensors["read"] = self.data.upload(slots[updates] + 1)
                if keys is not None:
                    tensors["key"] = self.data.upload(keys[updates])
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
        offering = epoch == last_whole and self.memory.tasks <= self.task.index
        offered = rows if offering else rows[:0]
        batch_of = np.repeat(np.arange(len(sizes)), sizes)[: len(offered)]
        uniform = stream(*self.name, "reservoir").random(len(offered)) if offering else np.zeros(0)
        timeline = MemoryTimeline(self.memory, replay.capacity, len(sizes), offered, batch_of, uniform)
        old_below = self.data.sequence.train.starts[self.task.index] if replay.earlier_tasks else None
        for part, size in self.timetable.replay:
            uniform = self._stream(f"draw {part}", epoch).random((len(batch), size))
            slots = np.hstack([slots, timeline.draw(batch, uniform, old_below)])
        if offering:
            written = timeline.written
            self.memory = Reservoir(timeline.final_rows(), self.memory.seen + len(rows), self.task.index + 1)
        return written, slots, timeline.rows(slots, batch[:, None])

    def _examples(self, rows: np.ndarray, draws: list[np.ndarray]) -> Tensors:
        examples, flat = self.data.sequence.train, rows.ravel()
        augment = (
            partial(self._augment, self.data.upload(np.hstack(draws).reshape(-1, DRAWS))) if draws else None
        )
        tensors = {
            "x": self.data.inputs(examples, flat, augment),
            "y": self.data.upload(examples.label[flat]),
        }
        if (masks := self.data.masks(examples, flat)) is not None:
            tensors["mask"] = masks
        return {name: value.unflatten(0, rows.shape) for name, value in tensors.items()}

    def _augment(self, draws: Tensor, x: Tensor) -> Tensor:
        if self.data.sequence.split.augment:
            x = flip_crop(x, draws)
        return self.phase.transform(x, draws) if self.phase.transform else x

    def _stream(self, purpose: str, epoch: int) -> np.random.Generator:
        return stream(*self.name, purpose, epoch)
