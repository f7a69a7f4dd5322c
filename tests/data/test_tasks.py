from dataclasses import replace

import numpy as np
import pytest
import torch
from building import make_spec, trained
from hypothesis import given
from hypothesis import strategies as st

from cltune.data import Benchmark
from cltune.data.resident import ResidentTasks
from cltune.data.tasks import make_tasks
from cltune.errors import OptionError
from cltune.spec import Split


def benchmark(counts, leading=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    x = np.random.default_rng(0).integers(0, 256, (len(labels), 2, 3, 3), dtype=np.uint8)
    return Benchmark(
        x, labels, x[::-1].copy(), labels[::-1].copy(), tuple(f"c{i}" for i in range(len(counts))), leading
    )


@given(st.lists(st.integers(2, 60), min_size=3, max_size=9), st.floats(0.01, 0.9), st.integers(0, 5))
def test_validation_is_stratified_disjoint_and_holds_every_class(counts, share, order):
    data = benchmark(counts)
    tasks = make_tasks(data, Split(tasks=3, validation=share), order)
    assert sorted([*tasks.train.index, *tasks.validation.index]) == list(range(sum(counts)))
    for held, count in zip(np.bincount(data.y_train[tasks.validation.index]), counts, strict=True):
        assert 1 <= held < count
        assert abs(held - share * count) <= 1
    assert set(tasks.validation.index) == set(
        make_tasks(data, Split(tasks=2, validation=share), "natural").validation.index
    )
    ordered = [label for task in tasks.classes for label in task]
    assert [ordered[output] for output in tasks.test.label] == data.y_test[tasks.test.index].tolist()


def test_the_memory_holds_no_validation_example():
    (run,) = trained(make_spec({"method.buffer": 1000}))
    tasks = run.data.sequence
    assert len(run.memory.rows) == 200
    assert not set(tasks.train.index[run.memory.rows]) & set(tasks.validation.index)


def test_classes_that_do_not_divide_evenly_are_all_kept():
    assert make_tasks(benchmark([5] * 7), Split(tasks=3), "natural").classes == ((0, 1, 2), (3, 4), (5, 6))


def test_leading_classes_stay_the_first_task():
    classes = make_tasks(benchmark([5] * 9, leading=3), Split(tasks=4), 7).classes
    assert classes[0] == (0, 1, 2)
    assert [len(task) for task in classes] == [3, 2, 2, 2]


@pytest.mark.parametrize("order", [(3, 0, 2, 1), ("c3", "c0", "c2", "c1")])
def test_an_order_may_list_numbers_or_names(order):
    assert make_tasks(benchmark([5] * 4), Split(tasks=2), order).class_names() == [["c3", "c0"], ["c2", "c1"]]


@pytest.mark.parametrize(
    ("scenario", "permute", "labels", "chance"),
    [
        ("class", False, {2, 3}, [25, 25]),
        ("task", False, {2, 3}, [50, 50]),
        ("domain", False, {0, 1}, [50, 50]),
        ("domain", True, {0, 1, 2, 3}, [25, 25]),
        ("task", True, {4, 5, 6, 7}, [25, 25]),
    ],
)
def test_scenarios(scenario, permute, labels, chance):
    tasks = make_tasks(benchmark([5] * 4), Split(scenario, 2, permute=permute), 0)
    assert set(tasks.train.label[tasks.train.rows(1, 1)]) == labels
    assert tasks.chance(1) == chance


def test_each_later_task_has_its_own_permutation_of_the_same_examples():
    tasks = make_tasks(benchmark([5] * 4), Split("domain", 3, permute=True), 0)
    data = ResidentTasks(tasks, torch.device("cpu"), torch.float32)
    first, second, third = (data.inputs(tasks.test, tasks.test.rows(t, t)).flatten(1) for t in range(3))
    assert torch.equal(first, torch.tensor(tasks.benchmark.x_test[tasks.test.index[:20]]).flatten(1) / 255)
    assert torch.equal(second, first[:, tasks.permutations[1]])
    assert not torch.equal(second, third)


def test_normalisation_uses_the_first_tasks_training_data():
    tasks = make_tasks(benchmark([9] * 4), Split(tasks=2, normalize=True), 0)
    x = ResidentTasks(tasks, torch.device("cpu"), torch.float64).inputs(tasks.train, tasks.train.rows(0, 0))
    assert x.mean((0, 2, 3)).tolist() == pytest.approx([0, 0], abs=1e-12)
    assert x.std((0, 2, 3), correction=0).tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("counts", "changes", "order", "message"),
    [
        ([5, 1, 5, 5], {}, 0, "class 'c1' has 1 training example"),
        ([5] * 4, {"tasks": 5}, 0, "from 1 to 4"),
        ([5] * 4, {"tasks": 3, "scenario": "task"}, 0, "from 1 to 2"),
        ([5] * 4, {}, (0, 1, 2, 2), "each of the 4 classes once"),
        ([5] * 4, {}, ("c0", "c1", "c2", "c33"), "Did you mean 'c3'"),
    ],
)
def test_impossible_splits_are_named(counts, changes, order, message):
    with pytest.raises(OptionError, match=message):
        make_tasks(benchmark(counts), replace(Split(tasks=2), **changes), order)
