"""The report and the dashboard's notes, without a browser."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import optuna
import plotly.graph_objects as go
import pytest
from optuna_dashboard import get_note, save_note
from synthetic import GRID, LAMBDA, Planted, everything, four_cells, hostile, peak, study

from cltune.errors import CltuneError
from cltune.report import dashboard
from cltune.report.analysis import StudyAnalysis
from cltune.report.chapters import chapters
from cltune.report.export import export_text
from cltune.report.figures.images import figure_formats
from cltune.report.page import write_report
from cltune.report.questions.variance import variance_shares
from cltune.report.terminal import comparison_text
from cltune.study.optuna_trials import name_objectives

SMALL = {"seeds": range(2), "orders": ["0", "1"]}


def every(status):
    return lambda setting, seed, order: status


def two(**options):
    learned = {"weighting.name": "uncertainty"}
    return study(Planted("a", **(SMALL | options)), Planted("b", settings=learned, **(SMALL | options)))


def emptied(results):
    return replace(results, runs=results.runs.iloc[:0])


AWKWARD = {
    "nothing asked yet": lambda: emptied(two()),
    "all pending": lambda: two(status=every("pending")),
    "all failed": lambda: two(status=every("failed")),
    "all diverged": lambda: two(status=every("diverged"), objectives=("faa", "seconds")),
    "no whole trial": lambda: two(status=lambda s, seed, order: "pending" if seed else "complete"),
    "still tuning": lambda: two(
        protocol="per-task", status=lambda s, *_: "pending" if s[LAMBDA] == 1 else "complete"
    ),
    "all pruned": lambda: two(pruned=lambda setting: True),
    "one run": lambda: two(seeds=[0], orders=["natural"], space={}),
    "one task": lambda: two(tasks=1),
    "one task has no BWT": lambda: two(tasks=1, objectives=("bwt", "faa")),
    "one value": lambda: two(space={LAMBDA: [0]}),
    "words and lists": lambda: two(
        space={"model.hidden": [[8], [8, 8]], "data.augment": [True, False], "train.ema": [None, 0.9]}
    ),
    "sampled words": lambda: two(
        space={"train.optimizer": ["sgd", "adam"], LAMBDA: {"low": 0, "high": 5}}, sampler="qmc", trials=16
    ),
    "nothing in common": lambda: study(
        Planted("a", space={LAMBDA: [0, 1]}, **SMALL),
        Planted("b", space={"train.lr": [0.1, 1]}, seeds=[7, 8]),
        Planted("c", space={}, seeds=[9], orders=["[1, 0]"]),
    ),
    "hostile names": hostile,
}


def figures_of(results):
    return {figure.name: figure for chapter in chapters(StudyAnalysis(results)) for figure in chapter.figures}


def attributes(arm_study):
    return arm_study._storage.get_study_system_attrs(arm_study._study_id)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_everything_works_on_an_awkward_study(case, tmp_path):
    results = AWKWARD[case]()
    page = write_report(StudyAnalysis(results), tmp_path).read_text().partition("</main>")[0]
    arm_study = optuna.create_study()
    dashboard.annotate(arm_study, StudyAnalysis(results), results.arms[-1].name)
    texts = [
        page,
        comparison_text(StudyAnalysis(results)),
        get_note(arm_study),
        export_text(StudyAnalysis(results), "markdown"),
    ]
    for text in texts:
        assert "task identity" in text or "No whole-sequence run yet" in text
        assert not re.search(r"\b(nan|inf|None)\b", text)
    assert len(json.loads(export_text(StudyAnalysis(results), "json", "summary"))) == len(results.arms)
    rows = [
        line
        for line in export_text(StudyAnalysis(results), "markdown", "runs").splitlines()
        if "| search |" in line
    ]
    assert len(rows) == sum(
        run["stage"] == "search" for run in json.loads(export_text(StudyAnalysis(results), "json"))
    )


def test_every_kind_of_figure_is_valid_plotly_and_arms_keep_their_colours():
    figures = figures_of(everything())
    kinds = (
        "sensitivity pair seeds-orders variance importance dependence cost expected-best time pareto "
        "weights term-weights accuracy-by-task aaa-by-task wca-by-task learned-and-final during-training "
        "stability-gap convergence matrix h-scores embedding-distances embedding-difference"
    )
    assert [kind for kind in kinds.split() if not any(name.startswith(kind) for name in figures)] == []
    colours = set()
    for figure in figures.values():
        for trace in go.Figure(figure.for_paper()).select_traces({"type": "scatter"}):
            if trace.legendgroup and trace.legendgroup.isdigit():
                colours.add((trace.name.removesuffix(", when learned"), trace.line.color))
    assert len(colours) == len({name for name, _ in colours}) == len({colour for _, colour in colours}) == 10


def test_the_sensitivity_curve_shows_whole_trials_and_marks_the_rest():
    def status(setting, seed, order):
        return {16: "diverged", 4: "pending" if seed else "complete"}.get(setting[LAMBDA], "complete")

    arm = Planted("a", space={LAMBDA: [0, *GRID]}, status=status, pruned=lambda s: s[LAMBDA] == 0.25)
    results = study(arm)
    spec = figures_of(results)["sensitivity-lambda-replay"].for_screen()
    ticks = dict(zip(*(spec["layout"]["xaxis"][part] for part in ("tickvals", "ticktext")), strict=True))
    _, line, partial, crosses = (
        dict(zip(map(ticks.get, t["x"]), t["y"], strict=True)) for t in spec["data"][:4]
    )
    means = results.runs.groupby(LAMBDA)["faa"].mean()
    assert line == pytest.approx({"0": means[0], "1/16": means[0.0625], "1": means[1], "16": 10})
    assert (list(partial), list(crosses)) == (["4"], ["16"])


def test_the_schedule_is_drawn_beside_learned_weights():
    results = study(four_cells(**SMALL)[3], Planted("per-task", protocol="per-task", seeds=[0], orders=["0"]))
    traces = {
        t["name"]: t for t in figures_of(results)["weights-replay"].for_screen()["data"] if t["showlegend"]
    }
    assert (traces["per-task"]["x"], traces["per-task"]["y"]) == (
        [2, 3, 3, 4, 4, 5],
        [1, 1, 4, 4, 0.25, 0.25],
    )
    assert traces["lunch"]["y"][:2] == pytest.approx([1, 1.1 / 1.3])


@pytest.mark.slow
def test_file_names_are_safe_and_distinct():
    names = [figure.name for chapter in chapters(StudyAnalysis(hostile())) for figure in chapter.figures]
    assert len(names) == len(set(names))
    assert all(re.fullmatch(r"[a-z0-9_-]{1,160}", name) for name in names)


@pytest.mark.slow
def test_the_report_leads_with_findings_and_ends_with_how_to_reproduce(tmp_path):
    results = replace(study(*four_cells()), overrides=("data.root=my data",))
    page = write_report(StudyAnalysis(results), tmp_path / "new" / "folder").read_text()
    marks = [
        "ema has the best final average accuracy",
        'class="ranking"',
        'data-name="sensitivity',
        "from the runs at hand",
        "The same seeds and orders choose",
        "Reproduce</h2>",
        "--set &#39;data.root=my data&#39;",
        "0123abcd",
    ]
    places = [page.index(mark) for mark in marks]
    assert places == sorted(places)


def test_the_number_of_records_read_does_not_grow_with_the_search():
    def fetched(values):
        results, keys = two(space={LAMBDA: values}), []
        chapters(
            StudyAnalysis(
                replace(results, records=lambda wanted: keys.extend(wanted) or results.records(wanted))
            )
        )
        return len(keys)

    assert fetched(list(range(1, 11))) == fetched(list(range(1, 41)))


def test_without_a_browser_the_html_is_still_written(tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "no-browser"))
    with pytest.raises(CltuneError, match="apt install chromium"):
        write_report(StudyAnalysis(two()), tmp_path, ["png"])
    assert "Which wins?" in (tmp_path / "index.html").read_text()


def test_bad_formats_and_folders_are_refused(tmp_path):
    with pytest.raises(CltuneError, match="'eps'"):
        figure_formats("PNG, html,eps")
    (tmp_path / "file").touch()
    with pytest.raises(CltuneError, match="Cannot write the report"):
        write_report(StudyAnalysis(two()), tmp_path / "file")


def test_annotating_again_writes_only_changes_and_keeps_the_users_note(monkeypatch):
    arm_study = optuna.create_study()
    save_note(arm_study, "my own words")
    dashboard.annotate(arm_study, StudyAnalysis(two()), "a")
    before = dict(attributes(arm_study))
    assert sum(key.startswith("dashboard:plot_data:") for key in before) <= 6
    with monkeypatch.context() as patch:
        for name in ("save_note", "save_plotly_graph_object"):
            patch.setattr(dashboard, name, lambda *args, **options: pytest.fail("wrote again"))
        dashboard.annotate(arm_study, StudyAnalysis(two()), "a")
    dashboard.annotate(arm_study, StudyAnalysis(two(score=peak(at=4))), "a")
    assert attributes(arm_study).keys() == before.keys()
    note = get_note(arm_study)
    assert ("λ replay = 4" in note, "λ replay = 1)" in note, note.count("my own words")) == (True, False, 1)


def test_no_test_score_reaches_the_dashboard_but_the_reports_shares():
    written = []
    for score in (peak(80), peak(30, at=4)):
        arm_study, analysis = optuna.create_study(), StudyAnalysis(two(score=score, validation=peak(60)))
        dashboard.annotate(arm_study, analysis, "a")
        _, _, choice, shares, *rest = get_note(arm_study).split("\n")
        share = variance_shares(analysis.groups[0].arms[0]).shares["lambda.replay"]
        assert shares.startswith("- The report's shares") and f"λ replay {share:.0%}" in shares
        graphs = {key: value for key, value in attributes(arm_study).items() if "note_str" not in key}
        written.append([choice, rest, graphs])
    assert written[0] == written[1]
    assert choice.startswith("- a (λ replay = 1) has a validation FAA")
    assert "test FAA" not in str(written[0])


def test_the_analysis_imports_nothing_heavy():
    code = (
        "import sys, cltune.report.page, cltune.report.export\n"
        "assert not {'sklearn', 'scipy.stats', 'kaleido'} & set(sys.modules)\n"
        "import cltune.report.dashboard\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_curve_hides_another():
    arms = [
        Planted(name, peak(height), noise=0, order_sd=0, seed_sd=0)
        for name, height in (("below", 80), ("between", 80), ("above", 80), ("apart", 40))
    ]
    figure = figures_of(study(*arms))["sensitivity-lambda-replay"]
    for spec in (figure.for_screen(), figure.for_paper()):
        curves = {trace["name"]: trace for trace in spec["data"] if trace["showlegend"]}
        widths = {name: trace["line"]["width"] for name, trace in curves.items()}
        assert widths["below"] > widths["between"] + 2 > widths["above"] + 4 == widths["apart"] + 4
        sizes = np.array([curves[name]["marker"]["size"] for name in ("below", "between", "above")])
        assert (np.diff(sizes, axis=0) <= -4).all()
    assert "would hide" in figure.caption


def test_the_first_screen_says_what_each_arm_is_and_names_the_leader_first(tmp_path):
    arms = (
        Planted("plain", peak(70)),
        Planted("slow", peak(60), settings={"train.lr": 0.001}),
        Planted("lunch", peak(80), settings={"weighting.name": "uncertainty", "train.ema": 0.9}),
    )
    page = write_report(StudyAnalysis(study(*arms)), tmp_path).read_text(encoding="utf-8")
    first = page.partition("<main>")[2].partition("</section>")[0]
    assert "lunch has the best final average accuracy" in first
    assert "experience replay, learned λ, averaged weights" in first and "train.lr = 0.001" in first
    assert (
        first.index(">lunch<") < first.index(">better +10.1") < first.index(">plain<") < first.index(">slow<")
    )


def test_every_figure_says_which_runs_it_is_from():
    figures = figures_of(two())
    assert len(figures) > 10
    assert [
        name
        for name, figure in figures.items()
        if not re.search(r"tuning|1 complete run|over \d runs", figure.caption)
    ] == []


def test_a_trials_value_is_labelled_as_what_it_is():
    arm_study = optuna.create_study(directions=["maximize", "minimize"])
    name_objectives(arm_study, ["faa", "forgetting"])
    assert arm_study.metric_names == [
        "validation FAA, −1 if diverged",
        "validation forgetting, 1e+09 if diverged",
    ]
