import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from cltune.engine.replay.memory import (
    MemoryTimeline,
    Reservoir,
    balanced_slots,
    distinct,
    first_of_each,
    reservoir_slots,
)
from cltune.models.dropout import KeyedDropout


def timeline(start, capacity, count, batch_size, rng):
    batch_of = np.arange(count) // batch_size
    uniform = rng.random(count)
    slots = reservoir_slots(start, capacity, uniform)
    return MemoryTimeline(start, batch_of[-1] + 1, start.seen + np.arange(count), batch_of, slots), uniform


@given(st.integers(1, 12), st.integers(0, 30), st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_the_timeline_equals_inserting_one_at_a_time(capacity, seen, count, batch_size, seed):
    held = list(range(min(capacity, seen)))
    memory, uniform = timeline(
        Reservoir(np.array(held, np.int64), seen), capacity, count, batch_size, np.random.default_rng(seed)
    )
    for batch, first in enumerate(range(0, count, batch_size)):
        assert memory.rows(np.arange(memory.filled[batch]), batch).tolist() == held
        offered = range(first, min(first + batch_size, count))
        for position in offered:
            slot = int(uniform[position] * (seen + position + 1))
            if len(held) < capacity:
                held.append(seen + position)
            elif slot < capacity:
                held[slot] = seen + position
        assert [memory.written[p] for p in offered] == [
            held.index(seen + p) if seen + p in held else -1 for p in offered
        ]
    assert memory.final_rows().tolist() == held


def test_every_example_is_equally_likely_to_be_in_memory():
    rng, counts = np.random.default_rng(0), np.zeros(60)
    for _ in range(1500):
        first = timeline(Reservoir(), 10, 25, 8, rng)[0].final_rows()
        counts[timeline(Reservoir(first, 25), 10, 35, 8, rng)[0].final_rows()] += 1
    assert counts.sum() == 15000
    assert chisquare(counts).pvalue > 0.01


@given(
    st.integers(1, 20),
    st.lists(st.integers(0, 4), min_size=1, max_size=80),
    st.booleans(),
    st.integers(0, 99),
)
def test_a_balanced_memory_stays_level_and_keeps_each_class_its_largest_keys(
    capacity, classes, in_turn, seed
):
    classes = np.array(sorted(classes) if in_turn else classes)
    keys = np.random.default_rng(seed).random(len(classes))
    slots = balanced_slots(0, capacity, classes, keys)
    held = list({slot: row for row, slot in enumerate(slots) if slot >= 0}.values())
    assert len(held) == min(capacity, len(classes))
    counts, offered = np.bincount(classes[held], minlength=5), np.bincount(classes, minlength=5)
    assert all(count >= min(counts.max() - 1, n) for count, n in zip(counts, offered, strict=True))
    for label, count in enumerate(counts):
        assert (
            sorted(keys[held][classes[held] == label])
            == sorted(keys[classes == label])[offered[label] - count :]
        )


def test_classes_take_turns_and_a_small_one_leaves_its_share_to_the_others():
    assert first_of_each(np.array([0, 0, 0, 0, 1, 2, 2, 2, 2]), 6).tolist() == [0, 1, 2, 4, 5, 6]


def test_draws_are_distinct_and_uniform():
    drawn = distinct(np.full(4000, 10), np.random.default_rng(0).random((4000, 4)))
    assert all(len(set(row)) == 4 for row in drawn)
    assert chisquare(np.bincount(drawn.ravel(), minlength=10)).pvalue > 0.01


def test_candidates_come_from_earlier_tasks_while_enough_are_left():
    rng = np.random.default_rng(0)
    memory, _ = timeline(Reservoir(np.arange(20), 20), 20, 400, 4, rng)
    batches = np.arange(100)
    drawn = memory.rows(memory.draw(batches, rng.random((100, 5)), old_below=20), batches[:, None])
    left = [(memory.rows(np.arange(20), batch) < 20).sum() for batch in batches]
    assert (drawn < 20).sum(axis=1).tolist() == [min(5, count) for count in left]
    assert left[-1] < 5


def test_keyed_dropout_drops_its_share_independently():
    def masks(key):
        with KeyedDropout(torch.tensor(key)):
            return [F.dropout(torch.ones(200, 200), 0.3) for _ in range(2)]

    (first, second), (again, _), (other, _) = masks(5), masks(5), masks(6)
    assert torch.equal(first, again)
    assert (first == 0).double().mean().item() == pytest.approx(0.3, abs=0.01)
    assert first.mean().item() == pytest.approx(1, abs=0.02)
    for unrelated in (second, other, first.roll(1, 0), first.roll(1, 1)):
        assert abs(np.corrcoef(first.flatten(), unrelated.flatten())[0, 1]) < 0.02
    with KeyedDropout(torch.tensor(0)):
        channels = F.dropout2d(torch.ones(4, 50, 3, 3), 0.5).flatten(2)
    assert torch.equal(channels.amin(2), channels.amax(2))
    assert set(channels.unique().tolist()) == {0, 2}
