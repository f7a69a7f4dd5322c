"""An import is told what each column is, and checks what it is told."""

import shlex
from itertools import product

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna_dashboard import get_note
from proposals import as_proposed

import cltune
from cltune import CltuneError, metrics


def frame(rows, columns):
    return pd.DataFrame(rows, columns=columns.split())


def mean(study, score="faa"):
    return study.summary[f"{score}_mean"].round(6).tolist()


def said(study):
    return " ".join(repr(study).split())


def grid():
    """Its best lam is 3, where new has 64 and old 61."""
    rows = [
        (arm, lam, seed, *[level - abs(lam - 3) + (seed - 1.5) * slope] * 2)
        for (arm, level, slope), lam, seed in product([("new", 64, 1), ("old", 61, 1.1)], (1, 3, 9), range(4))
    ]
    return frame(rows, "arm lam seed val_faa faa")


FINDINGS = ["first", "difference", "low", "high", "verdict"]
NAMES = ["x", "wall_s", "params.k", "config/k", "top5", "a, b", "-n", "host name", "lr", "Unnamed: 0", "'$y"]
MADE_UP = {
    "measured": lambda table, random: random.normal(size=len(table)),
    "named": lambda table, random: [f"run {number}" for number in random.permutation(len(table))],
    "by seed": lambda table, random: random.normal(size=4)[table["seed"]],
    "by setting": lambda table, random: table["lam"] * 0.3,
    "by both": lambda table, random: table["lam"] * 10 + table["seed"],
    "coarse": lambda table, random: random.integers(3, size=len(table)),
    "by arm": lambda table, random: table["arm"].map({"new": "a", "old": None}),
    "constant": lambda table, random: 7,
}


@pytest.fixture(scope="module")
def plain():
    return cltune.analyse(grid(), hyperparameters=["lam"]).verdicts[FINDINGS]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(list(MADE_UP)), min_size=1, max_size=3))
def test_made_up_columns_are_asked_about_and_never_change_a_verdict(plain, kinds):
    table, random = grid(), np.random.default_rng(0)
    table = table.assign(**{name: MADE_UP[kind](table, random) for name, kind in kinds.items()})
    if varied := [name for name, kind in kinds.items() if kind != "constant"]:
        with pytest.raises(CltuneError) as asked:
            cltune.analyse(table, hyperparameters=["lam"])
        assert all(f"\n  {name} (" in str(asked.value) for name in varied)
    pd.testing.assert_frame_equal(as_proposed(table, hyperparameters=["lam"]).verdicts[FINDINGS], plain)


@pytest.mark.parametrize("prefix", ["", "params."])
@pytest.mark.parametrize("kind", ["by seed", "by setting", "named"])
def test_what_follows_the_seed_or_a_setting_is_not_proposed_as_one(prefix, kind):
    table = grid()
    table["extra"] = MADE_UP[kind](table, np.random.default_rng(0))
    with pytest.raises(CltuneError, match=rf"hyperparameters=\['{prefix}lam'\], ignore=\['{prefix}extra'\]"):
        cltune.analyse(table.rename(columns={name: prefix + name for name in ("lam", "extra")}))


def test_the_printed_command_is_whole_and_quoted(command):
    table = grid().rename(columns={"lam": "λ $x", "faa": "test acc", "val_faa": "val acc", "seed": "fold"})
    table[["test acc", "val acc"]] /= 100
    table.assign(**{"time, s": table.index}).to_csv("my runs.csv", index=False)
    flags = ["--column", "faa=test acc", "--name", "mine", "--margin", "0.5", "--storage", "elsewhere"]
    printed = command("import", "my runs.csv", *flags, status=2).splitlines()[-1]
    command(*shlex.split(printed)[1:])
    study = cltune.load_study("mine", storage="elsewhere")
    assert "within 0.5 points" in study.answers["answer"][0]
    assert mean(study) == [64, 61] and set(study.summary["chosen"]) == {"λ $x = 3"}


def test_test_scores_cannot_stand_in_for_validation_scores():
    with pytest.raises(CltuneError, match="'faa' is given two roles"):
        cltune.analyse(grid(), columns={"faa": "faa", "val_faa": "faa"})


def test_a_column_added_to_an_export_is_asked_about():
    runs = cltune.analyse(grid(), hyperparameters=["lam"]).runs
    assert mean(cltune.analyse(runs)) == [64, 61]
    with pytest.raises(CltuneError, match=r"proposes:\n  mine \(.*\): ignore\nIf"):
        cltune.analyse(runs.assign(mine=runs.index))


@pytest.mark.parametrize("column", ["random_seed", "fold", "Run Seed", "config/__trial_index__", "trial"])
def test_a_seed_under_another_name_is_not_tuned(column):
    rows = [(lr, seed, 60 + 4 * (seed - 2) - 5 * (lr < 0.1)) for lr in (0.1, 0.01) for seed in range(5)]
    assert mean(as_proposed(pd.DataFrame(rows, columns=["lr", column, "faa"]))) == [60]


@pytest.mark.parametrize("arguments", [{}, {"hyperparameters": ["buffer_size"]}])
def test_a_budget_is_a_condition_even_if_it_is_called_a_hyperparameter(arguments):
    cells = [("er", 200, 45), ("er", 5000, 80), ("der", 200, 48), ("sgd", None, 19)]
    rows = [(arm, size, seed, score + seed) for arm, size, score in cells for seed in range(3)]
    (row,) = as_proposed(frame(rows, "arm buffer_size seed faa"), **arguments).verdicts.itertuples()
    assert (row.condition, row.difference) == ("buffer_size = 200", -3)


def test_words_without_a_tools_mark_are_proposed_as_a_condition():
    cells = [("hard", "a", 20), ("hard", "b", 60), ("easy", "a", 98), ("easy", "b", 94)]
    rows = [(*place, seed, score + seed) for *place, score in cells for seed in range(3)]
    assert as_proposed(frame(rows, "regime arm seed faa")).verdicts["difference"].tolist() == [-40, 4]


@pytest.mark.parametrize("arguments", [{}, {"columns": {"seed": "trial"}}])
def test_a_setting_that_was_tried_more_often_has_no_advantage(arguments):
    tries = [(0.1, 30), (1, 60), (1, 60.5), (1, 61), (1, 60.2), (2, 66), (20, 41)]
    rows = [(trial, lam, score, score) for trial, (lam, score) in enumerate(tries)]
    study = as_proposed(frame(rows, "trial lam val_faa faa"), **arguments)
    assert "no other lam tried is within 1 point" in said(study)
    assert study.summary[["chosen", "faa_mean", "worst_faa"]].to_numpy().tolist() == [["lam = 2", 66, 30]]


def test_the_survivor_of_a_setting_that_mostly_failed_does_not_win():
    table = grid().query("arm == 'new'").assign(status="finished")
    table.loc[table["lam"] == 9, ["val_faa", "faa"]] = 90
    table.loc[(table["lam"] == 9) & (table["seed"] > 0), "status"] = "crashed"
    assert mean(cltune.analyse(table, hyperparameters=["lam"])) == [64]


def test_a_run_that_ended_early_cannot_win_whatever_its_status():
    rows = [("finished", seed, 499, 50 + seed) for seed in range(3)] + [("finished", 3, 99, 95)]
    assert mean(as_proposed(frame(rows, "State seed _step faa"))) == [51]
    rows = [(arm, seed, step, 50 + seed) for arm, step in (("a", 499), ("b", 99)) for seed in range(3)]
    with pytest.raises(CltuneError, match="no run of the arm 'b' came to the end"):
        as_proposed(frame(rows, "arm seed _step faa"))
    rows = [(5, 0.1, 10, 61), (5, 0.03, 20, 64), (1, 0.3, 15, 97)]
    assert mean(as_proposed(frame(rows, "training_iteration config/lr config/epochs faa"))) == [61, 64]


def test_there_is_no_verdict_if_the_seed_changed_nothing():
    table = frame(
        [(arm, seed, score) for arm, score in (("a", 72), ("b", 70)) for seed in range(5)], "arm seed faa"
    )
    (row,) = cltune.analyse(table).verdicts.itertuples()
    assert row.verdict == "undecided" and np.isnan(row.low) and "the seed changed nothing" in row.sentence
    table["faa"] += (table["arm"] == "a") * table["seed"] / 10
    (row,) = cltune.analyse(table).verdicts.itertuples()
    assert row.verdict == "better" and "The seed changed nothing in b" in row.sentence


@pytest.mark.parametrize("sums", [{"total": 60, "old": 65, "new": 50}, {"gesamt": 60}])
def test_rows_that_sum_up_others_are_no_tasks(sums):
    scores = {"photo": 72, "sketch": 58, "art": 50} | sums
    rows = [(seed, task, score + seed) for seed in range(3) for task, score in scores.items()]
    study = as_proposed(frame(rows, "seed task faa"))
    assert mean(study) == [61] and "Tasks: photo, sketch, art. Left out, as summing up others" in said(study)


MATRIX = [[90, 10, 10], [70, 92, 10], [40, 60, 88]]


def long_table(orders, ahead):
    places = [(after, at) for after, at in product(range(3), repeat=2) if ahead or at <= after]
    rows = [
        (n, after + 1, order[at], MATRIX[after][at]) for n, order in enumerate(orders) for after, at in places
    ]
    return frame(rows, "order after task faa")


def test_task_numbers_are_places_only_with_evidence():
    same, shuffled = [(1, 2, 3)] * 2, [(1, 2, 3), (1, 3, 2)]
    for table in (long_table(same, True), long_table(shuffled, False), long_table(["abc", "cab"], False)):
        assert mean(cltune.analyse(table), "bwt") == [metrics.bwt(MATRIX)]
    study = cltune.analyse(long_table(shuffled, ahead=True))
    assert study.runs["bwt"].isna().all() and mean(study) == pytest.approx([188 / 3])


@pytest.mark.parametrize("ahead", [True, False])
def test_swapped_roles_are_refused(ahead):
    with pytest.raises(CltuneError, match="swapped"):
        cltune.analyse(long_table([(1, 2, 3)], ahead), columns={"task": "after", "after": "task"})


def test_a_long_table_may_begin_late_but_not_end_early():
    table = long_table([(1, 2, 3)] * 2, ahead=True)
    assert mean(cltune.analyse(table.query("after > 1"))) == pytest.approx([188 / 3])
    assert cltune.analyse(table.query("after < 3 or order == 0")).summary["runs"].tolist() == [1]
    with pytest.raises(CltuneError, match="before the last task"):
        cltune.analyse(table.query("after < 3"))


def test_rows_of_one_moment_are_joined():
    rows = []
    for (lam, val, test), seed in product([(1, 70, 63), (10, 62, 67)], range(3)):
        rows += [(lam, seed, 49, None, 99 - val, None), (lam, seed, 49, 1.3 + seed, None, None)]
        rows += [(lam, seed, 99, None, val, None), (lam, seed, 100, None, None, test + seed)]
    study = as_proposed(frame(rows, "lam seed step train_loss val_acc test_acc"), columns={"faa": "test_acc"})
    assert mean(study) == [64] and "fail" not in said(study)


@pytest.mark.parametrize("column", ["after", "task"])
def test_a_curve_gives_aaa(column):
    rows = [(seed, after, score + seed) for seed in range(3) for after, score in enumerate((90, 70, 50), 1)]
    study = as_proposed(frame(rows, f"seed {column} faa"))
    assert (mean(study), mean(study, "aaa")) == ([51], [71])


def test_a_setting_without_a_validation_score_is_said_to_have_none():
    table = grid()
    table.loc[table["lam"] == 9, "val_faa"] = None
    text = cltune.analyse(table, hyperparameters=["lam"]).answers["answer"][0]
    assert "lam has no validation score at 9" in text and "no other lam" not in text


@pytest.mark.slow
def test_of_many_arms_only_the_best_are_answered_but_all_are_stored(command, monkeypatch):
    for module in ("report.answers", "study.imports"):
        monkeypatch.setattr(f"cltune.{module}.MOST_ARMS_IN_FULL", 1)
    grid()[::-1].to_csv("t.csv", index=False)
    printed = command("import", "t.csv", "--hyperparameters", "lam")
    assert "\nnew  yes" in printed and "\nold  yes" not in printed and "has the other arms" in printed
    old = optuna.load_study(study_name="t/old", storage="sqlite:///storage/cltune.db")
    assert old.best_params == {"lam": 3} and "only the best have figures" in get_note(old)


@pytest.mark.slow
@pytest.mark.parametrize("validated", [True, False])
def test_lower_can_be_better(command, validated):
    table = grid().rename(columns={"faa": "test_error", "val_faa": "val_error"})
    table[["test_error", "val_error"]] = 200 - table[["test_error", "val_error"]]
    table.loc[table["lam"] == 9, "test_error"] -= 10 * validated
    table.drop(columns=[] if validated else "val_error").to_csv("t.csv", index=False)
    printed = command("import", "t.csv", "--column", "faa=test_error", status=2).splitlines()[-1]
    found = command(*shlex.split(printed)[1:])
    assert (
        "new wins on test_error (136)" in found
        and "better -" in found
        and "without a validation score" not in found
    )
    assert mean(cltune.load_study("t"), "minimize:test_error") == [136, 139]
    assert command("report", "t") and "136" in command("export", "t", "--format", "latex")
