"""Which runs answer the questions about λ, seeds and orders: those of [robustness], or else those at hand."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.wording import headline_runs, tuning_runs
from cltune.results.arms import ArmRuns
from cltune.results.draws import place_of
from cltune.results.groups import Group
from cltune.results.plans import FEWEST_FOR_A_SPREAD
from cltune.results.stages import PROBE, Label
from cltune.results.table import DRAW, comparable, finished

CROSSED: tuple[Label, ...] = "robustness", "other-seed", "other-order"


@once
def is_probed(analysis: StudyAnalysis, arm: ArmRuns) -> bool:
    """Not while any of those runs lacks a score: those that failed may well be the worst."""
    scores = probed_scores(arm)
    return not unscored(arm) and len(scores) >= FEWEST_FOR_A_SPREAD and bool(np.isfinite(scores).all())


def probed(analysis: StudyAnalysis, group: Group) -> list[ArmRuns]:
    """The best first."""
    return [arm for arm in group.ranked if group.has_robustness and is_probed(analysis, arm)]


def unscored(arm: ArmRuns) -> int:
    rows = arm.stage(*PROBE)
    return len(rows) - len(finished(rows))


def by_draw(rows: pd.DataFrame, score: str) -> np.ndarray:
    rows = rows.assign(draw=place_of(rows["seed"])).drop_duplicates("draw").sort_values("draw")
    return comparable(rows, score).to_numpy(dtype=float)


def crossed_runs(arm: ArmRuns) -> pd.DataFrame:
    """The finished runs at the chosen setting in which every seed meets every order."""
    return finished(arm.chosen_runs) if arm.has_draws else arm.headline


def crossed_text(arms: Sequence[ArmRuns]) -> str:
    return tuning_runs(arms) if any(arm.has_draws for arm in arms) else headline_runs(arms)


def probed_scores(arm: ArmRuns) -> np.ndarray:
    return by_draw(arm.at_winner("robustness"), arm.score)


def crossed_table(arm: ArmRuns, fresh: bool) -> pd.DataFrame:
    """The chosen setting's scores, seeds by orders. Empty unless every seed has met every order."""
    runs = pd.concat(map(arm.at_winner, CROSSED)).drop_duplicates(DRAW) if fresh else crossed_runs(arm)
    if fresh:  # the later draws are crossed with no others
        runs = runs[runs.duplicated("seed", keep=False) & runs.duplicated("order", keep=False)]
    return full_table(comparable(runs, arm.score), whole=fresh)


def full_table(scores: pd.Series, whole: bool) -> pd.DataFrame:
    """From scores by seed and order. Unless it must be whole, the seeds with gaps are left out."""
    scores = scores.dropna()
    seeds, orders = (scores.index.get_level_values(axis).nunique() for axis in DRAW)
    if len(scores) * (1 if whole else 2) < seeds * orders or scores.empty:
        return pd.DataFrame()
    return scores.unstack().dropna()
