"""Other names under which arms, keys and conditions are shown."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cltune.errors import OptionError, suggest
from cltune.results.study import StudyResults


def labelled(studies: Sequence[StudyResults], labels: Mapping[str, Any], source: str) -> list[StudyResults]:
    """The studies with these further labels. A label need fit only one of them."""
    every, found = checked_labels(labels, [arm for results in studies for arm in results.arms], source), []
    for results in studies:
        own = results.labels | {name: every[name] for name in _names_in(results.arms) if name in every}
        found.append(replace(results, labels=checked_labels(own, results.arms, source)))
    return found


def _names_in(arms: Sequence[Any]) -> list[str]:
    keys = (key for arm in arms for key in arm.space)
    conditions = (
        word for arm in arms for pair in arm.condition.items() for word in pair if type(word) is str
    )
    return list(dict.fromkeys([*keys, *conditions, *(arm.contender for arm in arms)]))


def checked_labels(given: Mapping[str, Any], arms: Sequence[Any], source: str) -> dict[str, str]:
    """The labels by their names as the arms spell them. arms: with a contender, a condition and a space."""
    contenders, names = dict.fromkeys(arm.contender for arm in arms), _names_in(arms)
    known, labels = {name.lower(): name for name in names} | {name: name for name in names}, {}
    for name, label in given.items():
        if not (found := known.get(name) or known.get(name.lower())):
            raise OptionError(
                source, f"{name!r} is no arm, condition or searched key. {suggest(name, names)}"
            )
        if not isinstance(label, str) or not 0 < len(label.strip()) <= 200:
            raise OptionError(source, f"the label of {name!r} must be text of 1 to 200 characters.")
        labels[found] = label.strip()
    if len({labels.get(name, name) for name in contenders}) < len(contenders):
        raise OptionError(source, "two arms would have the same name.")
    for axis in dict.fromkeys(axis for arm in arms for axis in arm.condition):
        levels = {arm.condition[axis] for arm in arms if isinstance(arm.condition.get(axis), str)}
        if len({labels.get(level, level) for level in levels}) < len(levels):
            raise OptionError(source, f"two levels of {axis} would have the same name.")
    return labels
