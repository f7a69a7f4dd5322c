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

_BATCHES_AHEAD = 512


@dataclass(frozen=True)
class Timetable:
    """The shape of a phase. The runs of a stack differ at most in the size of an epoch's last batch.

    sizes: the batches of a whole epoch. batches: in all epochs. replay: examples drawn, by part.
    padded_to: the size to which that last batch is filled up, with examples that do not count.
    """

    sizes: tuple[int, ...]
    batches: int
    repeats: int
    replay: tuple[tuple[str, int], ...]
    padded_to: int | None = None

    @classmethod
    def of(cls, examples: int, held: int, train: Train, phase: Phase, task: Task) -> "Timetable":
        whole, rest = divmod(examples, train.batch_size)
        sizes = [train.batch_size] * whole + ([rest] if rest else [])
        # Batch norm cannot train on one example.
        if whole and (rest == 1 or (phase.no_short_batch and 0 < rest < train.batch_size / 2)):
            sizes[-2:] = [train.batch_size + rest]
        batches = (phase.epochs or 0) * len(sizes) or train.steps or train.epochs * len(sizes)
        parts = phase.replay.draws if phase.replay and held else ()
        due = [(part, size) for part, size in parts if task.index or part in task.terms]
        replay = tuple((part, min(size or train.batch_size, held)) for part, size in due)
        return cls(tuple(sizes), batches, phase.repeats, replay)

    @property
    def updates(self) -> int:
        return self.batches * self.repeats

    @property
    def widths(self) -> tuple[int, ...]:
        """The sizes, with any padding."""
        return (*self.sizes[:-1], self.padded_to or self.sizes[-1])

    def updates_of_size(self, size: int) -> int:
        epochs, rest = divmod(self.batches, len(self.sizes))
        return (epochs * self.widths.count(size) + self.widths[:rest].count(size)) * self.repeats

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
        whole, rest = divmod(table.batches, len(table.sizes))
        # Short epochs are worked out together, unless there are too many numbers to draw ahead, or a draw
        # depends on when in its own epoch a slot is overwritten.
        apart = self._augments or self.phase.views or (self.phase.replay and self.phase.replay.earlier_tasks)
        together = 1 if apart else max(1, _BATCHES_AHEAD // len(table.sizes))
        for start in range(0, whole, together):
            yield from self._chunks(
                range(start, min(start + together, whole)), len(table.sizes), rows_at_once
            )
        if rest:
            yield from self._chunks(range(whole, whole + 1), rest, rows_at_once)

    @property
    def _augments(self) -> bool:
        return bool(self.data.sequence.split.augment or (self.phase.transform and not self.phase.views))

    def _chunks(self, epochs: range, batches: int, rows_at_once: int) -> Iterator[Chunk]:
        """Those of some epochs, of `batches` batches each."""
        table, repeats, parts = self.timetable, self.timetable.repeats, dict(self.timetable.replay)
        sizes, widths = (np.tile(each[:batches], len(epochs)) for each in (table.sizes, table.widths))
        count = sum(table.sizes[:batches])
        shuffles = [shuffled(len(self.rows), *self.name, "shuffle", epoch)[:count] for epoch in epochs]
        rows, batch = self.rows[np.concatenate(shuffles)], np.repeat(np.arange(len(sizes)), repeats)
        written, slots, replayed = self._replay(epochs, rows, sizes, batch)
        per_update = {name: self._uniform(name, epochs, len(batch), n) for name, n in self.noise.items()}
        if self.dropout:
            per_update["key"] = (self._uniform("dropout", epochs, len(batch)) * KEY_RANGE).astype(np.int64)
        viewer = self._stream("views", epochs[0]) if self.phase.views else None
        augmenters = {p: self._stream(f"augment {p}", epochs[0]) for p in ("new", *parts) if self._augments}
        starts, first = np.cumsum(sizes) - sizes, 0
        for width, alike in groupby(widths[batch].tolist()):
            end, columns = first + len(list(alike)), np.arange(width)
            stride = max(1, rows_at_once // (width + sum(parts.values())) // (1 + self.phase.views))
            for start in range(first, end, stride):
                updates = np.arange(start, min(start + stride, end))
                real = sizes[batch[updates], None]
                within = np.minimum(columns, real - 1)  # padding repeats the last example
                positions = starts[batch[updates], None] + within
                uniform = [
                    rng.random((len(updates), parts[part], DRAWS), np.float32)
                    if part in parts
                    else rng.random((real.sum(), DRAWS), np.float32)[real.cumsum(0) - real + within]
                    for part, rng in augmenters.items()
                ]
                chosen = np.hstack([rows[positions], replayed[updates]])
                tensors = self._examples(chosen, uniform)
                if viewer:
                    tensors["views"] = self._views(chosen, viewer)
                further = {name: values[updates] for name, values in per_update.items()}
                if self.phase.replay and self.phase.replay.logits:
                    last_repeat = (updates % repeats == repeats - 1)[:, None]
                    further["write"] = np.where(last_repeat, written[positions] + 1, 0)
                    further["read"] = slots[updates] + 1
                if table.padded_to:
                    further["shares"] = np.ones(chosen.shape)
                    further["shares"][:, :width] = (columns < real) * (width / real)
                for name, values in further.items():
                    tensor = self.data.upload(values)
                    tensors[name] = tensor.to(self.data.dtype) if tensor.is_floating_point() else tensor
                yield Chunk(width, tensors)
            first = end

    def _replay(
        self, epochs: range, rows: np.ndarray, sizes: np.ndarray, batch: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slot that each row is written to, and the slots and rows that each update replays."""
        written, slots = np.full(len(rows), -1), np.zeros((len(batch), 0), np.int64)
        if not (replay := self.phase.replay):
            return written, slots, slots
        # Each example is offered once, in the first or the last whole epoch.
        due = 0 if replay.early else max(0, self.timetable.batches // len(self.timetable.sizes) - 1)
        offering = replay.insert and due in epochs and self.memory.tasks <= self.task.index
        each = len(rows) // len(epochs)
        place = slice((due - epochs[0]) * each, (due - epochs[0] + 1) * each) if offering else slice(0)
        offered, batch_of = rows[place], np.repeat(np.arange(len(sizes)), sizes)[place]
        timeline = MemoryTimeline(self.memory, len(sizes), offered, batch_of, self._slots(replay, offered))
        old_below = self.data.sequence.train.starts[self.task.index] if replay.earlier_tasks else None
        for part, size in self.timetable.replay:
            uniform = self._uniform(f"draw {part}", epochs, len(batch), size)
            slots = np.hstack([slots, timeline.draw(batch, uniform, old_below)])
        if offering:
            written[place] = timeline.written
            self.memory = Reservoir(
                timeline.final_rows(), self.memory.seen + len(offered), self.task.index + 1
            )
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
            x = flip_crop(x, uniform, self.data.sequence.split.flip)
        return self.phase.transform(x, uniform) if self.phase.transform and transformed else x

    def _stream(self, purpose: str, epoch: int) -> np.random.Generator:
        return stream(*self.name, purpose, epoch)

    def _uniform(self, purpose: str, epochs: range, updates: int, *shape: int) -> np.ndarray:
        """Numbers for each update, from its own epoch's stream."""
        own = updates // len(epochs)
        return np.concatenate([self._stream(purpose, epoch).random((own, *shape)) for epoch in epochs])
