"""The one source of fresh seeds and orders: for `confirm`, for verdicts, and for [robustness]."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cltune.spec import Order

# Draw i has the seed and the order b + i, where b is the first multiple of this that tuning is clear of.
DRAW_BLOCK = 1_000_000
# The fresh seeds on which each of the worst and best orders is trained again.
SEEDS_FOR_AN_ORDER = 4
# A repeat of a draw takes its new seed from a multiple of this above the draw's own number.
_STRIDE = 100_000
_FIRST_TO_CONFIRM = 1000

Draw = tuple[int, Order]


@dataclass(frozen=True)
class Draws:
    """Independent draws, by their place. Where the file fixes the orders, the draws take those in turn."""

    first: int
    fixed_orders: Sequence[Order] = ()

    @classmethod
    def clear_of(cls, used: Iterable[Order], fixed_orders: Sequence[Order]) -> "Draws":
        taken = {number // DRAW_BLOCK for number in used if isinstance(number, int)}
        return cls(DRAW_BLOCK * next(n for n in itertools.count(1) if n not in taken), fixed_orders)

    def at(self, place: int, order_of: int | None = None) -> Draw:
        return self.first + place, self._order(place if order_of is None else order_of)

    def crossed(self, count: int) -> Iterator[tuple[int, int]]:
        """The places of the seed and the order of each run that crosses the first draws with each other."""
        orders = min(count, len(self.fixed_orders) or count)
        cells = itertools.product(range(count), range(orders))
        return ((seed, order) for seed, order in cells if self._order(seed) != self._order(order))

    def repeats_of_order(self, place: int) -> list[Draw]:
        first = self.first + 3 * _STRIDE + SEEDS_FOR_AN_ORDER * place
        return [(first + repeat, self._order(place)) for repeat in range(SEEDS_FOR_AN_ORDER)]

    def _order(self, place: int) -> Order:
        return self.fixed_orders[place % len(self.fixed_orders)] if self.fixed_orders else self.first + place


def place_of(seeds: Any) -> Any:
    """For an array of seeds, the place of the draw that has each, or that it repeats."""
    return seeds % _STRIDE


def to_confirm(used: Collection[Order]) -> list[int]:
    """As many seeds, or orders, as tuning used, and none of them."""
    taken = set(used)
    spare = (number for number in itertools.count(_FIRST_TO_CONFIRM) if number not in taken)
    return list(itertools.islice(spare, len(used)))
