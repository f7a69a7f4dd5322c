"""Accuracy on the tasks seen so far. Later tasks are never looked at."""

import math
from typing import Any

import numpy as np
import torch

from cltune.data.tasks import Examples, TaskSequence
from cltune.engine.run import Accuracies, Run
from cltune.methods.base import State
from cltune.models.network import Net


@torch.no_grad()
def evaluate(run: Run, state: State, test: bool = True) -> Accuracies | None:
    """Percent on validation and on test data, by task. None if the validation logits are not finite."""
    sequence, trained = run.data.sequence, state.task.index
    separately = run.method.needs_task_identity
    validation: list[float] = []
    tested: list[float] = []
    for first, last in [(task, task) for task in range(trained + 1)] if separately else [(0, trained)]:
        net = run.net(last, state)
        scores, finite = _accuracy(run, net, sequence.validation, first, last)
        if not finite:
            return None
        validation += scores
        if test:
            tested += _accuracy(run, net, sequence.test, first, last)[0]
    return validation, tested


def at_chance(run: Run) -> Accuracies:
    chance = run.data.sequence.chance(run.state.task.index)
    return chance, chance


def collapsed(sequence: TaskSequence, losses: list[dict[str, Any]], validation: list[float]) -> bool:
    """A loss can explode, kill every ReLU and so never overflow: the run ends at chance with finite weights.

    Such a network sometimes revives on a later task, so this is judged only after the last one.
    """
    peak = max(loss or 0 for task in losses for loss in next(iter(task.values()), [0]))
    at_chance = sum(validation) <= 1.05 * sum(sequence.chance(len(validation) - 1))
    return len(validation) == sequence.split.tasks and at_chance and peak > 2 * math.log(sequence.outputs)


def _accuracy(run: Run, net: Net, examples: Examples, first: int, last: int) -> tuple[list[float], bool]:
    rows, size = examples.rows(first, last), run.data.rows_at_once
    # Made first: small results kept between large inputs fragment the heap, by gigabytes on big images.
    table = torch.empty(len(rows), run.data.sequence.outputs, dtype=run.dtype, device=run.device)
    for start in range(0, len(rows), size):
        x = run.data.inputs(examples, rows[start : start + size])
        x = x.contiguous(memory_format=torch.channels_last) if run.traits.channels_last else x
        table[start : start + size] = net(x)
    logits = table.cpu().numpy()
    scores = []
    for task in range(first, last + 1):
        own, outputs = examples.rows(task, task), run.data.sequence.candidates(run.state.task.index, task)
        predicted = logits[own - rows[0], outputs].argmax(axis=1) + outputs.start
        scores.append(100 * int(np.count_nonzero(predicted == examples.label[own])) / len(own))
    return scores, bool(np.isfinite(logits).all())
