"""Kills a running study at random moments, and checks that it ends as an undisturbed one does.

Most coordinators are forked from a process that has done the imports, so that the kills land in work and not
in `import torch`. One in ten is a new interpreter, as is every worker.
"""

import random
import re
import signal
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from processes import STUDY, Command, Lab, undisturbed_export, wait_for

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
# Arms that keep other state between tasks, and a search that has to be replayed.
MORE_ARMS = """
[arms.lunch]
weighting.name = "uncertainty"
train.ema = 0.7

[arms.tpe]
search.sampler = "tpe"
search.trials = 7
search.batch = 2
search.space."lambda.replay" = { low = 0.1, high = 8, log = true }

[arms.derpp]
method = { name = "derpp", buffer = 40 }

[arms.hnet]
data.scenario = "task"
train = { optimizer = "adam", lr = 0.01 }
method = { name = "hnet", chunk = 250, task_embedding = 8, chunk_embedding = 8 }
search.space."lambda.drift" = [0.05, 5]
"""
_LONGEST_DELAY = 0.15


@dataclass(frozen=True)
class Kill:
    """working: the command had begun a task or saved a checkpoint before the signal was sent."""

    victim: str
    signal: str
    working: bool


def soak(folder: Path, kills: int, seed: int) -> list[Kill]:
    """Raises AssertionError unless the study ends well.

    It is small, so that kills reach every arm and its very end. Then it is checked and begun anew.
    """
    study = STUDY + MORE_ARMS
    (folder / "undisturbed").mkdir()
    expected = undisturbed_export(folder / "undisturbed", study)
    assert "failed" not in set(expected["status"])
    chance = random.Random(seed)
    done: list[Kill] = []
    while len(done) < kills:
        with Lab(Path(tempfile.mkdtemp(dir=folder)), study=study) as lab:
            before, status = len(done), None
            while status != 0 and len(done) < kills:
                status = _one_start(lab, chance, done, kills)
            rest = re.findall(r"\d+ runs trained", lab.start().succeed())[0]
            lab.assert_ends_as(expected)
            print(f"{len(expected)} runs as undisturbed, after {len(done) - before} kills and then {rest}.")
    return done


def _one_start(lab: Lab, chance: random.Random, done: list[Kill], kills: int) -> int:
    """Kills some workers and then the coordinator. Returns its exit status, once no process is left."""
    cold, early = chance.random() < 0.1, chance.random() < 0.15
    workers = 2 if chance.random() < 0.3 or not done else 1
    # Fewer than would make the coordinator give up on a job.
    victims = ["worker"] * chance.randint(1, 3) * (workers > 1) + ["coordinator"]
    command = lab.start("--workers", workers, cold=cold)
    seen = _signs_of_work(lab)
    for victim in victims[: kills - len(done)]:
        if not early:
            _wait_for_work(lab, command)
        elif victim == "worker":
            wait_for(lambda: command.workers() or command.status is not None, "a worker")
        time.sleep(chance.uniform(0, 5 if cold and early else _LONGEST_DELAY))
        number, working = chance.choice(SIGNALS), bool(_signs_of_work(lab) - seen)
        if _kill_worker(command, number) if victim == "worker" else _kill(command, number):
            done.append(Kill(victim, number.name, working))
    status = command.finish()
    # A signal during Python's own start or exit ends it before cltune can say so.
    assert status in (0, 130, 143, *(-number for number in SIGNALS)) or not working, command.output
    assert "runs failed" not in command.output, command.output
    return status


def _signs_of_work(lab: Lab) -> set[object]:
    signs: set[object] = {len(lab.begun())}
    with suppress(OSError):  # the folder goes when the study ends
        signs.update(lab.checkpoints())
    return signs


def _wait_for_work(lab: Lab, command: Command) -> None:
    seen = _signs_of_work(lab)
    wait_for(lambda: _signs_of_work(lab) - seen or command.status is not None, "work")


def _kill(command: Command, number: signal.Signals) -> bool:
    """False if the study had ended by itself."""
    command.send(number)
    sent, status = time.monotonic(), command.finish()
    if status == 0:
        print(f"The study ended by itself {time.monotonic() - sent:.1f} s after {number.name}: not counted.")
    return status != 0


def _kill_worker(command: Command, number: signal.Signals) -> bool:
    """The oldest, because the other may be a replacement that is still importing."""
    with suppress(psutil.NoSuchProcess):
        if workers := command.workers():
            worker = min(workers, key=psutil.Process.create_time)
            worker.send_signal(number)
            wait_for(lambda: worker not in command.workers(), "the worker's end")
            return True
    return False
