"""Packs the runs that are missing into jobs."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.fast.stack_rule import lane_count, may_be_padded, stack_size
from cltune.engine.job import Job
from cltune.engine.keys import Training, trainings_of
from cltune.spec import RunSpec


def pack(
    runs: Sequence[RunSpec],
    device: str,
    stack: int | None = None,
    checkpoints: Checkpoints | None = None,
    wanted_models: Collection[str] = (),
) -> list[Job]:
    """In the order of `runs`. Neighbours differ in seed, so two workers rarely train one first task."""
    groups: dict[Any, list[Training]] = {}
    sizes: dict[Any, tuple[int, int]] = {}  # of a stack, and the number of lanes
    # A stack keeps every average that any of its runs has.
    few_averages = len({run.train.ema for run in runs}) <= 4
    for training in trainings_of(runs):
        spec = training.spec
        shape = load_benchmark(spec.data).input_shape
        shares = stack_size(spec, shape, device, stack), 1 if stack else lane_count(spec, shape, device)
        group = _likeness(training, shares[0] > 1, few_averages) if math.prod(shares) > 1 else spec.key
        groups.setdefault(group, []).append(training)
        sizes[group] = shares
    # Tasks differ in length from order to order, so independent draws would each make a group of their own.
    # In one job, those whose tasks are equally long still find each other, task by task, and the
    # more so the larger the job.
    mixed = set()
    for group in [
        group for group in groups if group[-1] and len(groups[group]) * 4 <= math.prod(sizes[group])
    ]:
        groups.setdefault(group[:-1], []).extend(groups.pop(group))
        sizes[group[:-1]] = sizes[group]
        mixed.add(group[:-1])
    stacks = [
        (part, sizes[group])
        for group, trainings in groups.items()
        for part in _divided(trainings, math.prod(sizes[group]) * (2 if group in mixed else 1))
    ]
    firsts = [{training.stages[0] for training in part} for part, (size, _) in stacks if size == 1]
    starts = Counter(stage for stages in firsts for stage in stages)
    shared = {stage for stage, count in starts.items() if count > 1}
    shared |= {training.stages[-1] for part, _ in stacks for training in part if training.spec.until}
    shared |= {t.stages[-2] for part, _ in stacks for t in part if len(t.spec.schedule) > 1}
    jobs = []
    for part, (size, lanes) in stacks:
        own = frozenset(stage for training in part for stage in training.stages if stage in shared)
        keep = any(run.key in wanted_models for training in part for run in training.runs)
        jobs.append(
            Job(tuple(part), size, checkpoints and replace(checkpoints, shared=own), keep, lanes=lanes)
        )
    return jobs


def _likeness(training: Training, stacked: bool, few_averages: bool) -> Any:
    spec = training.spec
    common = replace(spec, train=replace(spec.train, lr=1.0), lambdas=(), seed=0, order=0, schedule=())
    lengths = None
    if stacked and not may_be_padded(spec):
        lengths = make_tasks(load_benchmark(spec.data), spec.split, spec.order).train.starts
    return common, () if few_averages else tuple(training.emas), lengths


def _divided(trainings: list[Training], size: int) -> list[list[Training]]:
    """Into even stacks. Those of one seed and order stay together: they share their input and first task."""
    families: dict[Any, list[Training]] = {}
    for training in trainings:
        families.setdefault((training.spec.seed, training.spec.order), []).append(training)
    ordered = [training for family in families.values() for training in family]
    count = math.ceil(len(ordered) / size)
    return [
        ordered[start:stop] for start, stop in pairwise(len(ordered) * i // count for i in range(count + 1))
    ]
