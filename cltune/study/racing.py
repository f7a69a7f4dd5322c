"""Gives a grid its seeds and orders a few at a time, and drops the values that can no longer win."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from cltune.config.arm import Arm, Point
from cltune.results.ranking import ranking_value
from cltune.results.scores import score_of, validation_column
from cltune.results.stages import Label
from cltune.spec import Order, RunSpec
from cltune.stats.dropping import not_ruled_out
from cltune.study.trial import Rounds, Trial

# A value that has failed so often, and never succeeded, is dropped.
_FAILURES_BORNE = 3


def heats(values: int, draws: int, margin: float) -> Generator[tuple[list[int], int], np.ndarray, None]:
    """Yields the contenders and how many draws they need, and is sent their scores. More is better."""
    contenders, had = np.arange(values), 0
    while True:
        # Every value gets two draws, so that the tuning curve can choose on one and score on the other.
        had = min(draws, max(2, had + 1, had * 3 // 2))
        scores = yield contenders.tolist(), had
        stays = _staying(scores, draws, margin)
        if had == draws or stays.sum() <= 1:
            return
        contenders = contenders[stays]


def _staying(scores: np.ndarray, draws: int, margin: float) -> np.ndarray:
    """Which values go on. A run that failed is NaN, and counts neither for its value nor against it."""
    known = np.isfinite(scores)
    scored = known.any(axis=1)
    stays = ~scored & (scores.shape[1] < _FAILURES_BORNE)
    complete = known[:, known.any(axis=0)].all(axis=1) & scored
    if not complete.any():
        return stays | scored
    leader = int(np.where(complete, np.nansum(scores, axis=1), -np.inf).argmax())
    stays[[leader, *not_ruled_out(scores, leader, margin, total=draws)]] = True
    return stays


def race(
    arm: Arm, runs_of: Callable[[Point], list[RunSpec]], stage: Label | None, points: Sequence[Point] = ()
) -> Rounds[list[Trial]]:
    """Races the points, or else the grid. Returns the last heat's trials. Those dropped keep their runs."""
    points = points or arm.grid
    runs = [runs_of(point) for point in points]
    order = diagonal_order([(run.seed, run.order) for run in runs[0]])
    runs = [[own[n] for n in order] for own in runs]
    trials = [Trial(stage, point.params, own) for point, own in zip(points, runs, strict=True)]
    column = validation_column(arm.search.objective[0])
    rule = heats(len(trials), len(runs[0]), arm.margin or 0.0)
    contenders, due = next(rule)
    while True:
        heat = [Trial(None, trials[n].params, runs[n][:due], part_of=trials[n]) for n in contenders]
        yield heat
        entries = dict(zip(contenders, heat, strict=True))
        for n, entry in entries.items():
            trials[n].runs = entry.runs
        scores = [
            [ranking_value(column, [(o.status, o.for_choosing(column))]) for o in p.outcomes] for p in heat
        ]
        try:
            contenders, due = rule.send(score_of(column).direction * np.array(scores))
        except StopIteration:
            break
        for n in entries.keys() - contenders:
            trials[n].dropped, trials[n].outcomes = True, entries[n].outcomes
    # The last heat is judged without the draws on which a value failed that succeeded on most.
    failed = [{at for at, run in enumerate(entry.outcomes) if run.status == "failed"} for entry in heat]
    skipped = frozenset().union(*(own for own in failed if 2 * len(own) < due))
    for n in contenders if len(skipped) < due else ():
        trials[n].skipped = skipped
    yield trials
    return [trials[n] for n in contenders]


def diagonal_order(draws: Sequence[tuple[int, Order]]) -> list[int]:
    """The draws' numbers along the diagonals of seeds × orders, so that the first few differ in both."""
    seeds, orders = (
        {name: n for n, name in enumerate(dict.fromkeys(axis))} for axis in zip(*draws, strict=True)
    )

    def place(number: int) -> tuple[int, int]:
        spot = seeds[draws[number][0]], orders[draws[number][1]]
        short, long = spot if len(seeds) <= len(orders) else spot[::-1]
        return (short - long) % min(len(seeds), len(orders)), long

    return sorted(range(len(draws)), key=place)
