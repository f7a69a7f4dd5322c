"""A group's results in plain sentences."""

from collections.abc import Iterator

from cltune.analysis.arms import ArmRuns
from cltune.analysis.groups import Group
from cltune.analysis.rows import count_status, finished
from cltune.analysis.stats.variance import VarianceShares
from cltune.analysis.wording import choice, counted, key_name, listed, mean_and_sd
from cltune.results.scores import split_name


def headline(arm: ArmRuns) -> str:
    if arm.headline.empty:
        return f"{arm.name} has no score yet."
    runs = counted(len(arm.headline), "fresh run" if arm.confirmed else "run")
    if diverged := count_status(arm.headline, "diverged"):
        runs += f", of which {diverged} diverged"
    scores = mean_and_sd(arm.headline[arm.score])
    return f"{arm.name} ({choice(arm)}) has a {split_name(arm.score)} of {scores} over {runs}."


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
        yield f"The largest source of variance is {listed(parts)}."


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
