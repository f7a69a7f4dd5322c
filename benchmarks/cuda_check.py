"""Checks CUDA against the CPU for every method, and prints how much faster it is.

Each method trains three runs of a small ResNet on generated images in float64: alone on the CPU, and on
the device both alone and as a stack. The exit status is 1 if any of them differ or fall back.
Needs only torch, torchvision and NumPy.
"""

import argparse
import logging
import sys
import time
from dataclasses import replace
from logging.handlers import BufferingHandler

import numpy as np
import torch
from measuring import make_spec
from torchvision.models import VisionTransformer

from cltune import registry
from cltune.data import Benchmark
from cltune.engine.fast.stack import leaves
from cltune.engine.keys import trainings_of
from cltune.engine.runner import Job, train
from cltune.spec import RunSpec

TOLERANCE = 1e-6


def images() -> Benchmark:
    rng = np.random.default_rng(0)
    labels = np.arange(420) % 6
    pixels = (rng.integers(0, 128, (6, 3, 8, 8))[labels] + rng.integers(0, 128, (420, 3, 8, 8))).astype(
        np.uint8
    )
    return Benchmark(pixels[:360], labels[:360], pixels[360:], labels[360:], tuple("abcdef"))


def transformer() -> torch.nn.Module:
    net = VisionTransformer(8, 4, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8)
    net.heads = torch.nn.Sequential()
    return net


def specs_of(name: str) -> list[RunSpec]:
    method = registry.import_attribute(registry.BUILT_IN["method"][name])()
    settings = {
        "data.name": "cuda_check.py:images", "data.tasks": 3, "data.scenario": "task", "data.augment": True,
        "model.name": "resnet", "model.depth": 8, "model.width": 4,
        "train.lr": 0.003, "train.batch_size": 8, "train.momentum": 0.5, "train.precision": "float64",
        "train.ema": None if method.no_ema else 0.9,
        "weighting.name": "uncertainty" if len(method.terms(2)) > 1 else "fixed",
        "method.name": name, "method.repeats": 2, "method.fisher_samples": 20, "method.retrain_epochs": 1,
        "method.chunk": 400, "method.decoder_hidden": 16, "method.fit_steps": 20,
        "method.samples": 20, "method.width": 50, "method.replay_size": 8,
    }  # fmt: skip
    if name == "l2p":
        settings |= {"model.name": "cuda_check.py:transformer"}
    return [replace(make_spec(settings), seed=seed) for seed in range(3)]


def trained(specs: list[RunSpec], device: str, stack: int) -> tuple[torch.Tensor, float]:
    start = time.perf_counter()
    runs = train(Job(tuple(trainings_of(specs)), stack), device)
    seconds = time.perf_counter() - start
    for run in runs:
        if run.error:
            raise RuntimeError(run.error)
    tensors = [value for run in runs for value in leaves(run.snapshot()["tensors"])]
    return torch.cat([value.flatten().double().cpu() for value in tensors]), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(registry.BUILT_IN["method"]))
    parser.add_argument("--device", default="cuda:0", help="cpu checks only the stack against single runs")
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no GPU here")
    notices = BufferingHandler(10**6)
    logging.getLogger("cltune").addHandler(notices)
    print("| Method | Difference, alone | stacked | Speed-up, alone | stacked |\n" + "|---" * 5 + "|")
    agreed = True
    for name in arguments.methods:
        specs = specs_of(name)
        expected, cpu_seconds = trained(specs, "cpu", 1)
        results = [trained(specs, arguments.device, stack) for stack in (1, 3)]
        errors = [float((values - expected).abs().max()) for values, _ in results]
        agreed &= all(error < TOLERANCE for error in errors)
        cells = [f"{error:.0e}" for error in errors] + [
            f"{cpu_seconds / seconds:.1f}×" for _, seconds in results
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for record in notices.buffer:
        print(record.getMessage())
    return int(not agreed or bool(notices.buffer))


if __name__ == "__main__":
    sys.exit(main())
