"""Whether torch.compile would repay its start-up on a CPU step of ResNet-32. Needs a C++ compiler."""

import time
from collections.abc import Callable
from functools import partial

import torch
from measuring import cpu_seconds, medians
from torch import nn

from cltune.kernels.library import torch_kernels
from cltune.models.backbones import resnet


def main() -> None:
    torch.set_num_threads(1)
    model = nn.Sequential(resnet((3, 32, 32)), nn.Linear(64, 10))
    x = torch.rand(64, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(model)

    def step(forward: Callable[[torch.Tensor], torch.Tensor]) -> float:
        return cpu_seconds(lambda: forward(x).square().mean().backward())[0]

    start = time.perf_counter()
    step(compiled)
    start_up = time.perf_counter() - start
    eager, fused = medians(9, partial(step, model), partial(step, compiled))
    print(f"eager {1e3 * eager:.0f} ms, compiled {1e3 * fused:.0f} ms, start-up {start_up:.0f} s")


if __name__ == "__main__":
    with torch_kernels():
        main()
