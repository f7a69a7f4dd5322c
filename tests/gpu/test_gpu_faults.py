"""Kills, a full memory, a capture that fails and a kernel that fails, on a real GPU."""

import shutil
import signal

import pytest
import torch
from building import everything, make_spec, trained
from processes import STUDY, Lab

from cltune.engine.devices import release_memory

RESNETS = STUDY.replace('name = "mlp", hidden = [16]', 'name = "resnet", depth = 8').replace(
    "lr = 0.2, batch_size = 32", "lr = 0.02, batch_size = 8"
)


@pytest.mark.parametrize(("study", "stack"), [(STUDY, 4), (RESNETS, 1)], ids=["stacked", "resnets"])
def test_a_killed_study_resumes_to_the_same_numbers(gpu, study, stack, tmp_path):
    options = ("--device", gpu, "--stack", stack)
    with Lab(tmp_path, study=study) as lab:
        lab.start(*options).succeed()
        expected, tasks = lab.export(), len(lab.begun())
        shutil.rmtree(lab.storage)
        lab.hold("0.5-0-2")
        killed = lab.start(*options)
        lab.reach(killed, "0.5-0-2", times=2)
        killed.send(signal.SIGKILL)
        killed.finish()
        lab.release()
        lab.start(*options).succeed()
        assert len(lab.begun()) == 2 * tasks + 1
        lab.assert_ends_as(expected)


def test_a_kernels_failed_assertion_costs_only_its_run(gpu, tmp_path):
    with Lab(tmp_path, study=STUDY.replace("[0, 1]", "[0]")) as lab:
        lab.do("0.5-0-1", "import torch; torch.ones(1).cuda()[torch.tensor([5]).cuda()].item()")
        lab.start("--device", gpu, "--stack", 2).finish()
        assert list(lab.export()["status"]) == ["failed", "complete"] * 2


@pytest.mark.parametrize("together", ["stack", "lanes"])
def test_runs_that_do_not_fit_are_halved_and_go_on(gpu, together, caplog):
    settings = {"model.name": "resnet", "model.depth": 8, "data.size": 48, "data.per_class": 40}
    settings |= {"train.batch_size": 32, "train.steps": 16, "train.lr": 0.003, "data.tasks": 2}
    specs, options = [make_spec(settings, seed) for seed in range(8)], {together: 8, "device": gpu}
    release_memory()
    torch.cuda.reset_peak_memory_stats()
    expected = [everything(run) for run in trained(*specs, **options)]
    release_memory()
    allowed = (torch.cuda.max_memory_allocated() + torch.cuda.memory_reserved()) / 2
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found = [everything(run) for run in trained(*specs, **options)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory with 8 runs at once" in caplog.text
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("method", ["Peeking", "Polling"])
def test_a_step_that_cannot_be_captured_runs_plainly_and_spoils_nothing(gpu, method, caplog):
    faulty, plain = make_spec({"method.name": f"custom.py:{method}"}), make_spec()
    (expected,) = trained(plain)
    torch.testing.assert_close(everything(trained(faulty, device=gpu)[0]), everything(expected))
    assert "runs uncaptured" in caplog.text
    caplog.clear()
    assert torch.rand(2, device=gpu).isfinite().all()
    torch.testing.assert_close(everything(trained(plain, device=gpu)[0]), everything(expected))
    assert caplog.text == ""
