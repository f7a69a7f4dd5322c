"""Does λ matter? The loss at 4 times off the winner, on the worse side.

With the other keys held, it is what one risks by getting that key alone wrong. With them retuned on
validation data, it is whether the key itself matters: λ is also a step length, which the rate can undo.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Literal

import numpy as np
import pandas as pd

from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis, once
from cltune.report.questions.neighbours import Neighbours, Setting, Variant, is_near, neighbours
from cltune.report.questions.rate import RATE, fixed_rate_text
from cltune.report.wording import (
    ABSENT,
    capitalised,
    counted,
    gap_digits,
    interval_text,
    key_name,
    listed,
    loss_text,
    points,
    setting_text,
    unit,
    value_text,
    weight_labels,
)
from cltune.results.arms import ArmRuns
from cltune.results.edges import PAPER_FACTOR
from cltune.results.groups import Group
from cltune.results.scores import score_of, split_name, validation_column
from cltune.results.table import is_weight, loss_limits
from cltune.stats.intervals import Interval
from cltune.stats.surrogate_losses import surrogate_losses
from cltune.stats.verdicts import Judgement, Rule, Verdict, look_at_runs, verdict_on
from cltune.stats.worse_side import larger_minus_larger, larger_of
from cltune.support.text import first_few

Reading = Literal["held", "retuned"]
READINGS: tuple[Reading, ...] = "held", "retuned"
IN_BRIEF = "Points lost at 4 times off, on the worse side"
_MOST_COMPARED = 8  # arms, as the pairs grow with the square


@dataclass(frozen=True)
class Sensitivity:
    """An arm's losses, whose intervals hold together for each reading.

    losses: by key and reading, where both sides are known. judged: each neighbour, and the default.
    source: the runs, in words.
    """

    losses: dict[tuple[str, Reading], Interval] = field(default_factory=dict)
    judged: dict[Variant, Judgement] = field(default_factory=dict)
    matters: Literal["yes", "no", "cannot tell"] | None = None
    source: str = ""


@once
def sensitivity(analysis: StudyAnalysis, arm: ArmRuns) -> Sensitivity:
    if not (near := neighbours(analysis, arm)):
        return Sensitivity()
    weights = [key for key in near.sides if key in arm.weights] or list(near.sides)
    rule, winner = Rule(analysis.margin, 2 * len(weights) + 1, bound=math.inf), near.winner
    variants = [one for sides in near.sides.values() for side in sides for one in (side.held, side.retuned)]
    judged = {
        one: look_at_runs([winner.scores, one.scores], [1, -1], rule)
        for one in dict.fromkeys([*variants, near.default])
        if one
    }
    judged = {one: found for one, found in judged.items() if not math.isnan(found.difference.value)}
    losses = {
        (key, reading): larger_of([judged[one].difference for one in both])
        for key in near.sides
        for reading in READINGS
        if all(one in judged for one in _both(near, key, reading)) and (both := _both(near, key, reading))
    }
    source = counted(len(winner.runs), "fresh draw") if winner.fresh else "the runs of tuning"
    held = [side.held for key in weights for side in near.sides[key]]
    verdicts = {judged[one].verdict if one in judged else "undecided" for one in held}
    # Retuning can only make up for a loss, so what is lost even then matters.
    retuned = (side.retuned for key in weights for side in near.sides[key])
    verdicts |= {judged[one].verdict for one in retuned if one in judged} & {"better"}
    if not (winner.fresh or arm.info.gridded) and (losses := _predicted(arm, list(near.sides))):
        source = "a surrogate of the trials of tuning"
        verdicts = {verdict_on(losses.get((key, "held"), Interval(math.nan)), rule.margin) for key in weights}
    if near.default in judged and _changed(near, near.default).keys() <= set(weights or arm.keys):
        verdicts.add(judged[near.default].verdict)
    limits = loss_limits(arm.score, score_of(arm.score).direction * fmean(winner.scores.values()))
    losses = {name: loss.within(*limits) for name, loss in losses.items()}
    return Sensitivity(losses, judged, _matters(verdicts) if judged or losses else None, source)


def _both(near: Neighbours, key: str, reading: Reading) -> list[Variant]:
    """The two sides, or nothing if one was not tried."""
    found = [one for side in near.sides.get(key, ()) if (one := getattr(side, reading))]
    return found if len(found) == 2 else []


def _changed(near: Neighbours, one: Variant) -> Setting:
    return {key: value for key, value in one.setting.items() if value != near.winner.setting[key]}


def _matters(verdicts: set[Verdict]) -> Literal["yes", "no", "cannot tell"]:
    return "yes" if verdicts & {"better", "worse"} else "cannot tell" if "undecided" in verdicts else "no"


def _predicted(arm: ArmRuns, keys: list[str]) -> dict[tuple[str, Reading], Interval]:
    """A sampled search's losses. Empty unless a surrogate predicts its held-out trials."""
    trials, sign = arm.ranking, score_of(arm.score).direction
    columns: dict[str, pd.Series] = {}
    for key in arm.keys:
        if any(isinstance(value, str) for value in trials[key]):
            columns |= {f"{key} = {value}": 1.0 * (trials[key] == value) for value in set(trials[key])}
        else:
            values = trials[key].astype(float)
            columns[key] = np.log(values) if (values > 0).all() else values
    x = pd.DataFrame(columns).sort_index(axis=1)
    asked = x.columns.isin([key for key in keys if key in x and min(trials[key]) > 0])
    validation, test = (sign * trials[own].to_numpy() for own in (validation_column(arm.score), arm.score))
    found = surrogate_losses(
        x.to_numpy(), validation, test, 0, np.where(asked, math.log(PAPER_FACTOR), math.nan)
    )
    both = {key: own for key, own in zip(x.columns, found or (), strict=False) if own}
    return {
        (key, reading): loss for key, own in both.items() for reading, loss in zip(READINGS, own, strict=True)
    }


@once
def less_sensitive(
    analysis: StudyAnalysis, group: Group
) -> dict[tuple[str, Reading], list[tuple[ArmRuns, ArmRuns]]]:
    """By key and reading, each pair whose first arm is shown to lose less, by over the margin."""
    arms = {arm: near for arm in group.ranked[:_MOST_COMPARED] if (near := neighbours(analysis, arm))}
    found: dict[tuple[str, Reading], list[tuple[ArmRuns, ArmRuns]]] = {}
    for key in dict.fromkeys(key for near in arms.values() for key in near.sides):
        for reading in READINGS:
            sides = {arm: both for arm, near in arms.items() if (both := _both(near, key, reading))}
            alike = [(a, b) for a, b in combinations(sides, 2) if _comparable(arms[a], arms[b], key)]
            rule = Rule(analysis.margin, 4 * max(len(alike), 1), bound=math.inf)
            for first, second in alike:
                best = [arms[first].winner.scores, arms[second].winner.scores]
                gaps = [
                    [
                        look_at_runs([*best, ours.scores, theirs.scores], [1, -1, -1, 1], rule).difference
                        for theirs in sides[second]
                    ]
                    for ours in sides[first]
                ]
                gap, shown = larger_minus_larger(gaps), found.setdefault((key, reading), [])
                shown += [(first, second)] if gap.high < -analysis.margin else []
                shown += [(second, first)] if gap.low > analysis.margin else []
    return found


def _comparable(first: Neighbours, second: Neighbours, key: str) -> bool:
    same_step = math.isclose(first.factors[key], second.factors[key], rel_tol=0.01)
    return same_step and first.winner.fresh == second.winner.fresh


def on_pairs(
    analysis: StudyAnalysis, group: Group, weights: bool = True, most: int = _MOST_COMPARED
) -> Iterator[str]:
    """Which arms are less sensitive than which: to their loss weights, or else to the other keys.

    The retuned reading needs a second key in both arms. most: the clauses of a sentence.
    """
    for (key, reading), pairs in less_sensitive(analysis, group).items():
        arms = [arm for arm in group.ranked if key in arm.keys]
        if weights != (key in arms[0].weights) or not pairs:
            continue
        if reading == "retuned" and not all(arm.keys[1:] for pair in pairs for arm in pair):
            continue
        calmer: dict[str, list[str]] = {}
        for arm in dict.fromkeys(first for first, _ in pairs):
            calmer.setdefault(listed(b.name for a, b in pairs if a is arm), []).append(arm.name)
        name = key_name(key, weight_labels(arms[0]))
        parts = [
            f"{listed(names)} {'are' if names[1:] else 'is'} less sensitive to {name} than {others}"
            for others, names in calmer.items()
        ]
        rest = {other for arm in arms for other in arm.keys} - {key}
        how = f"With {'the rate' if rest == {RATE} else 'the other keys'} {reading}, " if rest else ""
        yield f"{how}{first_few(parts, most, '; ')}."


def on_matters(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    """Whether λ matters, for all the leading arms at once."""
    arms = [arm for arm in group.ranked[:MOST_ARMS_IN_FULL] if arm.weights]
    texts = {
        "yes": "λ matters for {}.",
        "no": f"λ does not matter by {points(analysis.margin, group.score)} for {{}}.",
        "cannot tell": "These runs cannot tell whether λ matters for {}.",
    }
    for answer, text in texts.items():
        names = [arm.name for arm in arms if sensitivity(analysis, arm).matters == answer]
        yield from [text.format(listed(names))] if names else []


def matters_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    near, found = neighbours(analysis, arm), sensitivity(analysis, arm)
    assert near
    parts = [_key_text(near, found, key) for key in near.sides]
    if arm.is_default(near.winner.setting):
        parts.append("the winner is the default")
    elif near.default in found.judged:
        parts.append(f"the default, {_variant_text(near, near.default, found, ',')}")
    else:
        known = arm.info.built_in or all(arm.info.settings.get(key) is not None for key in arm.keys)
        parts.append("the default was not tried" if known else "no default is known")
    parts += filter(None, [fixed_rate_text(arm)])
    if not found.matters:
        return capitalised("; ".join(parts))
    answer = {
        "yes": "Yes",
        "no": f"Not by {points(analysis.margin, arm.score)}",
        "cannot tell": "These runs cannot tell",
    }
    score = unit(arm.score, "points of ") + split_name(arm.score)
    return f"{answer[found.matters]}. In {score}, on {found.source}: {'; '.join(parts)}"


def _key_text(near: Neighbours, found: Sensitivity, key: str) -> str:
    arm = near.winner.arm
    if (key, "held") not in found.losses:
        tried = (
            _variant_text(near, side.held, found) for side in near.sides[key] if side.held in found.judged
        )
        return ", and ".join([*tried, _untried(near, found, key)])
    name = key_name(key, weight_labels(arm))
    text = f"{name} {near.factors[key]:.3g} times off {loss_text(found.losses[key, 'held'], score=arm.score)}"
    if arm.keys[1:] and (retuned := found.losses.get((key, "retuned"))):
        others = listed(key_name(other, weight_labels(arm)) for other in arm.keys if other != key)
        lost = loss_text(retuned, score=arm.score)
        text += f" with {others} held, and {lost} with {'them' if arm.keys[2:] else 'it'} retuned"
    return text


def _variant_text(near: Neighbours, one: Variant, found: Sensitivity, comma: str = "") -> str:
    arm = one.arm
    loss = found.judged[one].difference.within(*loss_limits(arm.score, near.winner.runs[arm.score].mean()))
    return (
        f"{setting_text(_changed(near, one), weight_labels(arm))}{comma} {loss_text(loss, score=arm.score)}"
    )


def _untried(near: Neighbours, found: Sensitivity, key: str) -> str:
    values = [value_text(side.value) for side in near.sides[key] if side.held not in found.judged]
    return f"{key_name(key, weight_labels(near.winner.arm))} = {' or '.join(values)} was not tried"


def matters_in_brief(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    """The answer, and the losses of the first loss weight. `IN_BRIEF` explains them."""
    near, found = neighbours(analysis, arm), sensitivity(analysis, arm)
    if not (near and near.sides and found.matters):
        return found.matters or ABSENT
    key = next(iter(near.sides))  # a loss weight, if there is one
    if not (held := found.losses.get((key, "held"))):
        link = ":" if found.matters == "cannot tell" else ", though"
        return f"{found.matters}{link} {_untried(near, found, key)}"
    named = "" if is_weight(key) and len(arm.weights) == 1 else f"{key_name(key, arm.labels)} "
    step = "" if is_near(near.factors[key], PAPER_FACTOR) else f" at {near.factors[key]:.3g} times off"
    form = gap_digits(arm.score, "z.1f")
    text = f"{found.matters}: {named}{interval_text(held, form)}{step}"
    retuned = found.losses.get((key, "retuned")) if arm.keys[1:] else None
    if not retuned:
        return text
    return (
        f"{text}, held or retuned" if retuned == held else f"{text}, retuned {interval_text(retuned, form)}"
    )
