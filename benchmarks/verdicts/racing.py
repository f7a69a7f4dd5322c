"""Replays races on full grids that were really trained, and Optuna's WilcoxonPruner beside them.

Each argument is the CSV export of a study with at least 5 seeds and 6 orders. A replay takes a random part
of those. It is right if its pick is within the margin of the best mean on that same part.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

from cltune.study.racing import diagonal_order, heats

MARGIN = 1.0
DESIGNS = ((3, 5), (5, 6))
# From (values, draws) scores to the value picked and the runs used.
Racer = Callable[[np.ndarray], tuple[int, int]]


def race(scores: np.ndarray) -> tuple[int, int]:
    rule, used = heats(len(scores), scores.shape[1], MARGIN), np.zeros(len(scores), int)
    contenders, due = next(rule)
    while True:
        used[contenders] = due
        try:
            contenders, due = rule.send(scores[contenders, :due])
        except StopIteration:
            return contenders[scores[contenders, :due].mean(axis=1).argmax()], int(used.sum())


def wilcoxon(scores: np.ndarray, threshold: float) -> tuple[int, int]:
    """It sets each trial against the best so far, so the values come in a random order."""
    study = optuna.create_study(
        direction="maximize", pruner=optuna.pruners.WilcoxonPruner(p_threshold=threshold)
    )
    order, used = np.random.default_rng(int(scores.sum())).permutation(len(scores)), 0
    for row in scores[order]:
        trial = study.ask()
        for draw, score in enumerate(row):
            trial.report(score, draw)
            used += 1
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, row.mean())
    return order[study.best_trial.number], used


def grids(path: Path) -> Iterator[np.ndarray]:
    """For each arm, validation scores as (values, seeds, orders). A diverged run counts as in tuning."""
    runs = pd.read_csv(path).query("stage == 'search'")
    runs["score"] = runs["val_faa"].mask(runs["status"] == "diverged", -1)
    for _, own in runs.groupby("arm"):
        scores = own.set_index(["trial", "seed", "order"])["score"].sort_index()
        yield scores.to_numpy().reshape(scores.index.levshape)


def replayed(grid: np.ndarray, seeds: int, orders: int, racer: Racer, replays: int) -> np.ndarray:
    """The share of replays that were right, and the mean share of the runs that they used."""
    random, outcomes = np.random.default_rng(0), []
    for _ in range(replays):
        cells = list(
            product(random.permutation(grid.shape[1])[:seeds], random.permutation(grid.shape[2])[:orders])
        )
        scores = np.transpose([grid[:, *cells[n]] for n in diagonal_order(cells)])
        pick, used = racer(scores)
        outcomes.append((scores[pick].mean() >= scores.mean(axis=1).max() - MARGIN, used / scores.size))
    return np.mean(outcomes, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    optuna.logging.disable_default_handler()
    warnings.simplefilter("ignore")
    racers: dict[str, tuple[Racer, int]] = {"race": (race, 1000)}
    racers |= {f"Wilcoxon, p = {p}": (partial(wilcoxon, threshold=p), 25) for p in (0.1, 0.3)}
    print("| Grids | Draws | Rule | Right | Worst arm | Share of the runs |\n|---|--:|---|--:|--:|--:|")
    for path, (seeds, orders), name in product(arguments.files, DESIGNS, racers):
        right, used = np.transpose([replayed(grid, seeds, orders, *racers[name]) for grid in grids(path)])
        cells = (
            path.stem,
            seeds * orders,
            name,
            *(f"{x:.1%}" for x in (right.mean(), right.min(), used.mean())),
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
