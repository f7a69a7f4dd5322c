import os
import shutil
import signal
from collections import Counter

import pytest
from soak import soak

pytestmark = pytest.mark.slow

# The study has 2 shared first tasks, and 3 more for each of its 4 trainings.
TASKS = 14


def repeated(lab):
    return {place: count for place, count in Counter(lab.begun()).items() if count > 1}


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_study_repeats_only_the_task_that_it_was_in(lab, undisturbed, number, status):
    lab.hold("2-0-3")
    first = lab.start()
    lab.reach(first, "2-0-3")
    first.send(number)
    assert first.finish() == status
    assert "Traceback" not in first.output
    assert "stopped before its end" in lab.command("status").succeed()
    # The first task of seed 1, which another λ still needs, and both that this run could start from.
    assert len(lab.checkpoints()) == 3

    lab.release()
    assert "4 runs trained, 4 already stored" in lab.start().succeed()
    assert repeated(lab) == {"2-0-3": 2}
    assert len(lab.begun()) == TASKS + 1
    lab.assert_ends_as(undisturbed)


def test_a_stack_resumes_to_the_same_numbers(lab):
    stacked = lab.run(stack=4)
    shutil.rmtree(lab.storage)
    before = len(lab.begun())
    lab.hold("0.5-0-2")
    first = lab.start("--stack", 4)
    lab.reach(first, "0.5-0-2", times=2)
    first.send(signal.SIGKILL)
    first.finish()
    lab.release()
    lab.start("--stack", 4).succeed()
    assert len(lab.begun()) == before + TASKS + 1
    lab.assert_ends_as(stacked)


def test_a_killed_worker_is_replaced_and_none_outlives_its_coordinator(lab, undisturbed):
    lab.hold("0.5-0-2")
    lab.hold("0.5-1-2")
    first = lab.start("--workers", 2, cold=True)
    victim, other = lab.reach(first, "0.5-0-2"), lab.reach(first, "0.5-1-2")
    assert {worker.pid for worker in first.workers()} == {victim, other}
    os.kill(victim, signal.SIGKILL)
    assert lab.reach(first, "0.5-0-2", times=2) not in (victim, other)
    assert f"Worker process {victim} died" in first.output

    first.send(signal.SIGKILL)
    first.finish()  # both workers are held in a task, which they would never leave by themselves
    lab.release()
    lab.start("--workers", 2).succeed()
    assert repeated(lab) == {"0.5-0-2": 3, "0.5-1-2": 2}
    lab.assert_ends_as(undisturbed)


def test_kills_at_random_moments(tmp_path):
    kills = soak(tmp_path, kills=5, seed=0)
    assert len(kills) == 5
    assert {kill.victim for kill in kills} == {"coordinator", "worker"}
