"""Which of an arm's settings leads on validation data, and which others could still overtake it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cltune.report.arms import ArmRuns
from cltune.report.rows import DRAW, finished, merit
from cltune.results.scores import COSTS
from cltune.results.stages import DRAWN
from cltune.results.verdict_plan import MOST_SAMPLED
from cltune.stats.plateau import beyond_edge

# The numbers of draws, before the first verdict's, after which rivals are dropped.
EARLY_LOOKS = (6, 12, 24)
_CONFIDENCE = 0.98


@dataclass(frozen=True)
class Contest:
    """How the settings of one arm stand, by their trials' numbers.

    leader: the best so far, which may be ahead of the stored winner. open: the others not ruled out.
    rivals: those of them that go on to the next draws. edges: keys in which the winner ends the search.
    continued: whether the draws may choose among its settings.
    """

    leader: int | None = None
    open: tuple[int, ...] = ()
    rivals: tuple[int, ...] = ()
    edges: tuple[str, ...] = ()
    continued: bool = False


def contest(arm: ArmRuns, margin: float) -> Contest:
    if arm.winner is None or not arm.keys:
        return Contest(arm.winner)
    edges = tuple(key for key in arm.keys if not arm.info.is_budget(key) and beyond_edge(arm, key))
    if arm.objective in COSTS:  # the margin is in points
        return Contest(arm.winner, edges=edges)
    numbers = {tuple(arm.setting(n).values()): n for n in arm.trials.index}
    runs = arm.stage("search", *DRAWN)
    runs = runs.assign(trial=[numbers.get(values, -1) for values in runs[arm.keys].itertuples(False, None)])
    broken = set(runs.loc[runs["status"].isin(("failed", "pending")), "trial"])
    scored = finished(runs[runs["trial"] >= 0])
    table = scored.assign(merit=merit(scored, arm.objective)).pivot_table("merit", "trial", DRAW)
    if arm.winner not in table.index:
        return Contest(arm.winner, edges=edges)
    merits, trials, at = table.to_numpy().clip(-100), list(table.index), table.index.get_loc(arm.winner)
    drawn = scored[scored["stage"].isin(DRAWN)]
    # A failure at the winner's setting must not be got rid of by a change of winner.
    able = (drawn["trial"].value_counts() >= max(len(arm.draws), 1)).loc[lambda full: full].index
    able = [] if (arm.draws["status"] == "failed").any() else able
    leader = trials[leading(merits, at, table.index.isin(able))]
    seeds, orders = (pd.factorize(table.columns.get_level_values(axis))[0] for axis in DRAW)
    # Draws that take a few fixed orders in turn speak for no others, so those are no sample.
    sampled = drawn["order"].nunique() == drawn["seed"].nunique()
    still = [trials[row] for row in not_ruled_out(merits, at, [seeds, orders][: 1 + sampled], margin)]
    carried = trials if arm.info.gridded else _best_few(arm)
    rivals = tuple(n for n in still if n in carried and n not in broken and not arm.on_test)
    return Contest(leader, tuple(still), rivals, edges, not arm.on_test)


def _best_few(arm: ArmRuns) -> list[int]:
    values = arm.behind(arm.objective)[arm.ranking.index]
    return list(values.sort_index().sort_values(kind="stable").index[:MOST_SAMPLED])


def leading(merits: np.ndarray, winner: int, able: np.ndarray) -> int:
    """The best of the settings that are able to win. merits: (settings, runs), with NaN where not run."""
    gaps = merits - merits[winner]
    means = np.nansum(gaps, axis=1) / np.isfinite(gaps).sum(axis=1).clip(1)
    best = int(np.where(able, means, -np.inf).argmax())
    return best if able[best] and means[best] > 1e-9 else winner


def not_ruled_out(merits: np.ndarray, winner: int, shared: Sequence[np.ndarray], margin: float) -> list[int]:
    """The settings that may yet be half a margin ahead of the winner, the likeliest first.

    shared: for seeds and for orders, a code for each run. Runs with one code count as one.
    """
    bounds, had = {}, np.isfinite(merits[winner]).sum()
    for row, gaps in enumerate(merits - merits[winner]):
        known = np.isfinite(gaps)
        if row == winner or not known.any():
            continue
        mean = gaps[known].mean()
        reach = _reach(gaps[known] - mean, [codes[known] for codes in shared])
        # One run shows no spread. It drops a setting only where a race has found that enough.
        if (mean + reach > margin / 2) if known.sum() > 1 else (had == 1 or mean > 0):
            bounds[row] = mean
    return sorted(bounds, key=lambda row: -bounds[row])


def _reach(residuals: np.ndarray, shared: Sequence[np.ndarray]) -> float:
    """How far above its estimate the true mean may lie, by the wider of the cluster-robust t bounds."""
    widths = []
    for codes in shared:
        if (count := np.count_nonzero(np.bincount(codes))) > 1:
            variance = (np.bincount(codes, residuals) ** 2).sum() * count / (count - 1) / len(residuals) ** 2
            widths.append(stdtrit(count - 1, _CONFIDENCE) * variance**0.5)
    return max(widths, default=np.inf)
