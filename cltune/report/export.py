"""A study's runs, tasks, summary, verdicts or tables for a paper, as CSV, JSON, Markdown or LaTeX."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from cltune.errors import CltuneError, OptionError
from cltune.report.analysis import StudyAnalysis
from cltune.report.escaping import as_csv, for_latex, for_markdown
from cltune.report.figures.canvas import file_name
from cltune.report.mathematics import with_mathematics
from cltune.report.methods_paragraph import methods_text
from cltune.report.paper_columns import columns_by_score, columns_of
from cltune.report.paper_tables import hyperparameter_frame, hyperparameter_table, main_frame, main_tables
from cltune.report.questions.condition_transfer import transfer_frame, transfer_tables, tuned_families
from cltune.report.questions.cost import total_cost
from cltune.report.questions.coverage import HOW_TO_GET_THEM, failed_runs, mean_notes, verdict_notes
from cltune.report.questions.scores import lacking_note, scores_table, search_scores
from cltune.report.questions.tuning_curve import tuning_frame, tuning_tables
from cltune.report.questions.verdicts import (
    COLUMNS,
    caveats,
    mean_verdict_table,
    qualifications,
    verdict_table,
)
from cltune.report.robustness_table import robustness_frame, spread_table
from cltune.report.sensitivity_tables import lambda_frame, lambda_table, sensitivity_frame, sensitivity_table
from cltune.report.table_text import Table, as_latex, as_markdown
from cltune.report.wording import (
    ABSENT,
    benchmark_text,
    choice,
    condition_name,
    digits,
    gap_digits,
    number,
    unit,
)
from cltune.results.conditions import CONDITION, condition_cells, condition_text, name_under
from cltune.results.groups import Group, unlike
from cltune.results.records import RunRecord, TaskTrace
from cltune.results.scores import FOOTPRINT, TESTED, is_objective, score_of
from cltune.results.stages import LABELS, PARTIAL, TUNE
from cltune.results.study import ABOUT, CHOSEN, NUMBERS, ArmInfo, StudyResults
from cltune.results.table import count_status, finished, of_every_run

Format = Literal["csv", "json", "markdown", "latex", "booktabs"]
Kind = Literal[
    "runs",
    "tasks",
    "orders",
    "summary",
    "verdicts",
    "robustness",
    "sensitivity",
    "lambda",
    "tuning-curve",
    "mean-verdicts",
    "transfer",
]
# These may be of several studies.
FOR_A_PAPER = ("main", "hyperparameters", "methods")

_RECORDS_AT_ONCE = 500
_LAYOUTS: dict[str, Callable[[Table], str]] = {
    "markdown": as_markdown,
    "latex": as_latex,
    "booktabs": partial(as_latex, booktabs=True),
}
_ESCAPES = {"markdown": for_markdown, "latex": for_latex, "booktabs": for_latex}


def finished_runs(analysis: StudyAnalysis, tuning: bool = False) -> pd.DataFrame:
    """The runs that are no longer pending. `tuning` adds pruned ones and restricted protocols' candidates."""
    results = analysis.results
    rows = results.runs[results.runs["status"] != "pending"]
    rows = (rows if tuning else rows[~rows["stage"].isin(PARTIAL)]).reset_index(drop=True)
    if is_objective(analysis.score):
        rows = rows.drop(columns=list(NUMBERS))
    rows.insert(rows.columns.get_loc("stage") + 1, CHOSEN, _chosen(analysis, rows))
    rows.attrs[ABOUT] = json.dumps({arm.name: _about(arm, results) for arm in results.arms})
    return rows


def _arm_names(rows: pd.DataFrame, results: StudyResults) -> pd.Series:
    """`ArmInfo.name` for each row."""
    names = {(arm.contender, condition_text(arm.condition)): arm.name for arm in results.arms}
    conditions = rows[CONDITION] if results.has_conditions else [""] * len(rows)
    return pd.Series([names[pair] for pair in zip(rows["arm"], conditions, strict=True)], rows.index, object)


def _chosen(analysis: StudyAnalysis, rows: pd.DataFrame) -> pd.Series:
    """Whether a row is of the setting that tuning chose, in the search or on fresh draws."""
    chosen = {
        (arm.info.name, trial)
        for group in analysis.groups
        for arm in group.arms
        for runs in (arm.chosen_runs, *(arm.at_winner(label) for label in LABELS if label not in TUNE))
        for trial in runs["trial"].unique()
    }
    trials = zip(_arm_names(rows, analysis.results), rows["trial"], strict=True)
    return pd.Series([trial in chosen for trial in trials], rows.index, bool)


def _about(arm: ArmInfo, results: StudyResults) -> dict[str, Any]:
    """What the rows do not say, and an import needs in order to come to the same findings."""
    verdict = results.verdict.to_store() if results.verdict else None
    unsaid = ("name", "optuna_study", *(name for name in ("budgets", "infers_task") if not vars(arm)[name]))
    info = {name: value for name, value in vars(arm).items() if name not in unsaid}
    return {"arm": info, "verdict": verdict, "chance": results.chance, "finished": results.finished}


def verdicts(analysis: StudyAnalysis) -> pd.DataFrame:
    _need_verdicts(analysis)
    return verdict_table(analysis)


def mean_verdicts(analysis: StudyAnalysis) -> pd.DataFrame:
    _need_verdicts(analysis)
    if not analysis.mean_comparisons:
        raise CltuneError("A verdict on the mean needs [conditions], and two arms that are compared in each.")
    return mean_verdict_table(analysis)


def robustness(analysis: StudyAnalysis) -> pd.DataFrame:
    return robustness_frame(analysis, _with_robustness(analysis))


def _with_robustness(analysis: StudyAnalysis) -> list[Group]:
    if not (groups := [group for group in analysis.groups if group.has_robustness]):
        raise CltuneError(
            "This study has no runs for robustness. Add a line [robustness] to the study file, or run it "
            "with --set robustness=true."
        )
    return groups


def tuning_curve(analysis: StudyAnalysis) -> pd.DataFrame:
    if (frame := tuning_frame(analysis)).empty:
        raise CltuneError(
            "This study has no tuning curve. It needs the runs of a search on the whole sequence."
        )
    return frame


def export_text(
    analysis: StudyAnalysis, format: Format, table: Kind | None = None, tuning: bool = False
) -> str:
    """A table as text: by default the runs for CSV and JSON, and the summary for Markdown and LaTeX."""
    if format in _LAYOUTS:
        return _page(
            _for_a_page(analysis.labelled, table, tuning), format, [analysis.labelled], table or "summary"
        )
    results = analysis.results
    frames = {"summary": summary, "orders": _orders, "verdicts": verdicts, "robustness": robustness}
    frames |= {"sensitivity": sensitivity_frame, "lambda": lambda_frame, "tuning-curve": tuning_curve}
    frames |= {"mean-verdicts": mean_verdicts, "transfer": transfer_frame}
    frame = frames[table](analysis) if table in frames else finished_runs(analysis, tuning)
    if table == "tasks":
        frame = _tasks(results, frame)
    about, frame.attrs = json.loads(frame.attrs.get(ABOUT, "{}")), {}
    if format == "csv" and table in (None, "runs"):
        frame[ABOUT] = _arm_names(frame, results).drop_duplicates().map(lambda arm: json.dumps(about[arm]))
    return _frame_text(frame, format)


def paper_text(studies: Sequence[StudyAnalysis], format: Format, table: str) -> str:
    """One of `FOR_A_PAPER`."""
    if format in _LAYOUTS:
        studies = [analysis.labelled for analysis in studies]
    if table == "methods":
        if format not in _ESCAPES:
            raise OptionError("--table", "methods is a paragraph. Use --format latex or markdown.")
        text = "\n\n".join(_ESCAPES[format](methods_text(analysis)) for analysis in studies) + "\n"
        return _with_labels(text, format, studies)
    if table == "main" and format in _LAYOUTS:
        return _page(main_tables(studies), format, studies, table)
    if table == "main":
        return _frame_text(pd.concat(map(main_frame, columns_by_score(studies))), format)
    if format in _LAYOUTS:
        return _page([hyperparameter_table(columns_of(studies))], format, studies, table)
    return _frame_text(hyperparameter_frame(columns_of(studies)), format)


def _page(tables: list[Table], format: Format, studies: Sequence[StudyAnalysis], kind: str) -> str:
    # The main table has a mark of its own for failures.
    failures = [text for analysis in studies for text in failed_runs(analysis) if kind != "main"]
    label = file_name(*(analysis.results.name for analysis in studies), kind)
    noted = (
        replace(
            table, note=" ".join([table.note, *failures]).strip(), label=f"{label}-{at}" if at > 1 else label
        )
        for at, table in enumerate(tables, 1)
    )
    return _with_labels("\n".join(map(_LAYOUTS[format], noted)), format, studies)


def _with_labels(text: str, format: Format, studies: Sequence[StudyAnalysis]) -> str:
    labels = [label for analysis in studies for label in (analysis.labels or {}).values()]
    return text if format == "markdown" else with_mathematics(text, labels, for_latex)


def _for_a_page(analysis: StudyAnalysis, table: Kind | None, tuning: bool) -> list[Table]:
    if table in ("tasks", "orders"):
        raise OptionError("--table", f"{table} is too wide for a page. Use --format csv or json.")
    if table == "robustness":
        return [spread_table(analysis, group) for group in _with_robustness(analysis)]
    if table in ("sensitivity", "lambda"):
        make = sensitivity_table if table == "sensitivity" else lambda_table
        if not (tables := [own for group in analysis.groups if (own := make(analysis, group)).rows]):
            raise OptionError(
                "--table", f"{table} needs an arm that has chosen among values of a loss weight."
            )
        return tables
    if table == "tuning-curve":
        tuning_curve(analysis)  # refuses a study that has none
        return [one for group in analysis.groups for one in tuning_tables(analysis, group)]
    if table == "verdicts":
        return list(map(_verdicts_for_a_page, analysis.by_score.values()))
    if table == "mean-verdicts":
        return list(map(_mean_verdicts_for_a_page, analysis.by_score.values()))
    if table == "transfer":
        return transfer_tables(tuned_families(analysis))
    return _run_tables(analysis, tuning) if table == "runs" else list(map(scores_table, analysis.groups))


def _frame_text(frame: pd.DataFrame, format: Format) -> str:
    if format == "csv":
        return as_csv(frame)
    records = [{key: _or_null(value) for key, value in row.items()} for row in frame.to_dict("records")]
    return json.dumps(records, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _need_verdicts(analysis: StudyAnalysis) -> None:
    if not analysis.has_verdicts:
        raise CltuneError(f"This study gives no verdicts. {HOW_TO_GET_THEM}")


def _verdicts_for_a_page(analysis: StudyAnalysis) -> Table:
    _need_verdicts(analysis)
    rows, notes, form = [], dict[str, None](), gap_digits(analysis.score)
    several = len({(found.group.benchmark) for found in analysis.comparisons}) > 1
    for found in (found for found in analysis.comparisons if len(found.arms) == 2):
        row = [*(arm.name for arm in found.arms), *(number(end, form) for end in astuple(found.difference))]
        row += [str(found.judgement.runs), found.judgement.verdict]
        where = {CONDITION: condition_name(found.arms[0])} if analysis.results.has_conditions else {}
        where |= {"benchmark": found.group.benchmark} if several and not where else {}
        said = dict.fromkeys(qualifications(found, analysis))
        notes |= {f"{name_under(found.label, found.group.condition)}: {' '.join(said)}": None} if said else {}
        rows.append(where | dict(zip(COLUMNS, row, strict=False)))
    score = unit(analysis.score, "points of ") + score_of(analysis.score).full_name
    title = f"Verdicts: first minus second, in {score}"
    arms = dict.fromkeys(arm for found in analysis.comparisons for arm in found.lacking)
    notes |= {lacking_note(list(arms), analysis.score): None} if arms else {}
    words = (CONDITION, "benchmark", "first", "second", "verdict")
    return Table.of(title, rows, words, " ".join([*notes, *verdict_notes(analysis)]))


def _mean_verdicts_for_a_page(analysis: StudyAnalysis) -> Table:
    frame, cell = mean_verdicts(analysis), partial(number, form=digits(analysis.score))
    rows = [
        [row.first, row.second, *map(cell, (row.difference, row.low, row.high)), str(row.runs), row.verdict]
        for row in frame[frame["score"] == analysis.score].itertuples()
    ]
    score = unit(analysis.score, "points of ") + score_of(analysis.score).full_name
    title = f"Verdicts on the mean over the conditions: first minus second, in {score}"
    doubts = {found.label: caveats(found, analysis) for found in analysis.mean_comparisons}
    notes = [f"{label}: {'; '.join(own)}." for label, own in doubts.items() if own]
    words, note = ("first", "second", "verdict"), " ".join([*notes, *mean_notes(analysis)])
    return Table(title, COLUMNS[:7], rows, words, note)


def _searched_keys(results: StudyResults) -> list[str]:
    return list(dict.fromkeys(key for arm in results.arms for key in arm.space if key in results.runs))


def _or_null(value: Any) -> Any:
    return None if pd.isna(value) or value in (math.inf, -math.inf) else value


def summary(analysis: StudyAnalysis) -> pd.DataFrame:
    """One row for each arm and benchmark, unrounded."""
    rows = []
    for group in analysis.groups:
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
            for score in arm.info.own_columns or TESTED:
                values = of_every_run(runs, score)
                row |= {f"{score}_mean": values.mean(), f"{score}_sd": values.std()}
            row |= {f"{name}_{group.score}": score for name, score in search_scores(arm).items()}
            row["all_runs"] = len(finished(arm.rows))
            row |= {f"all_{s}": count_status(arm.rows, s) for s in ("diverged", "failed", "pending")}
            row |= {"cost_steps": cost.steps, "cost_steps_undiverged": cost.undiverged_steps}
            row |= {"cost_seconds": cost.seconds, "differs_in": ", ".join(unlike(group.arms))}
            rows.append(row | {name: arm.footprint.get(name, math.nan) for name in FOOTPRINT})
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


def _orders(analysis: StudyAnalysis) -> pd.DataFrame:
    """One row for each task of each order."""
    results = analysis.results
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


def _run_tables(analysis: StudyAnalysis, tuning: bool) -> list[Table]:
    """The columns that a reader can use, with a table for each benchmark."""
    results, runs = analysis.results, finished_runs(analysis, tuning)
    words = ["arm", "stage", *_searched_keys(results), "seed", "order", "status"]
    tables = []
    places = ["benchmark", "task_identity", *([CONDITION] if results.has_conditions else [])]
    for (benchmark, given, *condition), rows in runs.groupby(places, sort=False, dropna=False):
        scores = dict.fromkeys(["val_faa", *TESTED, analysis.score])
        header = [*words, *(score for score in scores if score in rows and rows[score].count())]
        cells = [[ABSENT if pd.isna(cell) else str(cell) for cell in row] for row in rows[header].to_numpy()]
        title = ": ".join([*condition, benchmark_text(benchmark, None if pd.isna(given) else given)])
        tables.append(Table(title, header, cells, tuple(words)))
    return tables
