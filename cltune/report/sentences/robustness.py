"""What the draws of [robustness] show, in plain words."""

from collections.abc import Iterator

from cltune.report.analysis import StudyAnalysis
from cltune.report.groups import Group
from cltune.report.wording import (
    capitalised,
    classes_text,
    counted,
    interval_text,
    listed,
    points,
    setting_text,
)
from cltune.results.scores import split_name
from cltune.stats.robustness.arm import Loss, Robustness
from cltune.stats.robustness.extremes import RankingThere, extreme_orders, ranking_there
from cltune.support.text import first_few

_MOST_NAMED = 5


def loss_text(loss: Loss) -> str:
    gains = round(loss.points.value, 1) < 0
    return f"{'gains' if gains else 'loses'} {interval_text(loss.points.negated() if gains else loss.points)}"


def on_settings(found: Robustness) -> str:
    """Whether λ matters. Empty if no other setting was trained."""
    arm = found.arm
    if not found.matters:
        return ""
    opening = {
        "yes": "Yes",
        "no": f"No, not by {points(found.margin)}",
        "cannot tell": "These draws cannot tell",
    }
    parts = [
        f"{'the default, ' if loss.default else ''}{setting_text(loss.changed, arm.labels)}"
        f"{',' if loss.default else ''} {loss_text(loss)}"
        for loss in found.losses
    ]
    if arm.default_trial == arm.winner:
        parts.append("the winner is the default")
    return f"{opening[found.matters]}. In {_runs(found)}: {'; '.join(parts)}"


def on_draws(found: Robustness) -> str:
    """Whether seeds or orders move the score more, which order is worst, and why."""
    spread = f"In {_runs(found)}, the standard deviation is"
    if not (sources := found.sources):
        return f"{spread} {interval_text(found.spread.sd)}, all from seeds, as the study has one order"
    which = "which is larger, these draws cannot tell"
    if sources.larger:
        which = f"{sources.larger}s move it more"
    sentences = [
        f"{spread} {interval_text(sources.seed_sd)} from seeds and {interval_text(sources.order_sd)} from "
        f"orders; {which}"
    ]
    if worst := found.extremes[0][:1]:
        classes = classes_text(found.classes(worst[0]))
        sentences.append(
            f"The order that did worst in those draws, {classes or worst[0].order}, scores "
            f"{worst[0].score:.1f} on {counted(len(worst[0].runs), 'fresh seed')}, against a mean of "
            f"{found.scores.mean():.1f}"
        )
    return ". ".join(sentences)


def on_positions(found: Robustness) -> str:
    if not (fit := found.positions):
        return "no fit, as that needs ten orders whose classes are known, and scores that vary"
    quality = f"R² = {fit.r2:z.2f} on held-out orders, of {fit.orders}"
    if not fit.predicts:
        return f"withheld, as the first and last classes do not clearly predict the score ({quality})"
    named = [
        f"class {one.name} costs {one.points:.1f} points in the {one.position} task" for one in fit.harmful
    ]
    return f"{first_few(named, _MOST_NAMED, '; ') or 'no one class stands out'} ({quality})"


def on_steadiness(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    compared, ahead = analysis.steadiness(group), dict[str, list[str]]()
    for pair, found in compared.items():
        if found.steadier:
            steadier, other = pair if found.steadier == "first" else pair[::-1]
            ahead.setdefault(steadier.name, []).append(other.name)
    yield from (f"{name} is steadier than {listed(others)}." for name, others in ahead.items())
    if untold := sum(not found.steadier for found in compared.values()):
        whose = f"the other {counted(untold, 'pair')}" if ahead else "any pair"
        yield f"These draws cannot tell which arm is steadier in {whose}."


def on_ranking(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    """Whether the arms keep their ranking in the orders that are worst, and best, for them together."""
    for side, orders in zip(("worst", "best"), extreme_orders(group.ranked), strict=True):
        if there := ranking_there(group.ranked, orders, analysis.margin):
            means = first_few(
                [f"{arm.name} {mean:.1f}" for arm, mean in there.means.items()], 2 * _MOST_NAMED
            )
            yield (
                f"In the {counted(len(orders), f'{side} order')} for the arms together, on "
                f"{counted(there.runs, 'fresh seed')}: {means}. {capitalised(_change(there))}."
            )


def _change(there: RankingThere) -> str:
    shown = there.reversed or there.swapped
    pairs = first_few([f"{behind.name} leads {ahead.name}" for ahead, behind in shown], _MOST_NAMED, "; ")
    if there.reversed:
        return f"the ranking does not hold there: {pairs}"
    if there.swapped:
        return f"the means change places, but by no more than noise could cause: {pairs}"
    return "the ranking of the means holds there"


def _runs(found: Robustness) -> str:
    return f"points of {split_name(found.arm.score)} on {counted(len(found.scores), 'fresh draw')}"
