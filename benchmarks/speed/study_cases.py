"""Whole studies, each in a new process with empty storage, so that start-up and bookkeeping count."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
import plain_loop
from measuring import (
    Figure,
    Setup,
    cpu_seconds,
    flops_share,
    make_spec,
    memory_megabytes,
    plain_data,
    plain_settings,
    timing,
)
from run_cases import avalanche_run

from cltune.config.definition import BUILT_IN_STUDY, load_study
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.keys import trainings_of
from cltune.spec import RunSpec

EXAMPLE = Path(__file__).parents[2] / "studies" / "fashion-er.toml"
_REPLAY_ARMS = (
    'arms={fixed={}, ema={train.ema=0.95}, uncertainty={weighting.name="uncertainty"}, '
    'lunch={weighting.name="uncertainty", train.ema=0.95}}',
    "verdict=false",
    "robustness=false",
)


@dataclass(frozen=True)
class Measured:
    """cpu: of the whole process. study: from the study file to the stored results. megabytes: peak."""

    wall: float
    cpu: float
    study: float
    parts: dict[str, float]
    megabytes: float
    faa: dict[str, float]


@cache
def measure(file: Path, overrides: tuple[str, ...], workers: int = 1) -> Measured:
    command = [sys.executable, __file__, str(file), str(workers), *overrides]
    start = time.perf_counter()
    output = subprocess.check_output(
        command, env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    )
    return Measured(time.perf_counter() - start, **json.loads(output))


def _measure_here(file: str, workers: str, *overrides: str) -> None:
    from cltune.engine import tasks
    from cltune.engine.checkpoints import Checkpoints
    from cltune.store.database import Database
    from cltune.store.location import Location
    from cltune.study.coordinator import Resources, coordinate
    from cltune.workers.worker import tune_own_process

    tune_own_process()  # as the command line does
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        # Every use of SQL and of Optuna's storage goes through `attempt`.
        watched = [
            ("training", tasks, "fit"),
            ("evaluation", tasks, "evaluate"),
            ("bookkeeping", Database, "attempt"),
            ("bookkeeping", Checkpoints, "save"),
            ("bookkeeping", Checkpoints, "load"),
        ]
        clocks = [(part, stack.enter_context(timing(owner, name))) for part, owner, name in watched]
        imports = time.process_time()
        resources = Resources("cpu", int(workers))
        seconds, summary = cpu_seconds(
            lambda: coordinate(load_study(Path(file), overrides), Location.of(folder), resources)
        )
    runs = summary.analysis.results.runs
    figures = {
        "cpu": time.process_time(),
        "study": seconds,
        "parts": {part: sum(clock[None] for other, clock in clocks if other == part) for part, _ in clocks}
        | {"imports": imports},
        "megabytes": memory_megabytes("VmHWM"),
        "faa": dict(zip(runs["run"], runs["faa"], strict=True)),
    }
    print(json.dumps(figures))


def example_overrides(setup: Setup) -> tuple[str, ...]:
    toy = ("data.per_class=200", "seeds=[0]", "orders=[0]") if setup.quick else ()
    return (f"data.root={setup.fashion}", *toy)


def specs_of(file: Path, overrides: tuple[str, ...]) -> list[RunSpec]:
    arms = load_study(file, overrides).arms
    return [run for arm in arms for point in arm.grid for run in arm.repeats.runs(point.spec)]


def plain_sample(specs: list[RunSpec]) -> tuple[float, dict[str, float]]:
    """The plain loop's CPU seconds for a run, and its scores by key.

    Its work does not depend on the seed or the order, so one of each stands for all.
    """
    sample = [spec for spec in specs if (spec.seed, spec.order) == (specs[0].seed, specs[0].order)]
    data, hidden = plain_data(specs[0]), dict(specs[0].model.options)["hidden"]
    run = partial(plain_loop.run, data, partial(plain_loop.mlp, data.x[0].numel(), hidden))
    run(plain_settings(specs[0]))
    seconds, scores = cpu_seconds(lambda: {spec.key: run(plain_settings(spec)) for spec in sample})
    return seconds / len(sample), scores


def _against_plain(work: str, target: str, file: Path, overrides: tuple[str, ...]) -> Figure:
    """The plain loop's imports and data loading are not counted; ours are."""
    specs, ours = specs_of(file, overrides), measure(file, overrides)
    each, scores = plain_sample(specs)
    plain = each * len(specs)
    detail = (
        f"{len(specs)} results: {ours.cpu:.0f} s against {plain:.0f} s; mean FAA of {len(scores)} "
        f"{fmean(ours.faa[key] for key in scores):.1f} and {fmean(scores.values()):.1f}; "
        f"{flops_share(_flops(specs), ours.cpu)}; "
        + ", ".join(f"{part} {seconds:.1f} s" for part, seconds in ours.parts.items())
    )
    return Figure(work, target, f"{plain / ours.cpu:.2f}×", detail)


def _flops(specs: list[RunSpec]) -> float:
    """Of the matrix products in each distinct task of MLP runs, as if none stopped early."""
    stages = {}
    for training in trainings_of(specs):
        spec, data = training.spec, load_benchmark(training.spec.data)
        sequence = make_tasks(data, spec.split, spec.order)
        widths = [data.x_train[0].size, *dict(spec.model.options)["hidden"], sequence.outputs]
        forward = 2 * int(np.dot(widths[:-1], widths[1:]))
        for task, stage in enumerate(training.stages):
            rows = len(sequence.train.rows(task, task)) * spec.train.epochs * (2 if task else 1)
            scored = (sequence.validation.starts[task + 1] + sequence.test.starts[task + 1]) * (
                len(training.runs) if task else 1
            )
            stages[stage] = rows * (3 * forward - 2 * widths[0] * widths[1]) + scored * forward
    return sum(stages.values())


def example_study(setup: Setup) -> Iterator[Figure]:
    yield _against_plain("The example study, against the plain loop", "5×", EXAMPLE, example_overrides(setup))
    ours = measure(EXAMPLE, example_overrides(setup))
    if peer := avalanche_run(setup):
        detail = f"Avalanche's one run, times {len(ours.faa)}"
        yield Figure(
            "The example study, against Avalanche online",
            "75×",
            f"{len(ours.faa) * peer[0] / ours.cpu:.0f}×",
            detail,
        )


def workers(setup: Setup) -> Iterator[Figure]:
    one, two = measure(EXAMPLE, example_overrides(setup)), measure(EXAMPLE, example_overrides(setup), 2)
    numbers = "the same" if one.faa == two.faa else "OTHER"
    detail = f"wall time {two.wall:.0f} s against {one.wall:.0f} s; {numbers} numbers"
    yield Figure("The example study, two workers against one", "1.7×", f"{one.wall / two.wall:.2f}×", detail)


def digits_study(setup: Setup) -> Iterator[Figure]:
    """Its four replay arms: the plain loop has no hypernet."""
    toy = ("seeds=[0]", "orders=[0]", "train.epochs=1") if setup.quick else ()
    yield _against_plain(
        "The digits study's replay arms, against the plain loop",
        "8×",
        BUILT_IN_STUDY,
        (*_REPLAY_ARMS, *toy),
    )


def scaling(setup: Setup) -> Iterator[Figure]:
    def digits(count: int) -> tuple[Path, tuple[str, ...]]:
        seeds = list(range(count * (1 if setup.quick else 8)))
        return BUILT_IN_STUDY, (
            *_REPLAY_ARMS,
            f"seeds={seeds}",
            "orders=[0]",
            "train.epochs=1",
        )

    def one_run(file: Path) -> tuple[str, ...]:
        alone = ("seeds=[0]", "orders=[0]", "arms={one={lambda.replay=1}}", "search.space={}")
        return "data.name=npz", f"data.root={file}", *alone

    few, many = (measure(*digits(count)) for count in (1, 10))
    detail = "; ".join(f"{len(m.faa):,} runs: {m.study:.1f} s, {m.megabytes:.0f} MB" for m in (many, few))
    detail += f"; {flops_share(_flops(specs_of(*digits(10))), many.study)}"
    yield Figure("Ten times the runs", "at most 11×", f"{many.study / few.study:.1f}×", detail)

    data, step = load_benchmark(make_spec(setup.example).data), 50 if setup.quick else 1
    with tempfile.TemporaryDirectory() as folder:
        sizes, small_file, large_file = [], Path(folder, "1.npz"), Path(folder, "10.npz")
        for file, copies in ((small_file, 1), (large_file, 10)):
            arrays = {
                name: np.concatenate([getattr(data, name)[::step]] * copies)
                for name in ("x_train", "y_train", "x_test", "y_test")
            }
            np.savez(file, **arrays)  # type: ignore[arg-type]
            sizes.append((measure(EXAMPLE, one_run(file)), file.stat().st_size / 2**20))
        flops = _flops(specs_of(EXAMPLE, one_run(large_file)))
    (small, small_data), (large, large_data) = sizes
    detail = (
        f"{large.study:.1f} s against {small.study:.1f} s; peak memory grew by "
        f"{large.megabytes - small.megabytes:.0f} MB for {large_data - small_data:.0f} MB more data; "
        f"{flops_share(flops, large.study)}"
    )
    yield Figure("Ten times the data", "at most 11×", f"{large.study / small.study:.1f}×", detail)


if __name__ == "__main__":
    _measure_here(*sys.argv[1:])
