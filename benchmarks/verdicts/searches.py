"""Which way of searching finds a setting within the margin of the best for the fewest runs?

Nothing is trained. The file has real runs at every rate and λ, with the columns data, arm, lr, lambda, seed,
order, status and val_faa. A second space, of five keys, is made up. Every setting of one search gets the same
draws. Its pick is right if its true mean is within the margin of the best in the space.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna import samplers
from optuna.distributions import BaseDistribution, FloatDistribution
from racing import MARGIN, race
from scipy.special import expit

DRAWS = 16
BUDGETS = (16, 32, 64, 128, 256)
DIVERGED, CHANCE = -1.0, 10.0
# As cltune sets them up.
SAMPLERS: dict[str, Callable[..., samplers.BaseSampler]] = {
    "random": samplers.RandomSampler,
    "qmc": partial(samplers.QMCSampler, scramble=True),
    "tpe": partial(samplers.TPESampler, n_startup_trials=5),
    "gp": partial(samplers.GPSampler, n_startup_trials=5),
    "cmaes": samplers.CmaEsSampler,
    "nsga2": partial(samplers.NSGAIISampler, population_size=10),
}


@dataclass(frozen=True)
class Space:
    """A point has a place from 0 to 1 on each key's log range.

    runs: a point's validation scores on the draws. regret: how far its true mean is below the best.
    """

    runs: Callable[[np.ndarray], np.ndarray]
    regret: Callable[[np.ndarray], float]
    grid: np.ndarray


def grid_of(*sizes: int) -> np.ndarray:
    return np.array(list(product(*((np.arange(size) + 0.5) / size for size in sizes))))


def real(rows: pd.DataFrame, random: np.random.Generator) -> Space:
    """A point scores as the nearest setting that was trained, on draws taken with replacement."""
    rows = rows.assign(merit=rows["val_faa"].mask(rows["status"] == "diverged", DIVERGED))
    merits = rows.set_index(["lr", "lambda", "seed", "order"])["merit"].sort_index()
    shape = np.array(merits.index.levshape[:2])
    table = merits.to_numpy().reshape(*shape, -1)
    drawn, means = table[..., random.integers(table.shape[2], size=DRAWS)], table.mean(axis=2)

    def cell(point: np.ndarray) -> tuple[int, ...]:
        return tuple(np.minimum(point * shape, shape - 1).astype(int))

    return Space(lambda at: drawn[cell(at)], lambda at: means.max() - means[cell(at)], grid_of(*shape))


def made_up(random: np.random.Generator) -> Space:
    """Like a fixed λ on digits: a ridge along rate × λ, with collapses beyond it, and an sd of 1.5.

    Of three more keys, one matters, one matters a little and one does nothing. The peak lies almost
    anywhere, which favours neither a grid nor a sampler that starts in the middle.
    """
    peak, shared = random.uniform(0.1, 0.9, 5), random.normal(0, 0.7, DRAWS)

    def healthy_and_risk(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate, weight, strong, weak, _ = (points - peak).T
        step = rate + weight
        lost = 90 * np.minimum(step, 0) ** 2 + 15 * (rate - weight) ** 2 + 25 * strong**2 + 5 * weak**2
        return CHANCE + 81 * np.exp(-lost / 81), expit((step - 0.2) / 0.03)

    def mean(points: np.ndarray) -> np.ndarray:
        healthy, risk = healthy_and_risk(points)
        return healthy + risk * (DIVERGED - healthy)

    def runs(point: np.ndarray) -> np.ndarray:
        healthy, risk = healthy_and_risk(point)
        scores = healthy + shared + random.normal(0, 1.3, DRAWS)
        return np.where(random.random(DRAWS) < risk, DIVERGED, scores)

    best = mean(peak - np.outer(np.linspace(0, 0.1, 100), [1, 1, 0, 0, 0])).max()
    return Space(runs, lambda point: float(best - mean(point)), grid_of(3, 3, 3, 3, 3))


def sampled(space: Space, sampler: samplers.BaseSampler, each: int, trials: int) -> dict[int, float]:
    """By number of runs, the regret of the trial that then leads."""
    study, regrets = optuna.create_study(direction="maximize", sampler=sampler), {}
    keys: dict[str, BaseDistribution] = {str(n): FloatDistribution(0, 1) for n in range(space.grid.shape[1])}
    for count in range(1, trials + 1):
        trial = study.ask(keys)
        study.tell(trial, space.runs(np.array([trial.params[key] for key in keys]))[:each].mean())
        if count * each in BUDGETS:
            regrets[count * each] = space.regret(np.array([study.best_params[key] for key in keys]))
    return regrets


def gridded(space: Space) -> Iterator[tuple[str, int, float]]:
    """Each way through the grid, with its runs and its regret."""
    scores = np.array([space.runs(point) for point in space.grid])
    for each in (1, 2, 4, DRAWS):
        pick = scores[:, :each].mean(axis=1).argmax()
        yield f"grid, {each}", each * len(scores), space.regret(space.grid[pick])
    for most in (4, DRAWS):
        pick, used = race(scores[:, :most])
        yield f"race, up to {most}", used, space.regret(space.grid[pick])


def right(regrets: pd.Series) -> str:
    return f"{(regrets <= MARGIN).mean():.0%} ({regrets.mean():.1f})"


def measure(makers: Sequence[Callable[[np.random.Generator], Space]], arguments: argparse.Namespace) -> None:
    def spaces(count: int) -> Iterator[tuple[int, Space]]:
        return ((seed, makers[seed % len(makers)](np.random.default_rng(seed))) for seed in range(count))

    ways = pd.DataFrame([way for _, space in spaces(400) for way in gridded(space)])
    print("| Way, runs a setting | Runs | Right (mean regret) |\n|---|--:|--:|")
    for way, own in ways.groupby(0, sort=False):
        print(f"| {way} | {own[1].mean():.0f} | {right(own[2])} |")
    print(f"\n| Way, runs a trial | Searches | {' | '.join(f'{runs} runs' for runs in BUDGETS)} |")
    print("|---|" + "--:|" * (len(BUDGETS) + 1))
    for name, each in product(arguments.samplers, (1, 2, 4)):
        count = arguments.searches // 4 if name == "gp" else arguments.searches  # it is that much slower
        found = pd.DataFrame(
            sampled(space, SAMPLERS[name](seed=seed), each, arguments.trials) for seed, space in spaces(count)
        )
        cells = (right(found[runs]) if runs in found else "" for runs in BUDGETS)
        print(f"| {name}, {each} | {count} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--searches", type=int, default=96, help="for each row")
    parser.add_argument("--trials", type=int, default=64, help="the most of one search")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    arguments = parser.parse_args()
    optuna.logging.disable_default_handler()
    warnings.simplefilter("ignore")
    surfaces = [partial(real, rows) for _, rows in pd.read_csv(arguments.file).groupby(["data", "arm"])]
    for title, makers in ((f"{len(surfaces)} real surfaces of two keys", surfaces), ("Five keys", [made_up])):
        print(f"\n{title}\n")
        measure(makers, arguments)


if __name__ == "__main__":
    main()
