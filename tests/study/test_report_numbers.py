"""The report of a real study against its exported runs, and where it goes."""

import io
import re
from pathlib import Path

import pandas as pd
import pytest

from cltune.report.analysis import StudyAnalysis
from cltune.report.chapters import chapters
from cltune.study.api import load_results, run_study

STUDY = """
name = "real"
seeds = [0, 1]
orders = [0, 1, 2]
data = { name = "digits", tasks = 3 }
model = { name = "mlp", hidden = [16] }
train = { lr = 0.05, batch_size = 25 }
method = { name = "er", buffer = 50 }
search.space."lambda.replay" = [0.25, 1, 1e30]
arms.fixed = {}
arms.ema = { train.ema = 0.5 }
"""


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    (folder / "real.toml").write_text(STUDY)
    run_study(folder / "real.toml", storage=folder, workers=1, device="cpu")
    return folder


@pytest.fixture
def exported(storage, command):
    return pd.read_csv(io.StringIO(command("export", "real", "--storage", storage)))


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["fixed", "ema"])
def test_tables_figures_and_captions_agree_with_the_export(storage, exported, arm):
    (chapter,) = chapters(StudyAnalysis(load_results("real", storage)))
    tables = {
        table.title: pd.DataFrame(table.rows, columns=table.header)
        for section in chapter.sections
        for table in section.tables
    }
    figures = {figure.name: figure for figure in chapter.figures}
    runs = exported[exported["arm"] == arm]
    by_weight = runs.groupby("lambda.replay")
    weight = by_weight["val_faa"].mean().idxmax()
    chosen, complete = by_weight.get_group(weight), runs[runs["status"] == "complete"]

    def row(title):
        return tables[title].set_index("arm").loc[arm]

    def spread(values):
        return f"{values.mean():.2f} ± {values.std():.2f}"

    assert row("Arms")[
        ["chosen", "test FAA", "runs", "default setting", "all settings", "diverged"]
    ].tolist() == [
        *(f"λ replay = {weight:g}", spread(chosen["faa"]), "6"),
        *(f"{by_weight['faa'].mean()[1]:.2f}", f"{runs['faa'].mean():.2f}", "6/18"),
    ]
    for score in ("faa", "aaa", "wca", "bwt"):
        assert row("All scores")[score.upper()] == spread(chosen[score])
    assert row("Each setting")["test FAA"].tolist() == [spread(own) for _, own in by_weight["faa"]]
    assert row("Each setting")["validation FAA"].tolist() == [f"{x:.2f}" for x in by_weight["val_faa"].mean()]
    assert runs["steps"].sum() < (whole := complete["steps"].sum() * 3 / 2)
    assert row("Cost")[["updates", "had none diverged"]].tolist() == [
        f"{steps:,.0f}" for steps in (runs["steps"].sum(), whole)
    ]
    for axis in ("order", "seed"):
        shown = tables[f"Each {axis}"].set_index(axis)[arm].to_dict()
        assert shown == {str(key): f"{x:.2f}" for key, x in chosen.groupby(axis)["faa"].mean().items()}
    explained = by_weight["faa"].transform("mean").var() / runs["faa"].var()
    assert tables["Shares of variance"].set_index("source").at["λ replay", arm] == f"{100 * explained:.1f}"

    def drawn(name):
        return figures[name].table().query("series == @arm" if arm not in name else "index >= 0")

    assert drawn("sensitivity-lambda-replay").iloc[:3, 2].tolist() == pytest.approx(
        list(by_weight["faa"].mean())
    )
    assert sorted(drawn(f"seeds-orders-{arm}")["value"]) == pytest.approx(sorted(chosen["faa"]))
    assert drawn("accuracy-by-task").iloc[-1, 2] == pytest.approx(chosen["faa"].mean())
    assert drawn(f"matrix-{arm}")["value"].tail(3).mean() == pytest.approx(chosen["faa"].mean())
    assert drawn("cost").iloc[0, 1:3].tolist() == pytest.approx([runs["steps"].sum(), chosen["faa"].mean()])
    said = f"(λ replay = {weight:g}): the mean accuracy. From 6 tuning runs. Of those, 0 diverged."
    assert said in figures[f"matrix-{arm}"].caption
    assert all("Held fixed: digits" in figure.caption for figure in figures.values())


def test_labels_rename_arms_and_axes_without_training(storage, command):
    labels = ["--label", "lambda.replay=α", "--label", "EMA=Ours <b>"]
    command("report", "real", "--storage", storage, *labels)
    page = Path("report/index.html").read_text(encoding="utf-8")
    assert "α = " in page and "Ours &lt;b&gt;" in page and "λ replay" not in page
    refused = command("report", "real", "--storage", storage, "--label", "fixt=x", status=2)
    assert "--label" in refused and "fixed" in refused

    Path("real.toml").write_text(STUDY + 'labels = { ema = "Ours", "lambda.replay" = "α" }')
    said = command("run", "real.toml", "--storage", storage, "--workers", 1, "--no-report")
    assert "0 runs trained" in said
    assert re.search(
        r"Ours +\| α = ", command("export", "real", "--storage", storage, "--format", "markdown")
    )
    Path("real.toml").write_text(STUDY)
    command("run", "real.toml", "--storage", storage, "--workers", 1, "--no-report")
    assert load_results("real", storage).labels == {}


def test_the_default_folder_keeps_another_studys_report(storage, command, caplog):
    index = Path("report/index.html")
    index.parent.mkdir()
    index.write_text("<title>other · cltune</title>", encoding="utf-8")
    command("report", "real", "--storage", storage)
    assert "another study's report" in caplog.text and "other" in index.read_text(encoding="utf-8")
    assert len(list(index.parent.glob("real-*/index.html"))) == 1
    command("report", "real", "--storage", storage, "--out", "report")
    assert "replaces" in caplog.text
    assert command("report", "real", "--storage", storage).strip() == str(index)
