"""What a user waits for: the built-in study, fresh draws, a start with nothing to train, large analyses."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from measuring import Figure, Setup, cpu_seconds, medians

from cltune.engine.runner import run_job
from cltune.spec import RunSpec
from cltune.workers.jobs import pack

_TOY = ["--set=seeds=[0]", "--set=orders=[0]", "--set=verdict=false", "--set=robustness=false"]


def _each(specs: list[RunSpec]) -> float:
    return cpu_seconds(lambda: [run_job(job) for job in pack(specs, "cpu")])[0] / len(specs)


def draw_cost(setup: Setup) -> Iterator[Figure]:
    """Two arms of the built-in study: their whole grid, against as many draws of one setting."""
    # Here, so that the cases for a GPU need none of the study's libraries.
    from cltune.config.definition import load_study

    for arm in (arm for arm in load_study().arms if arm.name in ("fixed", "hnet")):
        repeats = arm.repeats.draws[: 1 if setup.quick else None]
        grid = [replace(point.spec, seed=seed, order=order) for point in arm.grid for seed, order in repeats]
        draws = [replace(arm.default, seed=n, order=n) for n in range(len(grid))]
        tuning, drawn = medians(3, partial(_each, grid), partial(_each, draws))
        detail = f"{1e3 * drawn:.0f} ms against {1e3 * tuning:.0f} ms, over {len(grid)} runs each"
        work = f"A draw of `{arm.name}`, against a tuning run"
        yield Figure(work, "at most 1.3×", f"{drawn / tuning:.2f}×", detail)


def _command(folder: str, *arguments: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "cltune.study", *arguments], cwd=folder, check=True, capture_output=True
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def built_in_study(setup: Setup) -> Iterator[Figure]:
    """Wall time on all cores, report included."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        cpu = _command(folder, "run", *(_TOY if setup.quick else []))
        wall = time.perf_counter() - start
    yield Figure("The built-in study", "none", f"{wall:.0f} s", f"{cpu:.0f} CPU seconds")


def nothing_to_train(setup: Setup) -> Iterator[Figure]:
    flags = _TOY if setup.quick else []
    with tempfile.TemporaryDirectory() as folder:
        _command(folder, "run", *flags)
        again, plan = medians(3, *(partial(_command, folder, name, *flags) for name in ("run", "plan")))
    work = "The built-in study with nothing to train, against `plan`"
    yield Figure(work, "at most 2×", f"{again / plan:.1f}×", f"{again:.1f} s against {plan:.1f} s")


def large_analyses(setup: Setup) -> Iterator[Figure]:
    """Made-up tables with five seeds."""
    random, scale = np.random.default_rng(0), 10 if setup.quick else 1
    for name, arms, conditions, values in (
        ("200 arms", 200 // scale, 1, 1),
        ("20 conditions", 6, 20 // scale, 3),
    ):
        rows = [
            f"a{arm},{50 + 50 * condition},{4**value / 4},{seed},"
            + ",".join(map(str, random.normal(60 + arm / 10, 1, 2)))
            for arm, condition, value, seed in product(*map(range, (arms, conditions, values, 5)))
        ]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "t.csv").write_text("\n".join(["arm,buffer,alpha,seed,val_faa,faa", *rows]))
            importing = _command(folder, "import", "t.csv", "--column", "condition=buffer")
            seconds = _command(folder, "report", "t")
        detail = f"{len(rows):,} runs; their import takes {importing:.0f} s"
        yield Figure(f"A report on {name}", "under 30 s", f"{seconds:.0f} s", detail)
