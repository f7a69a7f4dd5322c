"""`cltune import`, `cltune.analyse` and `cltune.load_study`."""

import csv
import io
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import plotly.graph_objects as go
import pytest
from synthetic import stretched_t

import cltune
from cltune.importing.columns import Layout
from cltune.importing.reader import read_table
from cltune.importing.runs import read_runs

LEVELS = {"ours": 75.0, "er": 70.0, "twin": 70.05}


def table(seeds=4, orders=3, noise=0.1, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for (arm, level), alpha, s, order in product(LEVELS.items(), (0.25, 1, 4), range(seeds), range(orders)):
        score = level - 2 * abs(np.log2(alpha)) + 3 * s - 2 * order
        rows.append([arm, alpha, 2000, s, order, *(score + noise * rng.normal(size=2)).round(2)])
    return pd.DataFrame(rows, columns=["arm", "alpha", "buffer", "seed", "order", "faa", "val_faa"])


def analyse(runs):
    return cltune.analyse(runs, hyperparameters=["alpha"])


def verdicts(study):
    return study.verdicts.set_index(["first", "second"])["verdict"].to_dict()


def read(tmp_path, content, **layout):
    (path := tmp_path / "runs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    layout = Layout(hyperparameters=["alpha"], **layout)
    rows = read_runs(read_table(path, layout.is_header), layout).rows
    return rows.rename(columns=str.lower).reset_index(drop=True)


def test_a_table_gives_the_planted_answers_and_every_figure():
    study = analyse(table())
    assert verdicts(study) == {
        ("ours", "er"): "better",
        ("ours", "twin"): "better",
        ("er", "twin"): "equivalent",
    }
    assert set(study.summary["chosen"]) == {"alpha = 1"}
    said = study.answers.set_index(["arm", "question"])["answer"]["ours"]
    assert "alpha 4 times off loses 4.0" in said["Does it matter?"]
    assert "Order 2 did worst" in said["Does it survive?"]
    assert {"sensitivity-alpha", "variance", "seeds-orders-er"} <= study.figures.keys()
    assert all(isinstance(figure, go.Figure) for figure in study.figures.values())
    assert "ours wins on final average accuracy" in repr(study) and "<table" in study._repr_html_()


def test_the_interval_is_that_of_one_look_shared_among_the_pairs():
    runs = table(seeds=8, orders=1, noise=1).query("alpha == 1")
    by_arm = runs.groupby("arm")["faa"].apply(np.array)
    expected = stretched_t(by_arm["ours"] - by_arm["er"], 0.05 / 3)
    assert cltune.analyse(runs).verdicts.loc[0, ["low", "high"]].tolist() == pytest.approx(list(expected))


def test_a_gap_does_not_decide_the_choice():
    """The best setting lacks the easiest seed, which a plain mean would hold against it."""
    runs = table(orders=1).assign(val_faa=lambda t: t["val_faa"] + 30 * (t["seed"] == 3) - 20)
    study = analyse(runs.query("not (alpha == 1 and seed == 3)"))
    assert set(study.summary["chosen"]) == {"alpha = 1"}
    assert any("1 of 3 settings lack some seeds or orders" in text for text in study.cautions)


def test_unequal_unpaired_and_unscored_runs_are_handled_and_stated():
    runs = table()
    runs.loc[runs["arm"] == "twin", "seed"] += 100
    runs.loc[runs.query("arm == 'ours' and alpha == 1").index[:2], "faa"] = None
    study = analyse(runs)
    sentences = " ".join(study.verdicts["sentence"])
    assert "10 paired runs" in sentences and "12 unpaired runs" in sentences
    assert verdicts(study)["er", "twin"] == "undecided"
    assert "as failed or without a score: 2 runs" in " ".join(repr(study).split())


@pytest.mark.slow
def test_without_validation_scores_everything_says_test_data(tmp_path):
    study = analyse(table().drop(columns="val_faa"))
    page = study.report(tmp_path).read_text(encoding="utf-8")
    assert "chosen on validation data" not in page and "of it on validation data" not in page
    assert study.verdicts["sentence"].str.contains("chosen on test data").all()
    assert study.runs["val_faa"].isna().all()


def test_a_random_search_with_a_seed_of_its_own_for_each_run():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"seed": range(60), "lr": 10 ** rng.uniform(-3, 0, 60), "wd": rng.random(60)})
    runs["faa"] = runs["val_faa"] = 80 - 10 * abs(np.log10(runs["lr"]) + 2)
    study = cltune.analyse(runs, hyperparameters=["lr", "wd"])
    assert study.summary["faa_mean"][0] == runs["faa"].max() and "importance" in study.figures


CLEAN = table(seeds=2, orders=1)
SAVED = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "quotes after spaces": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "full-width numbers": CLEAN.to_csv(index=False).translate({c: c + 0xFEE0 for c in b".0123456789"}),
    "BOM and CRLF": CLEAN.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "letter case and spaces": CLEAN.rename(columns=lambda c: f" {c.upper().replace('_', ' ')} ").to_csv(
        index=False
    ),
    "a title, empty rows and a remark": "Results,,\n\n"
    + CLEAN.to_csv(index=False).replace("\ner", "\n,,,\ner")
    + "\nMade in May\n",
    "percent signs": CLEAN.assign(faa=CLEAN["faa"].map("{}%".format)).to_csv(index=False),
    "thousands": CLEAN.assign(buffer="2,000").to_csv(index=False),
    "thousands with points": CLEAN.assign(buffer="2.000").to_csv(index=False, sep=";", decimal=","),
    "an index, and seeds as floats": CLEAN.astype({"seed": float, "order": float}).to_csv(),
    "two files joined": CLEAN[:5].to_csv(index=False) + CLEAN[5:].to_csv(index=False),
    "parquet": CLEAN.to_parquet(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(how, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, SAVED[how]), read(tmp_path, CLEAN.to_csv(index=False)))


def test_exports_of_experiment_trackers(tmp_path):
    expected = read(tmp_path, CLEAN.to_csv(index=False))
    ids = [f"run-{n}" for n in range(len(CLEAN))]
    wandb = CLEAN.rename(columns={"arm": "model", "faa": "test/acc", "val_faa": "val/acc"})
    wandb = wandb.assign(
        Name=ids, State="finished", Created=ids, _step=CLEAN.index, **{"train/loss": CLEAN["faa"] / 9}
    )
    wandb[["test/acc", "val/acc"]] /= 100
    wandb = pd.concat([wandb, wandb[:1].assign(State="crashed")])
    own = ["Name", "Created", "_step", "train/loss"]
    columns = {"arm": "model", "faa": "test/acc", "val_faa": "val/acc"}
    pd.testing.assert_frame_equal(
        read(tmp_path, wandb.to_csv(index=False), columns=columns, unit="fraction", ignore=own), expected
    )
    mlflow = CLEAN.rename(columns=lambda c: f"{'metrics' if 'faa' in c else 'params'}.{c}")
    mlflow = mlflow.assign(run_id=ids, status="FINISHED", **{"metrics.mine": CLEAN.index})
    pd.testing.assert_frame_equal(
        read(tmp_path, mlflow.to_csv(index=False), ignore=["run_id", "mine"]), expected
    )


HEADER = "arm,seed,alpha,faa\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no runs"),
        ("arm,seed,acc\na,0,70", "has no column faa.*--column faa=NAME.*acc"),
        (HEADER + "a,0,1,70\n\na,0,1.0,71", "no arm, seed, order or hyperparameter tells rows 2 and 4 apart"),
        (HEADER + "a,0,,70\na,0,,71", "alpha is empty in every row"),
        (HEADER + "a,0,1,70 ± 2", "row 2, column 'faa' has '70 ± 2'. That is not a number"),
        (HEADER + "a,0,1,170", "row 2, column 'faa' has '170'. That is out of range"),
        (HEADER + "a,0,1,70\nb,0,1,0.7", "row 3, column 'faa' has '0.7'. That looks like a fraction"),
        (HEADER + "a,0,1,70,5", "row 2 has 5 cells"),
        (HEADER + "a,0,1,70\na,1,71", "row 3 has 3 cells, but the header has 4"),
        (HEADER + "a,mean,1,70", "row 2, column 'seed' has 'mean'. A seed must be a whole number"),
        (HEADER + "a,0,1,70\n,1,1,70", "row 3, column 'arm' has nothing"),
        (HEADER + "ER,0,1,70\ner,1,1,70", "row 3, column 'arm' .* letter case"),
        (HEADER + "er,0,1,70\ner.,1,1,70", "row 3, column 'arm' .* a full stop"),
        (HEADER + "er,0,1,70\n\uff45\uff52,1,1,70", "row 3, column 'arm' .* the form of its letters"),
        ('buffer,faa\n"1,000",70', "row 2, column 'buffer' .* decimal or thousands"),
        ("arm,faa,FAA\na,1,2", "could both be faa"),
        ("arm,faa,x,x\na,70,2,3", "two columns called 'x'"),
        ("arm,seed,faa,mine\na,0,70,0.3\na,1,71,0.4", "say what these columns are"),
        ((HEADER + "é,0,1,70").encode("cp1252"), "line 2 is not UTF-8"),
        (HEADER.encode("utf-16"), "line 1 is not UTF-8 text. Save the file as UTF-8"),
        (HEADER + 'a,0,1,70\n"a,1,1,70\na,2,1,70', "row 3 opens a quote that is never closed"),
        (b"PAR1 nothing", "damaged Parquet"),
        ("arm,faa,about_arm\na,70,[1]", "'about_arm' is damaged"),
        (HEADER + "".join(f"a{n},0,1,70\n" for n in range(201)), "the limit is 200 arms"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_wrong_or_ambiguous_is_named_and_nothing_is_stored(command, content, message):
    Path("runs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert pd.Series([command("import", "runs.csv", status=2)]).str.match(f"error: runs.csv: .*{message}")[0]
    assert not Path("storage").exists()


@pytest.mark.slow
def test_an_import_is_a_study_like_any_other(command, study_file):
    hostile = "=<b>x</b>"
    table().replace({"twin": hostile}).rename(columns={"alpha": "runs"}).to_csv("runs.csv", index=False)
    assert "It beats er." in command(
        "import", "runs.csv", "--name", "tiny", "--against", "er", "--hyperparameters", "runs"
    )
    assert "tiny (revision 1): imported" in command("status")
    assert hostile not in Path(command("report", "tiny").strip()).read_text(encoding="utf-8")
    assert pd.read_csv(io.StringIO(command("export", "tiny", "--table", "verdicts")))["verdict"].tolist() == [
        "better",
        "equivalent",
    ]
    assert "param.runs" in command("export", "tiny", "--format", "latex")
    shown = optuna.load_study(study_name="tiny/ours", storage="sqlite:///storage/cltune.db")
    assert shown.best_params == {"param.runs": 1}
    Path("back.csv").write_text(command("export", "tiny"), encoding="utf-8")
    command("import", "back.csv", "--name", "tiny")
    first, second = (cltune.load_study("tiny", revision=n) for n in (1, 2))
    pd.testing.assert_frame_equal(first.verdicts, second.verdicts)
    assert "is a study that was imported here" in command("run", study_file(), status=2)


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["format-1", "format-2"])
def test_stored_studies_import_back_to_the_same_findings(command, sample):
    Path("storage").mkdir()
    shutil.copy(Path(__file__).parents[1] / "store" / sample / "cltune.db", "storage")
    assert_comes_back(command, "format")
    assert "is a study that was run here" in command("import", "runs.csv", "--name", "format", status=2)


@pytest.mark.slow
def test_a_race_an_ablation_and_a_restricted_protocol_import_back(command, study_file):
    arms = """
    [search]
    sampler = "race"
    space."lambda.replay" = [0.01, 1, 300]
    [verdict]
    runs = 7
    [arms]
    fixed = {}
    ema = { train.ema = 0.5 }
    learned = { weighting.name = "uncertainty" }
    both = { weighting.name = "uncertainty", train.ema = 0.5 }
    each = { search = { sampler = "grid", protocol = "per-task" } }
    """
    command("run", study_file(arms, "seeds = [0, 1]\norders = [0, 1]"), "--workers", 1, "--no-report")
    assert_comes_back(command, "tiny")


def assert_comes_back(command, name):
    Path("runs.csv").write_text(command("export", name, "--tuning"), encoding="utf-8")
    command("import", "runs.csv", "--name", "back")
    original = cltune.load_study(name)
    for back in (cltune.load_study("back"), cltune.analyse(original.runs)):
        costs = [column for column in original.summary if column.startswith(("cost_", "all_"))]
        pd.testing.assert_frame_equal(back.summary.drop(columns=costs), original.summary.drop(columns=costs))
        if len(original.verdicts):
            pd.testing.assert_frame_equal(back.verdicts, original.verdicts)
        answers = original.answers["answer"].str.replace(r" \([^()]* \| [^()]*\)", "", regex=True)
        assert back.answers["answer"].str.rstrip(".").tolist() == answers.str.rstrip(".").tolist()
    pd.testing.assert_frame_equal(cltune.load_study("back").summary, original.summary)
