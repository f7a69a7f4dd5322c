"""Every method and weighting on a device that is not the CPU, with CUDA's rules. See second_device.py."""

import logging

import pytest
import torch
from building import EVERY_PART, everything, make_spec, trained, with_extras
from second_device import second_device

from cltune.data import resident
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.final_model import export_model, import_model
from cltune.engine.keys import Training, trainings_of
from cltune.engine.runner import Job, train
from cltune.engine.update import optim
from cltune.support.notices import notice

SHORT = {"data.per_class": 8, "train.batch_size": 16, "train.lr": 0.003, "data.augment": True}


@pytest.fixture(autouse=True)
def fresh_notices():
    notice.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_PART)
def test_it_trains_resumes_and_scores_there_as_on_the_cpu(name, tmp_path, caplog):
    """Two tasks as a stack, and from their checkpoint the third alone."""
    specs = [make_spec(SHORT | with_extras(EVERY_PART[name]), seed) for seed in (0, 1)]
    ema = specs[0].train.ema
    checkpoints = Checkpoints(tmp_path, frozenset(Training((specs[0],)).stages[1:2]))
    options = {"device": "meta", "capture": False, "checkpoints": checkpoints}
    with second_device():
        first, _ = trained(*(spec.stopped_after(2) for spec in specs), stack=2, **options)
        (run,) = trained(specs[0], **options)
        found, model = everything(run), export_model(run, ema)
    assert run.history[:2] == first.history
    assert all(value.is_meta for value in run.state.params.values())
    (expected,) = trained(specs[0], capture=False)
    torch.testing.assert_close(found, everything(expected), rtol=1e-6, atol=1e-6)
    (tmp_path / "model").write_bytes(model)
    accuracies = expected.history[-1][str(ema)]["accuracies"][1]
    assert import_model(tmp_path / "model", task=0).test_accuracies == accuracies
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_data_on_the_device_gives_what_streamed_data_gives(monkeypatch):
    spec, streamed = make_spec(SHORT | {"data.split_seed": 7}), resident.resident_inputs
    with second_device():
        expected = everything(trained(spec, device="meta", capture=False)[0])
        resident.resident_tasks.cache_clear()
        monkeypatch.setattr(resident, "resident_inputs", lambda *at: [x.to("meta") for x in streamed(*at)])
        (run,) = trained(spec, device="meta", capture=False)
        resident.resident_tasks.cache_clear()
        assert run.data._train.is_meta
        assert torch.equal(everything(run), expected)


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        (lambda x: x + torch.ones(len(x)), "two devices meet in aten.add"),
        (lambda x: torch.zeros(()).add_(x.sum()), "two devices meet in aten.add_"),
        (lambda x: torch.ones(9)[x.argmax()[None] % 9], "two devices meet in aten.index"),
        (lambda x: x.sum().item(), "on the host in aten._local_scalar_dense"),
        (lambda x: x.tolist(), "on the host in aten._to_copy"),
        (lambda x: x[x > 0], "on the host in aten.index"),
        (lambda x: x.new_tensor([1.0, 2.0]), "the host's memory in aten._to_copy"),
    ],
)
def test_a_planted_fault_is_found(fault, found, monkeypatch):
    step = optim.Optimizer.step
    monkeypatch.setattr(
        optim.Optimizer, "step", lambda self, gradient: [fault(gradient), step(self, gradient)]
    )
    job = Job(tuple(trainings_of([make_spec(SHORT)])), capture=False)
    assert train(job, "cpu")[0].status == "complete"
    with second_device():
        assert found in train(job, "meta")[0].error
