"""Trains a job from its latest checkpoints to its results."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.func import vmap

from cltune import __version__
from cltune.data.resident import load_benchmark, resident_inputs
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.devices import configured, device_name, release_memory
from cltune.engine.evaluate import pooled_scores, task_given_at_chance
from cltune.engine.fast.stack_rule import capture_for
from cltune.engine.final_model import export_model
from cltune.engine.job import Capture, Job, JobResult
from cltune.engine.run import Run
from cltune.engine.tasks import learn_task
from cltune.plugins.private_modules import private_module
from cltune.results.records import RunRecord, TaskTrace
from cltune.spec import CORRECTIONS, RunSpec
from cltune.support.notices import notice


@cache
def warm_up(device: str) -> None:
    """Has torch load what it loads on first use, which would be charged to whichever run came first."""
    with configured(torch.device(device), "float32", 1):
        x = torch.ones(2, 2, 2, device=device, requires_grad=True)
        labels = torch.zeros(2, 2, dtype=torch.long, device=device)
        losses = vmap(lambda x, y: F.cross_entropy(F.linear(x, x, x[0]), y))(x, labels)
        torch.autograd.grad(losses, x, torch.ones_like(losses))


def load_inputs(spec: RunSpec, device: str, threads: int) -> None:
    """Loads data ahead of a job, so that a frozen backbone's pass has every thread and no run's precision."""
    with configured(torch.device(device), "float32", threads):
        resident_inputs(load_benchmark(spec.data), torch.device(device))


def run_job(job: Job, device: str = "cpu", threads: int = 1) -> JobResult:
    """A job's results. It is halved if it runs out of memory outside a phase, which halves its own stack."""
    if len(job.trainings) == 1:
        return _results(job, device, threads)
    try:
        result = _results(job, device, threads)
    except torch.OutOfMemoryError:
        result = JobResult([], {})
    records = [record for record in result.records if "OutOfMemoryError" not in (record.error or "")]
    done, models = {record.key for record in records}, result.models
    if starved := tuple(training for training in job.trainings if training.runs[0].key not in done):
        notice(f"Out of memory with {len(job.trainings)} runs on the device. Halving the job.")
        release_memory()
        for half in filter(None, (starved[: len(starved) // 2], starved[len(starved) // 2 :])):
            rest = run_job(replace(job, trainings=half), device, threads)
            records, models = records + rest.records, models | rest.models
    return JobResult(records, models)


def _results(job: Job, device: str, threads: int) -> JobResult:
    runs = train(job, device, threads)
    records, models = [], {}
    for run in runs:
        for spec in run.training.runs:
            records.append(_record(run, spec, threads))
            if job.keep_models and records[-1].status == "complete" and not spec.until:
                models[spec.key] = export_model(run, spec.train.ema)
    return JobResult(records, models)


def train(job: Job, device: str = "cpu", threads: int = 1) -> list[Run]:
    with configured(torch.device(device), job.trainings[0].spec.train.precision, threads):
        runs = [Run(training, torch.device(device)) for training in job.trainings]
        warm_up(device)
        capture = capture_for(job, device) if job.capture is None else job.capture
        for run in runs:
            _resume(job, run)
        saved_at = time.monotonic()
        for task in range(max(run.spec.tasks for run in runs)):
            alike: dict[str, list[Run]] = {}
            for run in runs:
                if run.status == "complete" and len(run.history) == task < run.spec.tasks:
                    alike.setdefault(run.training.stages[task], []).append(run)
            leaders = [group[0] for group in alike.values()]
            learn_task(leaders, task, job.stack, job.lanes, capture)
            if not job.isolated and (found := next(filter(None, (r.watch.found for r in leaders)), None)):
                return _train_isolated(job, device, threads, found)
            for leader, *followers in alike.values():
                snapshot = leader.snapshot() if followers else {}
                for follower in followers:
                    follower.restore(snapshot)
            if job.checkpoints:
                overdue = time.monotonic() - saved_at >= job.checkpoints.seconds
                _save(job, job.checkpoints, leaders, task, overdue)
                saved_at = time.monotonic() if overdue else saved_at
    return runs


def _train_isolated(job: Job, device: str, threads: int, changed: str) -> list[Run]:
    notice(
        f"A plug-in changes {changed} while {job.trainings[0].spec.method.name} trains, so each run trains "
        "alone and without checkpoints. Write `state.kept` only in `learn`, and `state.running` by "
        "`after_step`."
    )
    runs = []
    for training in job.trainings:
        private_module.cache_clear()  # so that no run meets the globals of another
        runs += train(Job((training,), capture=Capture.NEVER, isolated=True), device, threads)
    return runs


def _resume(job: Job, run: Run) -> None:
    for task in reversed(range(run.spec.tasks)):
        if job.checkpoints and (snapshot := job.checkpoints.load(job.checkpoint_name(run.training, task))):
            run.restore(snapshot)
            return


def _save(job: Job, checkpoints: Checkpoints, runs: Sequence[Run], task: int, overdue: bool) -> None:
    for run in runs:
        names = [job.checkpoint_name(run.training, earlier) for earlier in range(task + 1)]
        wanted = names[-1] in checkpoints.shared or (overdue and task + 1 < run.spec.tasks)
        if wanted and run.status != "failed" and checkpoints.save(names[-1], run.snapshot()):
            for name in set(names[:-1]) - checkpoints.shared:
                checkpoints.remove(name)


def _record(run: Run, spec: RunSpec, threads: int) -> RunRecord:
    sequence = run.data.sequence
    history = [] if run.status == "failed" else run.history
    outcomes = [outcome[str(spec.train.ema if task else None)] for task, outcome in enumerate(history)]
    scored = [outcome["accuracies"] for outcome in outcomes]
    scored += [None] * (spec.tasks - len(scored) if scored else 0)
    rows = [accuracies or [sequence.chance(task)] * 2 for task, accuracies in enumerate(scored)]
    validation, test = [row[0] for row in rows], [row[1] for row in rows]
    reported = pooled_scores(sequence, validation, test) | _costs(outcomes)
    if scored and scored[-1]:  # a checkpoint from before this was scored has none
        reported |= outcomes[-1].get("task_given", {})
    elif scored:
        reported |= task_given_at_chance(sequence, spec.tasks)
    leads = [outcome["lead"] for outcome in outcomes[: spec.tasks - 1] if "lead" in outcome]
    reported |= {"fwt_untrained": fmean(leads)} if 0 < len(leads) == spec.tasks - 1 else {}
    return RunRecord.of(
        spec,
        "failed" if not scored else "complete" if all(scored) else "diverged",
        class_order=sequence.order_names(),
        validation=validation,
        test=test,
        reported=reported,
        traces=[TaskTrace(**outcome["trace"]) for outcome in outcomes],
        environment=_environment(run, threads),
        error=run.error,
    )


def _costs(outcomes: list[dict[str, Any]]) -> dict[str, float]:
    """The costs that are known for every task. A checkpoint from before they were counted has none."""
    parts: dict[str, tuple[Callable[[list[Any]], Any], list[Any]]] = {
        "parameters": (max, [outcome.get("parameters") for outcome in outcomes]),
        "memory_bytes": (max, [outcome.get("bytes") for outcome in outcomes]),
        "flops": (sum, [flops for outcome in outcomes for flops in outcome.get("flops", [None])]),
    }
    return {
        name: float(join(values)) for name, (join, values) in parts.items() if values and None not in values
    }


def _environment(run: Run, threads: int) -> dict[str, Any]:
    return {
        "device": device_name(run.device),
        "threads": threads,
        "stack": run.largest_stack,
        "kernels": "compiled" if run.compiled else "torch",
        "cltune": __version__,
        "corrections": CORRECTIONS,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }
