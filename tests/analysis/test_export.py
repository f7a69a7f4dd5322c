import csv
import io
import json
import shutil
import subprocess

import pandas as pd
import pytest
from synthetic import HOSTILE, LAMBDA, Planted, everything, hostile, study

from cltune.errors import CltuneError
from cltune.report.analysis import StudyAnalysis
from cltune.report.export import FOR_A_PAPER, export_text, finished_runs, paper_text


@pytest.fixture(scope="module")
def results():
    def status(setting, seed, order):
        return {16: "diverged", 0.0625: "pending", 0.25: "failed"}.get(setting[LAMBDA], "complete")

    return study(Planted("a", status=status), Planted("b", protocol="first-k"))


def test_csv_holds_every_finished_run_unrounded(results):
    frame = pd.read_csv(io.StringIO(export_text(StudyAnalysis(results), "csv")))
    assert frame.groupby("arm").size().to_dict() == {"a": 4 * 15, "b": 15}
    assert set(frame["status"]) == {"complete", "diverged", "failed"}
    scores = ["val_faa", "faa", "aaa", "wca", "bwt", LAMBDA]
    pd.testing.assert_frame_equal(
        frame[scores], finished_runs(StudyAnalysis(results))[scores], rtol=1e-14, atol=0
    )
    assert frame["bwt"].min() < 0


def test_tuning_runs_come_on_request(results):
    assert (finished_runs(StudyAnalysis(results), tuning=True)["stage"] == "tuning").sum() == 5 * 15


@pytest.mark.parametrize("table", ["runs", "tasks", "summary"])
def test_json_is_strict(results, table):
    rows = json.loads(export_text(StudyAnalysis(results), "json", table), parse_constant=pytest.fail)
    assert None in [value for row in rows for value in row.values()]


def test_the_summary_agrees_with_the_runs(results):
    chosen = results.runs.query(f"arm == 'a' and `{LAMBDA}` == 1")["faa"]
    row = json.loads(export_text(StudyAnalysis(results), "json", "summary"))[0]
    assert (row["faa_mean"], row["faa_sd"]) == pytest.approx((chosen.mean(), chosen.std()))
    assert (row["all_diverged"], row["all_failed"], row["all_pending"]) == (15, 15, 15)
    assert f"| {chosen.mean():.2f} ± {chosen.std():.2f} |" in export_text(StudyAnalysis(results), "markdown")
    assert f"& {chosen.mean():.2f} $\\pm$ {chosen.std():.2f} &" in export_text(
        StudyAnalysis(results), "latex"
    )


@pytest.mark.parametrize("table", ["runs", "tasks", "summary"])
def test_no_csv_cell_is_a_formula(table):
    rows = list(csv.DictReader(io.StringIO(export_text(StudyAnalysis(hostile()), "csv", table), newline="")))
    assert {row["arm"].removeprefix("'") for row in rows} == set(HOSTILE)
    for cell in (cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))):
        assert float(cell) < 0


def test_markdown_keeps_its_columns_and_has_no_markup():
    text = export_text(StudyAnalysis(hostile()), "markdown")
    unescaped = text.replace("\\\\", "").replace("\\|", "").replace("\\<", "").replace("\\[", "")
    assert len({line.count("|") for line in unescaped.splitlines() if line.startswith("|")}) == 1
    assert not {"<", "["} & set(unescaped)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian's texlive-latex-base)")
def test_latex_compiles_with_no_package(tmp_path):
    parts = [export_text(StudyAnalysis(hostile()), "latex", table) for table in ("summary", "runs")]
    parts += [export_text(StudyAnalysis(everything()), "latex", table) for table in ("summary", "runs")]
    named = study(*(Planted(arm, condition={"data set": level}) for arm in HOSTILE for level in HOSTILE[2:4]))
    parts += [paper_text([StudyAnalysis(named)], "latex", table) for table in FOR_A_PAPER]
    body = "\\clearpage\n".join(parts)
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\\end{{document}}", "ascii"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    assert "Missing character" not in (tmp_path / "paper.log").read_text()


def test_the_tasks_table_agrees_with_the_runs(results):
    tasks = pd.read_csv(
        io.StringIO(export_text(StudyAnalysis(results), "csv", "tasks")), dtype={"order": str}
    )
    runs = finished_runs(StudyAnalysis(results)).query("status == 'complete'").set_index("run")
    by_run = tasks[tasks["status"] == "complete"].groupby("run")
    assert by_run["final"].mean().to_dict() == pytest.approx(runs["faa"].to_dict())
    assert by_run["seen"].mean().to_dict() == pytest.approx(runs["aaa"].to_dict())
    assert set(tasks["status"]) == {"complete", "diverged"}
    with pytest.raises(CltuneError, match="--format csv"):
        export_text(StudyAnalysis(results), "latex", "tasks")
