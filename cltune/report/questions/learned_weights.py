"""Is learning λ worth it? Each arm that adapts its weights, against the same arm with a fixed λ."""

from cltune.report.analysis import StudyAnalysis
from cltune.report.wording import LINKS, interval_text
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group


def worth_text(analysis: StudyAnalysis, group: Group) -> str:
    """Empty without verdicts on such a pair."""
    parts = []
    for arm in (arm for arm in group.ranked if arm.learns_weights and analysis.has_verdicts):
        twins = (other for other in group.ranked if not other.learns_weights and _kind(other) == _kind(arm))
        if (twin := next(twins, None)) and (found := analysis.between(arm, twin)):
            own = found.difference if arm is found.arms[0] else found.difference.negated()
            names = (f"{one.name}{'' if one.keys else ', untuned,'}" for one in (arm, twin))
            size = f" {interval_text(own, '+z.1f')}" if own.value == own.value else ""
            parts.append(
                f" is {LINKS[found.verdict_on(arm)]} ".join(names).rstrip(",") + (size and f",{size}")
            )
    return f"Is learning λ worth it? {'; '.join(parts)}." if parts else ""


def _kind(arm: ArmRuns) -> list[object]:
    return [arm.info.settings.get(key) for key in ("method.name", "train.ema")]
