"""How often luck in tuning passes for a difference between methods, by simulation. It trains nothing.

Settings are dropped, and studies judged, by the functions that do so in real ones. `--grids FILE` adds real
curves, from a CSV file with the columns arm, value, draw, val_faa and faa.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pandas as pd
from verdict_errors import COLLAPSES, MARGIN

from cltune.results.plans import EARLY_LOOKS, VerdictPlan
from cltune.stats.dropping import leading, not_ruled_out
from cltune.stats.sequential import judge, looks
from cltune.stats.verdicts import Rule, look_at_draws

Random = np.random.Generator
# From a code for each run's seed and order, two arms' (settings, runs, 2) validation and test scores.
Arms = Callable[[Random, list[np.ndarray]], list[np.ndarray]]
TUNING = {3: (3, 1), 15: (3, 5)}  # seeds × orders


def made_up(random: Random, codes: list[np.ndarray], lead: float = 0, crossed: float = 0) -> list[np.ndarray]:
    """The best setting's neighbours lose 1.6. crossed: a setting's noise that stays with a seed or order."""
    arms = []
    for shift in (lead, 0):
        shape = 5, len(codes[0])
        score = shift - 1.6 * np.arange(-2, 3)[:, None] ** 2 + random.normal(0, 2, shape)
        score += sum(random.normal(0, crossed, shape)[:, own] for own in codes)
        arms.append(score[..., None] + random.normal(0, [1, 0.4], (*shape, 2)))
    return arms


def resampled(grids: pd.DataFrame, first: str, second: str) -> Arms:
    """Two arms on the same draws, or two copies of one arm on different ones."""
    tables = [
        np.stack([rows.pivot(index="value", columns="draw", values=c) for c in ("val_faa", "faa")], -1)
        for rows in (grids[grids["arm"] == name] for name in (first, second))
    ]

    def arms(random: Random, codes: list[np.ndarray]) -> list[np.ndarray]:
        picks = random.integers(tables[0].shape[1], size=(2, len(codes[0])))
        return [tables[0][:, picks[0]], tables[1][:, picks[int(first == second)]]]

    return arms


@dataclass
class Contender:
    """One arm of a simulated study. given: how many runs each setting has had."""

    scores: np.ndarray
    given: np.ndarray
    winner: int

    def settings(self, codes: list[np.ndarray]) -> list[int]:
        """The winner, which may change, and then its rivals."""
        runs = self.given[self.winner]
        merits = np.where(np.arange(runs) < self.given[:, None], self.scores[:, :runs, 0], np.nan)
        self.winner = leading(merits, self.winner, self.given == runs)
        return [self.winner, *not_ruled_out(merits, self.winner, MARGIN, [own[:runs] for own in codes])]


def study(arms: Arms, random: Random, tuning: int, plan: VerdictPlan) -> tuple[str, int]:
    """Its verdict, and the runs that it took."""
    draws = np.arange(plan.most_draws)
    crossed = np.indices(TUNING[tuning]).reshape(2, -1)
    codes = [np.concatenate([own, own.max() + 1 + draws]) for own in crossed]
    pair = [
        Contender(own, np.full(len(own), tuning), int(own[:, :tuning, 0].mean(axis=1).argmax()))
        for own in arms(random, codes)
    ]
    done, rule = 0, Rule(MARGIN, 1, COLLAPSES)
    while True:
        going = [arm.settings(codes) if plan.settings == "best" else [arm.winner] for arm in pair]
        differences = np.subtract(*(arm.scores[arm.winner, tuning : tuning + done, 1] for arm in pair))
        ended = done == plan.most_draws
        found = look_at_draws(differences, rule) if plan.draws and ended else judge(differences, rule, ended)
        if ended or (found.verdict != "undecided" and not plan.draws):
            return found.verdict, sum(int(arm.given.sum()) for arm in pair)
        done = min(plan.most_draws, next(n for n in chain(EARLY_LOOKS, looks()) if n > done))
        for arm, settings in zip(pair, going, strict=True):
            arm.given[settings] = tuning + done


def told_apart(arms: Arms, tuning: int, plan: VerdictPlan, studies: int) -> tuple[float, float]:
    """The share of studies that end in better or worse, and their mean number of runs."""
    random = np.random.default_rng(0)
    verdicts, runs = zip(*(study(arms, random, tuning, plan) for _ in range(studies)), strict=True)
    return float(np.isin(verdicts, ("better", "worse")).mean()), float(np.mean(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--grids", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    cases: dict[str, Arms] = {"Made up, equal": made_up, "The same, crossed": partial(made_up, crossed=1.5)}
    if arguments.grids:
        grids = pd.read_csv(arguments.grids)
        pairs = [*((name, name) for name in grids["arm"].unique()), *combinations(("hnet", "h-embedding"), 2)]
        cases |= {f"{first} against {second}": resampled(grids, first, second) for first, second in pairs}
    cases["Made up, a lead of 2"] = partial(made_up, lead=2)
    plans = [
        replace(plan, settings=how)
        for plan in (VerdictPlan(runs=128), VerdictPlan(draws=10))
        for how in ("chosen", "best")
    ]
    print("| Two arms | Tuning runs | runs = 128: chosen | best | draws = 10: chosen | best |")
    print("|---|" + "--:|" * 5)
    for name, arms in cases.items():
        for tuning in TUNING:
            found = (told_apart(arms, tuning, plan, arguments.studies) for plan in plans)
            print(
                f"| {name} | {tuning} | {' | '.join(f'{share:.1%}, {runs:.0f}' for share, runs in found)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
