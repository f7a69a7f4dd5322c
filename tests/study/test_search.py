"""Samplers, budgets, pruning, confirmation and the FWT reference, through the Python interface."""

import numpy as np
import optuna
import pytest

import cltune
from cltune.study.api import load_results
from cltune.workers import dispatch as training

STUDY = """
name = "s"
seeds = [0, 1]
[data]
name = "digits"
tasks = 4
per_class = 16
[model]
hidden = [16]
[train]
batch_size = 8
epochs = 2
[method]
name = "er"
buffer = 40
"""
SPACE = {
    "lambda.replay": {"low": 0.01, "high": 4, "log": True},
    "train.batch_size": {"low": 10, "high": 60},
    "model.hidden": [[8], [16]],
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "s.toml").write_text(STUDY)

    def run(overrides, storage="db"):
        return cltune.run_study(
            tmp_path / "s.toml", storage=tmp_path / storage, overrides=overrides, workers=1, stack=1
        )

    return run


@pytest.fixture
def packed(monkeypatch):
    """The runs that were handed over for training."""
    runs, pack = [], training.pack
    monkeypatch.setattr(training, "pack", lambda missing, *rest: runs.extend(missing) or pack(missing, *rest))
    return runs


def dashboard_trials(tmp_path):
    results = load_results("s", tmp_path / "db")
    return optuna.load_study(study_name=results.arms[0].optuna_study, storage=results.storage).trials


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
def test_a_resumed_search_is_the_uninterrupted_one(run, packed, sampler, tmp_path):
    search = {"search.sampler": sampler, "search.space": SPACE}
    whole = run(search | {"search.trials": 8}, "other")
    run(search | {"search.trials": 6})
    packed.clear()
    resumed = run(search | {"search.trials": 8})
    assert len(packed) == 4
    assert resumed["run"].tolist() == whole["run"].tolist()
    assert resumed["lambda.replay"].nunique() == len(dashboard_trials(tmp_path)) == 8
    assert resumed["lambda.replay"].between(0.01, 4).all()
    assert resumed["train.batch_size"].dtype.kind == "i"
    assert set(resumed["model.hidden"]) == {"[8]", "[16]"}


def test_tpe_closes_in_on_good_values(run):
    space = {"train.lr": {"low": 1e-7, "high": 0.3, "log": True}}
    rates = run({"search.sampler": "tpe", "search.space": space, "search.trials": 16, "seeds": [0]})[
        "train.lr"
    ]
    assert (rates[8:] > 0.005).sum() >= 6  # a quarter of the range


def test_a_small_space_is_exhausted_without_repeats(run):
    runs = run({"search.sampler": "random", "search.space": {"lambda.replay": [1, 2]}, "search.trials": 9})
    assert sorted(runs["lambda.replay"]) == [1, 1, 2, 2]


def test_a_sampler_gets_the_budget_of_the_grid_beside_it(run):
    tpe = {"search.sampler": "tpe", "search.space": {"lambda.replay": SPACE["lambda.replay"]}}
    runs = run({"search.space": {"lambda.replay": [0.5, 1, 2]}, "arms": {"grid": {}, "tpe": tpe}})
    assert runs.groupby("arm")["trial"].nunique().to_dict() == {"grid": 3, "tpe": 3}


def test_a_time_budget_stops_after_the_trial_that_uses_it_up(run):
    spent = (
        run({"search.sampler": "random", "search.space": SPACE, "search.minutes": 0.01})
        .groupby("trial")["seconds"]
        .sum()
    )
    assert spent.iloc[:-1].sum() < 0.6 <= spent.sum()


def test_pruned_trials_stop_early_and_stay_out_of_the_results(run, tmp_path):
    runs = run({"search.prune": True, "search.space": {"train.lr": [0.1, 0.11, 0.12, 1e-6]}})
    assert set(runs["train.lr"]) == {0.1, 0.11, 0.12}
    rows = load_results("s", tmp_path / "db").runs
    assert rows[rows["stage"] == "pruned"]["steps"].tolist() == [24, 24]
    assert set(runs["steps"]) == {40}
    assert [trial.state.name for trial in dashboard_trials(tmp_path)] == ["COMPLETE"] * 3 + ["PRUNED"]
    unpruned = run({"search.space": {"train.lr": [0.1, 0.11, 0.12]}}, "other")
    assert runs["faa"].tolist() == unpruned["faa"].tolist()


def test_several_objectives(run, tmp_path):
    objectives = {"search.objective": ["faa", "wca", "seconds"], "search.sampler": "tpe", "search.trials": 7}
    means = (
        run(objectives | {"search.space": SPACE}).groupby("trial")[["val_faa", "val_wca", "seconds"]].mean()
    )
    for trial, expected in zip(dashboard_trials(tmp_path), means.to_numpy(), strict=True):
        assert trial.values == pytest.approx(expected)


def test_the_winner_on_validation_data_is_confirmed_on_fresh_seeds_and_orders(run):
    runs = run({"search.space": {"lambda.replay": [0.01, 1, 0.1]}, "confirm": True})
    searched, confirmed = (runs[runs["stage"] == stage] for stage in ("search", "confirm"))
    assert set(confirmed["lambda.replay"]) == {searched.groupby("lambda.replay")["val_faa"].mean().idxmax()}
    assert list(zip(confirmed["seed"], confirmed["order"], strict=True)) == [(1000, "1000"), (1001, "1000")]


def test_all_arms_have_one_tuned_reference_for_forward_transfer(run, packed, tmp_path):
    arms = {"slow": {"train": {"lr": 0.001}}, "usual": {}}
    runs = run({"fwt": True, "data.scenario": "task", "arms": arms})
    tried = [spec for spec in packed if spec.method.name == "scratch"]
    assert {0.001, 0.00625, 0.1, 1.6} <= {spec.train.lr for spec in tried}
    assert len({spec.key for spec in tried}) == len(tried)

    records = load_results("s", tmp_path / "db").records([*runs["run"], *(spec.key for spec in tried)])

    def learned(key, split):
        return np.array([row[-1] for row in getattr(records[key], split)])

    rates = sorted({spec.train.lr for spec in tried})
    best = max(
        rates, key=lambda lr: sum(learned(s.key, "validation").sum() for s in tried if s.train.lr == lr)
    )
    references = {spec.seed: learned(spec.key, "test") for spec in tried if spec.train.lr == best}
    for row in runs.itertuples():
        assert row.fwt == pytest.approx((learned(row.run, "test") - references[row.seed])[1:].mean())
    means = runs.groupby("arm")["fwt"].mean()
    assert means["slow"] < means["usual"] - 10


def test_a_trial_carries_its_validation_curve_over_the_tasks(run, tmp_path):
    runs = run({})
    (trial,) = dashboard_trials(tmp_path)
    curve = trial.intermediate_values
    assert sorted(curve) == [1, 2, 3, 4]
    assert curve[4] == pytest.approx(trial.value) == pytest.approx(runs["val_faa"].mean())
    assert sum(curve.values()) / 4 == pytest.approx(runs["val_aaa"].mean())
