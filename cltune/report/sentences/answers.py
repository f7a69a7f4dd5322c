"""For each arm: which λ, does it matter, and does it survive other orders and seeds?"""

import math
from dataclasses import replace

from cltune.report.analysis import StudyAnalysis
from cltune.report.arms import ArmRuns
from cltune.report.rows import DRAW, finished, is_weight, loss_limits, score_limits
from cltune.report.samples import Samples
from cltune.report.sentences.findings import overtaken
from cltune.report.sentences.robustness import on_draws, on_settings
from cltune.report.wording import (
    capitalised,
    choice,
    chosen_on,
    classes_text,
    data_name,
    headline_runs,
    key_name,
    listed,
    points,
    value_text,
)
from cltune.results.scores import split_name
from cltune.stats.intervals import Estimate, estimate_of
from cltune.stats.plateau import PAPER_FACTOR, Plateau, beyond_edge
from cltune.stats.transfer import worst_order

QUESTIONS = ("Which λ?", "Does it matter?", "Does it survive?")
SEEDS_OR_ORDERS = "Seeds or orders?"
NOTE = (
    "The ranges are 95% intervals. A loss is set against the chosen setting on the same seeds and orders. "
    "Their validation scores helped to choose that setting, which may flatter it."
)


def answers(arm: ArmRuns, analysis: StudyAnalysis) -> dict[str, str]:
    """The answers by question. An arm that searches nothing, or chooses for each order, has only the last."""
    if arm.headline[arm.score].count() == 0:
        return {}
    fresh, tuned = analysis.robustness(arm), bool(arm.keys) and arm.winner is not None
    said = ["", "", on_draws(fresh) if fresh else _survives(arm, analysis, tuned)]
    if tuned:
        around = analysis.plateaus(arm)
        said[:2] = (
            _which(arm, around, analysis.margin),
            (fresh and on_settings(fresh)) or _matters(arm, around),
        )
    return {question: f"{text}." for question, text in zip(QUESTIONS, said, strict=True) if text}


def edge_text(arm: ArmRuns, key: str) -> str:
    if arm.info.is_budget(key) or not (edge := beyond_edge(arm, key)):  # more of a budget always wins
        return ""
    side, further = edge
    advice = f"add {listed(map(value_text, further))}" if further else "extend it"
    return f"lies on the {side} edge of the search: {advice}"


def _which(arm: ArmRuns, around: list[Plateau], margin: float) -> str:
    score = estimate_of(arm.headline.set_index(DRAW)[arm.score])
    runs = headline_runs([arm])
    mean = ranged(score, score_limits(arm.score))
    parts = [f"{choice(arm)}, with a {split_name(arm.score)} of {mean} over {runs}"]
    if earlier := overtaken(arm):
        parts.append(f"it overtook {earlier} during the draws")
    for item in around:
        name = _weight_name(item)
        near = f"{name} from {value_text(item.low)} to {value_text(item.high)}"
        near = near if item.low < item.high else f"no other {name} tried"
        parts.append(f"{near} is within {points(margin)} of it in tuning, on {chosen_on([arm])}")
        parts += [f"the best {name} {edge}"] if (edge := edge_text(arm, item.key)) else []
    return "; ".join(parts)


def _matters(arm: ArmRuns, around: list[Plateau]) -> str:
    def lost(trial: int, unit: str = "") -> str:
        return lost_in_tuning(estimate_of(arm.losses(trial, arm.score)), arm, unit)

    if arm.default_trial is None:
        known = arm.info.built_in or all(arm.info.settings.get(key) is not None for key in arm.keys)
        parts = ["The default was not tried" if known else "No default is known"]
    elif arm.default_trial == arm.winner:
        parts = ["The default is the best, and loses nothing"]
    else:
        parts = [f"The default {lost(arm.default_trial, ' points')}"]
    for item in around:
        if not math.isfinite(item.factor):
            continue
        name = f"a {_weight_name(item)}" if is_weight(item.key) else _weight_name(item)
        if is_weight(item.key) and not math.isclose(item.factor, PAPER_FACTOR, rel_tol=0.01):
            parts.append("the grid has no step of 4")
        for side, runs in zip(("smaller", "larger"), item.neighbours[::2], strict=True):
            result = lost(runs["trial"].iloc[0]) if len(runs) else "was not tried"
            parts.append(f"{name} {item.factor:.3g} times {side} {result}")
    return f"{'; '.join(parts)}. That is in {split_name(arm.score)}, on the runs of tuning"


def _survives(arm: ArmRuns, analysis: StudyAnalysis, tuned: bool) -> str:
    parts, worst = [], worst_order_text(arm, analysis.samples)
    if not tuned:
        return capitalised(worst)
    for axis in ("order", "seed"):
        if loss := analysis.transfer_loss(arm, axis):
            lost = lost_in_tuning(loss, arm, f" points of {split_name(arm.score)}")
            parts.append(f"tuned on one {axis} and used on another, it {lost}")
        elif not arm.uneven:
            parts.append(f"other {axis}s need two or more {axis}s and settings in the search")
    text = "; ".join(filter(None, [*(parts or ["a race has too few runs to tell"]), worst]))
    return capitalised(text)


def worst_order_text(arm: ArmRuns, samples: Samples) -> str:
    if not (worst := worst_order(arm)):
        return ""
    order, score, run = worst
    (record,) = samples.of(arm.chosen_runs[arm.chosen_runs["run"] == run])
    text = f"on {data_name(arm)} data the worst order in tuning is {order}, at {score:.1f}"
    classes = classes_text(record.class_order)
    return f"{text}, with the classes {classes}" if classes else text


def _weight_name(item: Plateau) -> str:
    return key_name(item.key, item.arm.labels) if item.arm.keys[1:] or not is_weight(item.key) else "λ"


def lost_in_tuning(loss: Estimate, arm: ArmRuns, unit: str = "") -> str:
    return lost_text(loss, loss_limits(arm.score, finished(arm.chosen_runs)[arm.score].mean()), unit)


def lost_text(loss: Estimate, limits: tuple[float, float], unit: str = "") -> str:
    if round(loss.mean, 1) < 0:
        return f"gains {ranged(replace(loss, mean=-loss.mean), (-limits[1], -limits[0]), unit)}"
    return f"loses {ranged(loss, limits, unit)}"


def ranged(estimate: Estimate, limits: tuple[float, float], unit: str = "") -> str:
    """A mean and its interval, which ends where the score's range does."""
    mean, half = estimate.mean, estimate.half_width()
    low, high = min(max(mean - half, limits[0]), mean), max(min(mean + half, limits[1]), mean)
    interval = f"{low:z.1f} to {high:z.1f}" if math.isfinite(half) else "too few runs for an interval"
    # Runs that agree exactly give no interval, and (0.0 to 0.0) would promise too much.
    return f"{mean:z.1f}{unit} ({'in every case seen' if half < 1e-9 else interval})"
