"""What the benchmarks share. It needs only torch, torchvision, NumPy, pydantic and PyYAML."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import plain_loop
import torch

from cltune.config.data_fit import with_data
from cltune.config.settings import Reader
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine import tasks
from cltune.engine.keys import Training
from cltune.engine.runner import Job, run_job
from cltune.results.records import RunRecord
from cltune.spec import Order, RunSpec


@dataclass(frozen=True)
class Setup:
    """avalanche, jax: the Python of an environment that has it. quick: toy sizes, to see that all runs."""

    fashion: Path
    cifar: Path
    avalanche: Path | None
    quick: bool
    jax: Path | None = None
    release: Path | None = None

    @property
    def example(self) -> dict[str, Any]:
        toy = {"data.per_class": 200} if self.quick else {}
        return {"data.name": "fashion-mnist", "data.root": self.fashion, "method.name": "er"} | toy


@dataclass(frozen=True)
class Figure:
    work: str
    target: str
    measured: str
    detail: str

    def __str__(self) -> str:
        return f"| {self.work} | {self.target} | {self.measured} | {self.detail} |"


def make_spec(settings: Mapping[str, Any], seed: int = 0, order: Order = 0) -> RunSpec:
    spec = with_data(Reader(Path(__file__).parent).configure(settings).spec, (order,))
    return replace(spec, seed=seed, order=order)


def run_alone(spec: RunSpec, device: str = "cpu") -> RunRecord:
    (record,) = run_job(Job((Training((spec,)),)), device).records
    if record.error:
        raise RuntimeError(record.error)
    return record


def cpu_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def medians(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """They take turns, so that a slow spell of the machine falls on all of them."""
    return [
        median(column)
        for column in zip(*([take() for take in measures] for _ in range(repeats)), strict=True)
    ]


@contextmanager
def timing(owner: Any, name: str, key: Callable[..., Any] = lambda *_: None) -> Iterator[dict[Any, float]]:
    """The CPU seconds spent in a function while this is open, by `key` of its arguments."""
    seconds: dict[Any, float] = defaultdict(float)
    original = getattr(owner, name)

    def timed(*arguments: Any, **options: Any) -> Any:
        spent, result = cpu_seconds(lambda: original(*arguments, **options))
        seconds[key(*arguments)] += spent
        return result

    with patch.object(owner, name, timed):
        yield seconds


def step_seconds(spec: RunSpec) -> list[float]:
    """For each task, the CPU seconds of an update, with its data and set-up but without evaluation."""
    with timing(tasks, "fit", lambda runs, *_: runs[0].state.task.index) as seconds:
        record = run_alone(spec)
    return [seconds[task] / trace.steps for task, trace in enumerate(record.traces)]


def plain_data(spec: RunSpec, device: str = "cpu") -> plain_loop.Data:
    """The same examples as floats, of which the plain loop holds out its own validation data."""
    data = load_benchmark(spec.data)
    sequence = make_tasks(data, spec.split, spec.order)
    rows = [*sequence.train.index, *sequence.validation.index]
    scale = 255 if data.x_train.dtype.kind == "u" else 1
    arrays = (data.x_train[rows] / scale, data.y_train[rows], data.x_test / scale, data.y_test)
    return plain_loop.Data(
        *(torch.tensor(a, dtype=torch.float32 if a.ndim > 1 else None).to(device) for a in arrays)
    )


def plain_settings(spec: RunSpec) -> plain_loop.Settings:
    sequence = make_tasks(load_benchmark(spec.data), spec.split, spec.order)
    held = len(sequence.validation.index)
    return plain_loop.Settings(
        classes=sequence.classes[: spec.tasks],
        seed=spec.seed,
        replay_weight=dict(spec.lambdas)["replay"],
        uncertainty=spec.weighting.name == "uncertainty",
        ema=spec.train.ema,
        lr=spec.train.lr,
        batch_size=spec.train.batch_size,
        epochs=spec.train.epochs,
        buffer=dict(spec.method.options)["buffer"],
        validation=held / (held + len(sequence.train.index)),
    )


def memory_megabytes(field: str) -> float:
    """From Linux's account of this process. `ru_maxrss` would start at its parent's peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_flops() -> float:
    """The best rate of one thread on a large float32 matrix product."""
    matrix = torch.rand(1024, 1024)
    return 2 * 1024**3 / min(cpu_seconds(lambda: matrix @ matrix)[0] for _ in range(15))


def share_of_peak(work: Callable[[], Any], seconds: float) -> str:
    """Counts the matrix products and convolutions of `work`, run once more without capture."""
    from torch.utils.flop_counter import FlopCounterMode

    from cltune.engine import fit

    with patch.object(fit, "may_be_captured", lambda *_: False), FlopCounterMode(display=False) as counter:
        work()
    return flops_share(counter.get_total_flops(), seconds)


def flops_share(flops: float, seconds: float) -> str:
    return f"{100 * flops / seconds / peak_flops():.0f}% of peak"
