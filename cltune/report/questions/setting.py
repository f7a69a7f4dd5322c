"""Which λ? An arm's winner, and the range of values that do about as well."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.questions.rate import fixed_rate_text
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    a_score,
    choice,
    chosen_on,
    digits,
    diverged_share,
    headline_runs,
    interval_text,
    key_name,
    listed,
    mean_and_sd,
    number,
    on_test_data,
    points,
    setting_text,
    tuning_runs,
    value_text,
    weight_labels,
)
from cltune.results.arms import ArmRuns
from cltune.results.edges import open_edge
from cltune.results.scores import is_objective, score_of, split_name, validation_column
from cltune.results.table import DRAW, finished, score_limits
from cltune.stats.intervals import estimate_of
from cltune.support.text import first_few

MOST_TRIALS = 12


@dataclass(frozen=True, eq=False)
class Plateau:
    """An arm's scores around its choice of one loss weight.

    chosen: the winning λ. low, high: the range within the margin of it on validation data.
    open_ended: that range reaches an end of what was tried, so it may be wider.
    unscored: the values that have no validation score, and so are never within the range.
    """

    arm: ArmRuns
    key: str
    chosen: float
    low: float
    high: float
    open_ended: bool
    unscored: list[float]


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
    means = trials[validation_column(arm.score)]
    unpaired = score_of(arm.score).direction * (means[arm.winner] - means)  # for a trial on other seeds
    behind = arm.behind(arm.score)[trials.index].fillna(unpaired).to_numpy()
    close = behind <= margin
    first = last = at
    if arm.sliceable(key):
        while first > 0 and close[first - 1]:
            first -= 1
        while last < len(values) - 1 and close[last + 1]:
            last += 1
    elif close.any():
        # A neighbour may be poor because of another key, so it does not end the range.
        first, last = close.nonzero()[0][[0, -1]]
    open_ended = bool(first == 0 or last == len(values) - 1)
    unscored = [value for value, gap in zip(values, behind, strict=True) if pd.isna(gap)]
    return Plateau(arm, key, values[at], values[first], values[last], open_ended, unscored)


def which_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    score = estimate_of(arm.headline.set_index(DRAW)[arm.score]).interval().within(*score_limits(arm.score))
    shown = interval_text(score, digits(arm.score, "z.1f"))
    parts = [f"{choice(arm)}, with {a_score(arm.score)} of {shown} over {headline_runs([arm])}"]
    parts += filter(None, [fixed_rate_text(arm)])
    if earlier := overtaken(arm):
        parts.append(f"it overtook {earlier} during the draws")
    parts += (f"in tuning, {text}" for text in around_the_choice(analysis, arm))
    for item in plateaus(analysis, arm):
        if edge := edge_text(arm, item.key, analysis.margin):
            parts.append(f"the best {key_name(item.key, weight_labels(arm))} {edge}")
    return "; ".join(parts)


def around_the_choice(analysis: StudyAnalysis, arm: ArmRuns) -> Iterator[str]:
    """For each loss weight, the values that do as well."""
    for item in plateaus(analysis, arm):
        name = key_name(item.key, weight_labels(arm))
        near = f"{name} from {value_text(item.low)} to {value_text(item.high)}"
        near = near if item.low < item.high else f"no other {name} tried"
        if item.unscored:
            values = first_few(list(map(value_text, item.unscored)), MOST_TRIALS)
            yield f"{name} has no validation score at {values}, and may be better there"
        elif analysis.margin:
            margin = points(analysis.margin, arm.score)
            yield f"{near} is within {margin} of the choice, on {chosen_on([arm])}"


def edge_text(arm: ArmRuns, key: str, margin: float) -> str:
    if not (edge := open_edge(arm, key, margin)):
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
    scores = f"{a_score(arm.score)} of {mean_and_sd(runs[arm.score])}"
    text = f"{arm.name} ({choice(arm)}) has {scores} over {tuning_runs([arm])}."
    if earlier := overtaken(arm):
        text += f" It overtook {earlier} during the draws, so it is not the best trial here."
    return text


def plateau_table(found: list[Plateau], margin: float) -> Table:
    rows = [
        [item.arm.name, key_name(item.key, item.arm.labels), value_text(item.chosen), _range_text(item)]
        for item in found
    ]
    header = ["arm", "weight", "chosen λ", f"within {points(margin, found[0].arm.score)}"]
    note = (
        f"The range is judged in tuning, on {chosen_on(item.arm for item in found)}, with other keys as "
        "chosen; + means that it reaches an end of the search and may be wider."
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
                remark = "chosen on test data" if on_test_data(arm) else "chosen"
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
    if is_objective(score):  # it has one value, and no run is known to have diverged
        header, *rows = ([*row[:2], row[3], row[5]] for row in (header, *rows))
    return Table("Each setting", header, rows, ("arm", "setting", ""), note)


def _range_text(item: Plateau) -> str:
    if item.unscored:
        return "not known: some lack a validation score"
    if item.low == item.high:
        return f"only {value_text(item.low)}"
    text, more = f"{value_text(item.low)} to {value_text(item.high)}", "+" if item.open_ended else ""
    return f"{text} ({value_text(float(f'{item.high / item.low:.3g}'))}×{more})" if item.low else text
