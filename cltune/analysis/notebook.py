"""A study's findings as DataFrames and plotly figures."""

from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from cltune.analysis import export
from cltune.analysis.figures.canvas import hover
from cltune.analysis.groups import group_arms
from cltune.analysis.labels import relabelled
from cltune.analysis.report.answers import answers
from cltune.analysis.report.cautions import cautions
from cltune.analysis.report.chapters import chapters
from cltune.analysis.report.page import write_report
from cltune.analysis.report.tables import overview_table
from cltune.analysis.report.terminal import comparison_text
from cltune.analysis.report.verdicts import COLUMNS, sentence, verdict_notes
from cltune.analysis.samples import Samples
from cltune.analysis.stats.verdicts import comparisons
from cltune.results import StudyResults


class Analysis:
    """What `cltune.analyse` and `cltune.load_study` return. Each part is worked out when first asked for."""

    def __init__(self, results: StudyResults) -> None:
        self._results = results

    @cached_property
    def runs(self) -> pd.DataFrame:
        return export.finished_runs(self._results)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return export.summary(self._results)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Empty for a study that was run without [verdict]."""
        results = self._results
        return (
            export.verdicts(results) if results.verdict or results.imported else pd.DataFrame(columns=COLUMNS)
        )

    @cached_property
    def answers(self) -> pd.DataFrame:
        samples = Samples(self._results)
        rows = [
            (arm.name, group.benchmark, question, answer)
            for group in group_arms(self._results)
            for arm in group.ranked
            for question, answer in answers(arm, self._results.margin, samples).items()
        ]
        return pd.DataFrame(rows, columns=["arm", "benchmark", "question", "answer"])

    @cached_property
    def cautions(self) -> list[str]:
        return [text for group in group_arms(self._results) for text in cautions(group)]

    @cached_property
    def figures(self) -> dict[str, go.Figure]:
        """By the names in the report, each with its caption below it."""
        found = {}
        with relabelled(self._results) as shown:
            content = chapters(shown)
        for figure in (figure for chapter in content for figure in chapter.figures):
            spec, caption = figure.for_screen(), hover(figure.caption, 95)
            room = 75 + 15 * (caption.count("<br>") + 1)
            below = {"x": 0, "y": 0, "xref": "paper", "yref": "paper", "yanchor": "top", "yshift": -65}
            note = {"text": caption, "showarrow": False, "align": "left", "font": {"size": 11}}
            spec["layout"] |= {"annotations": [note | below], "height": spec["layout"]["height"] + room}
            spec["layout"]["margin"]["b"] = room
            found[figure.name] = go.Figure(spec).update_layout(template={}, overwrite=True)
        return found

    def report(self, folder: str | Path = "report") -> Path:
        """Writes the HTML report, and returns its path."""
        return write_report(self._results, Path(folder).expanduser())

    def __repr__(self) -> str:
        return comparison_text(self._results)

    def _repr_html_(self) -> str:
        results, judged = self._results, comparisons(self._results)
        parts = [f"<h3>{escape(results.name)}</h3>", _bullets([sentence(found, results) for found in judged])]
        parts.append(
            f"<p>{escape(' '.join([*verdict_notes(judged, results), *(results.imported or ())]))}</p>"
        )
        for group in group_arms(results):
            table = overview_table(group)
            parts += [
                f"<h4>{escape(group.benchmark)}</h4>",
                pd.DataFrame(table.rows, columns=table.header).to_html(index=False),
            ]
            said = self.answers[self.answers["benchmark"] == group.benchmark]
            parts.append(
                _bullets([f"{arm}: {question} {answer}" for arm, _, question, answer in said.to_numpy()])
            )
        return "\n".join([*parts, _bullets([f"Caution: {text}" for text in self.cautions])])


def _bullets(sentences: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in sentences)}</ul>"
