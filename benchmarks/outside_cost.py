"""What cltune itself costs for runs that it does not train: another trainer's, and a table's.

    python benchmarks/outside_cost.py [--rows 10000 100000]

Each command is a fresh process. A run's cost is the difference between a large and a small study.
"""

import argparse
import csv
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

TRAINERS = {
    "function": 'name = "script.py:train"',
    "command": """command = ["sh", "-c", 'echo "$0" > "$1"', '{"faa": 70.{seed}{alpha}}', "{result}"]""",
}
SCRIPT = "def train(seed, order, alpha):\n    return dict.fromkeys(('val', 'test'), [[70.0] * 10] * 10)\n"
FEW, MANY, SETTINGS = 20, 520, 5


def measure(folder: Path, *arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "cltune.study", *arguments]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"cltune {' '.join(arguments)} failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def study_seconds(trainer: str, runs: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        space = f'[search.space]\n"trainer.alpha" = {list(range(SETTINGS))}'
        Path(name, "script.py").write_text(SCRIPT)
        Path(name, "s.toml").write_text(
            f"seeds = {list(range(runs // SETTINGS))}\n[trainer]\n{trainer}\n{space}"
        )
        return measure(Path(name), "run", "s.toml", "--workers", "1", "--no-report")[0]


def write_table(path: Path, rows: int) -> None:
    """Four arms on a grid of two keys, with 5 seeds × 4 orders, and some runs missing."""
    rng, side = random.Random(0), math.isqrt(rows // 80) + 1
    cells = list(product(range(4), range(side), range(side), range(5), range(4)))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["arm", "alpha", "lr", "seed", "order", "faa", "val_faa"])
        for arm, a, b, seed, order in sorted(rng.sample(cells, rows)):
            level = 70 + arm - 20 * math.hypot(a / side - 0.5, b / side - 0.5) + order
            scores = (round(rng.gauss(level, 1), 2) for _ in range(2))
            writer.writerow(
                [f"arm {arm}", round(2 ** (a / 4), 4), round(0.001 * 1.2**b, 6), seed, order, *scores]
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    sizes = parser.parse_args().rows
    for kind, trainer in TRAINERS.items():
        each = (study_seconds(trainer, MANY) - study_seconds(trainer, FEW)) / (MANY - FEW)
        print(f"One run of a {kind} that does nothing: {1000 * each:.1f} ms", flush=True)
    for rows in sizes:
        with tempfile.TemporaryDirectory() as name:
            write_table(Path(name, "runs.csv"), rows)
            steps = measure(Path(name), "import", "runs.csv"), measure(Path(name), "report", "runs")
        wall, cpu, peak = zip(*steps, strict=True)
        print(
            f"{rows:,} rows, import and report: {sum(wall):.1f} s, {sum(cpu):.1f} CPU-s, {max(peak):.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
