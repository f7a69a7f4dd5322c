"""Gives an arm's Optuna study its sensitivity figures and a summary note, for optuna-dashboard.

The dashboard is where people tune by eye, so it gets validation scores only. The verdicts are the one
exception: they are on test data, but only of settings that have been chosen already.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace

import optuna
import plotly.graph_objects as go
from optuna_dashboard import get_note, save_note, save_plotly_graph_object

from cltune.report.analysis import StudyAnalysis
from cltune.report.cautions import cautions
from cltune.report.escaping import for_markdown
from cltune.report.figures.canvas import Figure, Spec, hover
from cltune.report.questions import curves
from cltune.report.questions.coverage import verdict_notes
from cltune.report.questions.orders import worst_order_text
from cltune.report.questions.scores import on_divergence
from cltune.report.questions.setting import in_tuning, plateau_table, plateaus
from cltune.report.questions.verdicts import sentence
from cltune.report.table_text import Table, as_markdown
from cltune.report.wording import data_name, group_title, unit
from cltune.results.groups import Group
from cltune.results.scores import validation_column

# Holds a digest of each graph as last written, since each costs several commits.
WRITTEN = "cltune:graphs"
_PLOTTED = "cltune:plotted"
_UNFINISHED = "**The study is unfinished, so all of this is provisional.**"
_SEE_THE_REPORT = (
    "The report has each arm's test scores, and says whether λ matters and survives other draws."
)
NOTE_END = "*cltune rewrites this note down to here. What you add below is kept.*"


def annotate(study: optuna.Study, analysis: StudyAnalysis, name: str, remark: str = "") -> None:
    """Gives the study of one arm its note and figures. Writes only what has changed since the last call."""
    groups = []
    for group in analysis.groups:
        for arm in (arm for arm in group.arms if arm.info.name == name):
            score = arm.score if arm.on_test else validation_column(arm.score)
            groups.append(replace(group, arms=(replace(arm, score=score),), score=score))
    parts = ["" if analysis.results.finished else _UNFINISHED, _verdicts(analysis, name), remark]
    parts += [*(_tuning(group, analysis) for group in groups), _SEE_THE_REPORT]
    _save_note(study, "\n\n".join(filter(None, parts)))
    written = json.loads(study.user_attrs.get(WRITTEN, "{}"))
    # The plots are of tuning, in which the draws can change only the winner.
    winners = [study.study_name, analysis.results.revision, *(group.arms[0].winner for group in groups)]
    if not analysis.results.finished and study.user_attrs.get(_PLOTTED) == winners:
        return
    figures = [figure for group in groups for figure in _figures(group)]
    graphs = {f"cltune-{slot}": _titled(figure) for slot, figure in enumerate(figures)}
    # The dashboard cannot remove a graph, so one that is no longer wanted is blanked.
    blank = {"layout": {"height": 10, "xaxis": {"visible": False}, "yaxis": {"visible": False}}}
    graphs |= {name: blank for name in written if name not in graphs}
    # Renaming a study copies its attributes but not its graphs, so the name is part of the digest.
    digests = {
        name: hashlib.sha256(json.dumps([study.study_name, spec]).encode()).hexdigest()[:8]
        for name, spec in graphs.items()
    }
    for name, spec in graphs.items():
        if digests[name] != written.get(name):
            figure = go.Figure(spec).update_layout(template={}, overwrite=True)
            save_plotly_graph_object(study, figure, graph_object_id=name)
    if digests != written:
        study.set_user_attr(WRITTEN, json.dumps(digests))
        study.set_user_attr(_PLOTTED, winners)


def _verdicts(analysis: StudyAnalysis, name: str) -> str:
    own = [found for found in analysis.comparisons if any(arm.info.name == name for arm in found.arms)]
    if not (own and analysis.results.verdict):
        return ""
    sentences = _bullets(sentence(found, analysis) for found in own)
    title = "Verdicts" + unit(analysis.score, ", on test data")
    return f"## {title}\n\n{sentences}\n\n{for_markdown(' '.join(verdict_notes(analysis)))}"


def _figures(group: Group) -> list[Figure]:
    (arm,) = group.arms
    return [*curves.sensitivity_curves(group), *curves.pair_maps(arm), *curves.draw_map(arm)]


def _titled(figure: Figure) -> Spec:
    """The dashboard has no captions, so the caption's first sentence is the title."""
    spec = figure.for_screen()
    title = {"text": hover(figure.caption.split(". ")[0].removesuffix(".")), "font": {"size": 14}, "y": 0.95}
    spec["layout"] |= {"title": title, "height": 450, "margin": {"t": 100, "r": 30}}
    spec["layout"]["legend"] = {"orientation": "h", "y": 1.01, "yanchor": "bottom"}
    return spec


def _bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {for_markdown(text)}" for text in sentences)


def _tuning(group: Group, analysis: StudyAnalysis) -> str:
    """It asks none of the report's questions, whose answers are on test data and would differ."""
    (arm,) = group.arms
    sentences = [in_tuning(arm), *on_divergence(group)]
    if not group.has_robustness and (worst := worst_order_text(analysis, arm)):
        sentences.append(f"{worst}.")
    sentences += cautions(group) if analysis.results.finished else []
    around = plateaus(analysis, arm)
    shown = [plateau_table(around, analysis.margin)] if around and analysis.margin else []
    heading = for_markdown(f"Tuning, on {data_name(arm)} data: {group_title(group)}")
    return "\n\n".join([f"## {heading}", _bullets(sentences), *map(_spaced, shown)])


def _spaced(table: Table) -> str:
    """The dashboard's tables have no padding, so their columns would run together."""
    lines = as_markdown(table).strip().split("\n")
    return "\n".join(line if line.startswith("| :--") else line.replace(" | ", " | &emsp;") for line in lines)


def _save_note(study: optuna.Study, summary: str) -> None:
    old = get_note(study)
    own = old.partition(NOTE_END)[2] if NOTE_END in old else f"\n\n{old}".rstrip()
    if (new := f"{summary}\n\n{NOTE_END}{own}") != old:
        save_note(study, new)
