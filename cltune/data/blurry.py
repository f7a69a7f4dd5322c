"""Si-Blurry (Moon et al. 2023): tasks of random sizes, among which some classes' examples are scattered."""

import numpy as np

from cltune.spec import Order, Split
from cltune.support.randomness import shuffled, stream


def blurry_classes(
    ordered: list[int], split: Split, order: Order
) -> tuple[tuple[tuple[int, ...], ...], set[int]]:
    """Each task's own classes, and those that are blurry. Either kind is spread by random cuts."""
    cut = round(split.disjoint * len(ordered))
    generator = stream(str(order), "blurry classes")
    groups = [
        np.split(group, _cuts(len(group), split.tasks, generator))
        for group in (np.array(ordered[:cut], int), np.array(ordered[cut:], int))
    ]
    tasks = [[*disjoint.tolist(), *blurry.tolist()] for disjoint, blurry in zip(*groups, strict=True)]
    for task in tasks:  # one with no class of its own could not be scored
        task += [] if task else [max(tasks, key=len).pop()]
    return tuple(map(tuple, tasks)), set(ordered[cut:])


def blurred(members: list[np.ndarray], is_blurry: np.ndarray, share: float, order: Order) -> list[np.ndarray]:
    """Pools that share of the blurry examples, and deals each task as many as it gave."""
    movable = [rows[is_blurry[rows]] for rows in members]
    movable = [rows[shuffled(len(rows), str(order), "blurry", task)] for task, rows in enumerate(movable)]
    room = np.array([len(rows) for rows in movable])
    total = round(share * room.sum())
    wanted = np.diff([0, *_cuts(total, len(members), stream(str(order), "blurry amounts")), total])
    amounts = np.minimum(wanted, room)
    # What a task has too few examples to give, the others give in proportion to what they have left.
    if short := total - amounts.sum():
        amounts += np.diff(np.cumsum([0, *(room - amounts)]) * short // (room - amounts).sum())
    given = [rows[:amount] for rows, amount in zip(movable, amounts, strict=True)]
    dealt = np.split(np.concatenate(given)[shuffled(total, str(order), "blurry pool")], amounts.cumsum()[:-1])
    return [
        np.concatenate([rows[~np.isin(rows, gone)], got])
        for rows, gone, got in zip(members, given, dealt, strict=True)
    ]


def _cuts(length: int, parts: int, generator: np.random.Generator) -> np.ndarray:
    return np.sort((generator.random(parts - 1) * (length + 1)).astype(int))
