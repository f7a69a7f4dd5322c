"""Accuracy on the tasks seen so far. Later tasks are looked at only on request."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.data.resident import Inputs
from cltune.data.tasks import Examples, TaskSequence
from cltune.engine.fast.products import SharedProducts, may_share
from cltune.engine.fast.stack import lift, stack
from cltune.engine.run import Accuracies, Run
from cltune.engine.task_inference import least_entropy
from cltune.engine.update.hooks import hook
from cltune.errors import OptionError
from cltune.methods.base import Method, State
from cltune.models.network import Net, Tensors
from cltune.results.scores import TASK_GIVEN

# For a batch of each run or one for all, (runs or 1, examples, ...), the scores (runs, examples, answers,
# outputs). Only a run that infers the task has a second answer; see `_inferring`.
_Predict = Callable[[Tensor], Tensor]
# Of test examples times parameters, from which sharing saves more than the further calls cost.
_WORTH_SHARING = 2**28


class _Scores(NamedTuple):
    """Percent by task, the same with the task given where it is withheld, and whether all was finite."""

    percent: list[float]
    given: list[float]
    finite: bool


@torch.no_grad()
def evaluate(runs: Sequence[Run], states: Sequence[State], test: bool = True) -> list[Accuracies | None]:
    """Percent on validation and test data, for runs that can be stacked. None if validation is not finite."""
    first, trained = runs[0], states[0].task.index
    separately = first.method.needs_task_identity and not first.infers_task
    found = [Accuracies([], [], {}) for _ in runs]
    finite = np.ones(len(runs), bool)
    for start, last in [(task, task) for task in range(trained + 1)] if separately else [(0, trained)]:
        predict = _stacked(first, states, range(trained + 1) if first.infers_task else [last])
        for part, prefix in [("validation", "val_"), *([("test", "")] if test else [])]:
            scores = _accuracy(runs, predict, part, start, last)
            finite &= [own.finite or part == "test" for own in scores]
            if not finite.any():
                return [None] * len(runs)
            for accuracies, own in zip(found, scores, strict=True):
                getattr(accuracies, part).extend(own.percent)
                accuracies.task_given.update({prefix + TASK_GIVEN: fmean(own.given)} if own.given else {})
    return [accuracies if sound else None for accuracies, sound in zip(found, finite, strict=True)]


def scored_by_order(run: Run) -> bool:
    """Whether it is scored only with runs of its order, which share their inputs and first product."""
    work = len(run.data.sequence.benchmark.y_test) * run.traits.parameters
    return may_share(run) and work >= _WORTH_SHARING


@torch.no_grad()
def lead_on_next_task(run: Run, state: State) -> float:
    """Test points by which it beats the untrained network on the task to come. Only `eval_ahead` asks."""
    coming = state.task.index + 1

    def percent(net: Callable[[Tensor], Tensor]) -> float:
        found = _accuracy([run], lambda x: net(run.laid_out(x[0]))[None, :, None], "test", coming, coming)
        return found[0].percent[0]

    untrained = Net(run.module, *run.module.tensors())
    return percent(predictor(run.method, run.net(coming - 1, state), state)) - percent(untrained)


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


def _stacked(first: Run, states: Sequence[State], tasks: Sequence[int]) -> _Predict:
    """The runs' networks for those tasks. Their weights are made once, as a hypernet's are costly."""
    fields = ("params", "buffers", "kept", "running", "auxiliary", "lr")
    tensors = stack([{name: getattr(state, name) for name in fields} for state in states], copy=False)

    def weights(tensors: dict[str, Any]) -> list[tuple[Tensors, Tensors]]:
        return [first.method.weights(replace(states[0], **tensors), task) for task in tasks]

    def scores(tensors: dict[str, Any], weights: list[tuple[Tensors, Tensors]], x: Tensor) -> Tensor:
        state, bf16 = replace(states[0], **tensors), first.spec.train.precision == "bf16"
        nets = [Net(first.module, *own, bf16=bf16) for own in weights]
        if first.infers_task:
            return _inferring(first, nets, state, x)
        return predictor(first.method, nets[0], state)(x)[:, None]

    def predict(x: Tensor) -> Tensor:
        if len(states) == 1:
            return scores(tensors, made, first.laid_out(x[0]))[None]
        if len(x) == 1:
            return lift(partial(scores, x=x[0]), len(states))(tensors, made)
        return lift(scores, len(states))(tensors, made, x)

    made = lift(weights, len(states))(tensors)
    return predict


def _inferring(run: Run, nets: list[Net], state: State, x: Tensor) -> Tensor:
    """Asks the network of every task so far. It gives the inferred scores, and each one's on its own head."""
    heads = state.task.heads
    logits = [
        predictor(run.method, net, state)(x)[:, slice(*head)] for net, head in zip(nets, heads, strict=True)
    ]
    chosen = run.method.choose_task(nets[0], x, state)
    both = torch.stack([least_entropy(logits, chosen), torch.cat(logits, 1)], 1)
    return F.pad(both, (0, run.data.sequence.outputs - heads[-1][1]))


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


def _accuracy(runs: Sequence[Run], predict: _Predict, part: str, first: int, last: int) -> list[_Scores]:
    """Each run's scores on the "validation" or "test" examples of those tasks."""
    sequence, tasks = runs[0].data.sequence, range(first, last + 1)
    sources = runs[:1] if len({run.spec.order for run in runs}) == 1 else runs
    tables: list[Examples] = [getattr(run.data.sequence, part) for run in sources]
    counts = np.array([np.diff(table.starts)[first : last + 1] for table in tables])
    # A run with fewer examples repeats its last one.
    places = np.minimum(np.arange(counts.sum(1).max()), counts.sum(1)[:, None] - 1)
    index, task, label = (
        np.stack([getattr(own, name)[own.starts[first] + at] for own, at in zip(tables, places, strict=True)])
        for name in ("index", "task", "label")
    )
    spans = [
        [sequence.candidates(max(runs[0].state.task.index, t), t), slice(*sequence.heads[t])] for t in tasks
    ]
    excluded = np.ones((last + 1, 2, sequence.outputs), bool)
    for rows, (candidates, head) in zip(excluded[first:], spans, strict=True):
        rows[0, candidates] = rows[1, head] = False
    predicted, finite = _predicted(runs, predict, part == "test", index, task, excluded)
    right = np.pad((predicted == label[..., None]).cumsum(1), ((0, 0), (1, 0), (0, 0)))
    ends = np.pad(counts.cumsum(1), ((0, 0), (1, 0)))
    percent = 100 * np.diff(np.take_along_axis(right, ends[..., None], 1), axis=1) / counts[..., None]
    return [
        _Scores(own[:, 0].tolist(), own[:, 1].tolist() if run.data.sequence.withholds_task else [], sound)
        for run, own, sound in zip(runs, percent, finite, strict=True)
    ]


def _predicted(
    runs: Sequence[Run],
    predict: _Predict,
    test: bool,
    index: np.ndarray,
    task: np.ndarray,
    excluded: np.ndarray,
) -> tuple[np.ndarray, list[bool]]:
    """The outputs chosen without and with the task, (runs, examples, 2), and which runs' scores are finite.

    index, task: of each run's examples, or of those that all share. excluded: by task, the outputs that
    each of those two may not choose.
    """
    first, inputs = runs[0], Inputs([run.data for run in runs[: len(index)]], test)
    # Made first: small results kept between large inputs fragment the heap, by gigabytes on big images.
    chosen = torch.empty(len(runs), index.shape[1], 2, dtype=torch.long, device=first.device)
    finite = torch.ones(len(runs), dtype=torch.bool, device=first.device)
    barred, done, shared = first.data.upload(excluded), 0, scored_by_order(first)
    while done < index.shape[1]:
        part = slice(done, done + max(1, first.rows_at_once // math.ceil(len(runs) / (16 if shared else 4))))
        try:
            x = inputs.gathered(index[:, part], task[:, part])
            with SharedProducts() if shared else nullcontext():
                scores = predict(x)
        except torch.OutOfMemoryError:
            if len(runs) > 1 or index[:, part].size == 1:
                raise
            first.rows_at_once = index[:, part].size // 2
            continue
        finite &= scores.flatten(1).isfinite().all(dim=1)
        allowed = torch.where(barred[first.data.upload(task[:, part])], -torch.inf, scores)
        chosen[:, part], done = allowed.argmax(dim=-1), part.stop
    return chosen.cpu().numpy(), finite.cpu().tolist()
