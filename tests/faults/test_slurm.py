"""A real SLURM with one node, on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from processes import free_port, wait_for

import cltune

pytestmark = pytest.mark.slow

PROGRAMS = {name: shutil.which(name, path="/usr/sbin:/usr/bin") for name in ("munged", "slurmctld", "slurmd")}
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
JOB = {
    "cores": 1,
    "memory": "4GB",
    "death-timeout": 10,
    "scheduler-options": {"host": "127.0.0.1"},
    "worker-extra-args": ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
}


def said(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stdout.split()


def jobs():
    time.sleep(0.2)  # it is asked in a loop
    return said("squeue", "--noheader", "--format=%i")


@pytest.fixture(scope="module")
def slurm():
    if not all(PROGRAMS.values()):
        pytest.skip("needs Debian's munge, slurmctld, slurmd and slurm-client")
    # Not under tmp_path, which is too long for a socket's name.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, host, ports = Path(name), socket.gethostname().partition(".")[0], (free_port(), free_port())
        (folder / "spool").mkdir()
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        text = CONFIGURATION.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        (folder / "slurm.conf").write_text(text)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = {"key-file": "key", "socket": "munge.sock", "pid-file": "m.pid", "seed-file": "seed"}
        munge = [PROGRAMS["munged"], "-F", "-f", *(f"--{key}={folder / file}" for key, file in files.items())]
        started = [subprocess.Popen(munge)]
        try:
            wait_for((folder / "munge.sock").exists, "munge")
            started += [subprocess.Popen([PROGRAMS[name], "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: said("sinfo", "--noheader", "--format=%t") == ["idle"], "the node")
            yield
            said("scancel", "--me")
            wait_for(lambda: not jobs(), "the end of the jobs")
        finally:
            for process in reversed(started):
                process.terminate()
                process.wait()


@pytest.fixture
def start(slurm, lab, monkeypatch):
    def started(workers=1, **changes):
        job = JOB | {"log-directory": str(lab.folder), "local-directory": str(lab.folder)} | changes
        (lab.folder / "jobqueue.yaml").write_text(yaml.safe_dump({"jobqueue": {"slurm": job}}))
        monkeypatch.setenv("DASK_CONFIG", str(lab.folder / "jobqueue.yaml"))
        return lab.start("--scheduler", "slurm", "--workers", workers, cold=True)

    return started


def test_a_cancelled_job_and_a_killed_coordinator_end_as_a_local_study(lab, start, undisturbed):
    lab.hold("0.5-1-2")
    first = start()
    cancelled = lab.reach(first, "0.5-1-2")
    said("scancel", *jobs())
    assert lab.reach(first, "0.5-1-2", times=2) != cancelled
    first.send(signal.SIGKILL)
    first.finish()
    wait_for(lambda: not jobs(), "the orphaned job to end")

    stopped = start(workers=3)  # one more than the node has room for
    lab.reach(stopped, "0.5-1-2", times=3)
    assert len(jobs()) == 3
    stopped.send(signal.SIGINT)
    assert stopped.finish() == 130 and "Traceback" not in stopped.output
    wait_for(lambda: not jobs(), "the cancelled jobs to end")

    lab.release()
    assert "Traceback" not in start().succeed()
    lab.assert_ends_as(undisturbed)
    wait_for(lambda: not jobs(), "the last job to end")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"queue": "nowhere"}, "invalid partition specified: nowhere"),
        ({"memory": None}, "set a job's memory"),
        ({"python": "/no/python"}, "3 jobs in a row ended before their worker joined"),
    ],
)
def test_a_job_that_cannot_run_gives_its_cause(start, changes, cause):
    command = start(**changes)
    assert command.finish() == 2
    assert cause in command.output and "Traceback" not in command.output


def test_a_study_in_one_job_goes_on_when_that_is_requeued(slurm, lab, undisturbed):
    page = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text(encoding="utf-8")
    script = "#!" + page.partition("```sh\n#!")[2].partition("```")[0]
    ours = f"{sys.executable} -m cltune.study run {lab.file} --storage {lab.storage} --stack 1 --workers 1"
    (lab.folder / "job.sh").write_text(script.replace("cltune run study.toml", ours))
    lab.hold("0.5-1-2")
    (job,) = said("sbatch", "--parsable", "--chdir", lab.folder, "-c", 1, lab.folder / "job.sh")
    wait_for(lambda: (lab.folder / "begun").exists() and "0.5-1-2" in lab.begun(), "the held run")
    said("scancel", "--batch", "--signal=USR1", job)  # as SLURM does before the time limit
    wait_for(lambda: "Restarts=1" in said("scontrol", "show", "job", job), "the requeueing")
    lab.release()
    wait_for(lambda: not jobs(), "the end of the job")
    assert lab.begun().count("0.5-1-2") == 2
    lab.assert_ends_as(undisturbed)


def test_without_the_extra_it_says_what_to_install(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    with pytest.raises(cltune.CltuneError, match=r'pip install "\.\[slurm\]"'):
        cltune.run_study(lab.file, storage=lab.storage, scheduler="slurm")
