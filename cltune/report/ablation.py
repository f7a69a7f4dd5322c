"""Finds the arms that cross a learned weighting with the EMA."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from cltune.results.arms import ArmRuns
from cltune.results.groups import Group

# A label, the arms, and the weight of each.
Planned = tuple[str, tuple[ArmRuns, ...], tuple[float, ...]]


def ablation_effects(group: Group) -> Iterator[Planned]:
    """The two main effects and the interaction, for each four such arms."""
    plain = [arm for arm in group.arms if not arm.learns_weights and not _ema(arm)]
    both = [arm for arm in group.arms if arm.learns_weights and _ema(arm)]
    for base, full in product(plain, both):
        averaged, weighted = _twin(group, base, _ema(full)), _twin(group, full, None)
        if averaged and weighted and _recipe(base, "weighting.") == _recipe(full, "weighting."):
            weighting, four = full.info.settings["weighting.name"], (base, averaged, weighted, full)
            yield from [
                (f"{weighting} weighting", four, (-0.5, -0.5, 0.5, 0.5)),
                ("EMA", four, (-0.5, 0.5, -0.5, 0.5)),
                (f"{weighting} × EMA", four, (1, -1, -1, 1)),
            ]


def _ema(arm: ArmRuns) -> Any:
    return arm.info.settings.get("train.ema") or None


def _recipe(arm: ArmRuns, *ignored: str) -> tuple[Any, ...]:
    """Everything that defines an arm but its EMA and the keys that start with `ignored`."""
    settings, space = (
        {key: value for key, value in part.items() if not key.startswith(ignored)}
        for part in (arm.info.settings, arm.info.space)
    )
    settings.pop("train.ema", None)
    return settings, space, arm.info.protocol, arm.info.sampler


def _twin(group: Group, arm: ArmRuns, ema: Any) -> ArmRuns | None:
    twins = (other for other in group.arms if _ema(other) == ema and _recipe(other) == _recipe(arm))
    return None if {"train.ema", "weighting.name"} & set(arm.keys) else next(twins, None)
