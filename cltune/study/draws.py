"""The seeds and orders of fresh draws."""

import itertools
from collections.abc import Mapping

from cltune.config.arm import Arm
from cltune.report.groups import Group
from cltune.results.verdict_plan import DRAW_BLOCK
from cltune.spec import Order


class Draws:
    """Those of one group. Where the file fixes the orders, the draws take those in turn."""

    def __init__(self, arms: Mapping[str, Arm], group: Group) -> None:
        used = (part for arm in arms.values() for part in (arm.repeats, arm.confirm) if part)
        taken = {n // DRAW_BLOCK for part in used for n in (*part.seeds, *part.orders) if isinstance(n, int)}
        self._first = DRAW_BLOCK * next(block for block in itertools.count(1) if block not in taken)
        members = [arms[arm.info.name] for arm in group.arms]
        self.fixed_orders: list[Order] = []
        if any(arm.ignores_orders for arm in members):
            self.fixed_orders = ["natural"]
        elif all(arm.fixed_orders for arm in members):
            self.fixed_orders = sorted({order for arm in members for order in arm.repeats.orders}, key=str)

    def seed(self, place: int) -> int:
        return self._first + place

    def order(self, place: int) -> Order:
        return self.fixed_orders[place % len(self.fixed_orders)] if self.fixed_orders else self._first + place

    def at(self, places: range) -> list[tuple[int, Order]]:
        return [(self.seed(place), self.order(place)) for place in places]
