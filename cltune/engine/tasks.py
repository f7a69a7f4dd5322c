"""Takes runs through one task: each method's own code between phases, and stacks during them."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from cltune.engine.devices import seeded
from cltune.engine.evaluate import at_chance, evaluate
from cltune.engine.fit import fit, stack_signature
from cltune.engine.run import Run
from cltune.methods.base import Phase
from cltune.notices import first_line, notice


def learn_task(runs: Sequence[Run], task: int, stack: int, capture: bool) -> None:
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
                    scripts[run] = run.method.learn(run, run.state.task)
                if (phase := next(scripts[run], None)) is not None:
                    run.phases += 1
                    groups.setdefault(stack_signature(run, phase), []).append(run)
                    phases[run] = phase
        for group in groups.values():
            for start in range(0, len(group), stack):
                _fit_or_divide(group[start : start + stack], phases, capture)
        going = [run for run in phases if run.status == "complete"]
    for run in runs:
        if run.status != "failed":
            _close(run)


def _fit_or_divide(runs: list[Run], phases: dict[Run, Phase], capture: bool) -> None:
    """An error must cost only the run that caused it."""
    try:
        with _timed(runs):
            fit(runs, [phases[run] for run in runs], capture)
        return
    except Exception as error:
        if len(runs) == 1:
            runs[0].fail(error)
            return
        if isinstance(error, torch.OutOfMemoryError):
            notice(f"Out of memory with {len(runs)} runs at once. Halving the stack.")
            parts = [runs[: len(runs) // 2], runs[len(runs) // 2 :]]
        else:
            notice(f"Runs of {runs[0].spec.method.name} train one at a time after {first_line(error)}")
            parts = [[run] for run in runs]
    for part in parts:  # outside the handler, whose traceback holds the failed stack's memory
        _fit_or_divide(part, phases, capture)


def _close(run: Run) -> None:
    scores = {}
    with _alone(run), seeded(run.device, run.spec.seed, run.state.task.index, "evaluation"):
        # The trained weights decide on divergence, whichever averages were asked for.
        raw = evaluate(run, run.state, test=None in run.scored) if run.status == "complete" else None
        if raw is None or (run.state.task.last and _collapsed(run, raw[0])):
            run.status, raw = "diverged", None
        for ema in run.scored:
            accuracies = raw and (evaluate(run, run.averaged(ema, run.state, run.averages)) if ema else raw)
            scores[str(ema)] = accuracies or at_chance(run)
    if run.status != "failed":
        run.finish(scores)


def _collapsed(run: Run, validation: list[float]) -> bool:
    """A loss can explode, kill every ReLU and so never overflow: the run ends at chance with finite weights.

    Such a network sometimes revives on a later task, so this is judged only at the end.
    """
    sequence, task = run.data.sequence, run.state.task
    earlier = [next(iter(outcomes.values()))["trace"]["losses"] for outcomes in run.history]
    peak = max(
        loss or 0 for losses in (*earlier, run.trace.losses) for loss in next(iter(losses.values()), [0])
    )
    return peak > 2 * math.log(sequence.outputs) and sum(validation) <= 1.05 * sum(
        sequence.chance(task.index)
    )


@contextmanager
def _alone(run: Run) -> Iterator[None]:
    try:
        with _timed([run]):
            yield
    except Exception as error:
        run.fail(error)


@contextmanager
def _timed(runs: Sequence[Run]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    for run in runs:
        run.trace.seconds += (time.perf_counter() - start) / len(runs)
