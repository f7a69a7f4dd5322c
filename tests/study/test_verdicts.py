"""The verdict stage, on real runs that are tiny."""

import io
import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

import cltune
from cltune.report.analysis import StudyAnalysis
from cltune.report.escaping import for_markdown
from cltune.study.api import load_results

STUDY = """
name = "s"
seeds = [0, 1]
orders = [0, 1]
data = { name = "digits", tasks = 2, per_class = 8 }
model = { hidden = [16] }
train = { lr = 0.2, batch_size = 8, epochs = 4 }
method = { name = "er", buffer = 40 }
search.space."lambda.replay" = [0.001, 1]

[arms.replay]

[arms.smaller]
method.buffer = 39

[arms.forgetful]
method.name = "finetune"
"""
QUIET = ["--no-report"]


def close_pair(verdicts):
    return verdicts.set_index(["first", "second"]).loc["replay", "smaller"]


def reported():
    return unescape(next(Path("storage/reports").glob("*/index.html")).read_text(encoding="utf-8"))


@pytest.fixture
def run(command):
    """What `run` prints, on one line."""
    Path("s.toml").write_text(STUDY)

    def run(*settings, options=()):
        sets = [part for setting in settings for part in ("--set", setting)]
        return " ".join(command("run", "s.toml", "--workers", "1", *sets, *options).split())

    return run


def draws():
    return cltune.load_runs("s").query("stage == 'verdict'")


@pytest.mark.slow
def test_draws_are_fresh_and_paired_and_every_output_says_the_same(run, command):
    printed = run("verdict.runs=70")
    verdicts, runs = cltune.load_verdicts("s"), draws()
    assert list(verdicts)[:7] == ["first", "second", "difference", "low", "high", "runs", "verdict"]
    assert list(verdicts["verdict"])[1:] == ["better", "better"]
    assert runs.groupby("arm").size().to_dict() == {"replay": 70, "smaller": 70, "forgetful": 48}
    assert not runs.duplicated(["arm", "seed"]).any() and not runs.duplicated(["arm", "order"]).any()
    assert runs["seed"].min() > 1 and set(runs["lambda.replay"].dropna()) == {1}

    scores = runs.pivot_table("faa", ["seed", "order"], "arm")
    page = reported()
    for row in verdicts.itertuples():
        differences = (scores[row.first] - scores[row.second])[: row.runs]
        assert differences.notna().all() and row.difference == pytest.approx(differences.mean())
        assert row.low < row.difference < row.high and "final average accuracy" in row.sentence
        assert row.verdict in printed and row.sentence in page
        study = optuna.load_study(study_name=f"s/{row.first}", storage="sqlite:///storage/cltune.db")
        stored = study._storage.get_study_system_attrs(study._study_id)
        note = "".join(value for key, value in sorted(stored.items()) if "note_str" in key)
        assert for_markdown(row.sentence) in note

    export = ("export", "s", "--table", "verdicts", "--format")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(command(*export, "csv"))), verdicts)
    assert json.loads(command(*export, "json")) == verdicts.to_dict("records")
    assert all("better" in command(*export, format) for format in ("markdown", "latex"))


@pytest.mark.slow
def test_a_study_without_the_table_trains_as_before_and_then_gains_verdicts(run, command):
    printed = run()
    assert "20 runs trained" in printed and "add [verdict] to the study file" in printed
    assert "[verdict]" in next(Path("storage/reports").glob("*/index.html")).read_text(encoding="utf-8")
    assert "add [verdict]" in command("export", "s", "--table", "verdicts", status=2)
    printed, rivals = run("verdict.runs=6"), len(cltune.load_runs("s").query("stage == 'rival'"))
    assert f"{18 + rivals} runs trained, 20 already stored" in printed and len(draws()) == 18
    Path("s.toml").write_text(STUDY + "[verdict]\nruns = 6")
    assert f"0 runs trained, {38 + rivals} already stored" in run()
    assert "(revision 1)" in command("status", "s")
    assert "0 runs trained, 20 already stored" in run("verdict=false")
    assert (len(cltune.load_runs("s")), len(cltune.load_runs("s", revision=1))) == (20, 38 + rivals)


@pytest.mark.slow
def test_a_raised_budget_goes_on_and_ends_as_one_given_at_once(run, command):
    alone = ("--stack", "1")
    assert "(verdict.runs = " in run("verdict.runs=5", options=alone)
    assert close_pair(cltune.load_verdicts("s"))["verdict"] == "undecided"
    before, printed = len(cltune.load_runs("s")), run("verdict.runs=9", options=alone)
    assert f"{len(cltune.load_runs('s')) - before} runs trained, {before} already stored" in printed
    assert len(draws()) == 27
    assert "over 9 fresh draws" in printed and "such as collapses, in under 42% of runs." in printed
    assert set(cltune.load_verdicts("s")["basis"]) == {"one look"}
    assert "0 runs trained" in run("verdict.runs=9", options=alone)
    assert "(revision 1): finished" in command("status", "s")
    run("verdict.runs=9", options=(*alone, "--storage", "other"))
    pd.testing.assert_frame_equal(cltune.load_verdicts("s"), cltune.load_verdicts("s", storage="other"))


@pytest.mark.slow
def test_a_lowered_budget_loses_no_run(run):
    run("verdict.runs=9", options=QUIET)
    assert "0 runs trained" in run("verdict.runs=6", options=QUIET)
    assert set(cltune.load_verdicts("s")["runs"]) == {6}
    assert "0 runs trained" in run("verdict.runs=9", options=QUIET)


@pytest.mark.slow
def test_against_plans_only_the_comparisons_with_one_arm(run):
    run("verdict.against=forgetful")
    verdicts = cltune.load_verdicts("s")
    assert verdicts[["first", "second", "verdict"]].to_numpy().tolist() == [
        ["replay", "forgetful", "better"],
        ["smaller", "forgetful", "better"],
    ]
    assert draws().groupby("arm").size().max() == verdicts["runs"].max() <= 48


@pytest.mark.slow
def test_minutes_end_the_stage_and_a_rerun_spends_no_more(run):
    assert "the budget ended" in run("verdict.minutes=0.00001")
    assert set(cltune.load_verdicts("s")["runs"]) == {2}
    assert "0 runs trained" in run("verdict.minutes=0.00001", options=QUIET)
    run("verdict.minutes=10", "verdict.runs=7")
    assert set(cltune.load_verdicts("s")["runs"]) == {7}


@pytest.mark.slow
def test_arms_that_never_differ_are_equivalent(run):
    run("verdict=true", "arms.smaller={train.eval_every=1000}")
    pair = close_pair(cltune.load_verdicts("s"))
    assert pair[["difference", "low", "high", "runs", "verdict"]].tolist() == [0, 0, 0, 48, "equivalent"]


@pytest.mark.slow
def test_a_wide_margin_makes_close_arms_equivalent(run):
    assert re.search("It matches (replay|smaller)", run("verdict.margin=15"))
    pair = close_pair(cltune.load_verdicts("s"))
    assert -15 < pair["low"] < pair["high"] < 15


def test_less_forgetting_is_better(run):
    printed = run("verdict.runs=8", "search.objective=forgetting")
    row = cltune.load_verdicts("s").iloc[1]
    assert (row["second"], row["verdict"], row["score"]) == ("forgetful", "better", "forgetting")
    assert row["low"] < row["difference"] < row["high"] < 0 and "has the best forgetting" in printed


def test_an_order_that_the_user_fixed_stays_and_the_verdict_says_so(run):
    assert "the verdicts cover other seeds, and no other order" in run("verdict.runs=6", "orders=[natural]")
    assert set(draws()["order"]) == {"natural"} and draws()["seed"].nunique() == 6


@pytest.mark.slow
def test_where_few_orders_exist_the_verdict_says_so(run):
    assert "only 252 orders of tasks" in run("verdict.runs=3")
    assert "orders of tasks" not in run("verdict.runs=3", "data.tasks=5")
    assert "a fresh seed and a fresh class order" in reported()


def test_draws_keep_clear_of_large_seeds_used_in_tuning(run):
    run("verdict.runs=3", "seeds=[1000001]")
    assert set(draws()["seed"]) == {2_000_000, 2_000_001, 2_000_002}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["search.protocol=first-k", "data.tasks=3"],
        ["search.protocol=per-task"],
        ["search.protocol=transfer", "search.tune_on={size=6}"],
        ["search.sampler=race"],
        ["search.sampler=tpe", "search.trials=2", "confirm=true", "fwt=true"],
    ],
    ids=lambda settings: settings[0],
)
def test_every_way_of_tuning_gets_verdicts_on_the_studys_own_benchmark(run, settings):
    run("verdict.runs=3", *settings)
    assert list(cltune.load_verdicts("s")["runs"]) == [3, 3, 3]
    assert draws().groupby("benchmark").size().tolist() == [9]
    assert "0 runs trained" in run("verdict.runs=3", *settings, options=QUIET)


@pytest.mark.slow
def test_the_ablation_is_judged_on_the_same_draws(run):
    learned = 'weighting.name="uncertainty"'
    arms = f"arms={{a={{}}, b={{train.ema=0.9}}, c={{{learned}}}, d={{{learned}, train.ema=0.9}}}}"
    run("verdict.runs=6", arms)
    assert reported().partition("Every comparison")[2].partition("</details>")[0].count("<p>Ablation:") == 3
    a, b, c, d = draws().groupby("arm")["faa"].mean()
    effects = [
        found.difference.value
        for found in StudyAnalysis(load_results("s", "storage")).comparisons
        if found.arms[2:]
    ]
    np.testing.assert_allclose(effects, [(c + d - a - b) / 2, (b + d - a - c) / 2, a + d - b - c])


@pytest.mark.slow
def test_verdicts_on_several_benchmarks_name_theirs(run):
    printed = run("verdict.runs=3", "search.space.data.tasks=[2,5]", "arms={a={}, b={train.ema=0.9}}")
    assert [text.count("5 tasks") for text in cltune.load_verdicts("s")["sentence"]] == [0, 1]
    assert "5 tasks, per_class 8: Each draw has a fresh seed and a fresh class order" in reported()
    assert "2 tasks, per_class 8: Each draw has a fresh seed. These classes make only" in printed


@pytest.mark.slow
@pytest.mark.parametrize(("score", "counted"), [("faa", "at chance"), ("forgetting", "as 100 points lost")])
def test_an_arm_that_diverges_is_worse_and_the_note_says_how_it_counts(run, score, counted):
    printed = run("verdict.runs=8", f"search.objective={score}", "arms={a={}, b={lambda.replay=1e30}}")
    assert (
        "a wins on" in printed and f"8 of 8 runs at the chosen setting diverged, scored {counted}" in printed
    )


def test_one_arm_has_nothing_to_judge(run):
    assert "nothing to judge" in run("verdict=true", "arms={only={}}")
    assert cltune.load_verdicts("s").empty and draws().empty


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[verdict]\nmargin = 0", "verdict.margin"),
        ("[verdict]\nmargin = nan", "verdict.margin"),
        ("[verdict]\nruns = 1", "verdict.runs"),
        ("[verdict]\nruns = 10001", "10000"),
        ("[verdict]\nminutes = -1", "verdict.minutes"),
        ("[verdict]\nmargn = 1", "Did you mean 'margin'?"),
        ("[verdict]\nagainst = 'defualt'", "Did you mean 'default'?"),
        ("[arms.a.verdict]\nruns = 9", "belongs to the whole study"),
    ],
)
def test_refusals(refusal, table, message):
    assert message in refusal(table)
