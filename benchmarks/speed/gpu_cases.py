"""Studies of 64 runs on one GPU, on the clock. These need only torch, torchvision and NumPy."""

import time
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from typing import Any

import plain_loop
import torch
from measuring import Figure, Setup, make_spec, plain_data, plain_settings
from torch import nn

from cltune.engine.runner import run_job
from cltune.metrics import faa
from cltune.models.backbones import slim_resnet18
from cltune.spec import RunSpec
from cltune.workers.jobs import pack

DEVICE = "cuda:0"
TARGET = "10×"


def mlp_study(setup: Setup) -> Iterator[Figure]:
    yield from _study("MLP", setup.example, lambda: plain_loop.mlp(784, (100, 100)), plain_runs=2)


def slim_study(setup: Setup) -> Iterator[Figure]:
    slim = {"data.name": "cifar10", "data.root": setup.cifar, "data.per_class": 200 if setup.quick else 2000}
    slim |= {"method.name": "er", "model.name": "slim-resnet18", "train.batch_size": 10}
    slim |= {"train.precision": "tf32"}  # which the plain loop's convolutions use, as torch's default
    yield from _study(
        "slim ResNet-18",
        slim,
        lambda: nn.Sequential(slim_resnet18((3, 32, 32)), nn.Linear(160, 10)),
        plain_runs=1,
    )


def _study(
    name: str, settings: Mapping[str, Any], model: Callable[[], nn.Module], plain_runs: int
) -> Iterator[Figure]:
    """Four λ, seeds and orders."""
    if not torch.cuda.is_available():
        yield Figure(f"64 {name} runs on one GPU, against the plain loop", TARGET, "not measured", "no GPU")
        return
    specs = [
        make_spec({**settings, "lambda.replay": weight, "train.lr": 0.03}, seed, order)
        for seed in range(4)
        for order in range(4)
        for weight in (1, 0.25, 0.5, 2)
    ]
    data, sample = plain_data(specs[0], DEVICE), specs[:: len(specs) // plain_runs][:plain_runs]
    # Neither side is charged for loading CUDA's libraries.
    warming = make_spec({**settings, "data.per_class": 100}).stopped_after(2)
    plain_loop.run(plain_data(warming, DEVICE), model, plain_settings(warming))
    _scores([warming])
    plain, theirs = _seconds(lambda: [plain_loop.run(data, model, plain_settings(spec)) for spec in sample])
    plain *= len(specs) / len(sample)
    seconds, ours = _seconds(lambda: _scores(specs))
    detail = f"{seconds:.1f} s against {plain:.0f} s, scaled from {len(sample)}; FAA of those "
    detail += f"{fmean(ours[spec.key] for spec in sample):.1f} and {fmean(theirs):.1f}"
    work = f"64 {name} runs on one {torch.cuda.get_device_name()}, against the plain loop"
    yield Figure(work, TARGET, f"{plain / seconds:.1f}×", detail)


def _scores(specs: list[RunSpec]) -> dict[str, float]:
    records = [record for job in pack(specs, DEVICE) for record in run_job(job, DEVICE).records]
    if error := next((record.error for record in records if record.error), None):
        raise RuntimeError(error)
    return {record.key: faa(record.test) for record in records}


def _seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    """Both sides end by reading a score, which waits for the GPU."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result
