"""Which λ? An arm's winner, and the range of values that do about as well."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    choice,
    chosen_on,
    diverged_share,
    headline_runs,
    interval_text,
    key_name,
    listed,
    mean_and_sd,
    number,
    points,
    setting_text,
    tuning_runs,
    value_text,
    weight_labels,
)
from cltune.results.arms import ArmRuns
from cltune.results.edges import PAPER_FACTOR, beyond_edge
from cltune.results.scores import split_name, validation_column
from cltune.results.table import DRAW, count_status, finished, score_limits
from cltune.stats.intervals import estimate_of

MOST_TRIALS = 12


@dataclass(frozen=True, eq=False)
class Plateau:
    """An arm's scores around its choice of one loss weight.

    chosen: the winning λ. low, high: the range within the margin of it on validation data.
    open_ended: that range reaches an end of what was tried, so it may be wider.
    factor, neighbours: k, and the trial at each of λ/k and kλ, if it was run. Only a grid has them.
    """

    arm: ArmRuns
    key: str
    chosen: float
    low: float
    high: float
    open_ended: bool
    factor: float
    neighbours: dict[float, int | None]


@once
def plateaus(analysis: StudyAnalysis, arm: ArmRuns) -> list[Plateau]:
    """One for each searched loss weight with at least two values to compare."""
    found = []
    for key in arm.weights if arm.winner is not None else ():
        trials = arm.along(key)
        trials = trials[trials.index.isin(arm.compared.index)]
        if (
            trials[arm.score].notna().all()
            and trials[key].nunique() > 1
            and not any(isinstance(value, str) for value in trials[key])
        ):
            found.append(_around_winner(arm, key, trials.sort_values(key), analysis.margin))
    return found


def _around_winner(arm: ArmRuns, key: str, trials: pd.DataFrame, margin: float) -> Plateau:
    values = trials[key].astype(float).tolist()
    at = trials.index.get_loc(arm.winner)
    close = arm.behind(arm.score)[trials.index].to_numpy() <= margin
    first = last = at
    if arm.sliceable(key):
        while first > 0 and close[first - 1]:
            first -= 1
        while last < len(values) - 1 and close[last + 1]:
            last += 1
    elif close.any():
        # A neighbour may be poor because of another key, so it does not end the range.
        first, last = close.nonzero()[0][[0, -1]]
    chosen = values[at]
    factor = _factor(values, chosen) if arm.info.gridded else math.nan
    neighbours = {
        target: next(
            (int(n) for n, own in zip(trials.index, values, strict=True) if _same(own, target)), None
        )
        for target in (() if math.isnan(factor) else (chosen / factor, chosen * factor))
    }
    open_ended = bool(first == 0 or last == len(values) - 1)
    return Plateau(arm, key, chosen, values[first], values[last], open_ended, factor, neighbours)


def _factor(values: list[float], chosen: float) -> float:
    """The k with most neighbours on the grid: LUNCH's 4 if that is one of them, or else the smallest."""
    factors = {
        max(value / chosen, chosen / value) for value in values if value and chosen and value != chosen
    }

    def preference(factor: float) -> tuple[int, bool, float]:
        sides = sum(_same(value, chosen * factor) or _same(value, chosen / factor) for value in values)
        return sides, _same(factor, PAPER_FACTOR), -factor

    return max(factors, key=preference, default=math.nan)


def _same(value: float, target: float) -> bool:
    """Loose enough for a grid that writes a third as 0.333."""
    return math.isclose(value, target, rel_tol=2e-3)


def which_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    score = estimate_of(arm.headline.set_index(DRAW)[arm.score]).interval().within(*score_limits(arm.score))
    parts = [
        f"{choice(arm)}, with a {split_name(arm.score)} of {interval_text(score)} over {headline_runs([arm])}"
    ]
    if earlier := overtaken(arm):
        parts.append(f"it overtook {earlier} during the draws")
    for item in plateaus(analysis, arm):
        name = key_name(item.key, weight_labels(arm))
        near = f"{name} from {value_text(item.low)} to {value_text(item.high)}"
        near = near if item.low < item.high else f"no other {name} tried"
        parts.append(f"{near} is within {points(analysis.margin)} of it in tuning, on {chosen_on([arm])}")
        parts += [f"the best {name} {edge}"] if (edge := edge_text(arm, item.key)) else []
    return "; ".join(parts)


def which_in_brief(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    around = plateaus(analysis, arm)
    if any(edge_text(arm, item.key) for item in around):
        return f"{choice(arm)}, at the edge of the search"
    if len(around) == 1 and around[0].low < around[0].high:
        return f"{choice(arm)}; {value_text(around[0].low)} to {value_text(around[0].high)} close in tuning"
    return choice(arm)


def edge_text(arm: ArmRuns, key: str) -> str:
    if arm.info.is_budget(key) or not (edge := beyond_edge(arm, key)):  # more of a budget always wins
        return ""
    side, further = edge
    advice = f"add {listed(map(value_text, further))}" if further else "extend it"
    return f"lies on the {side} edge of the search: {advice}"


def overtaken(arm: ArmRuns) -> str:
    """The setting that led in tuning, if the draws chose another."""
    if len(arm.stage("rival")) and (behind := arm.behind(arm.objective)).min() < 0:
        return setting_text(arm.setting(behind.idxmin()), arm.labels)
    return ""


def in_tuning(arm: ArmRuns) -> str:
    """The chosen setting on the runs of tuning, which is what the dashboard's trials show."""
    if (runs := finished(arm.chosen_runs)).empty:
        return f"{arm.name} has no score yet."
    scores = f"{split_name(arm.score)} of {mean_and_sd(runs[arm.score])}"
    text = f"{arm.name} ({choice(arm)}) has a {scores} over {tuning_runs([arm])}."
    if earlier := overtaken(arm):
        text += f" It overtook {earlier} during the draws, so it is not the best trial here."
    return text


def plateau_table(found: list[Plateau], margin: float) -> Table:
    rows = []
    for item in found:
        below, above = item.neighbours.values() or (None, None)
        around = (_with_divergence(item.arm, trial) for trial in (below, item.arm.winner, above))
        chosen = value_text(item.chosen), number(item.factor, ".3g")
        rows.append([item.arm.name, key_name(item.key, item.arm.labels), *chosen, *around, _range_text(item)])
    header = ["arm", "weight", "chosen λ", "k", "λ/k", "λ", "kλ", f"within {points(margin)}"]
    note = (
        f"The {split_name(found[0].arm.score)} of the tuning runs, mean ± sd, with other keys as chosen; "
        f"{ABSENT} was not run. The range is judged on {chosen_on(item.arm for item in found)}; + means "
        "that it reaches an end of the search and may be wider."
    )
    return Table("Around the chosen λ", header, rows, ("arm", "weight", header[-1]), note)


def settings_table(arms: Sequence[ArmRuns]) -> Table:
    """The numbers behind the sensitivity curves."""
    score, rows = arms[0].score, []
    for arm in arms:
        runs = finished(arm.search)
        shown = arm.trials if len(arm.trials) <= MOST_TRIALS else arm.ranking.head(MOST_TRIALS)
        for n, trial in shown.iterrows():
            remark = "" if trial["whole"] else "runs missing"
            if n == arm.winner:
                remark = "chosen on test data" if arm.on_test else "chosen"
            validated = ABSENT if arm.on_test else number(trial[validation_column(score)])
            scores = validated, mean_and_sd(runs.loc[runs["trial"] == n, score])
            rows.append(
                [
                    arm.name,
                    setting_text(arm.setting(n), arm.labels),
                    *scores,
                    diverged_share(runs[runs["trial"] == n]),
                    remark,
                ]
            )
    header = ["arm", "setting", split_name(validation_column(score)), split_name(score), "diverged", ""]
    cut = any(len(arm.trials) > MOST_TRIALS for arm in arms)
    note = "From the runs of tuning."
    note += f" Of a longer search, the {MOST_TRIALS} best on {chosen_on(arms)}." if cut else ""
    return Table("Each setting", header, rows, ("arm", "setting", ""), note)


def _range_text(item: Plateau) -> str:
    if item.low == item.high:
        return f"only {value_text(item.low)}"
    text, more = f"{value_text(item.low)} to {value_text(item.high)}", "+" if item.open_ended else ""
    return f"{text} ({value_text(float(f'{item.high / item.low:.3g}'))}×{more})" if item.low else text


def _with_divergence(arm: ArmRuns, trial: int | None) -> str:
    runs = finished(arm.search[arm.search["trial"] == trial])
    diverged = f" ({diverged_share(runs)} diverged)" if count_status(runs, "diverged") else ""
    return mean_and_sd(runs[arm.score]) + diverged
