"""Turns the plans of a stack's feeds into tensors, for all feeds and many updates at once."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat

import numpy as np
from torch import Tensor

from cltune.data.augment import flip_crop
from cltune.data.resident import Inputs, ResidentTasks
from cltune.engine.replay.sampling import Feed, Plan
from cltune.models.network import Tensors


def fed(feeds: Sequence[Feed], data: Sequence[ResidentTasks]) -> Iterator[tuple[int, Tensors]]:
    """For each update, its number of new examples and its inputs, each (feeds, ...). data: each feed's."""
    inputs, first = Inputs(data), feeds[0]
    for plan in _side_by_side(feeds):
        updates, _, rows = plan.arrays["index"].shape
        stride = max(1, 4 * data[0].rows_at_once // (len(feeds) * rows * (1 + first.phase.views)))
        for start in range(0, updates, stride):
            tensors = _tensors(_cut(plan, start, start + stride).arrays, inputs, data[0], first)
            for values in zip(*(tensor.unbind() for tensor in tensors.values()), strict=True):
                yield plan.size, dict(zip(tensors, values, strict=True))


def _side_by_side(feeds: Sequence[Feed]) -> Iterator[Plan]:
    """Their plans as one, with the feeds on the second axis. One that has ended repeats itself."""
    streams = [_endless(feed.plans()) for feed in feeds]
    waiting, left = [next(stream) for stream in streams], max(feed.timetable.updates for feed in feeds)
    while left:
        waiting = [plan if _length(plan) else next(own) for plan, own in zip(waiting, streams, strict=True)]
        count = min(left, *map(_length, waiting))
        names = waiting[0].arrays
        yield Plan(waiting[0].size, {k: np.stack([p.arrays[k][:count] for p in waiting], 1) for k in names})
        waiting, left = [_cut(plan, count, None) for plan in waiting], left - count


def _endless(plans: Iterator[Plan]) -> Iterator[Plan]:
    for plan in plans:
        yield plan
    yield from repeat(plan)


def _length(plan: Plan) -> int:
    return len(plan.arrays["index"])


def _cut(plan: Plan, start: int, stop: int | None) -> Plan:
    return Plan(plan.size, {name: values[start:stop] for name, values in plan.arrays.items()})


def _tensors(arrays: dict[str, np.ndarray], inputs: Inputs, data: ResidentTasks, feed: Feed) -> Tensors:
    def augmented(uniform: np.ndarray, transformed: bool, x: Tensor) -> Tensor:
        draws, split = data.upload(uniform.reshape(len(x), -1)), data.sequence.split
        x = flip_crop(x, draws, split.flip) if split.augment else x
        return feed.phase.transform(x, draws) if feed.phase.transform and transformed else x

    index, tasks = arrays.pop("index"), arrays["numbers"][:, :, 2]
    augment = partial(augmented, arrays.pop("augment"), not feed.phase.views) if "augment" in arrays else None
    tensors = {"x": inputs.gathered(index, tasks, augment)}
    if views := feed.phase.views:
        augment = partial(augmented, arrays.pop("views"), True)
        x = inputs.gathered(np.tile(index, views), np.tile(tasks, views), augment)
        tensors["views"] = x.unflatten(2, (views, -1))
    for name, values in arrays.items():
        tensor = data.upload(values)
        tensors[name] = tensor.to(data.dtype) if tensor.is_floating_point() else tensor
    masks = data.masks(tensors["numbers"][:, :, 2], feed.task.outputs, feed.task.scenario == "task")
    return tensors if masks is None else tensors | {"mask": masks}
