"""The expected score of a search of n trials, each of one run, in which no run both chooses and scores.

A choice is made on one draw, and scored on the chosen setting's other draws. This is averaged over the draws,
and over every set of n settings (Dodge et al., 2019, here without replacement).

Only as many runs count as every setting has. In a race, the later ones exist because the first went well.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import gammaln, stdtrit

from cltune.stats.intervals import ALPHA, Estimate, Interval, estimate_of

_REPLICATES, _FEWEST_REPLICATES, _MOST_REPLICATED = 200, 30, 500_000
# The luck of two draws is measured over the settings, of which a few can hold most of it.
_LUCK_DF = 8


@dataclass(frozen=True, eq=False)
class Expected:
    """An expected score, and what its interval is made from.

    draws: the seeds and orders behind it. by_draw: values whose spread is that of one draw's contribution.
    luck: a further standard error, which no draw shares between arms.
    """

    score: float
    draws: frozenset[object]
    by_draw: pd.Series
    luck: float = 0.0

    @classmethod
    def of(cls, scores: pd.Series) -> "Expected":
        """The mean of scores by seed and order."""
        return cls(float(scores.mean()), frozenset(scores.index), scores)

    def interval(self) -> Interval:
        if (seen := self.by_draw.count()) > len(self.draws):  # a race's first draws share no seed or order
            estimate = Estimate(0, ((float(self.by_draw.var()) / len(self.draws), seen - 1.0),))
        else:
            estimate = estimate_of(self.by_draw)
        reach = -float(stdtrit(_LUCK_DF, ALPHA / 2)) * self.luck
        return _with_errors(self.score, estimate.interval(), Interval(0, -reach, reach))

    def minus(self, other: "Expected") -> Interval:
        """Paired, if both rest on the same draws."""
        gap = self.score - other.score
        if self.draws != other.draws:
            return _with_errors(gap, self.interval(), other.interval().negated())
        return Expected(
            gap, self.draws, self.by_draw - other.by_draw, math.hypot(self.luck, other.luck)
        ).interval()


def _with_errors(value: float, *errors: Interval) -> Interval:
    """Independent errors add in squares, on each side."""
    below = math.hypot(*(error.value - error.low for error in errors))
    return Interval(value, value - below, value + math.hypot(*(error.high - error.value for error in errors)))


def expected_scores(
    settings: np.ndarray, merits: np.ndarray, test: pd.Series, sizes: Sequence[int], in_order: bool = False
) -> dict[int, Expected]:
    """By number of trials, from each run's setting, merit on validation data and test score by draw.

    in_order: the settings are numbered from 0 as they were tried, and n trials are those below n.
    The last size is the whole search, which chooses on all the draws but the one that scores.
    If a setting has only one run, there is only the score of one trial, which chooses nothing.
    """
    numbers, rows = np.unique(settings, return_inverse=True)
    counts, draws = np.bincount(rows), test.index.factorize()[0]
    # Each setting's runs, those on the commonest draws first.
    runs = np.lexsort((draws, -np.bincount(draws)[draws], rows))
    table = runs[(counts.cumsum() - counts)[:, None] + np.arange(counts.min())]
    validation, scores, names = merits[table], test.to_numpy(dtype=float)[table], test.index[table[0]]
    if len(names) == 1 or len(numbers) == 1:
        first = pd.Series(scores[0] if in_order else scores.mean(axis=0), names)
        return {int(numbers[0]) + 1 if in_order else 1: Expected.of(first)}
    at_random = None if in_order else np.array([_chance_by_rank(len(numbers), size) for size in sizes])

    def crossed(validation: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(sizes, the draw that chooses, the draw that scores), with 0 where they are one."""
        chosen = []
        for ranked in np.argsort(-validation.T, axis=1, kind="stable"):
            if at_random is None:
                chosen.append(scores[ranked[[(numbers[ranked] < size).argmax() for size in sizes]]])
            else:
                chosen.append(at_random @ scores[ranked])
        return np.stack(chosen, axis=1) * (1 - np.eye(len(names)))

    pairs, count = crossed(validation, scores), len(names)
    totals = pairs.sum(axis=(1, 2))
    means = totals / (count * (count - 1))
    if count > 2:  # the jackknife's pseudo-values
        without = (totals[:, None] - pairs.sum(axis=1) - pairs.sum(axis=2)) / ((count - 1) * (count - 2))
        by_draw = [pd.Series(own, names) for own in count * means[:, None] - (count - 1) * without]
        luck = np.zeros(len(sizes))
    else:  # a race's survivors show how far a draw moves all settings alike
        survivors = test[counts[rows] == counts.max()]
        by_draw = [survivors.groupby(level=[0, 1]).mean()] * len(sizes)
        luck = _luck_of_two_draws(crossed, np.array([validation, scores]))
    found = {
        size: Expected(float(means[n]), frozenset(names), by_draw[n], float(luck[n]))
        for n, size in enumerate(sizes)
    }
    return found | {sizes[-1]: _whole_search(validation, scores, names)} if count > 2 else found


def _whole_search(validation: np.ndarray, scores: np.ndarray, names: pd.Index) -> Expected:
    chosen = (validation.sum(axis=1, keepdims=True) - validation).argmax(axis=0)
    held_out = Expected.of(pd.Series(scores[chosen, np.arange(len(names))], names))
    # The choices share most of their runs, so their scores vary too little. Where the choice is close, they
    # also score less than the same settings do on all draws, and that gap stands for the missing error.
    return replace(held_out, luck=abs(held_out.score - float(scores[chosen].mean())) / 2)


def _luck_of_two_draws(crossed: Callable[..., np.ndarray], tables: np.ndarray) -> np.ndarray:
    """A wild bootstrap. Resampling two runs would miss that an unstable setting can win by luck.

    tables: (validation or test, settings, 2).
    """
    gaps = tables[..., :1] - tables[..., 1:]
    # A setting that diverges twice is moved by no draw.
    shared = np.array([(own != 0) * np.median(own[own != 0] if own.any() else 0) for own in gaps])
    centres, deviations = tables.mean(axis=2, keepdims=True), (gaps - shared) / math.sqrt(2)
    replicates = np.clip(_MOST_REPLICATED // tables.shape[1], _FEWEST_REPLICATES, _REPLICATES)
    noise = np.random.default_rng(0).normal(size=(replicates, *tables.shape[1:]))
    return np.std([crossed(*(centres + deviations * own)).sum(axis=(1, 2)) / 2 for own in noise], axis=0)


def _chance_by_rank(total: int, drawn: int) -> np.ndarray:
    """By rank from the best: the chance of being the best of `drawn` trials taken without replacement."""
    worse = np.arange(total - 1, drawn - 2, -1)
    log_ways = gammaln(worse + 1) - gammaln(worse - drawn + 2)
    ways = np.exp(log_ways - log_ways.max())
    return np.pad(ways / ways.sum(), (0, drawn - 1))
