"""Whole commands in new processes with cold caches: against an earlier release, and each by itself."""

import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from measuring import Figure, Setup

ROOT = Path(__file__).parents[2]
TOY = ["--set=seeds=[0]", "--set=orders=[0]", "--set=verdict=false", "--set=robustness=false"]
_DRAWS = """
name = "draws"
seeds = [0]
orders = {orders}
data = {{ name = "digits", tasks = 5, validation = 0.2 }}
model = {{ name = "mlp", hidden = [32] }}
train = {{ optimizer = "sgd", lr = 0.05, batch_size = 16, epochs = 10 }}
method = {{ name = "er", buffer = 100 }}
arms.fixed.lambda.replay = 1
search.space = {{}}
"""
_OUTSIDE = """
name = "outside"
seeds = {seeds}
trainer.name = "nothing.py:train"
"""
_ANALYSE = """
import cltune, pandas
runs = pandas.read_csv("runs.csv", index_col=0)
searched = [name for name in runs if name.startswith(("lambda.", "train."))]
cltune.analyse(runs, hyperparameters=searched)._repr_html_()
"""


@dataclass(frozen=True)
class Spent:
    """cpu: of the process and its workers. megabytes: the peak of the largest of them."""

    wall: float
    cpu: float
    megabytes: float


def python(folder: str, *arguments: str, tree: Path = ROOT) -> Spent:
    with tempfile.TemporaryDirectory() as caches:
        cold = {"TMPDIR": caches, "TORCHINDUCTOR_CACHE_DIR": caches, "PYTHONPATH": str(tree)}
        start, quiet = time.perf_counter(), subprocess.DEVNULL
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=os.environ | cold, stdout=quiet, stderr=quiet
        )
        _, status, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
    if status:
        raise RuntimeError(f"{' '.join(arguments)} failed.")
    return Spent(wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def command(folder: str, *arguments: str, tree: Path = ROOT) -> Spent:
    return python(folder, "-m", "cltune.study", *arguments, tree=tree)


def _against_release(setup: Setup, work: str, target: str, *arguments: str) -> Iterator[Figure]:
    spent = []
    for tree in filter(None, (ROOT, setup.release)):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "draws.toml").write_text(_DRAWS.format(orders=[*range(8 if setup.quick else 1024)]))
            spent.append(command(folder, "run", *arguments, tree=tree))
    ratio = f"{spent[0].wall / spent[1].wall:.2f}×" if spent[1:] else "no --release"
    detail = " against ".join(f"{s.wall:.0f} s ({s.cpu:.0f} CPU s, {s.megabytes:.0f} MB)" for s in spent)
    yield Figure(f"{work}, against the release", target, ratio, detail)


def built_in_study(setup: Setup) -> Iterator[Figure]:
    """On all cores, report included."""
    return _against_release(setup, "The built-in study", "at most 0.6×", *(TOY if setup.quick else []))


def draws(setup: Setup) -> Iterator[Figure]:
    return _against_release(setup, "1,024 draws of `fixed`", "at most 0.5×", "draws.toml", "--no-report")


def example_study(setup: Setup) -> Iterator[Figure]:
    flags = ["--no-report", f"--set=data.root={setup.fashion}", *(TOY[:2] if setup.quick else [])]
    file = str(ROOT / "studies" / "fashion-er.toml")
    return _against_release(setup, "The example study", "at most 1×", file, *flags)


def outside_trainer(setup: Setup) -> Iterator[Figure]:
    """A trainer that does nothing, on one worker."""
    spent = []
    for runs in (10, 20 if setup.quick else 410):
        with tempfile.TemporaryDirectory() as folder:
            code = "def train(seed, order):\n    return {'test': [[90.0]], 'validation': [[90.0]]}\n"
            Path(folder, "nothing.py").write_text(code)
            Path(folder, "outside.toml").write_text(_OUTSIDE.format(seeds=[*range(runs)]))
            spent.append((runs, command(folder, "run", "outside.toml", "--no-report", "--workers=1").wall))
    each = (spent[1][1] - spent[0][1]) / (spent[1][0] - spent[0][0])
    yield Figure("An outside trainer's run, before it does anything", "none", f"{1e3 * each:.0f} ms", "")


def every_command(setup: Setup) -> Iterator[Figure]:
    """On the built-in study's storage, and on that of a few of its runs."""
    few = [
        *TOY[:2],
        "--set=verdict.draws=4",
        "--set=robustness=false",
        "--set=search.space={}",
        "--set=arms={fixed={}, ema={train.ema=0.95}}",
    ]
    small, large = (dict(_commands(flags)) for flags in (few, few if setup.quick else []))
    for name, seconds in large.items():
        yield Figure(name, "none", f"{seconds:.1f} s", f"{small[name]:.1f} s on a small study")


def _commands(flags: list[str]) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        command(folder, "run", *flags)
        python(folder, "-c", "import cltune; cltune.load_runs('digits').to_csv('runs.csv')")
        with Path(folder, "runs.csv").open(encoding="utf-8") as file:
            run = next(csv.DictReader(file))["run"]
        for arguments in (
            ["run", *flags],
            ["plan", *flags],
            ["plan", "--time", *flags],
            ["status"],
            ["report", "digits"],
            ["export", "digits"],
            ["export", "digits", "--table=main"],
            ["show", run],
            ["rerun", run],
            ["pack", "digits"],
            ["merge", "digits.db", "--storage=other"],
            ["rename", "digits", "new", "--storage=other"],
            ["remove", "new", "--yes", "--storage=other"],
            ["init"],
            ["list"],
            ["check"],
        ):
            shown = [word for word in arguments if word.startswith(("--t", "--f"))]
            yield f"`{' '.join([arguments[0], *shown])}`", command(folder, *arguments).wall
        for call in ("load_runs('digits')", "load_verdicts('digits')", "load_study('digits')._repr_html_()"):
            yield f"`cltune.{call.split('(')[0]}`", python(folder, "-c", f"import cltune; cltune.{call}").wall
        yield "`cltune.analyse`", python(folder, "-c", _ANALYSE).wall
        yield "`dashboard`", _dashboard_seconds(folder)


def _dashboard_seconds(folder: str) -> float:
    """Until it has sent the trials of every arm."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start, address = time.perf_counter(), f"http://127.0.0.1:{port}/api/studies"
    with subprocess.Popen(
        [sys.executable, "-m", "cltune.study", "dashboard", f"--port={port}"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            if not server.stdout or not server.stdout.readline().startswith(b"Listening"):
                raise RuntimeError("dashboard failed.")
            fetch = build_opener(ProxyHandler({})).open
            for study in json.load(fetch(address))["study_summaries"]:
                json.load(fetch(f"{address}/{study['study_id']}"))
            return time.perf_counter() - start
        finally:
            server.terminate()


def kept_model(setup: Setup) -> Iterator[Figure]:
    """In a new process, so with torch's import."""
    seconds = []
    for hidden in ([32], [32] if setup.quick else [4096, 4096]):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "one.toml").write_text("keep_models = true" + _DRAWS.format(orders=[0]))
            flags = f"--set=model.hidden={hidden}", "--set=train.epochs=1", "--no-report"
            command(folder, "run", "one.toml", *flags)
            (run,) = (file.stem for file in Path(folder, "storage", "models").iterdir())
            seconds.append(python(folder, "-c", f"import cltune; cltune.load_model({run!r})").wall)
    detail = f"of 17 million parameters; {seconds[0]:.1f} s for the built-in study's network"
    yield Figure("`cltune.load_model`", "none", f"{seconds[1]:.1f} s", detail)
