"""Times the built-in study, and checks each of its verdicts against further draws of the same winners."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
from verdict_errors import is_false

from cltune.config.definition import load_study
from cltune.report.analysis import StudyAnalysis
from cltune.results.verdict_plan import DRAW_BLOCK
from cltune.spec import RunSpec
from cltune.study.api import load_results
from cltune.workers.execute import LocalExecutor, cores
from cltune.workers.jobs import pack


def scores(winners: dict[str, RunSpec], draws: int) -> dict[str, np.ndarray]:
    numbers = range(2 * DRAW_BLOCK, 2 * DRAW_BLOCK + draws)
    runs = {name: [replace(spec, seed=n, order=n) for n in numbers] for name, spec in winners.items()}
    found: dict[str, float] = {}
    with closing(LocalExecutor(["cpu"], cores(), always_spawn=True)) as executor:
        for _, answer in executor.map(pack([run for own in runs.values() for run in own], "cpu")):
            if isinstance(answer, str):
                sys.exit(answer)
            found |= {record.key: record.scores()["faa"] for record in answer.records}
    return {name: np.array([found[run.key] for run in own]) for name, own in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws = parser.parse_args().draws
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cltune.study"], cwd=folder, check=True)
        print(f"The study took {time.perf_counter() - start:.0f} s.\n", flush=True)
        results = load_results("digits", f"{folder}/storage")
        judged = StudyAnalysis(results).comparisons
    chosen = {arm.name: arm.winner for found in judged for arm in found.arms}
    further = scores({arm.name: arm.grid[chosen[arm.name] or 0].spec for arm in load_study().arms}, draws)
    print(f"| Comparison | Verdict | Draws | Difference | Interval | {draws} further draws | Agrees |")
    print("|---|---|--:|--:|--:|--:|---|")
    for found in judged:
        differences = np.dot(found.weights, [further[arm.name] for arm in found.arms])
        truth, error = differences.mean(), differences.std(ddof=1) / np.sqrt(draws)
        verdict, (mean, low, high) = found.judgement.verdict, found.estimate
        agrees = "" if verdict == "undecided" else "no" if is_false(found.judgement, truth) else "yes"
        print(
            f"| {found.label} | {verdict} | {found.judgement.runs} | {mean:+.2f} | {low:+.2f} to {high:+.2f} "
            f"| {truth:+.2f} ± {error:.2f} | {agrees} |"
        )


if __name__ == "__main__":
    main()
