"""A paper's main table and its table of chosen hyperparameters: methods as rows, conditions as columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.paper_columns import Column, columns_by_score
from cltune.report.paper_means import MEAN_HEADINGS, Mean, means_note, means_over
from cltune.report.questions.scores import lacking_note
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    barring,
    chosen_on,
    counted,
    digits,
    diverged_as,
    key_name,
    listed,
    looks_text,
    mean_and_sd,
    number,
    span,
    tuned_for,
    value_text,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import CONDITION, condition_cells, level_text
from cltune.results.edges import beyond_edge
from cltune.results.groups import reported_score, unlike
from cltune.results.scores import is_objective, score_of
from cltune.results.table import comparable, count_status, in_order

_UNDECIDED, _SURVIVORS, _DIVERGED, _INCOMPLETE, _EDGE = "°", "†", "‡", "§", "†"


@dataclass(frozen=True)
class _Cell:
    """An arm's score in a column.

    verdict: against the column's best, as the verdicts table has it. Empty if they were not compared.
    compared: the comparison that it is from.
    """

    column: Column
    row: str
    arm: ArmRuns
    best: bool
    verdict: str = ""
    compared: Comparison | None = None

    @property
    def caveat(self) -> str:
        survivors = self.compared and self.compared.decided and self.compared.failed
        return "on the runs that did not fail" if survivors else ""

    @property
    def scores(self) -> pd.Series:
        scores = comparable(self.arm.headline, self.arm.score)
        return scores if self.arm in self.column.ranked else scores.iloc[:0]

    @property
    def bold(self) -> bool:
        if self.best:
            return bool(self.column.ranked[1:]) and not self.arm.failures
        return self.verdict in ("equivalent", "better")

    @property
    def diverged(self) -> int:
        return count_status(self.arm.headline, "diverged")

    @property
    def lacking(self) -> int:
        return count_status(self.arm.rows, "failed") + count_status(self.arm.rows, "pending")

    @property
    def marks(self) -> str:
        earned = self.verdict == "undecided", self.caveat, self.diverged, self.lacking
        return "".join(compress((_UNDECIDED, _SURVIVORS, _DIVERGED, _INCOMPLETE), earned))


def _cells(columns: Sequence[Column]) -> Iterator[_Cell]:
    for column in columns:
        ranked = column.ranked
        for row, arm in column.arms.items():
            if arm in ranked[1:] and (compared := column.between(arm, ranked[0])):
                found, own = compared
                yield _Cell(column, row, arm, False, found.verdict_on(own), found)
            else:
                yield _Cell(column, row, arm, arm in ranked[:1])


def main_tables(studies: Sequence[StudyAnalysis], emphasis: str = "Bold") -> list[Table]:
    """One for each score."""
    return [main_table(columns, emphasis) for columns in columns_by_score(studies)]


def main_table(columns: Sequence[Column], emphasis: str = "Bold") -> Table:
    cells = list(_cells(columns))
    names = list(dict.fromkeys(cell.row for cell in cells))
    rows, bold = [[name, *[ABSENT] * len(columns)] for name in names], set()
    for cell in cells:
        row, column = names.index(cell.row), 1 + columns.index(cell.column)
        rows[row][column] = mean_and_sd(cell.scores, ".1f") + cell.marks
        bold |= {(row, column)} if cell.bold else set()
    score = score_of(columns[0].group.score).full_name if columns else "score"
    title = score if columns and is_objective(columns[0].group.score) else f"Test {score} (%)"
    table = _table(title, ["method"], columns, rows, " ".join(_notes(cells, emphasis)), frozenset(bold))
    if means := means_over(columns):
        return _with_means(table, means, digits(columns[0].group.score, ".1f"))
    return table


def _with_means(table: Table, means: dict[str, Mean], form: str) -> Table:
    rows, bold = [], set(table.bold)
    for at, row in enumerate(table.rows):
        if own := means.get(row[0]):
            marks = _UNDECIDED if own.verdict == "undecided" else ""
            rows.append([*row, number(own.score, form) + marks, number(own.rank, ".1f")])
            bold |= {(at, len(row))} if own.bold else set()
        else:
            rows.append([*row, ABSENT, ABSENT])
    tiers = [[*tier, *(MEAN_HEADINGS if tier is table.tiers[-1] else ("", ""))] for tier in table.tiers]
    header, note = (
        [*table.header, *MEAN_HEADINGS],
        f"{table.note} {means_note(means, _UNDECIDED, table.note)}",
    )
    return replace(table, header=header, rows=rows, tiers=tiers, bold=frozenset(bold), note=note)


def _notes(cells: list[_Cell], emphasis: str) -> Iterator[str]:
    missing = lacking_note([cell.arm for cell in cells], cells[0].arm.score) if cells else ""
    if not (scored := [cell for cell in cells if len(cell.scores)]):
        yield missing or "No run has a score yet."
        return
    arms = [cell.arm for cell in scored]
    studies = [cell.column.studies[cell.arm] for cell in scored]
    kind = " on fresh seeds" if all(arm.confirmed for arm in arms) else ""
    yield f"Mean ± standard deviation over {span([len(cell.scores) for cell in scored], 'run')}{kind}."
    if tuned := [cell for cell in scored if cell.arm.keys]:
        yield f"Hyperparameters are chosen for each column on {chosen_on(cell.arm for cell in tuned)}."
    if tuned and arms[0].score != reported_score(studies[0].results):
        yield tuned_for(arms)
    yield from filter(None, [missing])
    if any(not cell.arm.confirmed for cell in tuned):
        yield "The same seeds and orders choose and score, which may flatter a tuned method."
    if any(cell.bold for cell in scored):
        yield f"{emphasis}: the best mean of a column, and all shown to be equivalent to it."
    if any(cell.best and cell.arm.failures for cell in scored):
        yield "A best mean is not marked where some of its runs failed, as it is the mean of the others."
    if ahead := dict.fromkeys(cell.row for cell in scored if cell.verdict == "better"):
        yield f"So is {listed(ahead)} where it is shown to be better on the runs that both have."
    if any(cell.verdict == "worse" for cell in scored):
        yield "Plain: shown to be worse than the best."
    if apart := dict.fromkeys(cell.row for cell in scored if not (cell.best or cell.verdict)):
        yield f"Plain as they were not compared with the best: {listed(apart)}."
    if any(cell.verdict == "undecided" for cell in scored):
        yield f"{_UNDECIDED} Not told apart from the best."
    if caveat := next((cell.caveat for cell in scored if cell.caveat), ""):
        yield f"{_SURVIVORS} Shown only {caveat}."
    if decided := [cell.compared for cell in scored if cell.compared and cell.compared.decided]:
        yield f"What is shown holds {barring(found.judgement.unseen_rate for found in decided)}."
    if diverged := [cell.diverged for cell in scored if cell.diverged]:
        yield f"{_DIVERGED} Includes {span(diverged, 'diverged run')}, counted {diverged_as(arms[0].score)}."
    if any(cell.lacking for cell in cells):
        yield f"{_INCOMPLETE} Some of its runs failed or are still to come."
    failures = Counter(cell.row for cell in cells for _ in range(cell.arm.failures))
    if failed := [f"{counted(count, 'run')} of {row}" for row, count in failures.items()]:
        yield f"At the chosen settings, {listed(failed)} failed."
    if tossed := dict.fromkeys(c.row for c in tuned if c.column.studies[c.arm].rivals(c.arm).open):
        yield f"Tuning did not rule out other settings of {listed(tossed)}."
    yield from dict.fromkeys(looks_text(study.results) for study in studies if study.results.looks)
    if unpaired := dict.fromkeys(cell.row for cell in scored if cell.compared and cell.compared.spare):
        yield f"The marks of {listed(unpaired)} leave out runs that have no partner."

    groups = dict.fromkeys(cell.column.group for cell in scored)
    if keys := dict.fromkeys(key_name(key, group.labels) for group in groups for key in unlike(group.arms)):
        yield f"Within a column, the methods also differ in {listed(keys)}."


def main_frame(columns: Sequence[Column]) -> pd.DataFrame:
    """A row for each cell, unrounded."""
    means = {
        name: {"mean_over_conditions": own.score, "mean_rank": own.rank, "mean_against_best": own.verdict}
        for name, own in means_over(columns).items()
    }
    rows = [
        _naming(cell.column, cell.row)
        | {"score": cell.arm.score, "mean": cell.scores.mean(), "sd": cell.scores.std()}
        | {"runs": len(cell.scores), "diverged": cell.diverged, "lacking": cell.lacking}
        | {"confirmed": cell.arm.confirmed, "best": cell.best, "bold": cell.bold, "caveat": cell.caveat}
        | {"run_keys": " ".join(cell.arm.headline["run"]), "against_best": cell.verdict}
        | {"failed": cell.arm.failures}
        | means.get(cell.row, {})
        for cell in _cells(columns)
    ]
    return _in_order(rows)


def hyperparameter_table(columns: Sequence[Column]) -> Table:
    rows: dict[tuple[str, str], list[str]] = {}
    for place, column in enumerate(columns):
        for name, arm in column.arms.items():
            for key in arm.keys:
                text = _chosen(arm, key) + (_EDGE if _on_edge(arm, key) else "")
                rows.setdefault((name, key_name(key, arm.labels)), [ABSENT] * len(columns))[place] = text
    cells = [[*stubs, *values] for stubs, values in rows.items()]
    tuned = [arm for column in columns for arm in column.arms.values() if arm.keys]
    note = f"Each is the best on {chosen_on(tuned)}." if tuned else "Nothing was tuned."
    if any(value.endswith(_EDGE) for values in rows.values() for value in values):
        note += f" {_EDGE} At an edge of the values tried."
    return _table("Chosen hyperparameters", ["method", "hyperparameter"], columns, cells, note)


def hyperparameter_frame(columns: Sequence[Column]) -> pd.DataFrame:
    rows = [
        _naming(column, name)
        | {"key": key, "chosen": _chosen(arm, key, exact=True), "on_edge": _on_edge(arm, key)}
        | {"tried": level_text(arm.info.space[key]), "failed": arm.failures}
        for column in columns
        for name, arm in column.arms.items()
        for key in arm.keys
    ]
    return _in_order(rows)


def _chosen(arm: ArmRuns, key: str, exact: bool = False) -> str:
    """The chosen value. A protocol that chooses for each order may have several."""
    if arm.info.protocol == "per-task":
        return "per task"
    return " or ".join(map(level_text if exact else value_text, in_order(arm.headline[key]))) or ABSENT


def _on_edge(arm: ArmRuns, key: str) -> bool:
    return arm.winner is not None and beyond_edge(arm, key) is not None


def _naming(column: Column, row: str) -> dict[str, Any]:
    group = column.group
    study = column.studies[column.arms[row]].results.name
    place = {"benchmark": group.benchmark, "task_identity": group.task_identity}
    return {"study": study, "arm": row} | condition_cells(group.condition) | place


def _in_order(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A frame in which a later study's conditions stand with the first one's."""
    frame = pd.DataFrame(rows)
    return frame[sorted(frame, key=lambda name: not name.startswith(("study", "arm", CONDITION)))]


def _table(
    title: str,
    stubs: list[str],
    columns: Sequence[Column],
    rows: list[list[str]],
    note: str,
    bold: frozenset[tuple[int, int]] = frozenset(),
) -> Table:
    names = list(columns[0].headings) if columns else []
    tiers = [[*[""] * (len(stubs) - 1), name, *(own.headings[name] for own in columns)] for name in names]
    header = [*stubs, *(", ".join(filter(None, column.headings.values())) for column in columns)]
    title += f", by {listed(name.strip() for name in names)}" if names else ""
    return Table(title, header, rows, tuple(stubs), note, bold, tiers)
