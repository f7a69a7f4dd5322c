"""Trains a few small runs in each of the trainer's modes, and sets them against plain float64 on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor

from cltune.data.resident import resident_inputs, resident_tasks
from cltune.engine.devices import release_memory
from cltune.engine.job import Capture, Job
from cltune.engine.keys import trainings_of
from cltune.engine.run import Run
from cltune.engine.runner import train
from cltune.methods.base import flat
from cltune.spec import RunSpec

# As a share of what training changed. Rounding flips a ReLU now and then, and training amplifies that.
TOLERANCES = {"float64": 1e-6, "float32": 0.05, "tf32": 0.25, "bf16": 0.5}


@dataclass(frozen=True)
class Mode:
    """A mode of training. precision: in which it is compared. One compared in float64 is timed in float32."""

    name: str
    model: str
    precision: str = "float64"
    stacked: bool = False
    in_lanes: bool = False
    capture: Capture = Capture.NEVER
    condition: Callable[["Mode", Sequence[RunSpec], str], AbstractContextManager[None]] | None = None


def modes_of(device: str) -> list[Mode]:
    """The modes that a device has. Each model's first is the plain one."""
    modes = [Mode("plain", model, "float32") for model in ("mlp", "resnet")]
    modes += [Mode("bfloat16", "resnet", "bf16")]
    captured = partial(Mode, capture=Capture.RECORDED)
    if device == "cpu":
        modes += [Mode("stacked", "mlp", stacked=True)]
        # Not compiled: every step gets other code from the compiler, which is compared at its first use.
        modes += [captured("captured", "mlp")]
    else:
        modes += [captured("captured", "mlp"), captured("stacked", "mlp", stacked=True)]
        modes += [Mode("plain", "zenke"), captured("stacked", "zenke", stacked=True)]
        modes += [
            captured("captured", "resnet"),
            captured("stacked", "resnet", stacked=True),
            captured("in lanes", "resnet", in_lanes=True),
        ]
        modes += [Mode("TF32", "resnet", "tf32"), Mode("streamed data", "resnet", condition=_streamed)]
        modes += [Mode("short of memory", "resnet", stacked=True, condition=_short_of_memory)]
    return sorted(modes, key=lambda mode: mode.model)


def difference(mode: Mode, specs: Sequence[RunSpec], device: str, exact: Sequence[Run]) -> float:
    """The largest error of any run. exact: what `trained` gives for a plain mode on the CPU."""
    shares = []
    for run, reference in zip(trained(mode, specs, device), exact, strict=True):
        change = _weights(reference) - flat(reference.module.tensors()[0])
        shares.append((_weights(run) - _weights(reference)).norm() / change.norm())
    return torch.stack(shares).max().item()  # which, unlike Python's max, passes a NaN on


def updates_per_second(mode: Mode, specs: Sequence[RunSpec], device: str) -> float:
    timed = replace(mode, precision="float32") if mode.precision == "float64" else mode
    together = specs if mode.stacked or mode.in_lanes else specs[:1]
    traces = [run.trace for run in trained(timed, together, device)]
    return sum(trace.steps for trace in traces) / sum(trace.seconds for trace in traces)


def trained(mode: Mode, specs: Sequence[RunSpec], device: str) -> list[Run]:
    precision: dict = {"precision": mode.precision}
    specs = [replace(spec, train=replace(spec.train, **precision)) for spec in specs]
    stack, lanes = (len(specs) if asked else 1 for asked in (mode.stacked, mode.in_lanes))
    job = Job(tuple(trainings_of(specs)), stack, capture=mode.capture, lanes=lanes)
    with mode.condition(replace(mode, condition=None), specs, device) if mode.condition else nullcontext():
        runs = train(job, device)
    if error := next((run.error for run in runs if run.error), None):
        raise RuntimeError(error.strip().splitlines()[-1])
    return runs


def _weights(run: Run) -> Tensor:
    return flat(run.state.params).cpu().double()


@contextmanager
def _streamed(mode: Mode, specs: Sequence[RunSpec], device: str) -> Iterator[None]:
    def forget() -> None:
        resident_inputs.cache_clear()
        resident_tasks.cache_clear()

    forget()
    try:
        with patch("cltune.data.resident.RESIDENT_SHARE", 0):
            yield
    finally:
        forget()


@contextmanager
def _short_of_memory(mode: Mode, specs: Sequence[RunSpec], device: str) -> Iterator[None]:
    """Limits the GPU's memory to half-way between what the runs need alone and as a stack."""
    peaks = []
    for stacked in (False, True):
        release_memory()
        torch.cuda.reset_peak_memory_stats(device)
        trained(replace(mode, stacked=stacked), specs, device)
        peaks.append(torch.cuda.max_memory_reserved(device))
    release_memory()
    total = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(max(sum(peaks) / 2, peaks[0]) / total, device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)
