"""A study's runs, tasks, summary, verdicts or tables for a paper, as CSV, JSON, Markdown or LaTeX."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from cltune.analysis.arms import count_status, finished
from cltune.analysis.escaping import as_csv, for_latex, for_markdown
from cltune.analysis.groups import group_arms, reported_score, unlike
from cltune.analysis.labels import relabelled
from cltune.analysis.sentences.methods import methods_text
from cltune.analysis.sentences.verdicts import COLUMNS, HOW_TO_GET_THEM, verdict_notes, verdict_table
from cltune.analysis.stats.cost import total_cost
from cltune.analysis.stats.verdicts import comparisons
from cltune.analysis.tables.arms import scores_table
from cltune.analysis.tables.columns import Column, columns_of
from cltune.analysis.tables.layout import Table, as_latex, as_markdown
from cltune.analysis.tables.paper import hyperparameter_frame, hyperparameter_table, main_frame, main_table
from cltune.analysis.wording import ABSENT, benchmark_text, choice, condition_name, number
from cltune.errors import CltuneError, OptionError
from cltune.results.conditions import CONDITION, condition_cells, condition_text
from cltune.results.records import RunRecord, TaskTrace
from cltune.results.scores import TESTED, score_of
from cltune.results.study import ABOUT, CHOSEN, ArmInfo, StudyResults, VerdictPlan

Format = Literal["csv", "json", "markdown", "latex"]
Kind = Literal["runs", "tasks", "orders", "summary", "verdicts"]
# These may be of several studies.
FOR_A_PAPER = ("main", "hyperparameters", "methods")

_RECORDS_AT_ONCE = 500
_LAYOUTS = {"markdown": as_markdown, "latex": as_latex}
_ESCAPES = {"markdown": for_markdown, "latex": for_latex}


def finished_runs(results: StudyResults, tuning: bool = False) -> pd.DataFrame:
    """The runs that are no longer pending. `tuning` adds pruned ones and restricted protocols' candidates."""
    rows = results.runs[results.runs["status"] != "pending"]
    rows = (rows if tuning else rows[~rows["stage"].isin(("tuning", "pruned"))]).reset_index(drop=True)
    rows.insert(rows.columns.get_loc("stage") + 1, CHOSEN, _chosen(results, rows))
    rows.attrs[ABOUT] = json.dumps({arm.name: _about(arm, results) for arm in results.arms})
    return rows


def _arm_names(rows: pd.DataFrame, results: StudyResults) -> pd.Series:
    """`ArmInfo.name` for each row."""
    names = {(arm.contender, condition_text(arm.condition)): arm.name for arm in results.arms}
    conditions = rows[CONDITION] if results.has_conditions else [""] * len(rows)
    return pd.Series([names[pair] for pair in zip(rows["arm"], conditions, strict=True)], rows.index, object)


def _chosen(results: StudyResults, rows: pd.DataFrame) -> pd.Series:
    """Whether a row is of the setting that tuning chose, in the search or on fresh draws."""
    chosen = {
        (arm.info.name, trial)
        for group in group_arms(results)
        for arm in group.arms
        for runs in (arm.chosen_runs, arm.fresh("confirm"), arm.draws)
        for trial in runs["trial"].unique()
    }
    trials = zip(_arm_names(rows, results), rows["trial"], strict=True)
    return pd.Series([trial in chosen for trial in trials], rows.index, bool)


def _about(arm: ArmInfo, results: StudyResults) -> dict[str, Any]:
    """What the rows do not say, and an import needs in order to come to the same findings."""
    verdict = vars(results.verdict) if results.verdict else None
    info = {name: value for name, value in vars(arm).items() if name not in ("name", "optuna_study")}
    return {"arm": info, "verdict": verdict, "chance": results.chance, "finished": results.finished}


def verdicts(results: StudyResults) -> pd.DataFrame:
    results = _with_plan(results)
    return verdict_table(comparisons(results), results)


def export_text(
    results: StudyResults, format: Format, table: Kind | None = None, tuning: bool = False
) -> str:
    """By default the runs for CSV and JSON, and the summary for Markdown and LaTeX."""
    if format in _LAYOUTS:
        with relabelled(results) as shown:
            return _page_text(shown, format, table, tuning)
    return _data_text(results, format, table, tuning)


def paper_text(studies: Sequence[StudyResults], format: Format, table: str) -> str:
    """One of `FOR_A_PAPER`."""
    with ExitStack() as labels:
        if format in _LAYOUTS:
            studies = [labels.enter_context(relabelled(results)) for results in studies]
        if table == "methods":
            if format not in _ESCAPES:
                raise OptionError("--table", "methods is a paragraph. Use --format latex or markdown.")
            return "\n\n".join(_ESCAPES[format](methods_text(results)) for results in studies) + "\n"
        columns = _columns(studies)
        if format in _LAYOUTS:
            return _LAYOUTS[format]((main_table if table == "main" else hyperparameter_table)(columns))
        return _frame_text((main_frame if table == "main" else hyperparameter_frame)(columns), format)


def _columns(studies: Sequence[StudyResults]) -> list[Column]:
    return columns_of(studies, [found for results in studies for found in comparisons(results)])


def _page_text(results: StudyResults, format: Format, table: Kind | None, tuning: bool) -> str:
    if table in ("tasks", "orders"):
        raise OptionError("--table", f"{table} is too wide for a page. Use --format csv or json.")
    if table == "verdicts":
        return _LAYOUTS[format](_verdicts_for_a_page(results))
    tables = _run_tables(results, tuning) if table == "runs" else map(scores_table, group_arms(results))
    return "\n".join(map(_LAYOUTS[format], tables))


def _data_text(results: StudyResults, format: Format, table: Kind | None, tuning: bool) -> str:
    frames = {"summary": summary, "orders": _orders, "verdicts": verdicts}
    frame = frames[table](results) if table in frames else finished_runs(results, tuning)
    if table == "tasks":
        frame = _tasks(results, frame)
    about, frame.attrs = json.loads(frame.attrs.get(ABOUT, "{}")), {}
    if format == "csv" and table in (None, "runs"):
        frame[ABOUT] = _arm_names(frame, results).drop_duplicates().map(lambda arm: json.dumps(about[arm]))
    return _frame_text(frame, format)


def _frame_text(frame: pd.DataFrame, format: Format) -> str:
    if format == "csv":
        return as_csv(frame)
    records = [{key: _or_null(value) for key, value in row.items()} for row in frame.to_dict("records")]
    return json.dumps(records, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _with_plan(results: StudyResults) -> StudyResults:
    if results.verdict is None and results.imported is None:
        raise CltuneError(HOW_TO_GET_THEM)
    return replace(results, verdict=results.verdict or VerdictPlan())


def _verdicts_for_a_page(results: StudyResults) -> Table:
    results = _with_plan(results)
    judged, rows = comparisons(results), []
    for found in (found for found in judged if len(found.arms) == 2):
        verdict, basis = found.judgement.verdict, found.judgement.basis
        row = [*(arm.name for arm in found.arms), *map(number, found.estimate), str(found.judgement.runs)]
        row.append(verdict + f" ({basis})" * (basis != "mean"))
        rows.append([condition_name(found.group.condition)] * results.has_conditions + row)
    note = " ".join(verdict_notes(judged, results))
    title = f"Verdicts: first minus second, in points of {score_of(reported_score(results)).full_name}"
    header = [CONDITION] * results.has_conditions + COLUMNS[:7]
    return Table(title, header, rows, (CONDITION, "first", "second", "verdict"), note)


def _searched_keys(results: StudyResults) -> list[str]:
    return list(dict.fromkeys(key for arm in results.arms for key in arm.space if key in results.runs))


def _or_null(value: Any) -> Any:
    return None if pd.isna(value) or value in (math.inf, -math.inf) else value


def summary(results: StudyResults) -> pd.DataFrame:
    """One row for each arm and benchmark, unrounded."""
    rows = []
    for group in group_arms(results):
        for arm in group.arms:
            cost, runs = total_cost(arm), arm.headline
            row = {"arm": arm.name} | condition_cells(group.condition)
            row |= {
                "benchmark": group.benchmark,
                "task_identity": group.task_identity,
                "protocol": arm.info.protocol,
                "chosen": choice(arm),
            }
            row |= {"confirmed": arm.confirmed, "runs": len(runs), "diverged": count_status(runs, "diverged")}
            for score in TESTED:
                row |= {f"{score}_mean": runs[score].mean(), f"{score}_sd": runs[score].std()}
            row |= {f"{name}_{group.score}": score for name, score in arm.search_scores.items()}
            row["all_runs"] = len(finished(arm.rows))
            row |= {f"all_{s}": count_status(arm.rows, s) for s in ("diverged", "failed", "pending")}
            row |= {"cost_steps": cost.steps, "cost_steps_undiverged": cost.undiverged_steps}
            rows.append(row | {"cost_seconds": cost.seconds, "differs_in": ", ".join(unlike(group.arms))})
    return pd.DataFrame(rows)


def _tasks(results: StudyResults, runs: pd.DataFrame) -> pd.DataFrame:
    """One row for each task that a run trained."""
    columns = [*runs.columns[: runs.columns.get_loc("status") + 1], "run"]
    rows = []
    for start in range(0, len(runs), _RECORDS_AT_ONCE):
        part = runs[columns].iloc[start : start + _RECORDS_AT_ONCE]
        records = results.records(list(part["run"]))
        rows += [run | task for run in part.to_dict("records") for task in _task_rows(records[run["run"]])]
    return pd.DataFrame(rows, columns=None if rows else columns)


def _orders(results: StudyResults) -> pd.DataFrame:
    """One row for each task of each order."""
    runs, rows = finished(results.runs).drop_duplicates(["benchmark", "order"]), []
    for start in range(0, len(runs), _RECORDS_AT_ONCE):
        part = runs.iloc[start : start + _RECORDS_AT_ONCE]
        records = results.records(list(part["run"]))
        for benchmark, order, key in part[["benchmark", "order", "run"]].to_numpy():
            tasks = enumerate(records[key].class_order, 1)
            rows += [(benchmark, order, task, json.dumps(names, ensure_ascii=False)) for task, names in tasks]
    return pd.DataFrame(rows, columns=["benchmark", "order", "task", "classes"])


def _task_rows(record: RunRecord) -> Iterator[dict[str, Any]]:
    for task, trace in enumerate(record.traces or [TaskTrace()] * len(record.test)):
        yield {
            "task": task + 1,
            "classes": json.dumps(record.class_order[task], ensure_ascii=False)
            if record.class_order
            else None,
            "learned": record.test[task][task],
            "final": record.test[-1][task],
            "seen": fmean(record.test[task]),
            **{f"loss.{term}": curve[-1] for term, curve in trace.losses.items()},
            **{f"weight.{term}": curve[-1] for term, curve in trace.weights.items()},
            **{f"note.{name}": json.dumps(value) for name, value in trace.notes.items()},
        }


def _run_tables(results: StudyResults, tuning: bool) -> list[Table]:
    """The columns that a reader can use, with a table for each benchmark."""
    runs = finished_runs(results, tuning)
    words = ["arm", "stage", *_searched_keys(results), "seed", "order", "status"]
    tables = []
    places = ["benchmark", "task_identity", *[CONDITION] * results.has_conditions]
    for (benchmark, given, *condition), rows in runs.groupby(places, sort=False, dropna=False):
        header = [*words, *(score for score in ("val_faa", *TESTED) if score in rows and rows[score].count())]
        cells = [[ABSENT if pd.isna(cell) else str(cell) for cell in row] for row in rows[header].to_numpy()]
        title = ": ".join([*condition, benchmark_text(benchmark, None if pd.isna(given) else given)])
        tables.append(Table(title, header, cells, tuple(words)))
    return tables
