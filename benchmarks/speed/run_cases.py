"""Single runs and single steps. These need only torch, torchvision and NumPy."""

import json
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import plain_loop
import torch
from measuring import (
    Figure,
    Setup,
    cpu_seconds,
    flops_share,
    make_spec,
    medians,
    plain_data,
    plain_settings,
    run_alone,
    share_of_peak,
    step_seconds,
    timing,
)
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine import tasks
from cltune.engine.run import Accuracies
from cltune.metrics import faa
from cltune.models.backbones import resnet, slim_resnet18
from cltune.spec import RunSpec


@cache
def avalanche_run(setup: Setup) -> tuple[float, float] | None:
    """Its CPU seconds and FAA."""
    if not setup.avalanche:
        return None
    spec = make_spec(setup.example)
    data, sequence = plain_data(spec), make_tasks(load_benchmark(spec.data), spec.split, spec.order)
    count = len(sequence.train.index)
    saved = {
        "train": (data.x[:count], data.y[:count]),
        "validation": (data.x[count:], data.y[count:]),
        "test": (data.x_test, data.y_test),
        "classes": [label for task in sequence.classes for label in task],
    }
    with tempfile.TemporaryDirectory() as folder:
        torch.save(saved, file := Path(folder) / "data.pt")
        command = [setup.avalanche, Path(__file__).with_name("avalanche_peer.py"), file]
        seconds, accuracy = json.loads(subprocess.check_output(command).splitlines()[-1])
    return seconds, accuracy


def one_run(setup: Setup) -> Iterator[Figure]:
    specs = [make_spec(setup.example, seed) for seed in range(2 if setup.quick else 7)]
    plain = partial(plain_loop.run, plain_data(specs[0]), lambda: plain_loop.mlp(784, (100, 100)))
    ours, theirs = [], []
    for spec in [specs[0], *specs]:  # the first turn pays for torch's lazy imports, and is left out
        ours.append(cpu_seconds(partial(run_alone, spec)))
        theirs.append(cpu_seconds(partial(plain, plain_settings(spec))))
    seconds, plain_seconds = (median(spent for spent, _ in side[1:]) for side in (ours, theirs))
    accuracies = (
        f"FAA {fmean(faa(r.test) for _, r in ours[1:]):.1f} and {fmean(a for _, a in theirs[1:]):.1f}"
    )
    peak = share_of_peak(lambda: run_alone(specs[0]), seconds)
    detail = f"{seconds:.2f} s against {plain_seconds:.2f} s; {accuracies}; {peak}"
    yield Figure("One ER run, against the plain loop", "none", f"{plain_seconds / seconds:.2f}×", detail)
    if peer := avalanche_run(setup):
        detail = f"Avalanche: {peer[0]:.1f} s, FAA {peer[1]:.1f}"
        yield Figure("One ER run, against Avalanche online", "25×", f"{peer[0] / seconds:.1f}×", detail)


def _cifar(setup: Setup) -> dict[str, object]:
    return {"data.name": "cifar10", "data.root": setup.cifar, "data.validation": 0.001, "method.name": "er"}


def resnet_spec(setup: Setup, updates: int) -> RunSpec:
    settings = {"model.name": "resnet", "model.depth": 8 if setup.quick else 32}
    amount = {"data.per_class": 16 * updates + 1, "train.lr": 0.01}
    return make_spec(_cifar(setup) | settings | amount).stopped_after(2)


def _plain_resnet(spec: RunSpec) -> nn.Module:
    return nn.Sequential(resnet((3, 32, 32), dict(spec.model.options)["depth"]), nn.Linear(64, 10))


def _step_flops(model: nn.Module, x: torch.Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    return counter.get_total_flops()


def _plain_step(spec: RunSpec, data: plain_loop.Data, make_model: Callable[[], nn.Module]) -> float:
    """The CPU seconds of an update in the second task, as `step_seconds` gives cltune's."""
    rows = len(make_tasks(load_benchmark(spec.data), spec.split, spec.order).train.rows(1, 1))
    with timing(plain_loop, "_learn", lambda *given: given[4].seen > 1.5 * rows) as seconds:
        plain_loop.run(data, make_model, plain_settings(spec))
    return seconds[True] / math.ceil(rows / spec.train.batch_size)


@contextmanager
def without_evaluation() -> Iterator[None]:
    with (
        patch.object(tasks, "evaluate", lambda runs, *_: [Accuracies([50.0], [50.0], {})] * len(runs)),
        patch.object(plain_loop, "_accuracy", lambda *_: 0),
    ):
        yield


def slim_spec(setup: Setup, updates: int) -> RunSpec:
    settings = {"model.name": "slim-resnet18", "train.batch_size": 10, "train.lr": 0.01}
    return make_spec(_cifar(setup) | settings | {"data.per_class": 5 * updates + 1}).stopped_after(2)


def slim_step(setup: Setup) -> Iterator[Figure]:
    """The second task's updates."""
    spec = slim_spec(setup, 2 if setup.quick else 30)
    data = plain_data(spec)

    def model() -> nn.Module:
        return nn.Sequential(slim_resnet18((3, 32, 32)), nn.Linear(160, 10))

    with without_evaluation():
        turns = partial(_plain_step, spec, data, model), lambda: step_seconds(spec)[1]
        plain, ours = medians(1 if setup.quick else 3, *turns)
    detail = f"{1e3 * ours:.0f} ms against {1e3 * plain:.0f} ms; "
    detail += f"{flops_share(_step_flops(model(), data.x[:20]), ours)}"
    work = "ER step with the slim ResNet-18, against the plain loop"
    yield Figure(work, "none", f"{plain / ours:.2f}×", detail)


def resnet_step(setup: Setup) -> Iterator[Figure]:
    """The second task's updates. Evaluation is left out on both sides."""
    steps = 2 if setup.quick else 8
    fixed = resnet_spec(setup, steps)
    data = plain_data(fixed)
    plain_step = partial(_plain_step, fixed, data, partial(_plain_resnet, fixed))
    with without_evaluation():
        turns = (plain_step, lambda: step_seconds(fixed)[1])
        plain, ours = medians(1 if setup.quick else 5, *turns)
    flops = _step_flops(_plain_resnet(fixed), data.x[:64])
    detail = f"{1e3 * ours:.0f} ms against {1e3 * plain:.0f} ms; {flops_share(flops, ours)}"
    yield Figure("ER step with ResNet-32, against the plain loop", "none", f"{plain / ours:.2f}×", detail)


def auto_run(setup: Setup) -> Iterator[Figure]:
    """With replay it adds a norm to each update, and with a penalty a product."""
    penalty = {"method.name": "si", "data.scenario": "task"}
    for name, settings in (("ER", setup.example), ("SI", setup.example | penalty)):
        specs = [make_spec(settings | {"weighting.name": weighting}) for weighting in ("fixed", "auto")]
        turns = [lambda spec=spec: cpu_seconds(partial(run_alone, spec))[0] for spec in specs]
        fixed, auto = medians(1 if setup.quick else 5, *turns)
        work = f"One {name} run with `auto`, against a fixed λ"
        yield Figure(work, "at most 1.3×", f"{auto / fixed:.2f}×", f"{auto:.2f} s against {fixed:.2f} s")
