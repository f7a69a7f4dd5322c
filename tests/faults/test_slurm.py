"""A real SLURM with one node, on loopback."""

import getpass
import json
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
        (lab.folder / "jobqueue.yaml").write_text(json.dumps({"jobqueue": {"slurm": job}}))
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


def test_a_client_without_the_certificate_is_turned_away(lab, start):
    distributed = pytest.importorskip("distributed")
    lab.hold("0.5-0-0")
    study = start()
    lab.reach(study, "0.5-0-0")
    script = said("scontrol", "write", "batch_script", *jobs(), "-")
    address = next(word for word in script if word.startswith("tls://127.0.0.1:"))
    authority, key, certificate = (
        script[script.index(f"--tls-{name}") + 1] for name in ("ca-file", "key", "cert")
    )
    assert Path(key).stat().st_mode & 0o077 == 0

    def connect(address, security):
        return distributed.Client(address, security=security, timeout=2, set_as_default=False)

    ours = distributed.Security(tls_ca_file=authority, tls_client_key=key, tls_client_cert=certificate)
    with connect(address, ours) as client:
        (worker,) = client.nthreads()
    assert worker.startswith("tls://")
    # This one trusts the scheduler, so only the scheduler can object.
    other = distributed.Security.temporary()
    forged = distributed.Security(
        tls_ca_file=authority, tls_client_key=other.tls_client_key, tls_client_cert=other.tls_client_cert
    )
    for stranger in ((address, forged), (address.replace("tls", "tcp"), None)):
        with pytest.raises(OSError):
            connect(*stranger)
    lab.release()
    study.succeed()
    assert not Path(key).exists()


def test_a_worker_with_several_cores_takes_one_job_at_a_time(lab, start):
    places = ("0.5-0-1", "0.5-1-1")
    for place in places:
        lab.hold(place)
    study = start(workers=2, cores=4, **{"job-cpu": 1})
    assert len({lab.reach(study, place) for place in places}) == 2
    lab.release()
    study.succeed()


def test_a_run_goes_on_through_many_time_limits_but_not_through_many_crashes(lab, start):
    lab.file.write_text(
        lab.file.read_text()
        .replace("tasks = 4", "tasks = 6")
        .replace("[0, 1]", "[0]")
        .replace("[0.5, 2]", "[2]")
    )
    for task in range(1, 6):
        lab.hold(f"2-0-{task}")
    study = start()
    for task in range(1, 6):
        lab.reach(study, f"2-0-{task}")
        (job,) = jobs()
        said("scancel", job)  # which ends it as a time limit does
        wait_for(lambda job=job: job not in jobs(), "the end of the job")
        lab.release(f"2-0-{task}")
    assert "2 runs trained" in study.succeed()

    lab.file.write_text(lab.file.read_text().replace("[2]", "[3]"))
    lab.do("3-0-0", "os._exit(1)")
    study = start()
    assert study.finish() == 1 and "Its worker was lost 4 times" in study.output


def test_a_passing_error_of_sbatch_and_a_silent_squeue_end_nothing(lab, start, undisturbed, monkeypatch):
    (programs := lab.folder / "bin").mkdir()
    once = f'mkdir {lab.folder}/refused 2>/dev/null && echo "Socket timed out" >&2 && exit 1'
    (programs / "sbatch").write_text(f'#!/bin/sh\n{once}\nexec {shutil.which("sbatch")} "$@"\n')
    (programs / "squeue").write_text('#!/bin/sh\necho "No controller" >&2\nexit 1\n')
    for program in programs.iterdir():
        program.chmod(0o755)
    lab.hold("0.5-1-2")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        study = start()
    cancelled = lab.reach(study, "0.5-1-2")
    said("scancel", *jobs())
    assert lab.reach(study, "0.5-1-2", times=2) != cancelled
    lab.release()
    output = study.succeed()
    assert "SLURM refused a job (Socket timed out). Trying again." in output
    assert "squeue keeps failing (No controller)" in output
    lab.assert_ends_as(undisturbed)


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
