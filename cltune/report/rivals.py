"""Which of an arm's settings leads on validation data, and which others could still overtake it."""

from dataclasses import dataclass

import pandas as pd

from cltune.results.arms import ArmRuns
from cltune.results.edges import open_edge
from cltune.results.plans import MOST_SAMPLED
from cltune.results.scores import COSTS, is_objective
from cltune.results.stages import DRAWN
from cltune.results.table import DRAW, count_status, finished, merit
from cltune.stats.dropping import leading, not_ruled_out


@dataclass(frozen=True)
class Rivals:
    """How the settings of one arm stand, by their trials' numbers.

    leader: the best so far, which may be ahead of the stored winner. open: the others not ruled out.
    carried: those of them that go on to the next draws. edges: keys in which the winner ends the search.
    continued: whether the draws may choose among its settings.
    gain: the most that an open setting may yet gain, in points of the objective.
    """

    leader: int | None = None
    open: tuple[int, ...] = ()
    carried: tuple[int, ...] = ()
    edges: tuple[str, ...] = ()
    continued: bool = False
    gain: float = 0.0


def rivals_of(arm: ArmRuns, margin: float) -> Rivals:
    if arm.winner is None or not arm.keys:
        return Rivals(arm.winner)
    edges = tuple(key for key in arm.keys if open_edge(arm, key, margin))
    if arm.objective in COSTS or is_objective(arm.objective):  # the rule for dropping is in points
        return Rivals(arm.winner, edges=edges)
    numbers = {tuple(arm.setting(n).values()): n for n in arm.trials.index}
    runs = arm.stage("search", *DRAWN)
    runs = runs.assign(trial=[numbers.get(values, -1) for values in runs[arm.keys].itertuples(False, None)])
    broken = set(runs.loc[runs["status"].isin(("failed", "pending")), "trial"])
    scored = finished(runs[runs["trial"] >= 0])
    table = scored.assign(merit=merit(scored, arm.objective)).pivot_table("merit", "trial", DRAW)
    if arm.winner not in table.index:
        return Rivals(arm.winner, edges=edges)
    merits, trials, at = table.to_numpy().clip(-100), list(table.index), table.index.get_loc(arm.winner)
    drawn, own = scored[scored["stage"].isin(DRAWN)], arm.at_winner("verdict")
    # A failure at the winner's setting must not be got rid of by a change of winner.
    able = (drawn["trial"].value_counts() >= max(len(own), 1)).loc[lambda full: full].index
    able = [] if (own["status"] == "failed").any() else able
    leader = trials[leading(merits, at, table.index.isin(able))]
    seeds, orders = (pd.factorize(table.columns.get_level_values(axis))[0] for axis in DRAW)
    # Draws that take a few fixed orders in turn speak for no others, so those are no sample.
    sampled = drawn["order"].nunique() == drawn["seed"].nunique()
    leads = not_ruled_out(merits, at, margin, [seeds, orders][: 1 + sampled])
    still, gain = [trials[row] for row in leads], max(leads.values(), default=0.0)
    candidates = trials if arm.info.gridded else _best_few(arm)
    carried = tuple(n for n in still if n in candidates and n not in broken and not arm.on_test)
    return Rivals(leader, tuple(still), carried, edges, not arm.on_test, gain)


def _best_few(arm: ArmRuns) -> list[int]:
    values = arm.behind(arm.objective)[arm.ranking.index]
    return list(values.sort_index().sort_values(kind="stable").index[:MOST_SAMPLED])


def failed_rivals(arm: ArmRuns) -> int:
    """How many draws of its other settings failed, which then could not overtake the winner."""
    return count_status(arm.stage("rival"), "failed") if arm.keys else 0
