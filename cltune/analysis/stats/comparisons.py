"""Differences between the arms of a group, paired by seed and order, and the verdict on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from cltune.analysis.arms import DRAW, Arm, finished
from cltune.analysis.groups import Group
from cltune.analysis.stats import intervals
from cltune.analysis.stats.intervals import ALPHA, Estimate, crossed_estimate, full_block, holm
from cltune.analysis.wording import counted, direction

UNDECIDED = "no detectable difference"


@dataclass(frozen=True, eq=False)
class Contrast:
    """A weighted sum of arms' scores, most often one arm minus another.

    claims: what to say if it is for the better, and if it is for the worse.
    basis: "confirmation" or "search" runs; "unpaired" where the arms share too few seeds and orders.
    narrow: two orders say almost nothing about other orders, so a design with two is also tested with
        them held fixed, and `held` is "orders". Likewise "seeds".
    p, narrow_p: after Holm's correction over `family` tests.
    """

    label: str
    claims: tuple[str, str]
    arms: tuple[Arm, ...]
    estimate: Estimate
    basis: str
    identical: bool = False
    narrow: Estimate | None = None
    held: str = ""
    p: float = math.nan
    narrow_p: float = math.nan
    family: int = 1

    @property
    def detected(self) -> bool:
        return self.p < ALPHA

    @property
    def detected_narrowly(self) -> bool:
        return not self.detected and self.narrow_p < ALPHA

    @property
    def verdict(self) -> str:
        if self.standing == UNDECIDED:
            corrected = " after correction" if self.estimate.p_value() < ALPHA else ""
            return self.standing + corrected + self._remedy
        return self.standing + ("; others may differ" if self.detected_narrowly else "")

    @property
    def standing(self) -> str:
        if not self.estimate.errors:
            return "too few runs to tell"
        if self.identical:
            return "no difference in any run"
        claim = self.claims[0 if direction(self.arms[0].score) * self.estimate.mean > 0 else 1]
        if self.detected:
            return claim
        if self.detected_narrowly:
            return f"{claim} on these 2 {self.held}"
        return UNDECIDED

    @property
    def _remedy(self) -> str:
        if self.basis == "unpaired":
            return "; run both on the same seeds and orders"
        design = intervals.design_to_detect(self.estimate, ALPHA / self.family)
        if design is None:
            return f"; over {intervals.MOST_RUNS:,} runs to settle it"
        more = design[0] * design[1] - self.estimate.seeds * self.estimate.orders
        size = f"{counted(design[0], 'seed')} × {counted(design[1], 'order')}"
        return f"; about {counted(more, 'more run')} per arm would settle it ({size})"


def pairwise(group: Group) -> list[Contrast]:
    """Every pair of arms, the one with the better headline first, corrected as one family."""
    pairs = combinations(group.ranked, 2)
    found = [
        _contrast(f"{a.name} − {b.name}", (f"{a.name} is better", f"{b.name} is better"), (a, b), (1, -1))
        for a, b in pairs
    ]
    return _corrected([contrast for contrast in found if contrast])


def ablations(group: Group) -> list[list[Contrast]]:
    """For each four arms that cross a learned weighting with the EMA: main effects and interaction."""
    found = []
    plain = [arm for arm in group.ranked if not arm.learns_weights and not _ema(arm)]
    both = [arm for arm in group.ranked if arm.learns_weights and _ema(arm)]
    for base, full in product(plain, both):
        averaged, weighted = _twin(group, base, _ema(full)), _twin(group, full, None)
        if averaged is None or weighted is None or _recipe(base, "weighting.") != _recipe(full, "weighting."):
            continue
        weighting = full.info.settings["weighting.name"]
        cells = (base, averaged, weighted, full)
        effects = (
            _contrast(f"{weighting} weighting", ("helps", "hurts"), cells, (-0.5, -0.5, 0.5, 0.5)),
            _contrast("EMA", ("helps", "hurts"), cells, (-0.5, 0.5, -0.5, 0.5)),
            _contrast(
                f"{weighting} × EMA", ("better than their sum", "worse than their sum"), cells, (1, -1, -1, 1)
            ),
        )
        contrasts = list(filter(None, effects))
        if contrasts:
            found.append(_corrected(contrasts))
    return found


def _ema(arm: Arm) -> Any:
    return arm.info.settings.get("train.ema") or None


def _recipe(arm: Arm, *ignored: str) -> tuple[Any, ...]:
    """Everything that defines an arm but its EMA and the keys that start with `ignored`."""
    settings, space = (
        {key: value for key, value in part.items() if not key.startswith(ignored)}
        for part in (arm.info.settings, arm.info.space)
    )
    settings.pop("train.ema", None)
    return settings, space, arm.info.protocol, arm.info.sampler


def _twin(group: Group, arm: Arm, ema: Any) -> Arm | None:
    twins = (other for other in group.ranked if _ema(other) == ema and _recipe(other) == _recipe(arm))
    return None if {"train.ema", "weighting.name"} & set(arm.keys) else next(twins, None)


def _contrast(
    label: str, claims: tuple[str, str], arms: tuple[Arm, ...], weights: Sequence[float]
) -> Contrast | None:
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
            return Contrast(label, claims, arms, estimate, "unpaired")
    if not table.size:
        return None
    basis = "confirmation" if confirmed else "search"
    contrast = Contrast(label, claims, arms, crossed_estimate(table), basis, identical=not np.any(table))
    for axis, held in ((1, "orders"), (0, "seeds")):
        if table.shape[axis] == 2 and table.size > 2:
            return replace(contrast, narrow=crossed_estimate(table.mean(axis, keepdims=True)), held=held)
    return contrast


def _corrected(contrasts: list[Contrast]) -> list[Contrast]:
    broad = holm([contrast.estimate.p_value() for contrast in contrasts])
    narrow = holm([(contrast.narrow or contrast.estimate).p_value() for contrast in contrasts])
    family = max(int(np.isfinite(broad).sum()), 1)
    return [
        replace(contrast, p=p, narrow_p=narrow_p if contrast.narrow else math.nan, family=family)
        for contrast, p, narrow_p in zip(contrasts, broad, narrow, strict=True)
    ]
