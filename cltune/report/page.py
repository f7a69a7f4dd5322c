"""Writes a study's report: one HTML file that needs no network, and its figures as files if asked."""

import json
import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path

import jinja2
from markupsafe import escape
from plotly.offline import get_plotlyjs

from cltune.errors import CltuneError, OptionError, suggest
from cltune.report import answers, summary
from cltune.report.abbreviations import MEANINGS, Explainer
from cltune.report.analysis import StudyAnalysis
from cltune.report.cautions import study_cautions
from cltune.report.chapters import PARTS, chapters, figures_of
from cltune.report.figures.canvas import Figure
from cltune.report.figures.images import write_images
from cltune.report.methods_paragraph import methods_text
from cltune.report.paper_tables import main_tables
from cltune.report.questions.conditions import across_sentences
from cltune.report.questions.coverage import verdict_notes
from cltune.report.questions.differences import Row
from cltune.report.questions.verdicts import sentence
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, counted, gap_digits, unit
from cltune.results.scores import is_objective
from cltune.results.study import StudyResults, override_flags
from cltune.spec import digest
from cltune.support.files import write_atomically

_PROVISIONAL = " The study is unfinished, so all results here are provisional."


def write_report(analysis: StudyAnalysis, out: Path, formats: Sequence[str] = ()) -> Path:
    """Returns the path of `out`/index.html. With `formats`, figures go to `out`/figures/NAME.FORMAT."""
    index = Path(out) / "index.html"
    try:
        page, figures = _rendered(analysis.labelled)
        write_atomically(index, page.encode(errors="replace"))
        if formats and figures:
            write_images(figures, index.parent / "figures", formats)
    except OSError as error:
        raise CltuneError(f"Cannot write the report to {out}: {error.strerror or error}.") from error
    return index


def holds_another(out: Path, results: StudyResults) -> bool:
    """Whether the folder has the report of some other study."""
    try:
        with (out / "index.html").open("rb") as file:
            head = file.read(5000).decode(errors="replace")
    except OSError:
        return False
    own = (
        f'content="{_identity(results)}"'
        if "cltune-study" in head
        else f"<title>{escape(results.name)} · cltune"
    )
    return own not in head


def _identity(results: StudyResults) -> str:
    return digest([results.name, results.storage])


def _rendered(analysis: StudyAnalysis) -> tuple[str, list[Figure]]:
    results, groups, content = analysis.results, analysis.groups, chapters(analysis)
    # With conditions, the main table takes the place of the verdicts and answers on the first screen.
    summarised = [] if results.has_conditions else groups
    shown = summary.foremost(analysis, summarised)
    foremost = [summary.as_ranked(found, analysis) for found in shown]
    figures = [figure for chapter in content for figure in chapter.figures]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["explained"] = Explainer()
    page = templates.get_template("report.html").render(
        results=results,
        identity=_identity(results),
        parts=PARTS[:-2] if is_objective(analysis.score) else PARTS,
        in_points=unit(analysis.score, " in points"),
        gap=lambda value: format(value, gap_digits(analysis.score, "+.2f")),
        foremost=foremost,
        hidden=len(analysis.on_all_scores) - len(foremost),
        place=_scale(foremost, results.margin),
        lead=summary.lead(analysis, summarised),
        trust=summary.trust(analysis, shown),
        apart=summary.apart(summarised),
        in_brief=summary.answers_table(analysis, summarised),
        main=main_tables([analysis]) if results.has_conditions else [],
        across=across_sentences(analysis),
        warnings=study_cautions(groups, analysis.margin),
        methods=methods_text(analysis),
        meanings=list(MEANINGS)[:5],
        progress=_progress(results),
        verdicts=[sentence(found, own) for found, own in analysis.on_all_scores],
        verdict_notes=verdict_notes(analysis),
        answers_note=answers.NOTE,
        chapters=content,
        command=shlex.join(["cltune", "run", "study.toml", *override_flags(results.overrides)]),
        provenance=_provenance(results),
        plots={figure.name: figure.for_screen() for figure in figures},
        plotly=get_plotlyjs(),
    )
    return page, figures


def _scale(rows: Sequence[Row], margin: float) -> Callable[[float], str]:
    """A function from a difference to its place in the picture, as a percentage of the width."""
    ends = [value for row in rows for value in astuple(row.difference) if math.isfinite(value)]
    low, high = min([*ends, -1.5 * margin]), max([*ends, 1.5 * margin])
    return lambda value: f"{3 + 94 * (value - low) / (high - low or 1):.2f}%"


def _progress(results: StudyResults) -> str:
    runs = results.runs.drop_duplicates("run")  # several stages may use one
    counts = runs["status"].value_counts()
    parts = [f"{counts[s]:,} {s}" for s in ("complete", "diverged", "failed", "pending") if s in counts]
    arms = len({arm.contender for arm in results.arms})
    conditions = f" in {counted(len(results.arms) // arms, 'condition')}" if results.has_conditions else ""
    return (
        f"{counted(arms, 'arm')}{conditions}, {counted(len(runs), 'run')}: "
        f"{', '.join(parts) or 'none yet'}.{'' if results.finished else _PROVISIONAL}"
    )


def _provenance(results: StudyResults) -> list[Table]:
    def text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

    settings = [
        {key: text(value) for key, value in arm.settings.items()}
        | {key: f"searched: {text(values)}" for key, values in arm.space.items()}
        | {"sampler": arm.sampler, "protocol": arm.protocol, "objectives": ", ".join(arm.objectives)}
        | {"Optuna study": arm.optuna_study}
        for arm in results.arms
    ]
    by_key = {key: [own.get(key, ABSENT) for own in settings] for key in sorted(set().union(*settings))}
    fields = list(dict.fromkeys(key for environment in results.environments for key in environment))
    shared = [{"key": key, "value": values[0]} for key, values in by_key.items() if len(set(values)) == 1]
    differing = [[key, *values] for key, values in by_key.items() if len(set(values)) > 1]
    data = [
        {"benchmark": name, "fingerprint": value} for name, value in results.fingerprints.items() if value
    ]
    found = [
        Table.of("Settings of every arm", shared, ()),
        Table("Settings that differ", ["key", *(arm.name for arm in results.arms)], differing),
        Table.of("Data", data, ()),
        Table.of("Libraries", [results.libraries] if results.libraries else [], ()),
        Table(
            "Environments",
            fields,
            [[text(e.get(key, ABSENT)) for key in fields] for e in results.environments],
        ),
    ]
    return [replace(table, words=tuple(table.header)) for table in found if table.rows]


def write_figures(analysis: StudyAnalysis, out: Path, names: Sequence[str], formats: Sequence[str]) -> Path:
    """Writes only these figures, and no page. Returns their folder."""
    figures = figures_of(analysis)
    for name in names:
        if name not in figures:
            raise OptionError(
                "--figure", f"there is no {name!r}. {suggest(name, figures)} --list shows them all."
            )
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_images([figures[name] for name in dict.fromkeys(names)], out / "figures", formats)
    except OSError as error:
        raise CltuneError(f"Cannot write the figures to {out}: {error.strerror or error}.") from error
    return out / "figures"
