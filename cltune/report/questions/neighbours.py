"""The settings around an arm's winner, with their runs: those of [robustness], or else those of tuning."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.questions.probes import is_probed
from cltune.results.arms import ArmRuns
from cltune.results.edges import PAPER_FACTOR
from cltune.results.scores import score_of
from cltune.results.table import DRAW, Level, comparable, finished, is_weight, merit

Setting = dict[str, Level]


@dataclass(frozen=True, eq=False)
class Variant:
    """A setting and its finished runs. fresh: they are independent draws."""

    arm: ArmRuns
    setting: Setting
    runs: pd.DataFrame
    fresh: bool

    @cached_property
    def scores(self) -> dict[Any, float]:
        """By seed and order, and more is better."""
        return self._by_run(score_of(self.arm.score).direction * comparable(self.runs, self.arm.score))

    def behind(self, winner: "Variant") -> float:
        """On validation data, in the runs that both have."""
        ours, theirs = (own._by_run(merit(own.runs, self.arm.objective)) for own in (self, winner))
        gap = pd.Series([theirs[run] - ours[run] for run in ours if run in theirs], dtype=float).mean()
        return math.inf if math.isnan(gap) else gap

    def _by_run(self, values: Any) -> dict[Any, float]:
        # A draw counts as a seed of its own, even where a few fixed orders take turns.
        orders = [0] * len(self.runs) if self.fresh else self.runs["order"]
        return dict(zip(zip(self.runs["seed"], orders, strict=True), values, strict=True))


@dataclass(frozen=True)
class Side:
    """One key at another value. held: with the other keys as chosen. retuned: at their best there.

    Each is None if it was not tried.
    """

    value: float
    held: Variant | None
    retuned: Variant | None


@dataclass(frozen=True, eq=False)
class Neighbours:
    """sides: by key, below and above the winner. factors: by key, how many times off those are."""

    winner: Variant
    default: Variant | None
    sides: dict[str, tuple[Side, Side]]
    factors: dict[str, float]


def scaled_keys(arm: ArmRuns) -> list[str]:
    """The searched keys whose chosen value can be some times off, loss weights first."""
    chosen = {} if arm.winner is None else arm.setting(arm.winner)
    keys = (key for key, value in chosen.items() if not isinstance(value, str) and value > 0)
    tuned = (key for key in keys if not arm.info.is_budget(key) and key not in arm.benchmark_keys)
    return sorted(tuned, key=lambda key: not is_weight(key))


def is_near(value: Level, target: float) -> bool:
    """Loose enough for a grid that writes a third as 0.333."""
    return not isinstance(value, str) and math.isclose(value, target, rel_tol=2e-3)


@once
def neighbours(analysis: StudyAnalysis, arm: ArmRuns) -> Neighbours | None:
    """None for an arm without one chosen setting."""
    if arm.winner is None or not arm.keys:
        return None
    chosen, fresh = arm.setting(arm.winner), is_probed(analysis, arm)
    winner = Variant(arm, chosen, finished(arm.at_winner("robustness" if fresh else "search")), fresh)
    others = list(_on_draws(arm, len(winner.runs)) if fresh else _in_tuning(arm))
    sides, factors = {}, {}
    for key in scaled_keys(arm):
        at = float(chosen[key])
        factor = factors[key] = (
            _factor([one.setting[key] for one in others], at) if arm.info.gridded else PAPER_FACTOR
        )
        sides[key] = _side(winner, others, key, at / factor), _side(winner, others, key, at * factor)
    return Neighbours(
        winner, next((one for one in others if arm.is_default(one.setting)), None), sides, factors
    )


def _on_draws(arm: ArmRuns, draws: int) -> Iterator[Variant]:
    for values, rows in arm.stage("other-setting").groupby(arm.keys, sort=False):
        if len(rows := rows.drop_duplicates(DRAW)) == draws:
            yield Variant(arm, dict(zip(arm.keys, values, strict=True)), rows, True)


def _in_tuning(arm: ArmRuns) -> Iterator[Variant]:
    """Of a sampled search only the default, as its other trials are no neighbours."""
    numbers = arm.compared.index if arm.info.gridded else [arm.default_trial]
    runs = finished(arm.search)
    for number, rows in runs[runs["trial"].isin(numbers) & (runs["trial"] != arm.winner)].groupby("trial"):
        yield Variant(arm, arm.setting(number), rows, False)


def _side(winner: Variant, others: list[Variant], key: str, value: float) -> Side:
    there = [one for one in others if is_near(one.setting[key], value)]
    held = next((one for one in there if one.setting | {key: winner.setting[key]} == winner.setting), None)
    return Side(float(f"{value:.6g}"), held, min(there, key=lambda one: one.behind(winner), default=None))


def _factor(values: list[Level], chosen: float) -> float:
    """LUNCH's 4, unless the grid has no such step and another has both sides. Then the smallest of those."""
    numbers = {value for value in values if not isinstance(value, str) and value > 0}
    if any(
        is_near(value, chosen * PAPER_FACTOR) or is_near(value, chosen / PAPER_FACTOR) for value in numbers
    ):
        return PAPER_FACTOR
    steps = (value / chosen for value in sorted(numbers) if value > chosen)
    return next(
        (step for step in steps if any(is_near(value, chosen / step) for value in numbers)), PAPER_FACTOR
    )
