"""The last columns of a paper's main table: each method's mean and mean rank over the conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cltune.report.paper_columns import Column
from cltune.report.wording import barring, listed
from cltune.results.conditions import condition_text
from cltune.results.ranking import best_first
from cltune.results.scores import score_of
from cltune.results.table import comparable

MEAN_HEADINGS = ("mean", "mean rank")


@dataclass(frozen=True)
class Mean:
    """verdict: on the mean, against the best. Empty if they were not compared. unseen_rate: its own."""

    score: float
    rank: float
    best: bool
    bold: bool
    verdict: str = ""
    unseen_rate: int = 100


def means_over(columns: Sequence[Column]) -> dict[str, Mean]:
    """By row, for those with a score in every column. Empty unless each column is another condition."""
    conditions = {condition_text(column.place.condition) for column in columns} - {""}
    if not 1 < len(conditions) == len(columns):
        return {}
    score = columns[0].group.score
    cells = (
        {row: comparable(arm.headline, score).mean() for row, arm in own.arms.items() if arm in own.ranked}
        for own in columns
    )
    table = pd.DataFrame(cells, dtype=float).dropna(axis=1)
    if table.empty:
        return {}
    means, ranks = table.mean(), table.round(10).rank(axis=1, ascending=score_of(score).direction < 0).mean()
    best, *others = best_first(score, means.to_dict())
    unharmed = not any(column.arms[best].failures for column in columns)
    found = {best: Mean(means[best], ranks[best], True, bool(others) and unharmed)}
    for row in others:
        verdict, rate = _against(columns, row, best)
        found[row] = Mean(means[row], ranks[row], False, verdict in ("equivalent", "better"), verdict, rate)
    return found


def _against(columns: Sequence[Column], row: str, best: str) -> tuple[str, int]:
    """The verdict on the mean over just these columns, if one study has it, and its unseen rate."""
    first = columns[0]
    if compared := first.between(first.arms[row], first.arms[best]):
        part, own = compared
        for mean in first.studies[own].mean_comparisons:
            if part in mean.parts and len(mean.parts) == len(columns):
                arm = next(arm for arm in mean.arms if arm.name == own.name)
                return mean.verdict_on(arm), mean.judgement.unseen_rate
    return "", 100


def means_note(means: dict[str, Mean], undecided_mark: str, said: str) -> str:
    """said: the rest of the table's note."""
    notes = ["The last two columns weigh the conditions equally, among the methods that have all of them."]
    if any(own.verdict for own in means.values()):
        notes.append("The mean is marked by the verdicts on it.")
    if any(own.verdict == "undecided" for own in means.values()):
        notes[-1] = f"The mean is marked by the verdicts on it, with {undecided_mark} where undecided."
    if rates := [own.unseen_rate for own in means.values() if own.verdict not in ("", "undecided")]:
        notes += [] if barring(rates) in said else [f"Those hold {barring(rates)}."]
    if apart := [row for row, own in means.items() if not (own.best or own.verdict)]:
        notes.append(f"The mean of {listed(apart)} was not compared with the best.")
    return " ".join(notes)
