"""Real workers on bad devices. No machine has cuda:99, and "cpu:0" stands for a second GPU."""

import errno
import fcntl
import re

import pytest
import torch
from processes import assert_same

import cltune
from cltune.config.definition import load_study
from cltune.engine.devices import devices_for
from cltune.study import coordinator
from cltune.support.notices import notice
from cltune.workers import execute

pytestmark = pytest.mark.slow

BUSY = "import torch\nif run.device.index == 0: raise torch.OutOfMemoryError('no room')"
# As in CUDA, the error outlasts the run that caused it.
ASSERTS = """
import torch
def spoiled(*_, **__): raise RuntimeError('CUDA error: device-side assert triggered')
torch.cat = spoiled
"""


@pytest.fixture
def run_on(lab, monkeypatch):
    def run(*devices, stack=1):
        notice.cache_clear()
        monkeypatch.setattr(coordinator, "devices_for", lambda _: list(devices))
        return cltune.run_study(lab.file, storage=lab.storage, stack=stack)

    return run


def test_a_broken_device_and_a_busy_one_fail_no_run(lab, run_on, undisturbed, caplog):
    for place in ("0.5-0-1", "0.5-1-1", "2-0-1", "2-1-1"):
        lab.do(place, BUSY)
    assert_same(run_on("cuda:99", "cpu:0", "cpu"), undisturbed)
    assert "cuda:99" in caplog.text and "Its jobs go to the other devices" in caplog.text
    assert "failed on cpu:0" in caplog.text


def test_with_no_usable_device_the_study_stops_and_blames_no_run(lab, run_on):
    with pytest.raises(cltune.CltuneError, match=r"cuda:99 on .* cannot be used .* no other is left"):
        run_on("cuda:99")
    counts = re.findall(r"(?m)^ *(?:plain|ema) +(.*)", lab.command("status", "tiny").succeed())
    assert [row.split() for row in counts] == [["0", "0", "0", "4"]] * 2  # all pending


def test_a_run_that_spoils_its_process_fails_alone(lab, run_on):
    lab.file.write_text(lab.file.read_text().replace("[0, 1]", "[0]"))
    lab.do("0.5-0-1", ASSERTS)
    assert list(run_on("cpu:0", stack=2)["status"]) == ["failed", "complete"] * 2


def test_each_gpu_gets_a_worker(lab, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    made = []
    monkeypatch.setattr(execute, "Worker", lambda *at, real=execute.Worker: made.append(at[0]) or real(*at))
    coordinator._executor(load_study(lab.file), coordinator.Resources()).close()
    assert made == ["cuda:0", "cuda:1", "cuda:2"]


def test_a_gpu_whose_driver_is_too_old_is_passed_over(monkeypatch, caplog):
    notice.cache_clear()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices_for("auto") == ["cpu"]
    assert "driver may be too old" in caplog.text
    with pytest.raises(cltune.OptionError, match="there is no cuda here"):
        devices_for("cuda")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_storage_without_file_locks_is_refused(lab, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, "unsupported")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(cltune.OptionError, match=r"--storage: .* without locks"):
        lab.run()
