"""The robustness of a group's arms, set against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cltune.report.arms import ArmRuns
from cltune.report.rows import score_limits
from cltune.results.scores import score_of
from cltune.stats.intervals import ALPHA
from cltune.stats.robustness.arm import Robustness
from cltune.stats.robustness.pairs import Steadiness, steadiness

Pair = tuple[ArmRuns, ArmRuns]


def steadiness_of(found: Mapping[ArmRuns, Robustness], pairs: Sequence[Pair]) -> dict[Pair, Steadiness]:
    """For each pair with the same draws. The pairs share the 5%."""
    known = [(a, b) for a, b in pairs if a in found and b in found]
    known, compared = [(a, b) for a, b in known if len(found[a].scores) == len(found[b].scores)], {}
    for first, second in known:
        level, direction = 1 - ALPHA / len(known), score_of(first.score).direction
        own = steadiness(found[first].scores, found[second].scores, level, direction)
        low, high = score_limits(first.score)
        worst = own.worst_tenth and own.worst_tenth.within(low - high, high - low)
        compared[first, second] = replace(
            own, sd=own.sd.within((low - high) / 2, (high - low) / 2), worst_tenth=worst
        )
    return compared
