"""One arm's answers from the draws of [robustness]."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.rows import Level, comparable, finished, loss_limits, score_limits
from cltune.report.samples import Samples
from cltune.results.robustness_plan import FEWEST_DRAWS, STRIDE
from cltune.results.scores import score_of
from cltune.results.stages import ROBUSTNESS
from cltune.stats.one_look import look_at_draws
from cltune.stats.robustness.extremes import OrderScore, extreme_orders, retrained
from cltune.stats.robustness.pairs import Spread, spread_of
from cltune.stats.robustness.positions import PositionFit, position_fit
from cltune.stats.robustness.sources import SeedsAndOrders, seeds_and_orders
from cltune.stats.robustness.spread import Interval
from cltune.stats.sequential import Rule, Verdict

_MOST_ORDERS_FITTED = 500


@dataclass(frozen=True)
class Loss:
    """What another setting loses against the winner, draw by draw.

    changed: the keys in which it differs. verdict: on the winner against it.
    """

    changed: dict[str, Level]
    default: bool
    points: Interval
    verdict: Verdict


@dataclass(frozen=True, eq=False)
class Robustness:
    """scores: the winner's on each draw. Each part is worked out when first asked for."""

    arm: ArmRuns
    scores: np.ndarray
    margin: float
    samples: Samples

    @cached_property
    def spread(self) -> Spread:
        found = spread_of(self.scores, direction=score_of(self.arm.score).direction)
        worst = found.worst_tenth and found.worst_tenth.within(*score_limits(self.arm.score))
        return Spread(self._possible(found.sd), worst)

    @cached_property
    def sources(self) -> SeedsAndOrders | None:
        """None for a study with one order, whose whole spread is from seeds."""
        repeats = [_by_draw(self.arm.fresh(stage), self.arm.score) for stage in ("other-seed", "other-order")]
        if any(len(own) != len(self.scores) for own in repeats):
            return None
        found = seeds_and_orders(self.scores, repeats[0], repeats[1])
        return replace(found, seed_sd=self._possible(found.seed_sd), order_sd=self._possible(found.order_sd))

    @cached_property
    def losses(self) -> list[Loss]:
        """Their intervals hold together."""
        arm, others = self.arm, list(self._other_settings())
        found, rule = [], Rule(self.margin, max(len(others), 1))
        limits = loss_limits(arm.score, float(self.scores.mean()))
        for setting, scores in others:
            assert arm.winner is not None
            changed = {key: value for key, value in setting.items() if value != arm.setting(arm.winner)[key]}
            judged = look_at_draws((score_of(arm.score).direction * (self.scores - scores)).round(10), rule)
            points = Interval(judged.mean, judged.low, judged.high).within(*limits)
            found.append(Loss(changed, arm.is_default(setting), points, judged.verdict))
        return found

    @property
    def matters(self) -> Literal["yes", "no", "cannot tell"] | None:
        """Whether any other setting tried differs from the winner, or all are within the margin of it."""
        verdicts = {loss.verdict for loss in self.losses}
        if verdicts & {"better", "worse"}:
            return "yes"
        return None if not verdicts else "cannot tell" if "undecided" in verdicts else "no"

    @cached_property
    def extremes(self) -> tuple[list[OrderScore], list[OrderScore]]:
        """The orders that were worst and best in the draws, on fresh seeds."""
        worst, best = extreme_orders([self.arm])
        return retrained(self.arm, worst), retrained(self.arm, best)

    @cached_property
    def positions(self) -> PositionFit | None:
        """The fit to every drawn order that the winner has. None where their classes are not known."""
        rows = finished(pd.concat(map(self.arm.fresh, ("robustness", "other-order", "verdict"))))
        rows = rows.drop_duplicates(["seed", "order"]).iloc[:_MOST_ORDERS_FITTED]
        orders = [record.class_order for record in self.samples.of(rows, len(rows))]
        if len(orders) < len(rows) or not all(orders):
            return None
        scores = comparable(rows, self.arm.score).to_numpy()
        return position_fit(scores, orders, direction=score_of(self.arm.score).direction)

    def classes(self, found: OrderScore) -> list[list[str]]:
        return next((record.class_order for record in self.samples.of(found.runs, 1)), [])

    def _other_settings(self) -> Iterator[tuple[dict[str, Level], np.ndarray]]:
        rows, keys = self.arm.stage("other-setting"), self.arm.keys
        for values, own in rows.groupby(keys, sort=False) if len(rows) else ():
            if len(scores := _by_draw(own, self.arm.score)) == len(self.scores):
                yield dict(zip(keys, values, strict=True)), scores

    def _possible(self, sd: Interval) -> Interval:
        low, high = score_limits(self.arm.score)
        return sd.within(0, max((high - low) / 2, sd.value))


def robustness(arm: ArmRuns, margin: float, samples: Samples) -> Robustness | None:
    """None while any of its runs lacks a score: those that failed may well be the worst."""
    scores = _by_draw(arm.fresh("robustness"), arm.score)
    if unscored(arm) or len(scores) < FEWEST_DRAWS or not np.isfinite(scores).all():
        return None
    return Robustness(arm, scores, margin, samples)


def unscored(arm: ArmRuns) -> int:
    rows = arm.stage(*ROBUSTNESS)
    return len(rows) - len(finished(rows))


def _by_draw(rows: pd.DataFrame, score: str) -> np.ndarray:
    rows = rows.assign(draw=rows["seed"] % STRIDE).drop_duplicates("draw").sort_values("draw")
    return comparable(rows, score).to_numpy(dtype=float)
