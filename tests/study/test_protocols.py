"""Each protocol's choices must not depend on data that it may not see."""

import itertools

import pytest
from building import TESTS

import cltune
from cltune.engine import runner
from cltune.report.analysis import StudyAnalysis
from cltune.report.export import finished_runs
from cltune.study.api import load_results

STUDY = f"""
name = "s"
seeds = [0, 1]
[data]
name = '{TESTS / "custom.py"}:altered_digits'
tasks = 5
per_class = 24
validation = 0.3
[model]
hidden = [16]
[train]
batch_size = 8
epochs = 2
[method]
name = "er"
buffer = 40
[search.space]
"lambda.replay" = [0.03, 0.3, 1, 3]
"""
FIRST_K = {"search.protocol": "first-k", "search.k": 2}
PER_TASK = {"search.protocol": "per-task"}
TRANSFER = {"search.protocol": "transfer", "search.tune_on": {"name": "digits", "size": 6}}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "s.toml").write_text(STUDY)
    folders = (tmp_path / str(number) for number in itertools.count())

    def run(overrides):
        storage = next(folders)
        cltune.run_study(tmp_path / "s.toml", storage=storage, overrides=overrides, workers=1, stack=1)
        return load_results("s", storage)

    return run


def rows(results, stage, *columns):
    return results.runs[results.runs["stage"] == stage][list(columns)].fillna(0).to_numpy().tolist()


def schedule(results):
    (key,), *_ = rows(results, "final", "run")
    return results.records([key])[key].settings["schedule"]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [{"confirm": True}, FIRST_K, PER_TASK])
def test_corrupt_test_labels_change_no_choice(run, protocol):
    clean, corrupt = (run(protocol | {"data.test_labels": flag}).runs for flag in (False, True))
    assert clean[["stage", "lambda.replay", "val_faa"]].equals(corrupt[["stage", "lambda.replay", "val_faa"]])
    assert not clean["faa"].equals(corrupt["faa"])


def test_first_k_does_not_see_later_tasks_even_through_another_order(run):
    protocol = FIRST_K | {"orders": ["natural", [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]]}
    clean, altered = (run(protocol | {"data.classes": classes}) for classes in ([], [4, 5, 6, 7, 8, 9]))
    seen, unseen = (rows(results, "tuning", "lambda.replay", "val_faa") for results in (clean, altered))
    assert seen[:8] == unseen[:8]
    assert seen[8:] != unseen[8:]  # the reversed order does see them
    assert rows(clean, "final", "lambda.replay")[:2] == rows(altered, "final", "lambda.replay")[:2]
    assert rows(clean, "final", "faa")[:2] != rows(altered, "final", "faa")[:2]


def test_first_k_ends_as_the_whole_run_of_its_choice_and_is_charged_for_what_it_trains(run):
    whole, first_k = run({}), run(FIRST_K)
    tuning = first_k.runs[first_k.runs["stage"] == "tuning"]
    best = tuning.groupby("lambda.replay")["val_faa"].mean().idxmax()
    assert rows(first_k, "final", "lambda.replay", "faa", "run") == [
        row for row in rows(whole, "search", "lambda.replay", "faa", "run") if row[0] == best
    ]
    assert [results.runs["cost_steps"].sum() for results in (whole, first_k)] == [
        2 * 12 * 4 * 5,
        2 * 12 * (4 * 2 + 3),
    ]
    assert len(finished_runs(StudyAnalysis(first_k))) == 2


def test_transfer_does_not_see_the_benchmark_it_is_scored_on(run):
    clean, altered = (run(TRANSFER | {"data.classes": classes}) for classes in ([], list(range(10))))
    assert rows(clean, "tuning", "run", "val_faa") == rows(altered, "tuning", "run", "val_faa")
    assert rows(clean, "final", "lambda.replay") == rows(altered, "final", "lambda.replay")
    assert rows(clean, "final", "faa")[0][0] > 20 > rows(altered, "final", "faa")[0][0]


@pytest.mark.slow
def test_per_task_does_not_see_later_tasks(run):
    clean, altered = (run(PER_TASK | {"data.classes": classes}) for classes in ([], [6, 7, 8, 9]))
    early = 2 * (1 + 4 + 4)
    seen, unseen = (rows(results, "tuning", "lambda.replay", "val_faa") for results in (clean, altered))
    assert seen[:early] == unseen[:early]
    assert seen[early:] != unseen[early:]
    assert schedule(clean)[:3] == schedule(altered)[:3]


def test_per_task_branches_from_the_last_boundary_and_keeps_each_winner(run, monkeypatch):
    trained, learn_task = [], runner.learn_task
    monkeypatch.setattr(
        runner,
        "learn_task",
        lambda runs, task, *rest: trained.extend([task] * len(runs)) or learn_task(runs, task, *rest),
    )
    results = run(PER_TASK)
    assert [trained.count(task) for task in range(5)] == [2, 8, 8, 8, 8]
    assert results.runs["cost_steps"].sum() == 12 * len(trained)
    tuning = results.runs[(results.runs["stage"] == "tuning") & results.runs["lambda.replay"].notna()]
    winners = [
        task.groupby("lambda.replay")["val_faa"].mean().idxmax() for _, task in tuning.groupby("steps")
    ]
    assert schedule(results) == [{}, *({"lambda.replay": value} for value in winners)]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [FIRST_K, PER_TASK, TRANSFER])
def test_every_protocol_can_be_confirmed(run, protocol):
    results = run(protocol | {"confirm": {"seeds": [7], "orders": [3, 4]}})
    assert rows(results, "confirm", "seed", "order", "steps") == [[7, "3", 60], [7, "4", 60]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (FIRST_K | {"search.k": 1}, "lambda.replay does nothing in the first 1"),
        (FIRST_K | {"search.k": 5}, "must be below data.tasks"),
        (PER_TASK | {"search.space.method.buffer": [10, 20]}, "cannot change between tasks"),
        ({"search.protocol": "transfer", "search.tune_on.tasks": 2}, "must name other data"),
    ],
)
def test_a_protocol_that_cannot_work_is_refused(run, overrides, message):
    with pytest.raises(cltune.CltuneError, match=message):
        run(overrides)
