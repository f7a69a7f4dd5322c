"""verdict.scores, the score with the task given, and the draws that a mean over conditions needs."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import LAMBDA, Planted, peak, study

import cltune
from cltune.report.analysis import StudyAnalysis
from cltune.report.export import summary, verdicts
from cltune.report.questions.scores import overview_table, scores_table
from cltune.report.summary import summary_of
from cltune.report.terminal import comparison_text
from cltune.results.plans import VerdictPlan
from cltune.study.api import load_results

TRAINER = """
import random

def train(seed, order, lead=0, side=1, steady=0, dies=False):
    if dies and seed % 2:
        return {"status": "diverged", "chance": 10} | ({"chance_task_given": 50} if steady else {})
    noise = random.Random(f"{seed} {lead} {side}").uniform
    faa = 50 + lead * side + noise(-1, 1)
    return {"val_faa": faa, "faa": faa, "wca": 8 + steady + noise(-1, 1), "faa_task_given": 90}
"""


@pytest.fixture
def run(command):
    Path("train.py").write_text(TRAINER)

    def run(text):
        Path("s.toml").write_text(f'seeds = [0, 2]\ntrainer.name = "train.py:train"\n{text}')
        command("run", "s.toml", "--workers", 1, "--no-report")

    return run


def draws():
    return cltune.load_runs("s").query("stage == 'verdict'")


@pytest.mark.slow
def test_draws_go_on_for_a_further_score_and_every_table_has_it(run, command):
    arms = "[arms]\na.trainer = { lead = 48, steady = 8 }\nb.trainer.lead = -48"
    run(f'verdict.scores = ["wca", "bwt"]\n{arms}')
    printed = " ".join(repr(cltune.load_study("s")).split())
    faa, wca, bwt = cltune.load_verdicts("s").itertuples()
    assert (faa.score, faa.verdict, faa.runs) == ("faa", "better", 12)
    assert (wca.score, wca.verdict, wca.runs, len(draws())) == ("wca", "better", 48, 2 * 48)
    means = draws().groupby("arm")["wca"].mean()
    assert wca.difference == pytest.approx(means["a"] - means["b"])
    assert "points of worst-case accuracy" in wca.sentence and "a wins on worst-case accuracy" in printed
    assert bwt.verdict == "undecided" and "the trainer did not report it" in bwt.sentence
    assert {found.rule.level for found, _ in StudyAnalysis(load_results("s", "storage")).on_all_scores} == {
        0.05 / 3
    }

    cells = pd.read_csv(io.StringIO(command("export", "s", "--table", "main"))).set_index(["score", "arm"])
    assert cells.loc["wca", "mean"].to_dict() == pytest.approx(means.to_dict())
    assert cells.loc["bwt", "mean"].isna().all()
    Path("runs.csv").write_text(command("export", "s"), encoding="utf-8")
    command("import", "runs.csv", "--name", "again")
    columns = ["score", "verdict", "runs", "low", "high"]
    pd.testing.assert_frame_equal(*(cltune.load_verdicts(name)[columns] for name in ("s", "again")))


@pytest.mark.parametrize(("lead", "verdict"), [(5, "worse"), (0, "equivalent")])
def test_a_further_score_has_a_verdict_of_its_own(lead, verdict):
    results = study(Planted("a", peak(80)), Planted("b", peak(70)))
    wca = results.runs["faa"] + (10 + lead) * (results.runs["arm"] == "b")
    results = replace(results, runs=results.runs.assign(wca=wca), imported=())
    rows = verdicts(StudyAnalysis(replace(results, verdict=VerdictPlan(scores=("wca", "faa")))))
    assert rows[["score", "verdict"]].to_numpy().tolist() == [["faa", "better"], ["wca", verdict]]
    assert ["chosen for FAA" in sentence for sentence in rows["sentence"]] == [False, True]


@pytest.mark.slow
def test_draws_go_on_in_every_condition_until_the_mean_is_decided(run, command):
    arms = "[arms]\na.trainer.lead = 48\nb.trainer.lead = -48"
    run(f'verdict.margin = 5\n[conditions]\n"trainer.side" = [1, -1]\n{arms}')
    (mean,) = pd.read_csv(io.StringIO(command("export", "s", "--table", "mean-verdicts"))).itertuples()
    assert cltune.load_verdicts("s")["runs"].tolist() == [12, 12]
    assert mean.verdict == "equivalent" and set(draws().groupby(["arm", "condition"]).size()) == {mean.runs}


@pytest.mark.slow
def test_a_diverged_run_from_outside_has_its_own_chance_with_the_task_given_or_none(run, command):
    run("verdict.draws = 4\n[arms]\nsays.trainer = { dies = true, steady = 1 }\nsilent.trainer.dies = true")
    Path("runs.csv").write_text(command("export", "s"), encoding="utf-8")
    command("import", "runs.csv", "--name", "again")
    for name in ("s", "again"):
        means = cltune.load_study(name).summary["faa_task_given_mean"]
        assert means.tolist() == pytest.approx([70, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ('[verdict]\nscores = ["fwt"]', "verdict.scores: fwt needs fwt = true"),
        ('[verdict]\nscores = ["step_wca"]', "needs train.eval_every"),
        ('[verdict]\nscores = ["fwt_untrained"]', "needs train.eval_ahead"),
        ('[verdict]\nscores = ["wac"]', "verdict.scores"),
        ('[verdict]\nscores = ["seconds"]', "verdict.scores"),
        ('[verdict]\nscores = ["faa_task_given"]\n[arms.a]\ndata.scenario = "task"', 'scenario = "class"'),
        ('[search]\nobjective = "faa_task_given"\n[arms.a]\ndata.scenario = "task"', 'scenario = "class"'),
    ],
)
def test_a_score_that_no_run_would_have_is_refused(refusal, tables, cause):
    assert cause in refusal(tables)


def test_a_plan_without_further_scores_is_stored_as_before():
    old = {"margin": 1.0, "runs": 9, "minutes": None, "against": None, "draws": None, "settings": "best"}
    assert VerdictPlan.stored(old).to_store() == old
    assert not VerdictPlan.stored(old | {"scores": ["wca"]}).extends(VerdictPlan.stored(old))


def test_the_ranking_fits_and_gives_no_mean_where_older_runs_lack_the_score():
    space = {LAMBDA: [0.0625], "train.lr": [0.0125]}
    names = ["fixed", "ema", "uncertainty", "lunch", "auto", "hnet", "h-embedding"]
    results = study(*(Planted(name, peak(80 - 9 * at), space, seeds=[0, 1]) for at, name in enumerate(names)))
    runs = results.runs.assign(parameters=2410, memory_bytes=61_000, flops=3e8, faa_task_given=95.0)
    runs.loc[(runs["arm"] == "ema") & (runs["seed"] == 0), "faa_task_given"] = np.nan
    analysis = StudyAnalysis(replace(results, runs=runs))
    (group,) = analysis.groups
    shown = summary_of(analysis)
    for table in (
        replace(shown.blocks[0].tables[0], note=" ".join(shown.notes)),
        overview_table(group),
        scores_table(group),
    ):
        column = next(at for at, heading in enumerate(table.header) if "task given" in heading)
        assert [row[column][:4] for row in table.rows[:3]] == ["95.0", "–", "95.0"]
        assert "faa_task_given is missing from 3 runs of ema" in table.note
    assert comparison_text(analysis).count("λ replay = 0.0625, train.lr = 0.0125") == len(names)
    assert summary(analysis)["faa_task_given_mean"].isna().tolist() == [name == "ema" for name in names]
