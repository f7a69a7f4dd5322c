"""Differences between the arms of a group, paired by seed and order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from cltune.analysis.arms import DRAW, ArmRuns, count_status, finished
from cltune.analysis.groups import Group
from cltune.analysis.stats import intervals
from cltune.analysis.stats.intervals import ALPHA, Estimate, crossed_estimate, full_block, holm
from cltune.results.ranking import ranking_value

# A label, the arms, and the weight of each.
Planned = tuple[str, tuple[ArmRuns, ...], tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Contrast:
    """A weighted sum of arms' scores, most often one arm minus another.

    weights: of each arm.
    basis: "confirmation" or "search" runs; "unpaired" where the arms share too few seeds and orders.
    narrow: two orders say almost nothing about other orders, so a design with two is also tested with
        them held fixed, and `held` is "orders". Likewise "seeds".
    p, narrow_p: after Holm's correction.
    """

    label: str
    arms: tuple[ArmRuns, ...]
    weights: tuple[float, ...]
    estimate: Estimate
    basis: str
    identical: bool = False
    narrow: Estimate | None = None
    held: str = ""
    p: float = math.nan
    narrow_p: float = math.nan

    @property
    def detected(self) -> bool:
        return self.p < ALPHA

    @property
    def detected_narrowly(self) -> bool:
        return not self.detected and self.narrow_p < ALPHA

    @property
    def flattered(self) -> bool:
        """The ranking, in which a diverged run is the worst, puts the arms the other way round."""
        score = self.arms[0].score
        values = [ranking_value(score, self.runs(arm)[["status", score]].to_numpy()) for arm in self.arms]
        diverged = any(count_status(self.runs(arm), "diverged") for arm in self.arms)
        return diverged and np.dot(values, self.weights) * self.estimate.mean < 0

    def runs(self, arm: ArmRuns) -> pd.DataFrame:
        return finished(arm.chosen_runs) if self.basis == "search" else arm.headline


def pairwise(group: Group) -> list[Contrast]:
    """Every pair of arms, the one with the better headline first, corrected as one family."""
    found = [_contrast(f"{a.name} − {b.name}", (a, b), (1, -1)) for a, b in combinations(group.ranked, 2)]
    return _corrected([contrast for contrast in found if contrast])


def ablations(group: Group) -> list[list[Contrast]]:
    found = ([_contrast(*effect) for effect in effects] for effects in ablation_effects(group))
    return [_corrected(contrasts) for own in found if (contrasts := list(filter(None, own)))]


def ablation_effects(group: Group) -> Iterator[list[Planned]]:
    """For each four arms that cross a learned weighting with the EMA: main effects and interaction."""
    plain = [arm for arm in group.arms if not arm.learns_weights and not _ema(arm)]
    both = [arm for arm in group.arms if arm.learns_weights and _ema(arm)]
    for base, full in product(plain, both):
        averaged, weighted = _twin(group, base, _ema(full)), _twin(group, full, None)
        if averaged and weighted and _recipe(base, "weighting.") == _recipe(full, "weighting."):
            weighting, cells = full.info.settings["weighting.name"], (base, averaged, weighted, full)
            yield [
                (f"{weighting} weighting", cells, (-0.5, -0.5, 0.5, 0.5)),
                ("EMA", cells, (-0.5, 0.5, -0.5, 0.5)),
                (f"{weighting} × EMA", cells, (1, -1, -1, 1)),
            ]


def _ema(arm: ArmRuns) -> Any:
    return arm.info.settings.get("train.ema") or None


def _recipe(arm: ArmRuns, *ignored: str) -> tuple[Any, ...]:
    """Everything that defines an arm but its EMA and the keys that start with `ignored`."""
    settings, space = (
        {key: value for key, value in part.items() if not key.startswith(ignored)}
        for part in (arm.info.settings, arm.info.space)
    )
    settings.pop("train.ema", None)
    return settings, space, arm.info.protocol, arm.info.sampler


def _twin(group: Group, arm: ArmRuns, ema: Any) -> ArmRuns | None:
    twins = (other for other in group.arms if _ema(other) == ema and _recipe(other) == _recipe(arm))
    return None if {"train.ema", "weighting.name"} & set(arm.keys) else next(twins, None)


def _contrast(label: str, arms: tuple[ArmRuns, ...], weights: tuple[float, ...]) -> Contrast | None:
    def by_draw(rows: pd.DataFrame) -> pd.Series:
        return rows.set_index(DRAW)[arms[0].score]

    confirmed = all(arm.confirmed for arm in arms)
    scores = [by_draw(arm.headline if confirmed else finished(arm.chosen_runs)) for arm in arms]
    paired = pd.concat(scores, axis=1, join="inner", ignore_index=True)
    # Rounding keeps the arithmetic's own error from being taken for a consistent effect.
    table = full_block((paired * list(weights)).sum(axis=1, skipna=False).round(10))
    if table.size < 2 and len(arms) == 2:
        own = [full_block(by_draw(arm.headline)) for arm in arms]
        if not table.size or min(block.size for block in own) > 1:
            estimate = intervals.unpaired_difference(*map(crossed_estimate, own))
            return Contrast(label, arms, weights, estimate, "unpaired")
    if not table.size:
        return None
    basis = "confirmation" if confirmed else "search"
    contrast = Contrast(label, arms, weights, crossed_estimate(table), basis, identical=not np.any(table))
    for axis, held in ((1, "orders"), (0, "seeds")):
        if table.shape[axis] == 2 and table.size > 2:
            return replace(contrast, narrow=crossed_estimate(table.mean(axis, keepdims=True)), held=held)
    return contrast


def _corrected(contrasts: list[Contrast]) -> list[Contrast]:
    broad = holm([contrast.estimate.p_value() for contrast in contrasts])
    narrow = holm([(contrast.narrow or contrast.estimate).p_value() for contrast in contrasts])
    return [
        replace(contrast, p=p, narrow_p=narrow_p if contrast.narrow else math.nan)
        for contrast, p, narrow_p in zip(contrasts, broad, narrow, strict=True)
    ]
