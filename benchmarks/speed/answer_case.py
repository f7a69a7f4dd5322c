"""The time from the example study's file to its verdicts, against the usual way to the same answers."""

import math
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from measuring import Figure, Setup
from study_cases import EXAMPLE, example_overrides, plain_sample, specs_of

if TYPE_CHECKING:
    from cltune.report.comparisons import Comparison

POWER = 0.8


def fixed_draws(found: "Comparison") -> int:
    """What a paired t test needs to reach this verdict with POWER, were it told the mean and spread."""
    from scipy import stats

    judgement, rule = found.judgement, found.rule
    lead, ((variance, _),) = abs(judgement.estimate.mean), judgement.estimate.errors
    room = rule.margin - lead if judgement.verdict == "equivalent" else lead
    effect = room / max(math.sqrt(variance * judgement.runs), 1e-9)
    draws = 2
    while stats.nct.sf(stats.t.isf(rule.level / 2, draws - 1), draws - 1, effect * math.sqrt(draws)) < POWER:
        draws += 1
    return draws


def time_to_answer(setup: Setup) -> Iterator[Figure]:
    """The plain loop trains the whole grid, and then each arm's winner a fixed number of times.

    It is also charged cltune's runs of the settings that tuning left open.
    """
    # Here, so that the cases for a GPU need none of the study's libraries.
    from cltune.report.analysis import StudyAnalysis
    from cltune.study.api import load_results

    overrides = example_overrides(setup)
    asked = (*overrides, "search.sampler=race", "verdict.runs=48")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cltune.study", "run", str(EXAMPLE), "--storage", folder]
        command += ["--no-report"]
        command += ["--device", "cpu", "--workers", "1", *(f"--set={setting}" for setting in asked)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        ours = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        results = load_results("fashion-er", folder)
        planned, stages = StudyAnalysis(results).comparisons, results.runs["stage"]
    decided = [found for found in planned if found.judgement.verdict != "undecided"]
    draws, grid = max(map(fixed_draws, decided), default=0), specs_of(EXAMPLE, overrides)
    plain_runs = len(grid) + draws * results.runs["arm"].nunique() + (stages == "rival").sum()
    each, _ = plain_sample(grid)
    detail = (
        f"{ours:.0f} s for {(stages == 'search').sum()} raced, {(stages == 'verdict').sum()} confirming and "
        f"{(stages == 'rival').sum()} rivals' runs, which decide {len(decided)} of {len(planned)} "
        f"comparisons; against {len(grid)} and "
        f"{plain_runs - len(grid)} at {each:.2f} s each; draws used and needed at a fixed size: "
        + ", ".join(f"{found.label} {found.judgement.runs} and {fixed_draws(found)}" for found in decided)
    )
    yield Figure(
        "Time to an answer, against the plain loop", "8×", f"{plain_runs * each / ours:.1f}×", detail
    )
