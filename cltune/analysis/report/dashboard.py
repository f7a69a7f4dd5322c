"""Gives an arm's Optuna study its sensitivity figures and a summary note, for optuna-dashboard.

The dashboard is where people tune by eye, so it gets validation scores only. The verdicts are the one
exception: they are on test data, but only of settings that have been chosen already.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable

import optuna
import plotly.graph_objects as go
from optuna_dashboard import get_note, save_note, save_plotly_graph_object

from cltune.analysis.escaping import for_markdown
from cltune.analysis.figures import sensitivity
from cltune.analysis.figures.canvas import Figure, Spec, hover
from cltune.analysis.groups import Group, group_arms
from cltune.analysis.samples import Samples
from cltune.analysis.sentences import findings
from cltune.analysis.sentences.answers import answers
from cltune.analysis.sentences.cautions import cautions
from cltune.analysis.sentences.verdicts import sentence, verdict_notes
from cltune.analysis.stats.robustness import robustness
from cltune.analysis.stats.verdicts import comparisons
from cltune.analysis.tables import arms as tables
from cltune.analysis.tables.layout import Table, as_markdown
from cltune.analysis.wording import group_title
from cltune.results.study import StudyResults

# Holds a digest of each graph as last written, since each costs several commits.
WRITTEN = "cltune:graphs"
NOTE_END = "*cltune rewrites this note down to here. What you add below is kept.*"


def verdicts_by_arm(results: StudyResults) -> dict[str, str]:
    """The start of each arm's note."""
    judged, sentences = comparisons(results), defaultdict(list)
    for found in judged:
        said = sentence(found, results)
        for arm in found.arms:
            sentences[arm.info.name].append(said)
    notes = for_markdown(" ".join(verdict_notes(judged, results)))
    return {name: f"## Verdicts\n\n{_bullets(own)}\n\n{notes}" for name, own in sentences.items()}


def annotate(study: optuna.Study, results: StudyResults, arm: str, verdicts: str = "") -> None:
    """Writes only what has changed since the last call."""
    groups = group_arms(results, only=arm, validation=True)
    _save_note(study, "\n\n".join(filter(None, [verdicts, *(_summary(group, results) for group in groups)])))
    figures = [figure for group in groups for figure in _figures(group)]
    graphs = {f"cltune-{slot}": _titled(figure) for slot, figure in enumerate(figures)}
    written = json.loads(study.user_attrs.get(WRITTEN, "{}"))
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


def _figures(group: Group) -> list[Figure]:
    (arm,) = group.arms
    return [*sensitivity.sensitivity_curves(group), *sensitivity.pair_maps(arm), *sensitivity.draw_map(arm)]


def _titled(figure: Figure) -> Spec:
    """The dashboard has no captions, so the caption's first sentence is the title."""
    spec = figure.for_screen()
    title = {"text": hover(figure.caption.split(". ")[0].removesuffix(".")), "font": {"size": 14}, "y": 0.95}
    spec["layout"] |= {"title": title, "height": 450, "margin": {"t": 100, "r": 30}}
    spec["layout"]["legend"] = {"orientation": "h", "y": 1.01, "yanchor": "bottom"}
    return spec


def _bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {for_markdown(text)}" for text in sentences)


def _summary(group: Group, results: StudyResults) -> str:
    (arm,) = group.arms
    robust = robustness(arm)
    sentences = [
        findings.headline(arm),
        *map(" ".join, answers(arm, results.margin, Samples(results)).items()),
        *findings.on_divergence(group),
        *cautions(group),
    ]
    shown = [tables.overview_table(group), *([tables.robustness_table(robust)] if robust else [])]
    bullets = _bullets(sentences)
    return "\n\n".join(
        [
            f"## {for_markdown(group_title(group))}",
            bullets,
            *(_spaced(t) for t in shown),
        ]
    )


def _spaced(table: Table) -> str:
    """The dashboard's tables have no padding, so their columns would run together."""
    lines = as_markdown(table).strip().split("\n")
    return "\n".join(line if line.startswith("| :--") else line.replace(" | ", " | &emsp;") for line in lines)


def _save_note(study: optuna.Study, summary: str) -> None:
    old = get_note(study)
    own = old.partition(NOTE_END)[2] if NOTE_END in old else f"\n\n{old}".rstrip()
    if (new := f"{summary}\n\n{NOTE_END}{own}") != old:
        save_note(study, new)
