"""The replay memory, worked out for a whole epoch ahead. None of it depends on the weights."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

NOWHERE = -1


@dataclass(frozen=True)
class Reservoir:
    """A memory. rows: the example in each filled slot. seen: examples offered. tasks: tasks offered."""

    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    seen: int = 0
    tasks: int = 0


def reservoir_slots(start: Reservoir, capacity: int, uniform: np.ndarray) -> np.ndarray:
    """Each example's slot. The m-th takes a uniform one among m, so enters with probability capacity / m."""
    arrival = np.arange(len(uniform))
    free, drawn = len(start.rows) + arrival, (uniform * (start.seen + arrival + 1)).astype(np.int64)
    return np.where(free < capacity, free, np.where(drawn < capacity, drawn, NOWHERE))


def balanced_slots(held: int, capacity: int, classes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The slots of all but the first `held`. Once it is full, the largest class gives up its smallest key."""
    heaps: dict[int, list[tuple[float, int]]] = defaultdict(list)
    slots, largest = [], 0
    for position, (label, key) in enumerate(zip(classes.tolist(), keys.tolist(), strict=True)):
        own = heaps[label]
        if position < capacity:
            slot, largest = position, max(largest, len(own) + 1)
        elif len(own) + 1 < largest:
            slot = heapq.heappop(heaps[max(heaps, key=lambda other: (len(heaps[other]), other))])[1]
            largest = max(len(own) + 1, *map(len, heaps.values()))
        else:
            slot = heapq.heappop(own)[1] if own and own[0][0] < key else NOWHERE
        if slot != NOWHERE:
            heapq.heappush(own, (key, slot))
        slots.append(slot)
    return np.array(slots[held:], np.int64)


def first_of_each(classes: np.ndarray, capacity: int) -> np.ndarray:
    """The positions, in order, that are taken if the classes take turns until `capacity` is reached."""
    by_class = np.argsort(classes, kind="stable")
    turn = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:capacity]])


class MemoryTimeline:
    """What each slot holds at each batch of an epoch. A batch enters after its own updates.

    offered: the rows on offer, in order; batch_of: the batch of each; slots: the one that each takes.
    """

    def __init__(
        self,
        start: Reservoir,
        batches: int,
        offered: np.ndarray,
        batch_of: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        self._start, self._batches = start, batches
        entering = np.flatnonzero(slots != NOWHERE)
        self._slots, self._batch_of = slots[entering], batch_of[entering]
        held = np.arange(len(start.rows))
        events = np.concatenate([self._time(held, 0), self._time(self._slots, self._batch_of + 1)])
        ranking = np.argsort(events, kind="stable")
        self._events, self._rows = events[ranking], np.concatenate([start.rows, offered[entering]])[ranking]
        sizes = np.maximum.accumulate(np.append(len(held), slots + 1))
        self.filled = sizes[np.searchsorted(batch_of, np.arange(batches + 1))]
        # Where two examples of a batch take one slot, only the later one is written.
        last = ranking[np.append(self._events[1:] != self._events[:-1], True)[: len(ranking)]] - len(held)
        self.written = np.full(len(offered), NOWHERE)
        self.written[entering[last[last >= 0]]] = self._slots[last[last >= 0]]

    def rows(self, slots: np.ndarray, batch: np.ndarray | int) -> np.ndarray:
        return self._rows[np.searchsorted(self._events, self._time(slots, batch), side="right") - 1]

    def final_rows(self) -> np.ndarray:
        return self.rows(np.arange(self.filled[-1]), self._batches)

    def draw(self, batch: np.ndarray, uniform: np.ndarray, old_below: int | None = None) -> np.ndarray:
        """Distinct slots, shaped like `uniform`, for each update of the batches `batch`.

        With `old_below`, only slots that hold a row below it, topped up with others if too few do.
        """
        if old_below is None:
            return distinct(self.filled[batch], uniform)
        last_old = np.where(self._start.rows < old_below, self._batches, NOWHERE)
        overwritten = self._slots < len(last_old)
        np.minimum.at(last_old, self._slots[overwritten], self._batch_of[overwritten])
        longest_lived = np.argsort(-last_old, kind="stable")
        still_old = np.searchsorted(-last_old[longest_lived], -batch, side="right")
        return longest_lived[distinct(np.maximum(still_old, uniform.shape[1]), uniform)]

    def _time(self, slots: np.ndarray, batch: np.ndarray | int) -> np.ndarray:
        return slots * (self._batches + 1) + batch


def distinct(limits: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """In each row, a uniform subset of range(limit), by Floyd's algorithm: its cost ignores the limit."""
    size = uniform.shape[1]
    tops = limits - size + np.arange(size)[:, None]
    chosen = (uniform.T * (tops + 1)).astype(np.int64, order="C")
    for position in range(1, size):
        taken = (chosen[:position] == chosen[position]).any(axis=0)
        np.copyto(chosen[position], tops[position], where=taken)
    return chosen.T
