"""Which samplers and pruners a search takes, and what it says of those that it cannot take or repeat."""

import importlib
import sys

import optuna
import pytest
import torch

import cltune
from cltune.config import space
from cltune.results.records import Outcome
from cltune.study.samplers import explore
from cltune.support.notices import notice

RANGE = '[search.space]\n"lambda.replay" = { low = 0.01, high = 4, log = true }\n'
OWN = """
import optuna

def unseeded():
    return optuna.samplers.RandomSampler()

def pruner():
    return optuna.pruners.NopPruner()

class Outside(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        return 5.0

class Late(optuna.samplers.RandomSampler):
    def before_trial(self, study, trial):
        assert trial.number < 3, "tired"

class Fixed(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        return 1 + trial.number / 2
"""


def searched(arm):
    """The trials of a search whose score peaks at λ = 1."""
    ended = []
    for trials in explore(arm, lambda point: [point.spec], "search"):
        for trial in trials:
            score = 90 - abs(trial.params["lambda.replay"] - 1) - trial.params.get("train.batch_size", 0)
            trial.outcomes = [Outcome("complete", {"val_faa": score}, [], [], {})]
        ended += [trial for trial in trials if trial.stage]
    return ended


@pytest.fixture
def run(study_file, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    notice.cache_clear()

    def run(tables=RANGE, **search):
        overrides = {f"search.{key}": value for key, value in ({"trials": 2} | search).items()}
        return cltune.run_study(study_file(tables), storage=tmp_path, overrides=overrides, workers=1)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "trials"), [("gp", 7), ("cmaes", 14), ("nsga2", 14)])
def test_a_sampler_leaves_its_random_start_and_can_be_extended(arms_of, sampler, trials):
    def path(sampler, trials):
        space = RANGE + '"train.batch_size" = { low = 10, high = 60 }'
        (arm,) = arms_of(space, f"search.sampler={sampler}", f"search.trials={trials}").values()
        return [trial.params for trial in searched(arm)]

    with torch.no_grad():  # as a caller may have left it
        whole = path(sampler, trials)
    assert whole[:-1] == path(sampler, trials - 1) and whole != path("random", trials)


def test_hyperband_prunes_the_same_trials_every_time(arms_of):
    search = "search.sampler=random", "search.prune=Hyperband", "search.trials=16", "data.tasks=5"
    (arm,) = arms_of(RANGE, *search).values()
    first, second = ([trial.runs[0].tasks for trial in searched(arm)] for _ in range(2))
    assert first == second and {2, 5} <= set(first)


@pytest.mark.slow
def test_a_sampler_and_a_pruner_from_python_are_copied_and_can_be_extended(run, caplog):
    given = {"sampler": optuna.samplers.TPESampler(seed=3), "prune": optuna.pruners.SuccessiveHalvingPruner()}
    short, long = run(**given), run(**given, trials=3)
    assert list(short["run"]) == list(long["run"][:2]) and not caplog.records
    distribution = optuna.distributions.FloatDistribution(0.01, 4, log=True)
    first = optuna.create_study(sampler=given["sampler"]).ask({"λ": distribution})
    assert long["lambda.replay"][0] == first.params["λ"]


def test_a_sampler_may_end_the_search(run):
    sampler = optuna.samplers.GridSampler({"lambda.replay": [0.5, 2]}, seed=0)
    assert sorted(run(sampler=sampler, trials=9)["lambda.replay"]) == [0.5, 2]


def test_an_edit_to_the_class_of_a_sampler_is_noticed(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for step in (2, 4):
        (tmp_path / "own.py").write_text(OWN.replace("number / 2", f"number / {step}") + "\n" * step)
        sampler = importlib.import_module("own").Fixed(seed=0)
        assert list(run(sampler=sampler)["lambda.replay"]) == [1, 1 + 1 / step]
        assert list(run(sampler="own.py:Fixed")["lambda.replay"]) == [1, 1 + 1 / step]
        del sys.modules["own"]


def test_a_sampler_that_cannot_be_resumed_says_so_beforehand(run, study_file, command, caplog):
    command("plan", study_file(RANGE), "--set", "search.sampler=own.py:unseeded")
    assert "search.sampler: given the same scores twice, it chose differently" in caplog.text


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"sampler": "tpee"}, "search.sampler: cannot be 'tpee'. Did you mean 'tpe'?"),
        ({"sampler": "tpe", "prune": "hyperbnd"}, "search.prune: .* Did you mean 'hyperband'?"),
        ({"sampler": "absent.py:X"}, "search.sampler: there is no file"),
        ({"sampler": "own.py:pruner"}, "search.sampler: must give one of Optuna's BaseSamplers, and not Nop"),
        (
            {"sampler": "own.py:Outside"},
            "search.sampler: .* 5.0 of parameter 'lambda.replay' isn't contained",
        ),
        ({"sampler": "own.py:Late", "trials": 5}, r"search.sampler: .*tired \(own.py, line 16\)"),
        ({"sampler": "cmaes", "objective": ["faa", "wca"]}, "needs a single objective"),
    ],
)
def test_a_bad_sampler_or_pruner_is_refused_before_anything_is_stored(run, tmp_path, search, message):
    with pytest.raises(cltune.CltuneError, match=message):
        run(**search)
    assert not (tmp_path / "cltune.db").exists()


def test_cmaes_needs_a_range_and_its_extra(refusal, monkeypatch):
    assert "needs a range" in refusal('[search.space]\n"lambda.replay" = [1, 2]', "search.sampler=cmaes")
    monkeypatch.setattr(space, "find_spec", lambda name: None)
    assert 'pip install ".[cmaes]"' in refusal(RANGE, "search.sampler=cmaes")
