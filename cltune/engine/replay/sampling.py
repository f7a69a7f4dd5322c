"""Every random choice of a phase: shuffles, replay, augmentation and dropout keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from cltune.data.augment import DRAWS, VIEW_DRAWS
from cltune.data.tasks import TaskSequence
from cltune.engine.replay.memory import MemoryTimeline, Reservoir, balanced_slots, reservoir_slots
from cltune.errors import OptionError
from cltune.methods.base import Phase, Replay, Task
from cltune.models.dropout import KEY_RANGE
from cltune.spec import Train
from cltune.support.randomness import shuffled, stream

_BATCHES_AHEAD, _ROWS_AHEAD = 512, 2**13


@dataclass(frozen=True)
class Timetable:
    """The shape of a phase.

    sizes: the batches of a whole epoch. batches: in all epochs. replay: examples drawn, by part.
    padded_to: the size to which every batch is filled up, with examples that do not count.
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
        return (self.padded_to,) * len(self.sizes) if self.padded_to else self.sizes

    def updates_of_size(self, size: int) -> int:
        epochs, rest = divmod(self.batches, len(self.sizes))
        return (epochs * self.widths.count(size) + self.widths[:rest].count(size)) * self.repeats

    def epoch_at(self, update: int) -> float:
        return update // self.repeats / len(self.sizes)


@dataclass(frozen=True)
class Plan:
    """Consecutive updates with `size` new examples each. Every array is (updates, ...).

    "index" has the examples' places in the benchmark, and "augment" and "views" their uniform numbers.
    """

    size: int
    arrays: dict[str, np.ndarray]


@dataclass
class Feed:
    """Plans the input of one phase for one seed and order. `memory` moves on as the plans are taken.

    name: (seed, task, phase), which with a purpose and an epoch names each random stream.
    rows: the examples to train on. noise: uniform numbers for each update, by who asked for them.
    """

    sequence: TaskSequence
    rows: np.ndarray
    name: tuple[int, int, int]
    task: Task
    phase: Phase
    timetable: Timetable
    memory: Reservoir
    dropout: bool
    noise: dict[str, int]

    def plans(self) -> Iterator[Plan]:
        table = self.timetable
        whole, rest = divmod(table.batches, len(table.sizes))
        # Short epochs are worked out together, unless there are too many numbers to draw ahead, or a draw
        # depends on when in its own epoch a slot is overwritten.
        apart = self._augments or self.phase.views or (self.phase.replay and self.phase.replay.earlier_tasks)
        together = 1 if apart else max(1, _BATCHES_AHEAD // len(table.sizes))
        for start in range(0, whole, together):
            yield from self._plans(range(start, min(start + together, whole)), len(table.sizes))
        if rest:
            yield from self._plans(range(whole, whole + 1), rest)

    @property
    def _augments(self) -> bool:
        return bool(self.sequence.split.augment or (self.phase.transform and not self.phase.views))

    def _plans(self, epochs: range, batches: int) -> Iterator[Plan]:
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
            stride = max(1, _ROWS_AHEAD // (width + sum(parts.values())) // (1 + self.phase.views))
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
                examples = self.sequence.train
                arrays = {name: values[updates] for name, values in per_update.items()}
                arrays["index"] = examples.index[chosen]
                # Labels, rows and tasks travel together, since each tensor costs a copy at every update.
                arrays["numbers"] = np.stack([examples.label[chosen], chosen, examples.task[chosen]], axis=1)
                if uniform:
                    arrays["augment"] = np.hstack(uniform)
                if viewer:
                    shape = len(chosen), self.phase.views, chosen.shape[1], VIEW_DRAWS
                    arrays["views"] = viewer.random(shape, np.float32)
                if self.phase.replay and self.phase.replay.logits:
                    last_repeat = (updates % repeats == repeats - 1)[:, None]
                    arrays["write"] = np.where(last_repeat, written[positions] + 1, 0)
                    arrays["read"] = slots[updates] + 1
                if table.padded_to:
                    arrays["shares"] = np.ones(chosen.shape)
                    arrays["shares"][:, :width] = (columns < real) * (width / real)
                yield Plan(width, arrays)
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
        old_below = self.sequence.train.starts[self.task.index] if replay.earlier_tasks else None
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
        examples, held = self.sequence.train, self.memory.rows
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
            len(held), max(replay.capacity, len(held)), self.sequence.class_numbers(rows), keys
        )

    def _stream(self, purpose: str, epoch: int) -> np.random.Generator:
        return stream(*self.name, purpose, epoch)

    def _uniform(self, purpose: str, epochs: range, updates: int, *shape: int) -> np.ndarray:
        """Numbers for each update, from its own epoch's stream."""
        own = updates // len(epochs)
        return np.concatenate([self._stream(purpose, epoch).random((own, *shape)) for epoch in epochs])
