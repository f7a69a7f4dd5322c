"""Takes runs through one task: each method's own code between phases, and stacks during them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from cltune.engine.costs.flops import phase_flops
from cltune.engine.costs.sizes import kept_bytes, trained_values
from cltune.engine.devices import release_memory, seeded
from cltune.engine.evaluate import collapsed, evaluate, lead_on_next_task, scored_by_order
from cltune.engine.fast.stack import layout
from cltune.engine.fit import fit, stack_signature, timetable_of
from cltune.engine.job import Capture
from cltune.engine.run import Accuracies, Run
from cltune.methods.base import Phase
from cltune.support.notices import first_line, notice

_ByDecay = dict[float | None, Accuracies | None]


def learn_task(runs: Sequence[Run], task: int, stack: int, lanes: int, capture: Capture) -> None:
    for run in runs:
        run.begin(task)
    scripts: dict[Run, Iterator[Phase]] = {}
    going = list(runs)
    while going:
        phases: dict[Run, Phase] = {}
        groups: dict[Any, list[Run]] = {}
        for run in going:
            with _alone(run), seeded(run.device, run.spec.seed, task, run.phases, "method"):
                if run not in scripts:
                    scripts[run] = iter(run.method.learn(run, run.state.task))
                if (phase := next(scripts[run], None)) is not None:
                    run.phases += 1
                    groups.setdefault(stack_signature(run, phase, stack), []).append(run)
                    phases[run] = phase
        for group in groups.values():
            with _counted(group, phases):
                for start in range(0, len(group), stack * lanes):
                    _fit_or_divide(group[start : start + stack * lanes], phases, stack, capture)
        going = [run for run in phases if run.status == "complete"]
    scores = _evaluated([run for run in runs if run.status == "complete"], stack)
    for run in runs:
        if run.status != "failed":
            _close(run, scores.get(run, {}))


def _fit_or_divide(runs: list[Run], phases: dict[Run, Phase], stack: int, capture: Capture) -> None:
    """Fits the runs, and after an error their parts, so that it costs only the run that caused it."""
    try:
        with _timed(runs):
            fit(runs, [phases[run] for run in runs], stack, capture)
        return
    except Exception as error:
        starved = isinstance(error, torch.OutOfMemoryError)
        if len(runs) > 1 and starved:
            notice(f"Out of memory with {len(runs)} runs at once. Halving the stack.")
            parts = [runs[: len(runs) // 2], runs[len(runs) // 2 :]]
        elif len(runs) > 1:
            notice(f"Runs of {runs[0].spec.method.name} train one at a time after {first_line(error)}")
            parts = [[run] for run in runs]
        elif starved and capture:  # a recording keeps its memory while a shorter batch or an evaluation runs
            notice("Out of memory with one run. Trying it uncaptured.")
            parts, capture = [runs], Capture.NEVER
        else:
            runs[0].fail(error)
            return
    release_memory()  # outside the handler, whose traceback holds the failed stack
    for part in parts:
        _fit_or_divide(part, phases, stack, capture)


def _evaluated(runs: Sequence[Run], stack: int) -> dict[Run, _ByDecay]:
    """Scores the task's models. Averages are scored only where the trained weights are sound."""
    scores: dict[Run, _ByDecay] = {run: {} for run in runs}
    for ema in [None, *sorted({ema for run in runs for ema in run.emas})]:
        groups: dict[Any, list[Run]] = {}
        for run in runs:
            if ema is None or (ema in run.emas and scores[run].get(None)):
                groups.setdefault(_likeness(run), []).append(run)
        for group in groups.values():
            for start in range(0, len(group), stack):
                _score(group[start : start + stack], ema, scores)
    return scores


def _likeness(run: Run) -> Any:
    """Equal for runs that are scored together. Plug-ins are scored alone, each under its own watch."""
    spec, state = run.spec, run.state
    if spec.plugins or run.largest_stack == 1:
        return run
    tensors = (state.params, state.buffers, state.kept, state.running, state.auxiliary)
    data = spec.fingerprint, spec.split, spec.order if scored_by_order(run) else None
    return data, spec.model, spec.method, state.task.heads, *map(layout, tensors)


def _score(runs: list[Run], ema: float | None, scores: dict[Run, _ByDecay]) -> None:
    first, states = runs[0], [run.averaged(ema, run.state, run.averages) for run in runs]
    test = any(ema in run.scored for run in runs)
    try:
        with _timed(runs), first.watched(), _evaluating(first):
            for run, found in zip(runs, evaluate(runs, states, test), strict=True):
                scores[run][ema] = found
        return
    except Exception as error:
        if len(runs) == 1:
            return first.fail(error)
        notice(f"Runs of {first.spec.method.name} are scored one at a time after {first_line(error)}")
    for run in runs:
        _score([run], ema, scores)


def _evaluating(run: Run) -> AbstractContextManager[None]:
    return seeded(run.device, run.spec.seed, run.state.task.index, "evaluation")


def _close(run: Run, found: _ByDecay) -> None:
    """Ends the task with its models' scores. The trained weights decide whether training goes on."""
    scores: dict[str, Accuracies | None] = {}
    leads: dict[str, float] = {}
    losses = [*(next(iter(task.values()))["trace"]["losses"] for task in run.history), run.trace.losses]
    run.status = "complete" if found.get(None) else "diverged"
    for ema in run.scored:
        own = found.get(ema)
        scores[str(ema)] = None if own and collapsed(run.data.sequence, losses, own.validation) else own
        if own and run.train.eval_ahead and not run.state.task.last:
            with _alone(run), _evaluating(run):
                leads[str(ema)] = lead_on_next_task(run, run.averaged(ema, run.state, run.averages))
    if run.status != "failed":
        run.prune_averages()
        # A diverged run's memory fills further in a stack than alone, so it has no one size.
        sizes = {str(ema): kept_bytes(run, ema) for ema in run.scored if run.status == "complete"}
        run.finish(scores, leads, sizes)


@contextmanager
def _counted(runs: Sequence[Run], phases: dict[Run, Phase]) -> Iterator[None]:
    """Adds the costs of a phase to runs that take it together. It is no part of their seconds."""
    timetables = {run: timetable_of(run, phases[run]) for run in runs}
    before = {run: run.trace.steps for run in runs}
    yield
    for run in runs:
        if run.status != "failed":
            phase = phases[run]
            run.parameters = max(run.parameters, trained_values(run, phase))
            run.flops.append(phase_flops(run, phase, timetables[run], run.trace.steps - before[run]))
            if phase.all_tasks and phase.rows is None:
                run.revisited[:] = True


@contextmanager
def _alone(run: Run) -> Iterator[None]:
    try:
        with _timed([run]), run.watched():
            yield
    except Exception as error:
        run.fail(error)


@contextmanager
def _timed(runs: Sequence[Run]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    for run in runs:
        run.trace.seconds += (time.perf_counter() - start) / len(runs)
