"""The one training loop: stacks of runs through one phase."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cltune.engine.checks.watch import random_state
from cltune.engine.devices import seeded
from cltune.engine.evaluate import at_chance, evaluate
from cltune.engine.fast.capture import may_be_captured
from cltune.engine.fast.lanes import side_by_side
from cltune.engine.fast.products import sharing
from cltune.engine.fast.recorder import Recorder
from cltune.engine.fast.stack import layout
from cltune.engine.fast.stack_rule import may_be_padded
from cltune.engine.job import Capture
from cltune.engine.replay.feeding import fed
from cltune.engine.replay.sampling import Feed, Timetable
from cltune.engine.run import Accuracies, Run
from cltune.engine.update.step import Result, Step
from cltune.errors import OptionError
from cltune.methods.base import Phase
from cltune.methods.pending import fill
from cltune.models.network import Tensors
from cltune.spec import Train

_STRETCHES = 25


def phase_rows(run: Run, phase: Phase) -> np.ndarray:
    task = run.state.task.index
    if phase.rows is None:
        return run.data.sequence.train.rows(0 if phase.all_tasks else task, task)
    if not len(phase.rows):
        raise OptionError("method.name", "a phase's `rows` are empty.")
    return run.known(phase.rows)


def timetable_of(run: Run, phase: Phase) -> Timetable:
    examples = len(phase_rows(run, phase))
    return Timetable.of(examples, len(run.memory.rows), run.train, phase, run.state.task)


def feed_of(run: Run, phase: Phase, timetable: Timetable, noise: dict[str, int]) -> Feed:
    task, rows = run.state.task, phase_rows(run, phase)
    stream = (run.spec.seed, task.index, run.phases)
    return Feed(run.data.sequence, rows, stream, task, phase, timetable, run.memory, run.dropout, noise)


def stack_signature(run: Run, phase: Phase, stack: int) -> Any:
    """A value that is equal for runs that can take this phase together, whatever their λ and rate."""
    state, timetable = run.state, timetable_of(run, phase)
    shape: Any = timetable
    if may_be_padded(run.spec):  # at a constant rate, a run may also end a few updates before the others
        scheduled = run.train.warmup or run.train.lr_milestones or run.train.schedule != "constant"
        shape = (
            timetable.replay,
            (timetable.batches, len(timetable.sizes)) if scheduled else _stretch(timetable),
        )
    evaluated = run.trace.steps % (run.train.eval_every or 1)
    pace = (shape, evaluated) if stack > 1 else None  # each lane keeps its own
    tensors = (
        state.params,
        state.buffers,
        state.kept,
        state.running,
        run.logits,
        phase.trainable,
        phase.auxiliary,
    )
    length = run.train.epochs, run.train.steps
    return _kind(run, phase), length, state.task, pace, run.phases, *map(layout, tensors)


def _kind(run: Run, phase: Phase) -> Any:
    """The settings that an update has built in. Its λ and rate are tensors."""
    spec = run.spec
    return (
        (spec.fingerprint, spec.split, spec.model, spec.method, spec.weighting if run.lambdas else None),
        (replace(run.train, lr=1.0, epochs=1, steps=None), phase, phase.rows is None),
    )


def _stretch(timetable: Timetable) -> int:
    """The updates over which a point of the loss curve is averaged."""
    return max(4, math.ceil(timetable.updates / _STRETCHES))


def fit(runs: Sequence[Run], phases: Sequence[Phase], stack: int, capture: Capture) -> None:
    """Trains runs through a phase. They change only at the very end, so an error leaves them as they were."""
    first = runs[0]
    fill(phase._pending for phase in phases)
    capture = capture if may_be_captured(first.spec, first.traits) else Capture.NEVER
    stacks = [
        _Stack(runs[at : at + stack], phases[at : at + stack], capture, lane)
        for lane, at in enumerate(range(0, len(runs), stack))
    ]
    generators = partial(random_state, first.device) if len(runs) > 1 else tuple
    with (
        seeded(first.device, first.spec.seed, first.state.task.index, first.phases, "layers"),
        first.watched(),
        first.watch.over("its state", lambda: (stacks[0].step.kept, stacks[0].step.weights.weighting)),
        first.watch.over("its state", lambda: phases[0].transform),
        first.watch.over("a random generator", generators),
    ):
        side_by_side(first.device, [each.train() for each in stacks])
    for each in stacks:
        each.write_back()


class _Stack:
    """Runs that share their updates. One that has ended is carried along, and its later state is ignored."""

    def __init__(self, runs: Sequence[Run], phases: Sequence[Phase], capture: Capture, lane: int) -> None:
        self._runs, self._phase, self.step = runs, phases[0], Step(runs, phases)
        timetables = _aligned(list(map(timetable_of, runs, phases)), may_be_padded(runs[0].spec))
        self._lengths = [timetable.updates for timetable in timetables]
        self._timetable = max(timetables, key=lambda timetable: timetable.updates)
        self._feeds = _feeds(runs, phases, timetables, self.step.noise)
        self._means: dict[int, Tensor] = {}  # by the update at which a stretch or a run ended
        self._evaluations: dict[int, list[dict[str, Accuracies]]] = {}
        self._results: dict[int, Result] = {}  # by position
        self._recorder = Recorder(self.step, runs[0], len(runs), capture, lane, _kind(runs[0], phases[0]))

    def train(self) -> Iterator[bool]:
        """Makes the phase's updates, and yields after each."""
        runs, first, timetable, step = self._runs, self._runs[0], self._timetable, self.step
        stretch, lengths = _stretch(timetable), set(self._lengths)
        factor, every, last_end = 1.0, first.train.eval_every, 0
        for done, update in enumerate(self._updates(), start=1):
            due = _rate_factor(first.train, timetable, done - 1) if self._phase.lr is None else 1.0
            if due != factor:
                step.scale_rate(factor := due)
            update()
            yield True
            if every and (first.trace.steps + done) % every == 0:
                self._evaluations[done] = [_evaluate_now(run, step, at) for at, run in enumerate(runs)]
            if done % stretch == 0 or done in lengths:
                self._means[done] = step.sums.cpu().view(2, len(runs), -1) / (done - last_end)
            if done in lengths:
                self._results |= {at: step.result(at) for at, own in enumerate(self._lengths) if own == done}
            if done % stretch == 0:
                last_end = done
                step.sums.zero_()
                if not self._means[done][0].isfinite().all(dim=1).any():
                    break
        self._results |= {at: step.result(at) for at in range(len(runs)) if at not in self._results}

    def write_back(self) -> None:
        ends, stretch = np.array(list(self._means)), _stretch(self._timetable)
        trajectories = torch.stack(list(self._means.values()), -1).numpy()
        for position, (run, length) in enumerate(zip(self._runs, self._lengths, strict=True)):
            self.step.hand_over(position, self._results[position])
            run.memory = self._feeds[position].memory
            run.largest_stack = max(run.largest_stack, len(self._runs))
            run.compiled |= self._recorder.compiled
            evaluations = {done: scores[position] for done, scores in self._evaluations.items()}
            own = (ends == length) | ((ends < length) & (ends % stretch == 0))
            _log(run, ends[own].tolist(), trajectories[:, position][..., own], evaluations)
        self._recorder.close()

    def _updates(self) -> Iterator[Callable[[], None]]:
        """Loads each update's input into fixed tensors, and yields the call that makes the update."""
        timetable, count = self._timetable, len(self._runs)
        distinct = {id(feed): (feed, run.data) for feed, run in zip(self._feeds, self._runs, strict=True)}
        places = {name: place for place, name in enumerate(distinct)}
        sources = torch.tensor([places[id(feed)] for feed in self._feeds], device=self._runs[0].device)
        prepared: dict[int, tuple[Tensors, Callable[[], None]]] = {}
        for size, values in fed(*zip(*distinct.values(), strict=True)):
            if size not in prepared:
                inputs = _fixed_inputs(values, count, self._runs[0].channels_last)
                parts = {"new": size} | dict(timetable.replay)
                groups = sharing(self._runs[0], sum(parts.values()), map(id, self._feeds))
                prepared[size] = self._recorder.prepared(
                    inputs, parts, groups, timetable.updates_of_size(size)
                )
            inputs, update = prepared[size]
            for name, fixed in inputs.items():
                value = values[name]
                torch.index_select(value, 0, sources, out=fixed) if count > 1 else fixed.copy_(value[0])
            yield update


def _aligned(timetables: list[Timetable], may_pad: bool) -> list[Timetable]:
    """A stack's timetables, with all batches of one size, so that one recording serves."""
    sizes = {size for timetable in timetables for size in timetable.sizes}
    if not may_pad or len(timetables) == 1 or len(sizes) == 1:
        return timetables
    return [replace(timetable, padded_to=max(sizes)) for timetable in timetables]


def _feeds(
    runs: Sequence[Run], phases: Sequence[Phase], timetables: Sequence[Timetable], noise: dict[str, int]
) -> list[Feed]:
    """Each run's feed. Runs with the same seed, order, examples and memory share one."""
    feeds: dict[Any, Feed] = {}
    found = []
    for run, phase, timetable in zip(runs, phases, timetables, strict=True):
        feed = feed_of(run, phase, timetable, noise)
        own = None if phase.rows is None else feed.rows.tobytes()
        name = run.spec.seed, run.spec.order, own, feed.memory.seen, feed.memory.rows.tobytes()
        found.append(feeds.setdefault(name, feed))
    return found


def _fixed_inputs(values: Tensors, runs: int, channels_last: bool) -> Tensors:
    leading = (runs,) if runs > 1 else ()
    inputs = {name: value.new_empty((*leading, *value.shape[1:])) for name, value in values.items()}
    if channels_last and runs == 1:
        inputs["x"] = torch.empty_like(inputs["x"], memory_format=torch.channels_last)
    return inputs


def _rate_factor(train: Train, timetable: Timetable, update: int) -> float:
    warm = round(train.warmup * len(timetable.sizes) * timetable.repeats)
    if update < warm:
        return (update + 1) / warm
    if train.schedule == "cosine":
        return (1 + math.cos(math.pi * (update - warm) / (timetable.updates - warm))) / 2
    if not train.lr_milestones:
        return 1.0
    epoch = timetable.epoch_at(update)
    factors = train.lr_decay * (len(train.lr_milestones) // len(train.lr_decay))
    return math.prod(
        factor for start, factor in zip(train.lr_milestones, factors, strict=True) if epoch >= start
    )


def _evaluate_now(run: Run, step: Step, position: int) -> dict[str, Accuracies]:
    result = step.result(position)
    states = {str(ema): run.averaged(ema, result.state, result.averages) for ema in run.scored}
    return {ema: evaluate([run], [state])[0] or at_chance(run) for ema, state in states.items()}


def _log(
    run: Run, ends: list[int], trajectory: np.ndarray, evaluations: dict[int, dict[str, Accuracies]]
) -> None:
    """Adds a phase to the trace, up to where the run would stop alone. trajectory: (2, terms, stretches)."""
    trace = run.trace
    finite = np.isfinite(trajectory[0]).all(axis=0).tolist()
    if not all(finite):
        run.status, ends = "diverged", ends[: finite.index(False) + 1]
    for curves, rows in zip(
        (trace.losses, trace.weights), trajectory[..., : len(ends)].tolist(), strict=True
    ):
        for term, row in zip(run.state.task.terms, rows, strict=True):
            curves.setdefault(term, []).extend(float(f"{v:.5g}") if math.isfinite(v) else None for v in row)
    for done, scores in evaluations.items():
        if done <= ends[-1]:
            trace.eval_step.append(trace.steps + done)
            for ema, accuracies in scores.items():
                run.evaluations[ema].append(accuracies)
    trace.step += [trace.steps + end for end in ends]
    trace.steps += ends[-1]
