"""The tables about arms and their settings, as plain text that any format can lay out."""

import math
from collections.abc import Sequence

import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.groups import Group
from cltune.report.rows import count_status, finished
from cltune.report.samples import Samples
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    amount,
    choice,
    chosen_on,
    counted,
    crossed_runs,
    group_title,
    headline_runs,
    inferred_text,
    key_name,
    listed,
    mean_and_sd,
    number,
    points,
    setting_text,
    unlike_text,
    value_text,
)
from cltune.results.scores import FOOTPRINT, TESTED, score_name, score_of, split_name, validation_column
from cltune.stats.cost import pareto_front, total_cost
from cltune.stats.plateau import Plateau
from cltune.stats.variance import VarianceShares, variance_sources

MOST_TRIALS = 12
MOST_DRAWS_SHOWN = 30
POOLING_GAP = 0.5  # in points
PROTOCOLS = {
    "whole": "whole sequence",
    "first-k": "first tasks only",
    "transfer": "another benchmark",
    "per-task": "at every task",
}


def basis_note(arms: Sequence[ArmRuns]) -> str:
    """Which runs the headline figures come from."""
    tuned = [arm for arm in arms if arm.keys and not arm.headline.empty]
    confirmed = [arm.name for arm in arms if arm.confirmed]
    unconfirmed = [arm.name for arm in tuned if not arm.confirmed]
    notes = list(filter(None, [inferred_text(arms)]))
    notes += [f"Settings are chosen on {chosen_on(tuned)}."] if tuned else []
    if confirmed:
        whose = "" if len(confirmed) == len(arms) else f" of {listed(confirmed)}"
        notes.append(
            f"The headline figures{whose} come from runs on fresh draws, whose test scores chose nothing."
        )
    if unconfirmed:
        whose = f" of {listed(unconfirmed)}" if confirmed else ""
        notes.append(
            f"The same seeds and orders choose and score the winners{whose}, which may flatter them."
        )
    return " ".join(notes)


def pooling_matters(arm: ArmRuns) -> bool:
    return abs((arm.headline["pooled"] - arm.headline["faa"]).mean()) > POOLING_GAP


def overview_table(group: Group) -> Table:
    rows = [
        {"arm": arm.name, "chosen": choice(arm)}
        | {split_name(group.score): mean_and_sd(arm.headline[group.score]), "runs": str(len(arm.headline))}
        | {name: number(score) for name, score in arm.search_scores.items()}
        | {"diverged": _diverged(arm.without_draws), "updates": number(total_cost(arm).steps, ",.0f")}
        for arm in _best_first(group)
    ]
    note = (
        f"Mean ± sd of {headline_runs(group.arms)} in percent, "
        f"{'over all examples' if score_of(group.score).pooled else 'with tasks weighted equally'}; then "
        f"the tuning runs' {score_name(group.score)} at the default setting, on average, and at its worst "
        f"point. Diverged runs count at chance. {basis_note(group.arms)}"
    )
    if all(row["updates"] == ABSENT for row in rows):
        rows = [{heading: cell for heading, cell in row.items() if heading != "updates"} for row in rows]
    return Table.of("Arms", rows, ("arm", "chosen"), note)


def footprint_cells(arm: ArmRuns, group: Group) -> dict[str, str]:
    """What one run of the arm costs, in each measure that any arm of the group has."""
    known = [name for name in FOOTPRINT if any(name in other.footprint for other in group.arms)]
    return {
        score_name(name): amount(arm.footprint[name]) if name in arm.footprint else ABSENT for name in known
    }


def scores_table(group: Group) -> Table:
    """Every measured test score at each arm's chosen setting."""
    arms = _best_first(group)
    scores = [s for s in TESTED if s == group.score or any(arm.headline[s].count() for arm in arms)]
    if not any(pooling_matters(arm) for arm in arms):
        scores = [score for score in scores if score == group.score or not score_of(score).pooled]
    rows = [
        {"arm": arm.name, "chosen": choice(arm)}
        | {score_name(score): mean_and_sd(arm.headline[score]) for score in scores}
        | {"diverged": _diverged(arm.headline), "in all": _diverged(arm.rows.drop_duplicates("run"))}
        for arm in arms
    ]
    note = (
        f"Test scores in percent, mean ± sd over {headline_runs(arms)}. Diverged runs are scored at "
        "chance, and counted at the chosen setting and in all. "
        f"{basis_note(group.arms)} {unlike_text(group.arms)}"
    ).strip()
    for status in ("failed", "pending"):
        if counts := [f"{arm.name} {n}" for arm in arms if (n := count_status(arm.rows, status))]:
            note += f" {status.capitalize()} runs, left out: {', '.join(counts)}."
    return Table.of(group_title(group), rows, ("arm", "chosen"), note)


def plateau_table(found: list[Plateau], margin: float) -> Table:
    rows = []
    for item in found:
        around = (_with_divergence(runs, item.arm.score) for runs in item.neighbours)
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
                [arm.name, setting_text(arm.setting(n), arm.labels), *scores, _trial_diverged(trial), remark]
            )
    header = ["arm", "setting", split_name(validation_column(score)), split_name(score), "diverged", ""]
    cut = any(len(arm.trials) > MOST_TRIALS for arm in arms)
    note = "From the runs of tuning."
    note += f" Of a longer search, the {MOST_TRIALS} best on {chosen_on(arms)}." if cut else ""
    return Table("Each setting", header, rows, ("arm", "setting", ""), note)


def draws_table(group: Group, axis: str, samples: Samples) -> Table:
    """Each arm's mean at its chosen setting, for each order or each seed. The worst comes first."""
    arms = [arm for arm in group.ranked if not arm.crossed_runs.empty]
    means = pd.DataFrame({arm.name: arm.crossed_runs.groupby(axis)[group.score].mean() for arm in arms})
    worst_first = (score_of(group.score).direction * means.mean(axis=1)).sort_values(kind="stable").index
    header, rows = [axis, *means.columns, *(["classes, task by task"] if axis == "order" else [])], []
    for value in worst_first[:MOST_DRAWS_SHOWN] if len(means) > 1 else ():
        rows.append([str(value), *map(number, means.loc[value])])
        if axis == "order":
            runs = next(own for arm in arms if len(own := arm.crossed_runs[arm.crossed_runs[axis] == value]))
            rows[-1].append(" | ".join(map(", ".join, samples.of(runs, 1)[0].class_order)) or ABSENT)
    note = (
        f"The mean {split_name(group.score)} at each arm's chosen setting, over {crossed_runs(group.arms)}."
    )
    if rows and not group.has_robustness:  # which names the worst of many more
        note += f" Over all arms, the worst of these {axis}s is {rows[0][0]}."
    if len(means) > MOST_DRAWS_SHOWN:
        note += f" These are the worst {MOST_DRAWS_SHOWN}."
    return Table(f"Each {axis}", header, rows, (axis, "classes, task by task"), note)


def variance_table(found: list[VarianceShares]) -> Table:
    rows = [
        [key_name(source, found[0].arm.labels)]
        + [number(100 * item.shares.get(source, math.nan), ".1f") for item in found]
        for source in variance_sources(found)
    ]
    rows += [
        ["sd of all runs, points", *(number(item.sd) for item in found)],
        ["runs used", *(f"{item.runs} of {len(item.arm.search)}" for item in found)],
        ["diverged", *(_diverged(item.arm.search) for item in found)],
    ]
    note = (
        "Percent of each arm's own sum of squares, over the largest full table of its tuning runs, at "
        "every setting. The maps and means below are at the chosen setting alone. These describe the runs "
        "made: noise adds a little to every source, and the highest interaction cannot be told from it."
    )
    return Table(
        "Shares of variance", ["source", *(item.arm.name for item in found)], rows, ("source",), note
    )


def cost_table(group: Group) -> Table:
    rows = []
    for arm in group.arms:
        cost = total_cost(arm)
        tuning = f"{arm.info.sampler}, {PROTOCOLS[arm.info.protocol]}" if arm.keys else "none"
        spent = (
            number(cost.steps, ",.0f"),
            number(cost.undiverged_steps, ",.0f"),
            number(cost.seconds, ",.1f"),
        )
        rows.append([arm.name, tuning, number(arm.headline_score), f"{cost.diverged}/{cost.runs}", *spent])
    header = ["arm", "tuning", score_name(group.score), "diverged", "updates", "had none diverged", "seconds"]
    note = (
        "Everything an arm needed, pruned and tuning runs included and those on fresh draws aside, as if it "
        "were the only arm. A run's updates count up to where its loss stopped being finite, though a "
        "stack goes on computing them. The second count charges a diverged run like a complete run of its "
        f"order, or like the arm's median one if there is none. The score is of {headline_runs(group.arms)}."
    )
    return Table("Cost", header, rows, ("arm", "tuning"), note)


def pareto_table(arm: ArmRuns) -> Table:
    objectives = arm.info.objectives
    ranked_by = objectives if arm.on_test else map(validation_column, objectives)
    columns = [*ranked_by, *(name for name in objectives if name in TESTED)]
    rows = [
        {"setting": setting_text(arm.setting(n), arm.labels) or "untuned"}
        | {split_name(column): number(trial[column]) for column in columns}
        | {"diverged": _trial_diverged(trial)}
        for n, trial in pareto_front(arm).iterrows()
    ]
    note = (
        f"{counted(len(rows), 'trial')} of {len(arm.ranking)} that no other beats on every objective in "
        "tuning. A diverged run counts as worse than any other."
    )
    return Table.of(f"Pareto front of {arm.name}", rows, ("setting",), note)


def _range_text(item: Plateau) -> str:
    if item.low == item.high:
        return f"only {value_text(item.low)}"
    text, more = f"{value_text(item.low)} to {value_text(item.high)}", "+" if item.open_ended else ""
    return f"{text} ({value_text(float(f'{item.high / item.low:.3g}'))}×{more})" if item.low else text


def _best_first(group: Group) -> list[ArmRuns]:
    return list(dict.fromkeys([*group.ranked, *group.arms]))


def _diverged(rows: pd.DataFrame) -> str:
    return f"{count_status(rows, 'diverged')}/{len(finished(rows))}"


def _trial_diverged(trial: pd.Series) -> str:
    return f"{trial['diverged']:.0f}/{trial['runs']:.0f}"


def _with_divergence(runs: pd.DataFrame, score: str) -> str:
    diverged = count_status(runs, "diverged")
    return mean_and_sd(runs[score]) + (f" ({_diverged(runs)} diverged)" if diverged else "")
