"""Writes a study's report: one HTML file that needs no network, and its figures as files if asked."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2
from markupsafe import escape
from plotly.offline import get_plotlyjs

from cltune.errors import CltuneError, OptionError, suggest
from cltune.report.abbreviations import Explainer
from cltune.report.analysis import StudyAnalysis
from cltune.report.cautions import study_cautions
from cltune.report.chapters import PARTS, Chapter, chapters, figures_of
from cltune.report.figures.canvas import Figure
from cltune.report.figures.images import write_images
from cltune.report.methods_paragraph import methods_text
from cltune.report.questions.coverage import verdict_notes
from cltune.report.summary import MARK, summary_of
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, counted
from cltune.results.study import StudyResults, override_flags
from cltune.spec import digest
from cltune.support.files import write_atomically

_PROVISIONAL = " The study is unfinished, so all results here are provisional."
_MOST_ROWS, _PICTURE_HEIGHT = 8, 170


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
    results, content, summary = analysis.results, chapters(analysis), summary_of(analysis)
    picture = _picture(content)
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
        progress=_progress(results),
        summary=summary,
        leading=_leading,
        mark=MARK,
        picture=picture,
        parts=[part for part in PARTS if any(s.question == part for own in content for s in own.sections)],
        chapters=content,
        verdict_notes=verdict_notes(analysis),
        cautions=study_cautions(analysis.groups, analysis.margin),
        methods=methods_text(analysis),
        export=shlex.join(["cltune", "report", results.name]) if results.storage else "",
        command=shlex.join(["cltune", "run", "study.toml", *override_flags(results.overrides)]),
        provenance=_provenance(results),
        plots={one.name: _beside_text(one, picture).for_screen() for one in figures},
        plotly=get_plotlyjs(),
    )
    return page, figures


def _picture(content: Sequence[Chapter]) -> Figure | None:
    """The first screen's: the score against λ, or else the figure that leads the first question."""
    return (
        next((one for s in content[0].sections if not s.title for one in s.figures), None)
        if content
        else None
    )


def _beside_text(figure: Figure, picture: Figure | None) -> Figure:
    return replace(figure, height=min(figure.height, _PICTURE_HEIGHT)) if figure is picture else figure


def _leading(table: Table) -> Table:
    """As many rows as fit on the first screen, unless they are not in order of rank."""
    if table.tiers or not (left := len(table.rows[_MOST_ROWS:])):
        return table
    return replace(
        table, rows=table.rows[:_MOST_ROWS], note=f"The scores below have {counted(left, 'more arm')}."
    )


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
