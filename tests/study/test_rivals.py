"""Tuning goes on during the draws, and a fixed number of draws is looked at once."""

from pathlib import Path

import pandas as pd
import pytest
from synthetic import stretched_t

import cltune
from cltune.report.analysis import StudyAnalysis
from cltune.report.terminal import comparison_text
from cltune.study import winners
from cltune.study.api import load_results

# Tuning sees the seeds 0 to 2, on which `lucky` takes alpha = 1 for the best. On others 2 is, by 3 points.
TRAINER = """
import random

def train(seed, order, alpha, lucky=False, lead=0, test_likes=None):
    noise = random.Random(f"{seed} {alpha} {lucky} {lead}").gauss
    score = 70 + lead + {0.5: -30, 1: -3, 2: 0, 4: -30}.get(alpha, 0) + noise(0, 0.3)
    if lucky and alpha == 1 and seed == 0:
        score += 12
    return {"val_faa": score, "faa": score + noise(0, 0.3) + 20 * (alpha == test_likes)}
"""
STUDY = """
name = "s"
seeds = [0, 1, 2]
trainer.name = "train.py:train"
search.space."trainer.alpha" = [0.5, 1, 2, 4]
arms = { lucky = { trainer.lucky = true }, plain = {} }
verdict.runs = 48
"""


@pytest.fixture
def run(command):
    Path("train.py").write_text(TRAINER)
    Path("s.toml").write_text(STUDY)

    def run(*settings, options=()):
        sets = [part for setting in settings for part in ("--set", setting)]
        counts = command("run", "s.toml", "--workers", "1", "--no-report", *sets, *options)
        return " ".join((counts + comparison_text(StudyAnalysis(load_results("s", "storage")))).split())

    return run


def drawn(stage):
    runs = cltune.load_runs("s").query("stage == @stage")
    return runs.groupby(["arm", "trainer.alpha"]).size().to_dict()


def verdict():
    (row,) = cltune.load_verdicts("s").itertuples()
    return row


@pytest.mark.slow
def test_two_copies_of_a_method_are_not_told_apart_by_luck_in_tuning(run):
    run()
    assert verdict().verdict == "equivalent" and verdict().open_settings == 0
    assert "This compares lucky at trainer.alpha = 2; plain at trainer.alpha = 2." in verdict().sentence
    assert drawn("verdict") == {("lucky", 2): 48, ("plain", 2): 48}
    assert {alpha for _, alpha in drawn("rival")} == {1} and max(drawn("rival").values()) <= 12
    assert set(cltune.load_runs("s").query("chosen")["trainer.alpha"]) == {2}
    assert "0 runs trained" in run()


def test_chosen_keeps_tunings_choice_and_says_that_it_was_a_toss_up(run):
    printed = run("verdict.settings=chosen")
    assert verdict().verdict == "worse" and not drawn("rival")
    assert (
        "Tuning lucky was a toss-up: validation data did not rule out trainer.alpha = 2."
        in verdict().sentence
    )
    assert (
        "(but see the cautions)" in printed
        and "! Tuning did not rule out other settings of lucky." in printed
    )


def test_test_data_chooses_nothing(run):
    run("trainer.test_likes=1", "verdict.runs=12")
    assert set(drawn("verdict")) == {("lucky", 2), ("plain", 2)}


def test_a_rival_that_is_still_open_is_named(run):
    assert "did not rule out other settings of lucky" in run("verdict.runs=2")
    assert "Still open for lucky: trainer.alpha = " in verdict().sentence
    assert verdict().open_settings == 1


def test_a_sampled_search_carries_only_its_best_few(run):
    space = 'search.space={"trainer.alpha"={low=5.0, high=9.0}}'
    run(space, "search.sampler=random", "search.trials=9", "verdict.runs=6")
    settings = pd.Series([arm for arm, _ in drawn("verdict") | drawn("rival")]).value_counts()
    assert settings.between(2, 4).all()


def test_the_edge_is_warned_of_before_the_draws_and_said_with_the_verdict(run, caplog):
    class Reached(BaseException):
        pass

    def stop(*_):
        raise Reached

    grid = 'search.space={"trainer.alpha"=[0.5, 1, 2]}'
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Reached):
        patch.setattr(winners, "afresh", stop)
        run(grid)
    assert "Before the draws: the best trainer.alpha of plain" in caplog.text
    assert "2, lies on the upper edge of the search: add 4 and 8" in run(grid, "verdict.runs=6")
    assert "plain is at the edge of its search in trainer.alpha." in verdict().sentence


THREE = "arms={a={trainer.lead=5}, b={}, c={trainer.lead=0.01}}"


def test_fixed_draws_get_one_look_with_a_shared_5_percent(run):
    printed = run(THREE, "verdict.draws=10")
    scores = cltune.load_runs("s").query("stage == 'verdict'").pivot_table("faa", "seed", "arm")
    verdicts = cltune.load_verdicts("s")
    assert scores.shape == (10, 3) and list(verdicts["verdict"]) == ["better", "better", "equivalent"]
    for row in verdicts.itertuples():
        expected = stretched_t(scores[row.first] - scores[row.second], 0.05 / 3)
        assert (row.low, row.high, row.basis, row.unseen_rate) == (
            *map(pytest.approx, expected),
            "one look",
            39,
        )
    assert "over 10 fresh draws" in printed and "such as collapses, in under 39% of runs." in printed


@pytest.mark.slow
def test_raising_the_draws_after_a_look_is_said_beside_the_verdict(run, command):
    run(THREE, "verdict.draws=5")
    assert "look" not in cltune.load_verdicts("s")["sentence"][0]
    for _ in range(2):
        run(THREE, "verdict.draws=8")
        assert cltune.load_verdicts("s")["sentence"].str.contains("after a look at 5").all()
    for table in ("main", "methods", "verdicts"):
        assert "after a look at 5" in command("export", "s", "--table", table, "--format", "markdown")


@pytest.mark.slow
def test_new_arms_leave_decided_verdicts_as_they_are(run, command):
    run("arms={a={trainer.lead=15}, b={}}")
    assert verdict().verdict == "better"
    run("arms={a={trainer.lead=15}, b={}, c={trainer.lead=-30}, d={trainer.lead=9}}", options=("--arm", "c"))
    verdicts = cltune.load_verdicts("s").set_index(["first", "second"])["verdict"]
    assert verdicts["a", "b"] == verdicts["a", "c"] == "better" and verdicts["a", "d"] == "undecided"
    assert command("export", "s", "--table", "main", "--format", "markdown").splitlines()[2].count("|") == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("draws = 1", "verdict.draws"),
        ("draws = 9\nruns = 20", "verdict.draws"),
        ("settings = 'choosen'", "verdict.settings"),
    ],
)
def test_refusals(refusal, table, message):
    assert message in refusal(f"[verdict]\n{table}")


def test_a_rivals_failed_draws_are_counted_and_said(command):
    Path("train.py").write_text(
        TRAINER.replace("    noise =", "    assert not (lucky and alpha == 2 and seed > 2)\n    noise =")
    )
    Path("s.toml").write_text(STUDY.replace("verdict.runs = 48", "verdict.draws = 6"))
    assert "6 runs failed" in command("run", "s.toml", "--workers", "1", "--no-report", status=1)
    assert verdict().failed == 6
    assert "6 draws of other settings of lucky failed" in verdict().sentence


@pytest.mark.parametrize("name", ["plan", "run"])
def test_rivals_count_towards_the_limit(run, command, name):
    more = ["--set", f"search.space.trainer.alpha={list(range(100))}", "--set", "verdict.runs=10000"]
    said = command(name, "s.toml", *more, status=2)
    assert "verdict.runs: the study could take 2,000,600 runs, more than the limit of 500,000" in said
    assert not Path("storage").exists()
    assert "20,600" in command("plan", "s.toml", *more, "--set", "verdict.settings=chosen")
