"""Accuracy on the tasks seen so far. Later tasks are looked at only on request."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.data.tasks import Examples, TaskSequence
from cltune.engine.run import Accuracies, Run
from cltune.engine.task_inference import least_entropy
from cltune.engine.update.hooks import hook
from cltune.errors import OptionError
from cltune.methods.base import Method, State
from cltune.models.network import Net
from cltune.results.scores import TASK_GIVEN


@torch.no_grad()
def evaluate(run: Run, state: State, test: bool = True) -> Accuracies | None:
    """Percent on validation and on test data, by task. None if the validation logits are not finite."""
    sequence, trained = run.data.sequence, state.task.index
    separately = run.method.needs_task_identity and not run.infers_task
    validation: list[float] = []
    tested: list[float] = []
    task_given: dict[str, float] = {}
    for first, last in [(task, task) for task in range(trained + 1)] if separately else [(0, trained)]:
        predict = (
            _inferring(run, state) if run.infers_task else predictor(run.method, run.net(last, state), state)
        )
        scores, given, finite = _accuracy(run, predict, sequence.validation, first, last)
        if not finite:
            return None
        validation += scores
        task_given |= {f"val_{TASK_GIVEN}": fmean(given)} if given else {}
        if test:
            scores, given, _ = _accuracy(run, predict, sequence.test, first, last)
            tested += scores
            task_given |= {TASK_GIVEN: fmean(given)} if given else {}
    return Accuracies(validation, tested, task_given)


@torch.no_grad()
def lead_on_next_task(run: Run, state: State) -> float:
    """Test points by which it beats the untrained network on the task to come. Only `eval_ahead` asks."""
    coming, test = state.task.index + 1, run.data.sequence.test
    untrained = Net(run.module, *run.module.tensors())
    trained = predictor(run.method, run.net(coming - 1, state), state)
    ours, theirs = (_accuracy(run, net, test, coming, coming)[0][0] for net in (trained, untrained))
    return ours - theirs


def pooled_scores(
    sequence: TaskSequence, validation: list[list[float]], test: list[list[float]]
) -> dict[str, float]:
    """Accuracies over all examples of the tasks so far, where other scores take the mean over tasks."""
    scores: dict[str, float] = {}
    for prefix, matrix, examples in (("val_", validation, sequence.validation), ("", test, sequence.test)):
        curve = [float(np.average(row, weights=np.diff(examples.starts)[: len(row)])) for row in matrix]
        scores |= (
            {f"{prefix}pooled": curve[-1], f"{prefix}pooled_aaa": float(np.mean(curve))} if curve else {}
        )
    return scores


def predictor(method: Method, net: Net, state: State) -> Callable[[Tensor], Tensor]:
    rule = hook(method, "predict")

    def scores(x: Tensor) -> Tensor:
        found, shape = rule(net, x, state) if rule else net(x), (len(x), net.module.head.out_features)
        if rule and getattr(found, "shape", None) != shape:
            raise OptionError(
                "method.name", f"`predict` must return a score for each example and output, {shape}."
            )
        return found

    return scores


def _inferring(run: Run, state: State) -> Callable[[Tensor], Tensor]:
    """Asks the network of every task so far. It gives the inferred scores, and each one's on its own head."""
    heads = state.task.heads
    nets = [run.net(task, state) for task in range(len(heads))]
    predictors = [predictor(run.method, net, state) for net in nets]

    def scores(x: Tensor) -> Tensor:
        logits = [predict(x)[:, slice(*head)] for predict, head in zip(predictors, heads, strict=True)]
        chosen = run.method.choose_task(nets[0], x, state)
        both = torch.stack([least_entropy(logits, chosen), torch.cat(logits, 1)], 1)
        return F.pad(both, (0, run.data.sequence.outputs - heads[-1][1]))

    return scores


def at_chance(run: Run) -> Accuracies:
    chance = run.data.sequence.chance(run.state.task.index)
    return Accuracies(chance, chance, {})


def task_given_at_chance(sequence: TaskSequence, tasks: int) -> dict[str, float]:
    if not sequence.withholds_task:
        return {}
    chance = fmean(100 / (stop - start) for start, stop in sequence.heads[:tasks])
    return dict.fromkeys((f"val_{TASK_GIVEN}", TASK_GIVEN), chance)


def collapsed(sequence: TaskSequence, losses: list[dict[str, Any]], validation: list[float]) -> bool:
    """Whether a loss exploded, killed every ReLU and so left the run at chance with finite weights.

    Such a network sometimes revives on a later task, so this is judged only after the last one.
    """
    peak = max(loss or 0 for task in losses for loss in next(iter(task.values()), [0]))
    at_chance = sum(validation) <= 1.05 * sum(sequence.chance(len(validation) - 1))
    return len(validation) == sequence.split.tasks and at_chance and peak > 2 * math.log(sequence.outputs)


def _accuracy(
    run: Run, predict: Callable[[Tensor], Tensor], examples: Examples, first: int, last: int
) -> tuple[list[float], list[float], bool]:
    """Percent by task; in the class scenario, the same with the task given; and whether all is finite."""
    sequence, rows = run.data.sequence, examples.rows(first, last)
    logits, tasks = _logits(run, predict, examples, rows), range(first, last + 1)

    def percent(task: int, table: np.ndarray, outputs: slice) -> float:
        own = examples.rows(task, task)
        predicted = table[own - rows[0], outputs].argmax(axis=1) + outputs.start
        return 100 * int(np.count_nonzero(predicted == examples.label[own])) / len(own)

    scores = [
        percent(task, logits[:, 0], sequence.candidates(max(run.state.task.index, task), task))
        for task in tasks
    ]
    untold = tasks if sequence.withholds_task else ()
    given = [percent(task, logits[:, -1], slice(*sequence.heads[task])) for task in untold]
    return scores, given, bool(np.isfinite(logits).all())


def _logits(
    run: Run, predict: Callable[[Tensor], Tensor], examples: Examples, rows: np.ndarray
) -> np.ndarray:
    """(rows, answers, outputs). Only a run that infers the task has a second answer; see `_inferring`."""
    shape = 2 if run.infers_task else 1, run.data.sequence.outputs
    # Made first: small results kept between large inputs fragment the heap, by gigabytes on big images.
    table = torch.empty(len(rows), *shape, dtype=run.dtype, device=run.device)
    done = 0
    while len(part := rows[done : done + run.rows_at_once]):
        try:
            table[done : done + len(part)] = predict(run.inputs(examples, part)).reshape(len(part), *shape)
            done += len(part)
        except torch.OutOfMemoryError:
            if len(part) == 1:
                raise
            run.rows_at_once = len(part) // 2
    return table.cpu().numpy()
