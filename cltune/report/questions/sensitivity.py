"""Does λ matter? What the default and the winner's neighbours lose against it, on the same runs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.questions.probes import by_draw, is_probed, probed_scores
from cltune.report.questions.setting import Plateau, plateaus
from cltune.report.wording import ABSENT, capitalised, counted, loss_text, points, setting_text, weight_labels
from cltune.results.arms import ArmRuns
from cltune.results.scores import score_of, split_name
from cltune.results.table import Level, comparable, finished, loss_limits
from cltune.stats.intervals import Interval
from cltune.stats.verdicts import Rule, Verdict, look_at_runs

Setting = dict[str, Level]
# By seed and order, or by draw.
Scores = Mapping[Any, float]


@dataclass(frozen=True)
class Loss:
    """What another setting loses. changed: the keys in which it differs. verdict: the winner's on it."""

    changed: Setting
    default: bool
    points: Interval
    verdict: Verdict


@dataclass(frozen=True)
class Sensitivity:
    """An arm's losses, whose intervals hold together. untried: neighbours that the grid lacks."""

    losses: list[Loss]
    untried: list[Setting]
    runs: str

    @property
    def matters(self) -> Literal["yes", "no", "cannot tell"] | None:
        """Whether any other setting tried differs from the winner, or all are within the margin of it."""
        verdicts = {loss.verdict for loss in self.losses}
        if verdicts & {"better", "worse"}:
            return "yes"
        return None if not verdicts else "cannot tell" if "undecided" in verdicts else "no"


@once
def sensitivity(analysis: StudyAnalysis, arm: ArmRuns) -> Sensitivity:
    if arm.winner is None or not arm.keys:
        return Sensitivity([], [], "")
    around, chosen, fresh = plateaus(analysis, arm), arm.setting(arm.winner), is_probed(analysis, arm)
    (_, best), *others = _on_draws(arm, chosen) if fresh else _in_tuning(arm, around)
    rule, sign = Rule(analysis.margin, max(len(others), 1)), score_of(arm.score).direction
    limits, losses = loss_limits(arm.score, fmean(best.values())), []
    for setting, scores in others:
        found = look_at_runs([best, scores], [sign, -sign], rule)
        changed = {key: value for key, value in setting.items() if value != chosen[key]}
        losses.append(Loss(changed, arm.is_default(setting), found.difference.within(*limits), found.verdict))
    lacking = ((item.key, value) for item in around for value, n in item.neighbours.items() if n is None)
    untried: list[Setting] = [{key: float(f"{value:.6g}")} for key, value in lacking]
    untried = [setting for setting in untried if setting not in (loss.changed for loss in losses)]
    runs = counted(len(best), "fresh draw") if fresh else "the runs of tuning"
    return Sensitivity([loss for loss in losses if not math.isnan(loss.points.value)], untried, runs)


def _on_draws(arm: ArmRuns, chosen: Setting) -> Iterator[tuple[Setting, Scores]]:
    """The winner first. Each draw counts as a seed of its own, even where a few fixed orders take turns."""
    rows, best = arm.stage("other-setting"), probed_scores(arm)
    others = (
        (dict(zip(arm.keys, values, strict=True)), by_draw(own, arm.score))
        for values, own in rows.groupby(arm.keys, sort=False)
    )
    for setting, scores in ((chosen, best), *others):
        if len(scores) == len(best):
            yield setting, {(place, 0): score for place, score in enumerate(scores)}


def _in_tuning(arm: ArmRuns, around: list[Plateau]) -> Iterator[tuple[Setting, Scores]]:
    runs, neighbours = finished(arm.search), (n for item in around for n in item.neighbours.values())
    for trial in dict.fromkeys([arm.winner, *neighbours, arm.default_trial]):
        if trial is not None:
            yield arm.setting(trial), comparable(runs[runs["trial"] == trial], arm.score).to_dict()


def matters_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    found = sensitivity(analysis, arm)
    parts = [_loss_text(loss, arm) for loss in found.losses] + _untried(found, arm)
    if arm.default_trial == arm.winner:
        parts.append("the winner is the default")
    elif not any(loss.default for loss in found.losses):
        known = arm.info.built_in or all(arm.info.settings.get(key) is not None for key in arm.keys)
        parts.append("the default was not tried" if known else "no default is known")
    if not found.matters:
        return capitalised("; ".join(parts))
    answer = {
        "yes": "Yes",
        "no": f"Not by {points(analysis.margin)}",
        "cannot tell": "These runs cannot tell",
    }
    return (
        f"{answer[found.matters]}. In points of {split_name(arm.score)}, on {found.runs}: {'; '.join(parts)}"
    )


def matters_in_brief(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    """The answer, and the setting that bears it out."""
    if not (found := sensitivity(analysis, arm)).losses:
        return ABSENT
    shown = [loss for loss in found.losses if loss.verdict in ("better", "worse")] or found.losses
    largest = max(shown, key=lambda loss: abs(loss.points.value))
    return f"{found.matters}: {'; '.join([_loss_text(largest, arm), *_untried(found, arm)])}"


def _loss_text(loss: Loss, arm: ArmRuns) -> str:
    setting = setting_text(loss.changed, weight_labels(arm))
    return f"{f'the default, {setting},' if loss.default else setting} {loss_text(loss.points)}"


def _untried(found: Sensitivity, arm: ArmRuns) -> list[str]:
    return [f"{setting_text(setting, weight_labels(arm))} was not tried" for setting in found.untried]
