"""What each command does. Imports are local: `--help` needs none, and few commands need torch."""

import gc
import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.errors import CltuneError, OptionError

if TYPE_CHECKING:
    from cltune.config.definition import Study
    from cltune.store.rows import Origin

RUNS_FAILED = 1


def _study(arguments: Namespace) -> "Study":
    from cltune.config.definition import load_study

    def earlier(name: str) -> "list[Origin]":
        from cltune.store.location import Location
        from cltune.store.stored_code import earlier_origins

        return earlier_origins(Location.of(arguments.storage), name)

    def spare_libraries() -> None:
        """Collecting torch's objects at exit is slow. A plug-in's must be collected, to flush its files."""
        if arguments.own_process:
            gc.freeze()

    return load_study(arguments.file, arguments.set, earlier, spare_libraries)


def run(arguments: Namespace) -> int:
    """Train what a study still lacks, then compare its arms."""
    study = _study(arguments)

    from cltune.report.escaping import for_terminal
    from cltune.spec import is_built_in
    from cltune.store.location import Location
    from cltune.study.coordinator import Resources, coordinate
    from cltune.support.notices import notice

    location = Location.of(arguments.storage, arguments.files)
    if arguments.workers and arguments.scheduler not in (None, "slurm"):
        raise CltuneError("--workers: not allowed with a Dask cluster's address, which has its own workers.")
    flags = arguments.device, arguments.workers, arguments.stack, arguments.scheduler
    resources = Resources(*flags, arguments.checkpoint_seconds, progress=True, arms=arguments.arm)
    for hint in study.hints:
        notice(hint)
    summary = coordinate(study, location, resources)
    print(f"{study.name}: {summary.trained} runs trained, {summary.reused} already stored.")
    if summary.waiting:
        print(f"Still to train, without --arm: {', '.join(summary.waiting)}.")
    for warning in summary.analysis.results.warnings:
        print(for_terminal(warning), file=sys.stderr)
    if not arguments.no_report:
        from cltune.report.terminal import comparison_text

        print(f"\n{comparison_text(summary.analysis)}", end="")
        page = location.folder("reports", study.name) / "index.html"
        if not (summary.stamp and summary.stamp.covers(page)):
            from cltune.report.page import write_report

            write_report(summary.analysis, page.parent)
            if summary.stamp:
                summary.stamp.cover(page)
        print(f"Report:    {page.relative_to(Path.cwd()) if page.is_relative_to(Path.cwd()) else page}")
        # In a virtual environment that is not active, the bare command would not be found.
        script = Path(sys.executable).with_name("optuna-dashboard")
        on_path = str(script.parent) in os.environ.get("PATH", "").split(os.pathsep) or not script.exists()
        print(f"Dashboard: {shlex.join([script.name if on_path else str(script), str(location)])}")
    if summary.failed:
        record = summary.analysis.results.records(summary.failed[:1])[summary.failed[0]]
        *before, cause = (record.error or "").strip().split("\n")
        if not is_built_in(record.settings):  # an outside trainer's output says more than its last line
            print(*map(for_terminal, before), sep="\n", file=sys.stderr)
        print(
            f"error: {len(summary.failed)} runs failed, the first with {cause}\n"
            f"`cltune status {shlex.quote(study.name)}` shows the tracebacks. "
            "The same command tries them again.",
            file=sys.stderr,
        )
    return RUNS_FAILED if summary.failed else 0


def plan(arguments: Namespace) -> None:
    """Check a study file, and count the runs that it needs and that are stored."""
    from cltune.support.downloads import without_downloads

    with without_downloads():
        study = _study(arguments)

        from cltune.cli.plan import plan_text
        from cltune.store.location import Location
        from cltune.study.coordinator import Resources

        timed_on = Resources(arguments.device, arguments.workers) if arguments.time else None
        print(plan_text(study, Location.of(arguments.storage), timed_on))


def status(arguments: Namespace) -> None:
    """Show each stored study's progress, and the space in use."""
    from cltune.cli.status import status_text
    from cltune.store.location import Location

    print(status_text(Location.of(arguments.storage, arguments.files), arguments.name))


def report(arguments: Namespace) -> None:
    """Write a study's HTML report, and its figures as files."""
    from cltune.report.analysis import StudyAnalysis
    from cltune.report.chapters import figures_of
    from cltune.report.escaping import for_terminal
    from cltune.report.figures.images import figure_formats
    from cltune.report.page import holds_another, write_figures, write_report
    from cltune.results.labels import labelled
    from cltune.store.location import Location
    from cltune.study.api import load_results
    from cltune.support.notices import notice

    formats = figure_formats(arguments.format)
    results = load_results(arguments.name, arguments.storage, arguments.revision)
    (results,) = labelled([results], dict(arguments.label), "--label")
    if arguments.list:
        for name, figure in figures_of(StudyAnalysis(results)).items():
            print(f"{name}: {for_terminal(figure.caption)}")
        return
    out = (arguments.out or Path("report")).expanduser()
    if holds_another(out, results):
        if arguments.out and not arguments.figure:
            notice(f"{out} held another study's report, which this one replaces.")
        elif not arguments.out:
            out = out / Location.of(arguments.storage).folder("reports", results.name).name
            notice(f"report holds another study's report, so this one goes to {out}.")
    if arguments.figure:
        print(write_figures(StudyAnalysis(results), out, arguments.figure, formats or ["pdf"]))
    else:
        print(write_report(StudyAnalysis(results), out, formats))


def export(arguments: Namespace) -> None:
    """Print a study's runs, summary or verdicts, or a paper's main table, hyperparameters or methods."""
    from cltune.report.export import FOR_A_PAPER, Format, export_text, paper_text
    from cltune.results.labels import labelled
    from cltune.study.api import analysed, load_results

    names, table = list(dict.fromkeys(arguments.name)), arguments.table
    if names[1:] and table not in FOR_A_PAPER:
        raise OptionError("--table", f"several studies need one of: {', '.join(FOR_A_PAPER)}.")
    if names[1:] and arguments.revision:
        raise OptionError("--revision", "is for one study at a time.")
    stored = [load_results(name, arguments.storage, arguments.revision) for name in names]
    studies = list(map(analysed, labelled(stored, dict(arguments.label), "--label")))
    if arguments.booktabs and arguments.format != "latex":
        raise OptionError("--booktabs", "needs --format latex.")
    form: Format = "booktabs" if arguments.booktabs else arguments.format
    if table in FOR_A_PAPER:
        text = paper_text(studies, form, table)
    else:
        text = export_text(studies[0], form, table, arguments.tuning)
    print(text.rstrip("\n"))


def dashboard(arguments: Namespace) -> None:
    """Serve optuna-dashboard on the storage."""
    from cltune.cli.dashboard import serve
    from cltune.store.location import Location

    serve(Location.of(arguments.storage), arguments.host, arguments.port)


def init(arguments: Namespace) -> None:
    """Write a commented starter study."""
    from cltune.config.file import TEMPLATES

    path: Path = arguments.file.expanduser()
    path = path / "study.toml" if path.is_dir() else path
    if path.exists():
        raise CltuneError(f"{path} exists already. Give another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((TEMPLATES / "starter.toml").read_bytes())
    print(f"Wrote {path}. Next: cltune run {shlex.quote(str(path))}")


def catalogue(arguments: Namespace) -> None:
    """List the methods with their terms and options, the weightings, data and models."""
    from cltune.cli.catalogue import catalogue_text

    print(catalogue_text())
