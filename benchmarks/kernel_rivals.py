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

from cltune.kernels import library
from cltune.kernels.batch_norm import NormReLU
from cltune.kernels.convolution import _ByPatches, _Conv, _Winograd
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


def _with_torch(x: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    return nn.functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)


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
        "without either convolution": (
            strided,
            last,
            partial(patch.object, _Conv, "forward", nn.Conv2d.forward),
        ),
        "without Winograd's": (model, last, partial(patch.object, _Winograd, "apply", _with_torch)),
        "without that by patches": (model, last, partial(patch.object, _ByPatches, "apply", _with_torch)),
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
    torch.set_num_threads(1)
    keep_freed_memory()
    print(f"The MLP's first layer, forward and backward: {first_layer()}")
    columns = [compare(*given) for given in MODELS.values()]
    print(f"\n| | {' | '.join(MODELS)} |\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
