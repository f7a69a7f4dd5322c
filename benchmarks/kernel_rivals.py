"""Sets the C kernels beside what torch offers, on a ResNet's forward and backward pass on one thread.

torch.compile needs a C++ compiler, and about a minute for each model.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from measuring import cpu_seconds, medians
from torch import Tensor, nn

from cltune.kernels.batch_norm import NormReLU
from cltune.kernels.convolution import Conv3x3
from cltune.kernels.library import torch_kernels
from cltune.models.backbones import resnet, slim_resnet18
from cltune.study.running.worker import keep_freed_memory

MODELS: dict[str, tuple[Callable[..., nn.Module], int]] = {
    "Slim ResNet-18, batch 20": (slim_resnet18, 20),
    "ResNet-32, batch 64": (resnet, 64),
}
Context = Callable[[], AbstractContextManager[Any]]


@contextmanager
def bfloat16() -> Iterator[None]:
    with torch.autocast("cpu", torch.bfloat16):
        yield


def step(model: Callable[[Tensor], Tensor], x: Tensor, context: Context) -> float:
    def both_passes() -> None:
        with context():
            loss = model(x).float().square().mean()
        loss.backward()

    return cpu_seconds(both_passes)[0]


def compare(make: Callable[..., nn.Module], batch: int) -> dict[str, str]:
    model, x = make((3, 32, 32)), torch.rand(batch, 3, 32, 32)
    last = x.contiguous(memory_format=torch.channels_last)
    strided = make((3, 32, 32)).to(memory_format=torch.channels_last)
    ways: dict[str, tuple[Any, Tensor, Context]] = {
        "cltune's kernels": (model, last, nullcontext),
        "without the convolution": (
            strided,
            last,
            lambda: patch.object(Conv3x3, "forward", nn.Conv2d.forward),
        ),
        "without the batch norm": (model, last, lambda: patch.object(NormReLU, "_fits", lambda *_: False)),
        "torch, channels first": (model, x, torch_kernels),
        "torch, channels last": (strided, last, torch_kernels),
        "torch.compile": (torch.compile(strided), last, torch_kernels),
        "bfloat16, channels last": (strided, last, bfloat16),
    }
    steps = [partial(step, *way) for way in ways.values()]
    start = time.perf_counter()
    medians(1, *steps)
    print(f"Start-up, nearly all of it torch.compile's: {time.perf_counter() - start:.0f} s", flush=True)
    seconds = medians(9, *steps)
    return {
        name: f"{1e3 * own:.0f} ms, {own / seconds[0]:.2f}×" for name, own in zip(ways, seconds, strict=True)
    }


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    columns = [compare(*given) for given in MODELS.values()]
    print(f"\n| | {' | '.join(MODELS)} |\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
