"""`cltune check`: whether each mode of training is right on this machine, and how fast it is."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.support.notices import first_line, notice

if TYPE_CHECKING:
    from cltune.engine.run import Run
    from cltune.spec import RunSpec

CHECK_FAILED = 1
# LUNCH on digits, so that replay, learned weights, an average and augmentation all take part.
_SETTINGS = {
    "data.name": "digits",
    "data.tasks": 2,
    "data.size": 12,
    "data.augment": True,
    "method.name": "er",
    "weighting.name": "uncertainty",
    "train.ema": 0.9,
    "train.lr": 0.002,
    "train.batch_size": 10,
}
# Each model's settings, the runs in its stack, and the updates of a task when it is timed.
_MODELS = {"mlp": ({}, 8, 200), "resnet": ({"model.depth": 8}, 4, 50), "zenke": ({}, 4, 50)}
_UPDATES_COMPARED = 12
_COLUMNS = "  {:<7}{:<19}{:>11}{:>11}{:>10}  {}"


@dataclass(frozen=True)
class _Row:
    model: str
    mode: str
    fault: str | None = None
    figures: tuple[str, str, str] = ("", "", "")

    def __str__(self) -> str:
        return _COLUMNS.format(
            self.model, self.mode, *self.figures, f"FAILED: {self.fault}" if self.fault else "ok"
        )


def check(arguments: Namespace) -> int:
    """Test each fast mode of training on this machine against the plain one, and time it."""
    from cltune.engine.devices import devices_for, software

    devices = devices_for(arguments.device)
    print(f"{software()}\nDevices: {', '.join(devices)}")
    failed = 0
    for device in devices:
        print(
            "\n"
            + _COLUMNS.format(
                "Model", f"Mode, on {device}", "Difference", "Updates/s", "Speed-up", ""
            ).rstrip()
        )
        for row in _rows(device):
            print(row, flush=True)
            failed += row.fault is not None
    if failed:
        print(f"\n{failed} failed. Do not trust those modes here: docs/gpus.md says how to turn each off.")
    else:
        print("\nAll passed.")
    return CHECK_FAILED if failed else 0


def _rows(device: str) -> Iterator[_Row]:
    from cltune.engine.checks import self_test
    from cltune.workers.device_faults import UnusableDevice

    try:
        yield _Row("resnet", "rerun in a worker", _rerun_fault(device))
    except UnusableDevice as fault:
        yield _Row("resnet", "a worker", str(fault))
        return
    plain: dict[str, float] = {}
    for mode in self_test.modes_of(device):
        try:
            with _fallbacks() as fallbacks:
                apart = self_test.difference(mode, _specs(mode.model), device, _exact(mode.model))
                rate = self_test.updates_per_second(mode, _specs(mode.model, _MODELS[mode.model][2]), device)
        except RuntimeError as error:
            yield _Row(mode.model, mode.name, first_line(error))
            continue
        allowed = self_test.TOLERANCES[mode.precision]
        faults = [] if apart <= allowed else [f"the difference is above {allowed:g}"]
        faults += [] if mode.condition else [record.getMessage() for record in fallbacks]
        figures = f"{apart:.0e}", f"{rate:,.0f}", f"{rate / plain.setdefault(mode.model, rate):.1f}×"
        yield _Row(mode.model, mode.name, next(iter(faults), None), figures)


def _rerun_fault(device: str) -> str | None:
    """The worker goes first, as a GPU may admit one process at a time."""
    from cltune.engine.job import Job, JobResult
    from cltune.engine.keys import trainings_of
    from cltune.workers.process import Worker
    from cltune.workers.worker import answer

    job, worker = Job(tuple(trainings_of(_specs("resnet")[:1]))), Worker(device, threads=1)
    try:
        there = worker.run(job)
    finally:
        worker.stop()
    (first,), (second,) = (JobResult.of(job, found).records for found in (there, answer(job, device, 1)))
    if error := first.error or second.error:
        return error.strip().splitlines()[-1]
    same = (first.test, first.traces[-1].losses) == (second.test, second.traces[-1].losses)
    return None if same else "it gave other numbers than this process"


def _specs(model: str, updates: int = _UPDATES_COMPARED) -> list["RunSpec"]:
    from cltune.config.data_fit import with_data
    from cltune.config.settings import Reader

    own, runs, _ = _MODELS[model]
    settings = _SETTINGS | own | {"model.name": model, "train.steps": updates}
    spec = with_data(Reader(Path()).configure(settings).spec, ("natural",))
    return [replace(spec, seed=seed) for seed in range(runs)]


@cache
def _exact(model: str) -> list["Run"]:
    from cltune.engine.checks.self_test import Mode, trained

    return trained(Mode("plain", model), _specs(model), "cpu")


@contextmanager
def _fallbacks() -> Iterator[list[logging.LogRecord]]:
    """A mode that fell back to the plain one would otherwise pass by being compared with itself."""
    handler, logger = BufferingHandler(10**6), logging.getLogger("cltune")
    notice.cache_clear()
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
