"""For each arm: which λ, does it matter, and does it survive other orders and seeds?"""

import math

from cltune.analysis.arms import ArmRuns
from cltune.analysis.rows import DRAW, is_weight
from cltune.analysis.samples import Samples
from cltune.analysis.stats.intervals import Estimate, estimate_of
from cltune.analysis.stats.robustness import PAPER_FACTOR, Robustness, beyond_edge
from cltune.analysis.stats.transfer import worst_order
from cltune.analysis.study import StudyAnalysis
from cltune.analysis.wording import (
    capitalised,
    choice,
    chosen_on,
    data_name,
    key_name,
    listed,
    points,
    setting_text,
    value_text,
)
from cltune.results.scores import split_name

QUESTIONS = ("Which λ?", "Does it matter?", "Does it survive?")
NOTE = (
    "The ranges are 95% intervals, each by itself. A loss is set against the chosen setting on the same "
    "seeds and orders, which may flatter that setting. A negative loss is a gain."
)
_CLASSES_SHOWN = 30


def answers(arm: ArmRuns, analysis: StudyAnalysis) -> dict[str, str]:
    """The answers by question. An arm that searches nothing, or chooses for each order, has only the last."""
    if arm.headline[arm.score].count() == 0:
        return {}
    if not arm.keys or arm.winner is None:
        worst = _worst_order(arm, analysis.samples)
        return {QUESTIONS[2]: f"{capitalised(worst)}."} if worst else {}
    robust = analysis.robustness(arm)
    said = _which(arm, robust, analysis.margin), _matters(arm, robust), _survives(arm, analysis)
    return {question: f"{text}." for question, text in zip(QUESTIONS, said, strict=True)}


def edge_text(arm: ArmRuns, key: str) -> str:
    if arm.info.is_budget(key) or not (edge := beyond_edge(arm, key)):  # more of a budget always wins
        return ""
    side, further = edge
    advice = f"add {listed(map(value_text, further))}" if further else "extend it"
    return f"lies on the {side} edge of the search: {advice}"


def _which(arm: ArmRuns, robust: list[Robustness], margin: float) -> str:
    score = estimate_of(arm.headline.set_index(DRAW)[arm.score])
    parts = [f"{choice(arm)}, with a {split_name(arm.score)} of {ranged(score)}"]
    if len(arm.stage("rival")) and (behind := arm.behind(arm.objective)).min() < 0:
        earlier = setting_text(arm.setting(behind.idxmin()), arm.labels)
        parts.append(f"it overtook {earlier} during the draws")
    for item in robust:
        name = _weight_name(item)
        near = f"{name} from {value_text(item.low)} to {value_text(item.high)}"
        near = near if item.low < item.high else f"no other {name} tried"
        parts.append(f"{near} is within {points(margin)} of it on {chosen_on([arm])}")
        parts += [f"the best {name} {edge}"] if (edge := edge_text(arm, item.key)) else []
    return "; ".join(parts)


def _matters(arm: ArmRuns, robust: list[Robustness]) -> str:
    def lost(trial: int, unit: str = "") -> str:
        return ranged(estimate_of(arm.losses(trial, arm.score)), unit)

    if arm.default_trial is None:
        known = arm.info.built_in or all(arm.info.settings.get(key) is not None for key in arm.keys)
        parts = ["The default was not tried" if known else "No default is known"]
    elif arm.default_trial == arm.winner:
        parts = ["The default is the best, and loses nothing"]
    else:
        parts = [f"The default loses {lost(arm.default_trial, ' points')}"]
    for item in robust:
        if not math.isfinite(item.factor):
            continue
        name = f"a {_weight_name(item)}" if is_weight(item.key) else _weight_name(item)
        if is_weight(item.key) and not math.isclose(item.factor, PAPER_FACTOR, rel_tol=0.01):
            parts.append("the grid has no step of 4")
        for side, runs in zip(("smaller", "larger"), item.neighbours[::2], strict=True):
            result = f"loses {lost(runs['trial'].iloc[0])}" if len(runs) else "was not tried"
            parts.append(f"{name} {item.factor:.3g} times {side} {result}")
    return "; ".join(parts)


def _survives(arm: ArmRuns, analysis: StudyAnalysis) -> str:
    parts = []
    for axis in ("order", "seed"):
        if loss := analysis.transfer_loss(arm, axis):
            parts.append(f"tuned on one {axis} and used on another, it loses {ranged(loss, ' points')}")
        elif not arm.uneven:
            parts.append(f"other {axis}s need two or more {axis}s and settings in the search")
    worst = _worst_order(arm, analysis.samples)
    text = "; ".join(filter(None, [*(parts or ["a race has too few runs to tell"]), worst]))
    return capitalised(text)


def _worst_order(arm: ArmRuns, samples: Samples) -> str:
    if not (worst := worst_order(arm)):
        return ""
    order, score, run = worst
    (record,) = samples.of(arm.chosen_runs[arm.chosen_runs["run"] == run])
    text = f"on {data_name(arm)} data the worst order in tuning is {order}, at {score:.1f}"
    if not (tasks := record.class_order):
        return text
    classes = " | ".join(", ".join(task) for task in tasks[: max(_CLASSES_SHOWN // len(tasks[0]), 1)])
    classes += " | …" if len(tasks) * len(tasks[0]) > _CLASSES_SHOWN and len(tasks) > 1 else ""
    named = "" if tasks[:1] == tasks[1:2] else f", with the classes {classes}"  # or they differ in pixels
    return text + named


def _weight_name(item: Robustness) -> str:
    return key_name(item.key, item.arm.labels) if item.arm.keys[1:] or not is_weight(item.key) else "λ"


def ranged(estimate: Estimate, unit: str = "") -> str:
    mean, half = estimate.mean, estimate.half_width()
    interval = (
        f"{mean - half:z.1f} to {mean + half:z.1f}" if math.isfinite(half) else "too few runs for an interval"
    )
    # Runs that agree exactly give no interval, and (0.0 to 0.0) would promise too much.
    return f"{mean:z.1f}{unit} ({'in every case seen' if half < 1e-9 else interval})"
