"""A group's results in plain sentences."""

from collections.abc import Iterator

from cltune.report.arms import ArmRuns
from cltune.report.groups import Group
from cltune.report.rows import count_status, finished
from cltune.report.wording import (
    choice,
    headline_runs,
    key_name,
    listed,
    mean_and_sd,
    setting_text,
    tuning_runs,
)
from cltune.results.scores import split_name
from cltune.stats.variance import VarianceShares


def headline(arm: ArmRuns) -> str:
    if arm.headline.empty:
        return f"{arm.name} has no score yet."
    runs = headline_runs([arm])
    if diverged := count_status(arm.headline, "diverged"):
        runs += f", of which {diverged} diverged"
    scores = mean_and_sd(arm.headline[arm.score])
    return f"{arm.name} ({choice(arm)}) has a {split_name(arm.score)} of {scores} over {runs}."


def in_tuning(arm: ArmRuns) -> str:
    """The chosen setting on the runs of tuning, which is what the dashboard's trials show."""
    if (runs := finished(arm.chosen_runs)).empty:
        return f"{arm.name} has no score yet."
    scores = f"{split_name(arm.score)} of {mean_and_sd(runs[arm.score])}"
    text = f"{arm.name} ({choice(arm)}) has a {scores} over {tuning_runs([arm])}."
    if earlier := overtaken(arm):
        text += f" It overtook {earlier} during the draws, so it is not the best trial here."
    return text


def overtaken(arm: ArmRuns) -> str:
    """The setting that led in tuning, if the draws chose another."""
    if len(arm.stage("rival")) and (behind := arm.behind(arm.objective)).min() < 0:
        return setting_text(arm.setting(behind.idxmin()), arm.labels)
    return ""


def on_arms(group: Group) -> str:
    if not group.ranked:
        return "No arm has a score yet."
    return ("Ranked first: " if group.ranked[1:] else "") + headline(group.ranked[0])


def on_variance(found: list[VarianceShares]) -> Iterator[str]:
    largest = {
        item.arm: max(item.shares.items(), key=lambda s: s[1]) for item in found if len(item.shares) > 1
    }
    if largest:
        parts = (
            f"{key_name(source, arm.labels)} in {arm.name} ({share:.0%})"
            for arm, (source, share) in largest.items()
        )
        yield f"In tuning, the largest source of variance is {listed(parts)}."


def on_divergence(group: Group) -> Iterator[str]:
    parts, when = [], " in tuning" if any(arm.has_draws for arm in group.arms) else ""
    for arm in group.arms:
        if diverged := count_status(arm.without_draws, "diverged"):
            runs = len(finished(arm.without_draws))
            parts.append(f"{diverged} of {runs} in {arm.name} ({diverged / runs:.0%})")
    if parts:
        yield f"Runs diverged{when}, and are scored at chance: {listed(parts)}."
    elif group.ranked:
        yield f"No run diverged{when}."
