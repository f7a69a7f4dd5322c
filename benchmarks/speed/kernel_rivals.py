"""Sets the C kernels beside what torch offers, on an ER update of each ResNet on one thread.

torch.compile needs a C++ compiler, and about a minute for each model.
"""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measuring import Setup, cpu_seconds, medians, step_seconds
from run_cases import resnet_spec, slim_spec, without_evaluation

from cltune.kernels import library
from cltune.kernels.library import torch_kernels
from cltune.spec import RunSpec
from cltune.workers.worker import keep_freed_memory

Context = Callable[[], AbstractContextManager[Any]]
IN_THE_TRAINER: dict[str, Context] = {
    "cltune's kernels": nullcontext,
    "oneDNN with channels last": torch_kernels,
}


def in_the_trainer(spec: RunSpec, context: Context) -> float:
    with context(), without_evaluation():
        return step_seconds(spec)[1]


def compiled(spec: RunSpec) -> Callable[[], float]:
    """A bare loop on one batch, which spares it the work on data that the trainer's figures include."""
    model = spec.model.build((3, 32, 32)).to(memory_format=torch.channels_last)
    x = torch.rand(2 * spec.train.batch_size, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    forward, optimizer = torch.compile(model), torch.optim.SGD(model.parameters(), 0.01)

    def updates(count: int) -> None:
        with torch_kernels():
            for _ in range(count):
                optimizer.zero_grad()
                forward(x).square().mean().backward()
                optimizer.step()

    updates(2)
    return lambda: cpu_seconds(partial(updates, 8))[0] / 8


def compare(spec: RunSpec) -> dict[str, str]:
    ways: dict[str, Callable[[], float]] = {
        name: partial(in_the_trainer, spec, context) for name, context in IN_THE_TRAINER.items()
    }
    ways["`torch.compile`"] = compiled(spec)
    if torch.cpu._is_avx512_bf16_supported():
        lowered = replace(spec, train=replace(spec.train, precision="bf16"))
        ways["bfloat16"] = partial(in_the_trainer, lowered, nullcontext)
    seconds = medians(5, *ways.values())
    return {
        name: f"{1e3 * own:.0f} ms, {own / seconds[0]:.2f}×" for name, own in zip(ways, seconds, strict=True)
    }


def first_layer() -> str:
    """The two products that are most of the example study's work. oneDNN has only a private door."""
    x, weight, gradient = torch.rand(64, 784), torch.rand(100, 784), torch.rand(64, 100)
    y, found, transposed = torch.empty_like(gradient), torch.empty_like(weight), gradient.T.contiguous()
    onednn = torch.ops.mkldnn._linear_pointwise
    ways = {
        "cltune": (
            library.bound("linear", x, weight, None, y, 64, 784, 100),
            library.bound("linear_gradients", x, weight, gradient, None, found, None, 64, 784, 100),
        ),
        "torch": (partial(torch.mm, x, weight.T, out=y), partial(torch.mm, gradient.T, x, out=found)),
        "oneDNN": [partial(onednn, *pair, None, "none", [], "") for pair in ((x, weight), (transposed, x.T))],
    }

    def hundred(calls: Any) -> float:
        return cpu_seconds(lambda: [call() is None for _ in range(100) for call in calls])[0]

    seconds = medians(9, *(partial(hundred, calls) for calls in ways.values()))
    return ", ".join(f"{name} {1e4 * own:.0f} µs" for name, own in zip(ways, seconds, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="CIFAR-10's")
    folder = parser.parse_args().folder
    setup = Setup(folder, folder, avalanche=None, quick=False)
    torch.set_num_threads(1)
    keep_freed_memory()
    print(f"The MLP's first layer, forward and backward: {first_layer()}")
    columns = [compare(slim_spec(setup, 30)), compare(resnet_spec(setup, 5))]
    print("\n| | Slim ResNet-18, batch 10 + 10 | ResNet-32, batch 32 + 32 |\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
