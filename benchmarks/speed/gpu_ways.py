"""Times an update on a GPU for each size of stack and number of lanes. `stack_rule.py` follows from this.

    python benchmarks/speed/gpu_ways.py

The images are generated, since their values do not change the work. Each figure is for one run, with the
preparation of its data, once the step has been captured.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from measuring import make_spec

from cltune.data import Benchmark
from cltune.engine import fit
from cltune.engine.fast.lanes import side_by_side
from cltune.engine.keys import trainings_of
from cltune.engine.runner import Job, train

UPDATES = 48
SLIM = {"model.name": "slim-resnet18", "train.batch_size": 20}
RESNET = {"model.name": "resnet", "train.batch_size": 64}
CONVOLUTIONAL = ((1, 1), (8, 1), (1, 4), (1, 8))
# For each: its settings, and the sizes of stack and numbers of lanes to try.
CASES: dict[str, tuple[dict[str, Any], Sequence[tuple[int, int]]]] = {
    "MLP, float32": ({"train.batch_size": 64}, ((1, 1), (8, 1), (32, 1), (64, 1), (1, 8))),
    "Slim ResNet-18, float32": (SLIM, CONVOLUTIONAL),
    "Slim ResNet-18, TF32": (SLIM | {"train.precision": "tf32"}, (*CONVOLUTIONAL, (1, 16))),
    "ResNet-32, float32": (RESNET, CONVOLUTIONAL),
    "ResNet-32, TF32": (RESNET | {"train.precision": "tf32"}, CONVOLUTIONAL),
    "ResNet-32, bfloat16": (RESNET | {"train.precision": "bf16"}, (*CONVOLUTIONAL, (1, 16))),
}


class _Timed(BaseException):
    """Ends the training, past the trainer's handling of errors."""


def images() -> Benchmark:
    pixels, labels = (
        np.random.default_rng(0).integers(0, 256, (42_000, 3, 32, 32), np.uint8),
        np.arange(42_000) % 10,
    )
    return Benchmark(pixels[:40_000], labels[:40_000], pixels[40_000:], labels[40_000:], tuple("abcdefghij"))


def update_seconds(settings: dict[str, Any], stack: int, lanes: int, device: str) -> float:
    common = {"data.name": "gpu_ways.py:images", "method.name": "er", "train.lr": 0.003, "train.epochs": 10}
    spec, seconds = make_spec(common | settings), []

    def timed(on: torch.device, works: Sequence[Iterator[bool]]) -> None:
        for updates in (3, UPDATES):
            start = time.perf_counter()
            side_by_side(on, [islice(work, updates) for work in works])
            seconds.append((time.perf_counter() - start) / updates)
        raise _Timed

    trainings = trainings_of([replace(spec, seed=seed) for seed in range(stack * lanes)])
    with patch.object(fit, "side_by_side", timed), suppress(_Timed):
        train(Job(tuple(trainings), stack, lanes=lanes), device)
    return seconds[1] / len(trainings)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; µs by stack × lanes")
    for name, (settings, ways) in CASES.items():
        cells = [f"{s} × {n}: {1e6 * update_seconds(settings, s, n, 'cuda:0'):.0f}" for s, n in ways]
        print(f"{name}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
