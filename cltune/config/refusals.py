"""Refuses what would silently do nothing or mislead: an unused key, a tuned budget, and twins."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cltune.config.conditions import Entry
from cltune.config.file import StudyFile
from cltune.config.layers import Layer, sets_axis
from cltune.errors import OptionError
from cltune.results.conditions import condition_text, is_budget
from cltune.results.scores import COSTS

if TYPE_CHECKING:
    from cltune.config.arm import Arm

# Each arm that a layer reaches, with the layers that may override it there.
Reached = list[tuple["Arm", tuple[Layer, ...]]]


def refuse_unused(file: StudyFile, entries: Sequence[Entry], arms: Sequence["Arm"]) -> None:
    """A key may reach an arm that has no use for it, as long as it reaches another that has."""
    typed = {".".join(path) for path in file.set_keys}
    for layer, reached in _reach([entry.own for entry in entries], entries, arms):
        for key, reason in reached[0][0].unused.items():
            if (key in layer.values or key in layer.space) and all(key in arm.unused for arm, _ in reached):
                raise OptionError(layer.prefix + key, reason + _leftover(layer.prefix + key, typed))
    for layer, reached in _reach([layer for entry in entries for layer in entry.layers[:-1]], entries, arms):
        _check_values(layer, reached, typed)
        _check_space(layer, reached, typed)


def _reach(
    layers: Sequence[Layer], entries: Sequence[Entry], arms: Sequence["Arm"]
) -> Iterator[tuple[Layer, Reached]]:
    for layer in {id(layer): layer for layer in layers}.values():
        found = ((arm, entry.after(layer)) for entry, arm in zip(entries, arms, strict=True))
        yield layer, [(arm, later) for arm, later in found if later is not None]


def _leftover(key: str, typed: set[str]) -> str:
    return f" To leave it out, add --unset {key}" if typed and key not in typed else ""


def _check_values(layer: Layer, reached: Reached, typed: set[str]) -> None:
    for key, value in layer.values.items():
        name = layer.prefix + key
        if layer.prefix == "conditions.":  # its levels are judged together, by `refuse_twins`
            continue
        heirs = [arm for arm, later in reached if not any(key in other.values for other in later)]
        switched_off = name in typed and str(value).lower() == "none"
        if heirs and all(key in arm.unused for arm in heirs) and not switched_off:
            raise OptionError(name, heirs[0].unused[key] + _leftover(name, typed))
        if not heirs and name in typed:
            overriding = next(other for other in reached[0][1] if key in other.values)
            if overriding.prefix.startswith("conditions."):
                raise OptionError(
                    name,
                    f"would be ignored: each condition sets its own. Use --set {overriding.prefix}{key}=…",
                )
            raise OptionError(name, f"would be ignored: every arm sets its own. Use --set arms.NAME.{key}=…")


def _check_space(layer: Layer, reached: Reached, typed: set[str]) -> None:
    for key in layer.space:
        name = f"{layer.prefix}search.space.{key}"
        searching = [later for arm, later in reached if key in arm.space]
        if not searching and (reasons := [arm.unused[key] for arm, _ in reached if key in arm.unused]):
            raise OptionError(name, reasons[0] + _leftover(name, typed))
        if all(any(key in other.space for other in later) for later in searching) and sets_axis(typed, name):
            raise OptionError(
                name, f"would be ignored: no arm inherits it. Use --set arms.NAME.search.space.{key}=…"
            )
        if not searching and not any(other.startswith("arms.") for other in typed):
            raise OptionError(name, "would be ignored: every arm sets this key or empties its search.space.")


def refuse_tuned_budgets(arm: "Arm") -> None:
    """The most of a budget always wins, unless a cost weighs against it. Benchmarks are reported apart."""
    if {*arm.search.objective} & {*COSTS}:
        return
    for key, axis in arm.space.items():
        if axis.size != 1 and is_budget(key, arm.budgets) and not key.startswith("data."):
            raise OptionError(
                f"search.space.{key}",
                "is a budget, so tuning it would only pick the easiest problem. To compare the arms at each "
                "value, move it to [conditions]. To weigh it against a cost, set search.objective, as in "
                '["faa", "memory_bytes"].',
            )


def refuse_twins(arms: Sequence["Arm"]) -> None:
    """Two arms may be the same under some conditions, and two conditions the same for some arms."""
    by_contender: dict[str, list[Arm]] = {}
    by_condition: dict[str, list[Arm]] = {}
    for arm in arms:
        by_contender.setdefault(arm.contender, []).append(arm)
        by_condition.setdefault(condition_text(arm.condition), []).append(arm)
    if twins := _twins(by_contender):
        name, twin = twins
        raise OptionError(
            f"arms.{name}", f"is the same as the arm {twin!r}. Give it a setting of its own, or remove it."
        )
    for axis in arms[0].condition:
        if all(axis in arm.unused for arm in arms):
            raise OptionError(f"conditions.{axis}", arms[0].unused[axis])
    if twins := _twins(by_condition):
        name, twin = twins
        raise OptionError("conditions", f"every arm trains the same runs with {name} as with {twin}.")


def _twins(named: dict[str, list["Arm"]]) -> tuple[str, str] | None:
    first: dict[object, str] = {}
    for name, arms in named.items():
        if (twin := first.setdefault(tuple((a.fingerprint, a.keep_models) for a in arms), name)) != name:
            return name, twin
    return None
