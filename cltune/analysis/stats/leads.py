"""Whether one arm of a group has been shown to be better than another, by the best evidence that there is."""

import math
from collections.abc import Sequence
from functools import cached_property

from cltune.analysis.arms import ArmRuns
from cltune.analysis.groups import Group
from cltune.analysis.stats.comparisons import Contrast, pairwise
from cltune.analysis.stats.sequential import Judgement, Rule
from cltune.analysis.stats.verdicts import Comparison, at_hand
from cltune.results.scores import score_of

CAVEATS = {"typical run": "in a typical run", "mean without rare collapses": "barring rare collapses"}


class Leads:
    """judged: the verdicts of the studies that the group's arms come from."""

    def __init__(self, group: Group, judged: Sequence[Comparison], margin: float) -> None:
        self.group, self._margin = group, margin
        # An arm that searches over benchmarks is in several groups, with one `info`.
        self._verdicts = {
            tuple(id(arm.info) for arm in found.arms): found.judgement
            for found in judged
            if found.group.benchmark == group.benchmark and found.judgement.runs
        }

    def shown(self, better: ArmRuns, worse: ArmRuns) -> str | None:
        """None if it has not been shown, and otherwise the caveat that goes with the claim, if any."""
        if found := self._verdict(better, worse):
            return _claimed(found, "better")
        if found := self._verdict(worse, better):
            return _claimed(found, "worse")
        if better.has_draws or worse.has_draws:  # no verdict was planned for this pair
            rule = Rule(self._margin, math.comb(len(self.group.ranked), 2))
            return _claimed(at_hand((better, worse), (1.0, -1.0), rule), "better")
        for contrast in (own for own in self._contrasts if set(own.arms) == {better, worse}):
            sign = score_of(self.group.score).direction * (1 if contrast.arms[0] is better else -1)
            if sign * contrast.estimate.mean > 0 and not contrast.flattered:
                narrowly = f"on these 2 {contrast.held}" if contrast.detected_narrowly else None
                return "" if contrast.detected else narrowly
        return None

    def _verdict(self, first: ArmRuns, second: ArmRuns) -> Judgement | None:
        return self._verdicts.get((id(first.info), id(second.info)))

    @cached_property
    def _contrasts(self) -> list[Contrast]:
        return pairwise(self.group)


def _claimed(found: Judgement, verdict: str) -> str | None:
    return CAVEATS.get(found.basis, "") if found.verdict == verdict else None
