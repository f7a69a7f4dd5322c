"""A group's results in plain sentences."""

from collections.abc import Iterator

from cltune.analysis.arms import ArmRuns, count_status, finished
from cltune.analysis.groups import Group
from cltune.analysis.sentences.differences import standing, verdict
from cltune.analysis.stats.comparisons import Contrast
from cltune.analysis.stats.variance import VarianceShares
from cltune.analysis.wording import choice, counted, key_name, listed, mean_and_sd, unlike_text
from cltune.results.scores import split_name


def headline(arm: ArmRuns) -> str:
    if arm.headline.empty:
        return f"{arm.name} has no score yet."
    runs = counted(len(arm.headline), "fresh run" if arm.confirmed else "run")
    if diverged := count_status(arm.headline, "diverged"):
        runs += f", of which {diverged} diverged"
    scores = mean_and_sd(arm.headline[arm.score])
    return f"{arm.name} ({choice(arm)}) has a {split_name(arm.score)} of {scores} over {runs}."


def on_arms(group: Group, pairs: list[Contrast], ablations: list[list[Contrast]]) -> Iterator[str]:
    ranked = group.ranked
    if not ranked:
        yield "No arm has a score yet."
        return
    yield ("Ranked first: " if len(ranked) > 1 else "") + headline(ranked[0])
    for pair in pairs:
        if pair.arms[0] is ranked[0]:
            side = "above" if pair.estimate.mean >= 0 else "below"
            runs = " on the search runs" if pair.basis == "search" and ranked[0].confirmed else ""
            also = unlike_text(pair.arms)
            yield (
                f"That is {abs(pair.estimate.mean):.2f} points {side} {pair.arms[1].name}{runs}: "
                f"{verdict(pair)}.{' ' * bool(also)}{also}"
            )
    for effects in ablations:
        parts = [
            f"{effect.label} {effect.estimate.mean:+.2f} points ({standing(effect)})" for effect in effects
        ]
        yield f"Ablation: {listed(parts)}."


def on_variance(found: list[VarianceShares]) -> Iterator[str]:
    largest = {
        item.arm.name: max(item.shares.items(), key=lambda s: s[1]) for item in found if len(item.shares) > 1
    }
    if largest:
        parts = (f"{key_name(source)} in {name} ({share:.0%})" for name, (source, share) in largest.items())
        yield f"The largest source of variance is {listed(parts)}."


def on_divergence(group: Group) -> Iterator[str]:
    parts, when = [], " in tuning" * any(arm.has_draws for arm in group.arms)
    for arm in group.arms:
        if diverged := count_status(arm.without_draws, "diverged"):
            runs = len(finished(arm.without_draws))
            parts.append(f"{diverged} of {runs} in {arm.name} ({diverged / runs:.0%})")
    if parts:
        yield f"Runs diverged{when}, and are scored at chance: {listed(parts)}."
    elif group.ranked:
        yield f"No run diverged{when}."
