"""What does each arm score, and on which runs?"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from cltune.report.questions.cost import total_cost
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    choice,
    chosen_on,
    digits,
    diverged_share,
    group_title,
    headline_runs,
    inferred_text,
    lacking_text,
    listed,
    mean_and_sd,
    number,
    unlike_text,
)
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import (
    TASK_GIVEN,
    TESTED,
    is_objective,
    score_name,
    score_of,
    split_name,
)
from cltune.results.stages import TUNE
from cltune.results.table import count_status, finished, of_every_run, unscored

POOLING_GAP = 0.5  # in points
_OF_TUNING = {"default": "default setting", "average": "all settings", "worst": "last-ranked setting"}
_NOT_IN_OPTUNA = (_OF_TUNING["default"], "diverged", "updates")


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
        | {split_name(group.score): mean_and_sd(arm.headline[group.score])}
        | task_given_cells(arm, group.arms)
        | {"runs": str(len(arm.headline))}
        | {_OF_TUNING[name]: number(score, digits(group.score)) for name, score in search_scores(arm).items()}
        | {"diverged": diverged_share(_without_draws(arm)), "updates": number(total_cost(arm).steps, ",.0f")}
        for arm in _best_first(group)
    ]
    note = (
        f"Mean ± sd of {headline_runs(group.arms)} in percent, "
        f"{'over all examples' if score_of(group.score).pooled else 'with tasks weighted equally'}; then "
        f"the tuning runs' {score_name(group.score)} at the default setting, over all, and at the last "
        f"by validation data. Diverged runs count at chance. {basis_note(group.arms)} "
        f"{task_given_note(group.arms)}"
    )
    if is_objective(group.score):
        note = (
            f"Mean ± sd of {headline_runs(group.arms)}; then the mean over all settings, and the worst. "
            + basis_note(group.arms)
        )
        return Table.of("Arms", rows, ("arm", "chosen"), note).without(_NOT_IN_OPTUNA)
    table = Table.of("Arms", rows, ("arm", "chosen"), note)
    return table.without(["updates"]) if all(row["updates"] == ABSENT for row in rows) else table


def _shows_task_given(arms: Sequence[ArmRuns]) -> bool:
    return any(arm.score != TASK_GIVEN and arm.headline[TASK_GIVEN].count() for arm in arms)


def task_given_cells(arm: ArmRuns, among: Sequence[ArmRuns], form: str = ".2f") -> dict[str, str]:
    """The score with the task given, as a column beside the main one, if any of the arms has it."""
    cell = number(of_every_run(arm.headline, TASK_GIVEN).mean(), form)
    return {"task given": cell} if _shows_task_given(among) else {}


def task_given_note(arms: Sequence[ArmRuns]) -> str:
    if not _shows_task_given(arms):
        return ""
    untuned = ", for which they were not tuned" if any(arm.keys for arm in arms) else ""
    meaning = f"Task given: the same runs' FAA when told the task{untuned}."
    return f"{meaning} {lacking_note(arms, TASK_GIVEN)}".strip()


def lacking_note(arms: Sequence[ArmRuns], score: str) -> str:
    """Why some arms have no mean of this score. Empty if all have."""
    counts = {arm: count for arm in arms if (count := unscored(arm.headline, score))}
    return f"There is no figure where {lacking_text(counts, score)}." if counts else ""


def scores_table(group: Group) -> Table:
    """Every measured test score at each arm's chosen setting."""
    if is_objective(group.score):  # the only one
        return replace(overview_table(group), title=group_title(group))
    arms = _best_first(group)
    scores = [s for s in TESTED if s == group.score or any(arm.headline[s].count() for arm in arms)]
    if not any(pooling_matters(arm) for arm in arms):
        scores = [score for score in scores if score == group.score or not score_of(score).pooled]
    rows = [
        {"arm": arm.name, "chosen": choice(arm)}
        | {score_name(score): mean_and_sd(of_every_run(arm.headline, score)) for score in scores}
        | {
            "diverged": diverged_share(arm.headline),
            "in all": diverged_share(arm.rows.drop_duplicates("run")),
        }
        for arm in arms
    ]
    note = (
        f"Test scores in percent, mean ± sd over {headline_runs(arms)}. Diverged runs are scored at "
        "chance, and counted at the chosen setting and in all. "
        f"{basis_note(group.arms)} {unlike_text(group.arms)}"
    ).strip()
    for score in scores:
        if partly := lacking_note([arm for arm in arms if arm.headline[score].count()], score):
            note += f" {partly}"
    for status in ("failed", "pending"):
        if counts := [f"{arm.name} {n}" for arm in arms if (n := count_status(arm.rows, status))]:
            note += f" {status.capitalize()} runs, left out: {', '.join(counts)}."
    return Table.of(group_title(group), rows, ("arm", "chosen"), note)


def _best_first(group: Group) -> list[ArmRuns]:
    return list(dict.fromkeys([*group.ranked, *group.arms]))


def search_scores(arm: ArmRuns) -> dict[str, float]:
    """The score at the default setting, over all trials, and at the worst trial on validation data."""
    scores = arm.ranking[arm.score]
    default = scores.get(arm.default_trial, math.nan)
    if arm.raced or scores.empty:  # a race gives only the best the winner's runs
        return {"default": default, "average": math.nan, "worst": math.nan}
    return {"default": default, "average": scores.mean(), "worst": scores.iloc[-1]}


def _without_draws(arm: ArmRuns) -> pd.DataFrame:
    """The rows for rates of divergence, which the many fresh draws would water down."""
    return arm.stage(*TUNE, "confirm")


def on_divergence(group: Group) -> Iterator[str]:
    parts, when = [], " in tuning" if any(arm.has_draws for arm in group.arms) else ""
    for arm in group.arms:
        if diverged := count_status(_without_draws(arm), "diverged"):
            runs = len(finished(_without_draws(arm)))
            parts.append(f"{diverged} of {runs} in {arm.name} ({diverged / runs:.0%})")
    if parts:
        yield f"Runs diverged{when}, and are scored at chance: {listed(parts)}."
    elif group.ranked and not is_objective(group.score):
        yield f"No run diverged{when}."
