"""Gives an arm's Optuna study its sensitivity figures and a summary note, for optuna-dashboard.

The dashboard is where people tune by eye, so no setting gets a test score there. What it has from test data
does not help to choose: the verdicts on settings that are chosen already, and the report's shares by key.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

import optuna
import plotly.graph_objects as go
from optuna_dashboard import get_note, save_note, save_plotly_graph_object

from cltune.report.analysis import MOST_COMPARISONS, StudyAnalysis
from cltune.report.cautions import study_cautions
from cltune.report.escaping import for_markdown
from cltune.report.figures.canvas import Figure, Spec, hover
from cltune.report.questions import curves, variance
from cltune.report.questions.coverage import verdict_notes
from cltune.report.questions.orders import worst_order_text
from cltune.report.questions.scores import on_divergence
from cltune.report.questions.setting import in_tuning, plateau_table, plateaus
from cltune.report.questions.verdicts import sentence
from cltune.report.table_text import Table, as_markdown
from cltune.report.wording import data_name, group_title, key_name, listed, unit
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import split_name, validation_column

# Holds a digest of each graph as last written, since each costs several commits.
WRITTEN = "cltune:graphs"
_PLOTTED = "cltune:plotted"
_UNFINISHED = "**The study is unfinished, so all of this is provisional.**"
_EARLIER = "**The study has a later revision.**"
_OTHER_IMPORTANCE = (
    "The dashboard's plot of hyperparameter importance measures something else: how far the best trials "
    "crowd together in each key. It leaves out interactions."
)
_SEE_THE_REPORT = (
    "The report has each arm's test scores, and says whether λ matters and survives other draws."
)
NOTE_END = "*cltune rewrites this note down to here. What you add below is kept.*"


def annotate(study: optuna.Study, analysis: StudyAnalysis, name: str, remark: str = "") -> None:
    """Gives the study of one arm its note and figures. Writes only what has changed since the last call."""
    groups, answers = [], []
    for group in analysis.groups:
        for arm in (arm for arm in group.arms if arm.info.name == name):
            tuned = replace(arm, score=arm.score if arm.on_test else validation_column(arm.score))
            groups.append(replace(group, arms=(tuned,), score=tuned.score))
            heading = for_markdown(f"The choice: {group_title(group)}")
            answers.append(f"## {heading}\n\n{_bullets([in_tuning(tuned), *_which_keys(arm)])}")
    parts = ["" if analysis.results.finished else _UNFINISHED, *answers, _verdicts(analysis, name), remark]
    parts += [*(_tuning(group, analysis) for group in groups), _SEE_THE_REPORT]
    _save_note(study, "\n\n".join(filter(None, parts)), _note_of(study)[1])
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


def begin_note(study: optuna.Study, source: optuna.Study) -> None:
    """At a start, whatever the note concluded is open again. source: where the user's own text is."""
    _save_note(study, _UNFINISHED, _note_of(source)[1])


def refer_to_the_report(study: optuna.Study) -> None:
    _save_note(
        study, f"Of so many arms, only the best have figures here. {_SEE_THE_REPORT}", _note_of(study)[1]
    )


def mark_as_earlier(study: optuna.Study) -> None:
    summary, own = _note_of(study)
    if not summary.startswith(_EARLIER):
        _save_note(study, f"{_EARLIER}\n\n{summary}".rstrip(), own)


def _which_keys(arm: ArmRuns) -> Iterator[str]:
    """The report's own numbers, or its reason for having none."""
    if not arm.keys or arm.winner is None:
        return
    surrogate, found = variance.surrogate_of(arm), variance.variance_shares(arm)

    def percents(shares: Iterable[tuple[str, float]]) -> str:
        ranked = sorted(shares, key=lambda pair: -pair[1])
        return listed(f"{key_name(source, arm.labels)} {max(share, 0):.0%}" for source, share in ranked)

    if surrogate and surrogate.withheld:
        yield from variance.on_withheld({arm: surrogate})
    elif surrogate:
        yield (
            f"Of the variance of {split_name(arm.score)} between trials, the share that involves each key "
            f"is {percents(zip(arm.keys, surrogate.importance, strict=True))}, by the report's model."
        )
    elif found:
        shown = (s for s in found.shares.items() if s[0] in arm.keys or s[1] >= variance.SMALLEST_SHARE)
        yield f"The report's shares of the variance of {split_name(arm.score)} in tuning: {percents(shown)}."
    else:
        yield "The report has no shares of the variance by key, as too few of its runs can be compared."
    if arm.keys[1:]:
        yield _OTHER_IMPORTANCE


def _verdicts(analysis: StudyAnalysis, name: str) -> str:
    own = [found for found in analysis.comparisons if any(arm.info.name == name for arm in found.arms)]
    if not (own and analysis.results.verdict):
        return ""
    shown = own
    if len(own) > MOST_COMPARISONS:
        shown = [one for one in own if {*one.group.ranked[:1]} & {*one.arms}][:MOST_COMPARISONS]
    rest = [f"The report has the other {len(own) - len(shown):,} comparisons."] * (shown != own)
    sentences = _bullets([*(sentence(found, analysis) for found in shown), *rest])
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
    sentences = list(on_divergence(group))
    if not group.has_robustness and (worst := worst_order_text(analysis, arm)):
        sentences.append(f"{worst}.")
    sentences += study_cautions([group], analysis.margin) if analysis.results.finished else []
    around = plateaus(analysis, arm)
    shown = [plateau_table(around, analysis.margin)] if around and analysis.margin else []
    heading = for_markdown(f"Tuning, on {data_name(arm)} data: {group_title(group)}")
    parts = list(filter(None, [_bullets(sentences), *map(_spaced, shown)]))
    return "\n\n".join([f"## {heading}", *parts]) if parts else ""


def _spaced(table: Table) -> str:
    """The dashboard's tables have no padding, so their columns would run together."""
    lines = as_markdown(table).strip().split("\n")
    return "\n".join(line if line.startswith("| :--") else line.replace(" | ", " | &emsp;") for line in lines)


def _note_of(study: optuna.Study) -> tuple[str, str]:
    """cltune's part, and the user's."""
    summary, end, own = (note := get_note(study)).partition(NOTE_END)
    return (summary.rstrip(), own) if end else ("", f"\n\n{note}".rstrip())


def _save_note(study: optuna.Study, summary: str, own: str) -> None:
    if (note := f"{summary}\n\n{NOTE_END}{own}") != get_note(study):
        save_note(study, note)
