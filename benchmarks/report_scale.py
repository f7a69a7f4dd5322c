"""Times `cltune report` over made-up studies of growing size in a real SQLite store.

    python benchmarks/report_scale.py [--runs 1000 10000]

Each report is a fresh process, so its time includes imports and reading the database.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import asdict
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

NAME = "scale"
KEY = "lambda.replay"
SEEDS, ORDERS, TASKS, STRETCHES = range(5), ("0", "1"), 10, 25
ARMS = {
    "fixed": ("fixed", None),
    "ema": ("fixed", 0.99),
    "uncertainty": ("uncertainty", None),
    "lunch": ("uncertainty", 0.99),
}
RATES = [0.01, 0.03, 0.1, 0.3, 1.0]
RUNS_PER_WEIGHT = len(ARMS) * len(RATES) * len(SEEDS) * len(ORDERS)
MOST_SECONDS, MOST_MIB = 30, 1024


def fill(storage: Path, runs: int) -> None:
    """Four arms on a grid of λ and learning rate, with full traces of ten tasks."""
    import numpy as np

    from cltune.results.records import RunRecord, TaskTrace
    from cltune.results.study import ArmInfo
    from cltune.spec import CORRECTIONS
    from cltune.store.location import Location
    from cltune.store.queries import Store
    from cltune.store.rows import StudyRow, TrialRow

    random = np.random.default_rng(0)
    space = {KEY: np.geomspace(1 / 16, 16, runs // RUNS_PER_WEIGHT).tolist(), "train.lr": RATES}
    shared = {"method.name": "er", "lambda.new": 1.0, KEY: 1.0, "train.lr": 0.1}
    arms = [
        ArmInfo(name, shared | {"weighting.name": weighting, "train.ema": ema}, space)
        for name, (weighting, ema) in ARMS.items()
    ]

    def curves() -> dict[str, list[float | None]]:
        return {term: random.lognormal(size=STRETCHES).tolist() for term in ("new", "replay")}

    def record(key: str, settings: dict[str, Any], seed: int, order: str) -> RunRecord:
        level = 70 - 3 * abs(np.log(settings[KEY] * settings["train.lr"] * 10))
        validation, test = ([random.normal(level, 3, t + 1).tolist() for t in range(TASKS)] for _ in range(2))
        traces = [
            TaskTrace(STRETCHES, 1.0, [*range(1, STRETCHES + 1)], curves(), curves()) for _ in range(TASKS)
        ]
        classes = [[str(task)] for task in range(TASKS)]
        return RunRecord(
            key, "complete", settings, seed, order, False, "0", classes, validation, test, traces, {}
        )

    with closing(Store(Location.of(storage), create=True)) as store:
        study = store.begin_study(StudyRow(NAME, 1, "", [], list(map(asdict, arms)), True, CORRECTIONS), NAME)
        for arm, (number, point) in product(arms, enumerate(product(*space.values()))):
            values = dict(zip(space, point, strict=True))
            cells: list[list[Any]] = [
                [f"{arm.name} {number} {s} {o}", s, o, None] for s, o in product(SEEDS, ORDERS)
            ]
            store.add_runs([record(key, arm.settings | values, seed, order) for key, seed, order, _ in cells])
            store.save_trials(
                study, [TrialRow(arm.name, number, "search", values, "made up", "0", False, 0, cells)]
            )


def measure(runs: int) -> tuple[float, float, float]:
    """The report's wall seconds, CPU seconds and peak MiB."""
    with tempfile.TemporaryDirectory() as folder:
        # A child inherits its parent's peak memory, so this process stays small and another fills the store.
        filler = get_context("spawn").Process(target=fill, args=(Path(folder), runs))
        filler.start()
        filler.join()
        command = [sys.executable, "-m", "cltune.study", "report", NAME, "--storage", folder, "--out", folder]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if filler.exitcode or status:
            sys.exit("The store could not be filled, or the report failed.")
    return (
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--runs", type=int, nargs="+", default=[1000, 10_000], help=f"multiples of {RUNS_PER_WEIGHT}"
    )
    sizes = parser.parse_args().runs
    if any(size <= 0 or size % RUNS_PER_WEIGHT for size in sizes):
        parser.error(f"--runs must be positive multiples of {RUNS_PER_WEIGHT}")
    print(f"{'runs':>7} {'wall s':>7} {'CPU s':>7} {'peak MiB':>9}")
    rows = []
    for size in sizes:
        rows.append(measure(size))
        print("{:7,} {:7.1f} {:7.1f} {:9.0f}".format(size, *rows[-1]), flush=True)
    print(f"{sizes[-1] / sizes[0]:g} times the runs took {rows[-1][1] / rows[0][1]:.1f} times the CPU time.")
    return int(any(seconds > MOST_SECONDS or peak > MOST_MIB for seconds, _, peak in rows))


if __name__ == "__main__":
    sys.exit(main())
