import os
import resource
import signal

import pytest
import torch

from cltune.engine.checkpoints import Checkpoints, to_bytes

pytestmark = pytest.mark.slow

needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")


def fill_disk(command):
    """From now on the kernel refuses its writes past a file's first 3,000 bytes, which hold its log."""
    resource.prlimit(command.pid, resource.RLIMIT_FSIZE, (3000, 3000))


@needs_prlimit
def test_a_full_disk_stops_the_study_and_loses_nothing_stored(lab, undisturbed):
    lab.hold("2-0-2")
    first = lab.start()
    lab.reach(first, "2-0-2")
    fill_disk(first)
    lab.release()
    assert first.finish() == 2
    assert "Cannot write checkpoints" in first.output
    assert "full?). What was stored is safe" in first.output
    assert "Traceback" not in first.output
    assert {path.suffix for path in lab.checkpoints()} == {".pt"}

    assert "4 runs trained, 4 already stored" in lab.start().succeed()
    lab.assert_ends_as(undisturbed)


def truncate(content):
    return content[: len(content) // 2]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [truncate, flip_a_bit])
def test_a_damaged_checkpoint_is_trained_again(lab, undisturbed, damage):
    lab.hold("0.5-0-3")
    first = lab.start()
    lab.reach(first, "0.5-0-3")
    first.send(signal.SIGKILL)
    first.finish()
    for path in lab.checkpoints():
        path.write_bytes(damage(path.read_bytes()))
        path.with_name(f"{path.name}.0123.partial").write_bytes(b"half")
    lab.release()
    assert "is damaged" in lab.start().succeed()
    assert lab.begun().count("0.5-0-0") == 2
    lab.assert_ends_as(undisturbed)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_runs_no_pickled_code(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save("state", {"x": torch.ones(2)})
    assert checkpoints.load("state")["x"].tolist() == [1, 1]
    checkpoints.save("state", {"x": MakesAFolder(tmp_path / "ran")})
    assert checkpoints.load("state") is None
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_of_another_release_is_ignored(tmp_path):
    (tmp_path / "state.pt").write_bytes(to_bytes({"x": torch.ones(2), "cltune": "0.0.1"}))
    assert Checkpoints(tmp_path).load("state") is None
