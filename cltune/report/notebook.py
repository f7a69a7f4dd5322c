"""A study's findings as DataFrames and plotly figures."""

from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from cltune.report import export
from cltune.report.analysis import StudyAnalysis
from cltune.report.answers import answers
from cltune.report.cautions import study_cautions
from cltune.report.chapters import figures_of
from cltune.report.figures.canvas import Figure
from cltune.report.page import write_report
from cltune.report.questions.conditions import across
from cltune.report.questions.coverage import verdict_notes
from cltune.report.questions.scores import overview_table
from cltune.report.questions.tuning_curve import tuning_frame
from cltune.report.questions.verdicts import COLUMNS, sentence
from cltune.report.sensitivity_tables import sensitivity_frame
from cltune.report.terminal import comparison_text
from cltune.report.wording import chosen_in, group_title
from cltune.results.conditions import CONDITION, condition_text


class Analysis:
    """What `cltune.analyse` and `cltune.load_study` return. Each part is worked out when first asked for."""

    def __init__(self, analysis: StudyAnalysis) -> None:
        self._analysis = analysis

    @cached_property
    def runs(self) -> pd.DataFrame:
        return export.finished_runs(self._analysis)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return export.summary(self._analysis)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """The verdicts. Empty for a study that was run without [verdict] or `confirm`."""
        return (
            export.verdicts(self._analysis) if self._analysis.has_verdicts else pd.DataFrame(columns=COLUMNS)
        )

    @cached_property
    def robustness(self) -> pd.DataFrame:
        """The table that `export --table robustness` prints."""
        return export.robustness(self._analysis)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """The table that `export --table sensitivity` prints."""
        return sensitivity_frame(self._analysis)

    @cached_property
    def tuning_curve(self) -> pd.DataFrame:
        """The table that `export --table tuning-curve` prints. Empty for a study that searches nothing."""
        return tuning_frame(self._analysis)

    @cached_property
    def answers(self) -> pd.DataFrame:
        """Each arm's answers. Those about all conditions come last, with no benchmark or condition."""
        rows: list[tuple[str, ...]] = [
            (arm.name, group.benchmark, question, answer, condition_text(group.condition))
            for group in self._analysis.groups
            for arm in group.ranked
            for question, answer in answers(self._analysis, arm).items()
        ]
        rows += [(arm, "", *said, "") for arm, *said in self._across]
        table = pd.DataFrame(rows, columns=["arm", "benchmark", "question", "answer", CONDITION])
        return table if self._analysis.results.has_conditions else table.drop(columns=CONDITION)

    @cached_property
    def _across(self) -> list[tuple[str, str, str]]:
        return across(self._analysis)

    @cached_property
    def cautions(self) -> list[str]:
        return study_cautions(self._analysis.groups, self._analysis.margin)

    @cached_property
    def _figures(self) -> dict[str, Figure]:
        return figures_of(self._analysis)

    @cached_property
    def figures(self) -> dict[str, go.Figure]:
        """The figures by their names in the report."""
        return {
            name: go.Figure(figure.for_screen()).update_layout(template={}, overwrite=True)
            for name, figure in self._figures.items()
        }

    @cached_property
    def captions(self) -> dict[str, str]:
        return {name: figure.caption for name, figure in self._figures.items()}

    @cached_property
    def figure_data(self) -> dict[str, pd.DataFrame]:
        """What each figure shows, with a row for each point, bar or cell."""
        return {name: figure.table() for name, figure in self._figures.items()}

    def report(self, folder: str | Path = "report") -> Path:
        """Writes the HTML report, and returns its path."""
        return write_report(self._analysis, Path(folder).expanduser())

    def __repr__(self) -> str:
        return comparison_text(self._analysis)

    def _repr_html_(self) -> str:
        results, judged = self._analysis.results, self._analysis.on_all_scores
        parts = [
            f"<h3>{escape(results.name)}</h3>",
            _bullets([sentence(found, own) for found, own in judged]),
        ]
        parts.append(
            f"<p>{escape(' '.join([*verdict_notes(self._analysis), *(results.imported or ())]))}</p>"
        )
        for group in self._analysis.groups:
            table = overview_table(group)
            parts += [
                f"<h4>{escape(group_title(group))}</h4>",
                f"<p>{escape(chosen_in(group))}</p>",
                pd.DataFrame(table.rows, columns=table.header).to_html(index=False),
            ]
            said = self.answers[self.answers["benchmark"] == group.benchmark]
            said = said[said[CONDITION] == condition_text(group.condition)] if group.condition else said
            parts.append(_bullets([f"{row.arm}: {row.question} {row.answer}" for row in said.itertuples()]))
        parts.append(_bullets([" ".join(said).strip() for said in self._across]))
        return "\n".join([*parts, _bullets([f"Caution: {text}" for text in self.cautions])])


def _bullets(sentences: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in sentences)}</ul>"
