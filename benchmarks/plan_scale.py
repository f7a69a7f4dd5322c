"""How long `cltune plan` takes for 54,000 runs, in a fresh process.

    python benchmarks/plan_scale.py

The study has four arms on the digits. Its runs are once mostly seeds and once mostly configurations, and the
smallest study shows what the imports cost.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = """
seeds = {seeds}
orders = {orders}
data.name = "digits"
method.name = "er"

[search.space]
"lambda.replay" = {{ low = 0.01, high = 100, log = true, points = {points} }}
"train.lr" = {{ low = 0.001, high = 0.3, log = true, points = {points} }}

[arms]
fixed = {{}}
ema = {{ train.ema = 0.95 }}
uncertainty = {{ weighting.name = "uncertainty" }}
lunch = {{ weighting.name = "uncertainty", train.ema = 0.95 }}
"""
# The points along each key, the seeds and the orders.
SHAPES = ((2, 1, 1), (10, 27, 5), (30, 5, 3))
REPEATS = 3


def seconds_to_plan(folder: Path, runs: int) -> tuple[float, float]:
    """On the clock, and of CPU."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "cltune.study", "plan", "study.toml"]
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if f" {runs} runs needed" not in printed:
        sys.exit(f"The plan is not for {runs} runs:\n{printed}")
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    for points, seeds, orders in SHAPES:
        configurations = 4 * points**2
        runs = configurations * seeds * orders
        with tempfile.TemporaryDirectory() as folder:
            text = STUDY.format(points=points, seeds=[*range(seeds)], orders=[*range(orders)])
            Path(folder, "study.toml").write_text(text, encoding="utf-8")
            wall, cpu = min(seconds_to_plan(Path(folder), runs) for _ in range(REPEATS))
        print(f"{runs:,} runs of {configurations:,} configurations: {wall:.1f} s, and {cpu:.1f} s of CPU.")


if __name__ == "__main__":
    main()
