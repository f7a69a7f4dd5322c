import numpy as np
import pytest
from optuna.trial import TrialState
from processes import assert_same

import cltune
from cltune.study.api import load_results
from cltune.workers import process

pytestmark = pytest.mark.slow

STACKS_OF_TWO = """
import torch


@dataclass(frozen=True)
class Hungry(Steered):
    def loss(self, net, batch, state):
        x = batch.x
        if torch._C._functorch.is_batchedtensor(x) and len(torch._C._functorch.get_unwrapped(x)) > 2:
            raise torch.OutOfMemoryError("no room")
        return super().loss(net, batch, state)
"""


def stack_sizes(lab):
    return {environment["stack"] for environment in load_results("tiny", lab.storage).environments}


def test_one_configuration_fails_and_a_later_run_retries_it(lab, undisturbed):
    lab.do("2-0-2", "raise ValueError('no λ of two')")
    for _ in range(2):
        failing = lab.start()
        assert failing.finish() == 1
        assert "2 runs failed, the first with ValueError: no λ of two" in failing.output
    runs = lab.export()
    hit = (runs["lambda.replay"] == 2) & (runs["seed"] == 0)
    assert set(runs[hit]["status"]) == {"failed"}
    assert runs[hit]["faa"].isna().all()
    assert_same(runs[~hit].drop(columns="chosen"), undisturbed[~hit].drop(columns="chosen"))
    assert set(runs[runs["chosen"]]["lambda.replay"]) == {0.5}  # a trial that lacks runs cannot win
    states = [trial.state for trial in lab.trials()["tiny/plain"]]
    assert states == [TrialState.COMPLETE, TrialState.FAIL, TrialState.FAIL]  # one for each try
    status = lab.command("status", "tiny").succeed()
    assert "finished with failures" in status
    assert "Traceback" in status
    assert "steered.py" in status
    assert len(lab.checkpoints()) == 2  # of its first two tasks, and of no other run

    lab.release()
    before = len(lab.begun())
    assert "2 runs trained, 6 already stored" in lab.start().succeed()
    assert lab.begun()[before:] == ["2-0-2", "2-0-3"]
    lab.assert_ends_as(undisturbed)


def test_a_failure_spares_the_rest_of_its_stack(lab):
    lab.do("2-0-2", "raise ValueError")
    assert lab.start("--stack", 4).finish() == 1
    assert lab.export()["status"].value_counts().to_dict() == {"complete": 6, "failed": 2}
    assert len(lab.checkpoints()) == 1


def test_a_plugin_that_exits_fails_only_its_own_run(lab):
    lab.do("2-0-2", "import sys; sys.exit(0)")
    assert lab.run()["status"].value_counts().to_dict() == {"complete": 6, "failed": 2}


def test_a_run_that_keeps_killing_its_worker_fails(lab, monkeypatch):
    monkeypatch.setattr(process, "_ATTEMPTS", 2)  # each costs a start of Python
    lab.do("2-0-2", "os.kill(os.getpid(), 9)")
    options = {"overrides": {"seeds": [0]}, "device": "cpu", "workers": 2, "stack": 1}
    runs = cltune.run_study(lab.file, storage=lab.storage, **options)
    assert list(runs["status"]) == ["complete", "failed"] * 2
    assert lab.begun().count("2-0-2") == 2
    assert "died on each of 2 attempts" in lab.command("status", "tiny").succeed()


@pytest.mark.parametrize("where", ["in a phase", "between phases"])
def test_running_out_of_memory_halves_the_stack(lab, where):
    exact = {"train.precision": "float64"}
    alone = lab.run(exact | {"name": "alone"})
    lab.storage = str(lab.folder / "second")
    if where == "in a phase":
        plugin = lab.folder / "steered.py"
        plugin.write_text(plugin.read_text() + STACKS_OF_TWO)
        exact["method.name"] = "steered.py:Hungry"
    else:
        lab.do("2-0-1", "import torch; script.unlink(); raise torch.OutOfMemoryError('no room')")
    runs = lab.run(exact, stack=4)
    assert set(runs["status"]) == {"complete"}
    np.testing.assert_allclose(runs[["faa", "val_faa"]], alone[["faa", "val_faa"]])
    assert stack_sizes(lab) == ({2} if where == "in a phase" else {1, 3})


def test_a_run_that_does_not_fit_alone_fails(lab):
    lab.do("2-0-1", "import torch; raise torch.OutOfMemoryError('no room')")
    assert lab.run(stack=4)["status"].value_counts().to_dict() == {"complete": 6, "failed": 2}


def test_a_file_that_changes_mid_study_is_not_stored_under_the_old_key(lab):
    plugin = lab.folder / "steered.py"
    plugin.write_text(f"{plugin.read_text()}\n    table: Path | None = None\n")
    (lab.folder / "table.txt").write_text("old")
    lab.do("0.5-1-3", "self.table.write_text('changed')")
    runs = lab.run({"method.table": str(lab.folder / "table.txt")})
    assert list(runs["status"]) == ["complete", "complete", "failed", "failed"] * 2
