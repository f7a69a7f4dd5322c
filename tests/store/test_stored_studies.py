"""The stored Optuna studies, through kills, failures and a renaming."""

import signal

import optuna
import pytest
from optuna_dashboard import get_note, save_note
from processes import STUDY, Lab, assert_same

pytestmark = pytest.mark.slow

OWN = """
import optuna


class Climber(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        if trial.number == 0:
            return 0.5
        if trial.number == 1:
            return 2.0
        near = max(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]), key=lambda t: t.value)
        return near.params[name] + super().sample_independent(study, trial, name, distribution) / 10


class Light(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.number == 3 and trial.params["lambda.replay"] > 0 and trial.last_step == 3
"""
SEARCH = """{ low = 0.1, high = 4 }
search.sampler = "own.py:Climber"
search.prune = "own.py:Light"
search.trials = 4"""
SEARCHED = STUDY.replace("[0.5, 2]", SEARCH).partition("[arms.ema]")[0]
PLAIN = "tiny/plain"


def told(lab):
    return [(t.state.name, t.params, t.values, t.intermediate_values) for t in lab.trials()[PLAIN]]


def searching(folder, storage=None):
    folder.mkdir(exist_ok=True)
    (folder / "own.py").write_text(OWN)
    return Lab(folder, storage, SEARCHED)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with searching(tmp_path_factory.mktemp("whole")) as lab:
        return lab.run(), told(lab)


def test_a_sampler_and_a_pruner_from_a_file_drive_two_workers_through_a_kill(tmp_path, storage, whole):
    with searching(tmp_path, storage) as lab:
        lab.hold("2-1-2")
        first = lab.start("--workers", 2)
        lab.reach(first, "2-1-2")
        first.send(signal.SIGKILL)
        first.finish()
        assert [state for state, *_ in told(lab)] == ["COMPLETE", "RUNNING"]
        lab.release()
        assert "chose differently" not in lab.start("--workers", 2).succeed()
        assert_same(lab.export(), whole[0])
        assert told(lab) == whole[1] and list(lab.trials()) == [PLAIN]
        assert [state for state, *_ in told(lab)] == ["COMPLETE"] * 3 + ["PRUNED"]


def test_a_search_that_takes_another_path_after_a_failure_sets_the_old_one_aside(tmp_path, whole):
    winner = max(whole[1][:2], key=lambda trial: trial[2])[1]["lambda.replay"]
    with searching(tmp_path) as lab:
        lab.do(f"{winner:g}-0-1", "raise ValueError")
        lab.run()
        before = told(lab)
        lab.release()
        assert_same(lab.run(), whole[0])
        assert told(lab) == whole[1] != before
        assert lab.trials().keys() == {PLAIN, f"{PLAIN} set aside"}


def test_a_race_tells_a_setting_when_it_drops_it(tmp_path):
    study = STUDY.replace("[0.5, 2]", '[1e6, 0.5, 0.6]\nsearch.sampler = "race"').partition("[arms.ema]")[0]
    with Lab(tmp_path, study=study.replace("[0, 1]", "[0, 1, 2, 3]")) as lab:
        lab.hold("0.5-2-1")
        command = lab.start()
        lab.reach(command, "0.5-2-1")
        assert [state for state, *_ in told(lab)] == ["PRUNED", "RUNNING", "RUNNING"]
        lab.release()
        command.succeed()
        runs = lab.export().groupby("trial").size()
        assert [trial.user_attrs["runs"] for trial in lab.trials()[PLAIN]] == runs.tolist()


def test_a_larger_budget_makes_the_note_provisional_at_once(tmp_path):
    def note():
        with lab.optuna() as storage:
            return get_note(optuna.load_study(study_name=PLAIN, storage=storage))

    with Lab(tmp_path) as lab:
        lab.run({"verdict.draws": 2})
        assert "provisional" not in note() and "Verdicts" in note()
        lab.start("--set", "verdict.draws=3", "--arm", "ema").succeed()
        assert note().startswith("**The study is unfinished")


def test_a_renamed_study_keeps_its_trials_and_notes(tmp_path, storage):
    def opened(name):
        study = optuna.load_study(study_name=name, storage=database)
        own = database.get_study_id_from_name(name)
        return study, optuna.Trial(study, database.get_trial_id_from_study_id_trial_number(own, 1))

    with Lab(tmp_path, storage) as lab:
        lab.run({"seeds": [0]})
        with lab.optuna() as database:
            for place in opened(PLAIN):
                save_note(place, "mine")
            before = [(trial.params, trial.value) for trial in lab.trials()[PLAIN]]
            lab.command("rename", "tiny", "new").succeed()
            assert list(map(get_note, opened("new/plain"))) == ["mine", "mine"]
        lab.run({"seeds": [0], "name": "new"})
        assert lab.trials().keys() == {"new/plain", "new/ema"}
        assert [(trial.params, trial.value) for trial in lab.trials()["new/plain"]] == before
        lab.command("remove", "new", "--yes").succeed()
        assert lab.trials() == {}
