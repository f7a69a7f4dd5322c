"""Where the time of the ResNet-32 study on CIFAR-10 goes: eight of its draws, on the GPU if there is one."""

import argparse
import cProfile
import pstats
from pathlib import Path

import torch
from measuring import make_spec

from cltune.engine.runner import run_job
from cltune.workers.jobs import pack

STUDY: dict[str, object] = {
    "data.name": "cifar10",
    "data.tasks": 5,
    "data.validation": 0.02,
    "data.normalize": True,
}
STUDY |= {"model.name": "resnet", "model.depth": 32, "method.name": "er", "method.buffer": 2000}
STUDY |= {"train.lr": 0.1, "train.batch_size": 32, "train.ema": 0.99, "train.precision": "bf16"}
TOY: dict[str, object] = {"data.size": 8, "data.per_class": 8, "data.validation": 0.2, "model.depth": 8}
TOY |= {"train.precision": "float32", "train.epochs": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-10's folder")
    parser.add_argument("--quick", action="store_true", help="toy sizes, whose figures mean nothing")
    arguments = parser.parse_args()
    settings = STUDY | {"data.root": arguments.data.resolve()} | (TOY if arguments.quick else {})
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    specs = [make_spec(settings, draw, draw) for draw in range(2 if arguments.quick else 8)]
    run_job(pack([specs[0].stopped_after(1)], device)[0], device)  # loads the data and CUDA's libraries
    with cProfile.Profile() as profile:
        records = [record for job in pack(specs, device) for record in run_job(job, device).records]
    if error := next((record.error for record in records if record.error), None):
        raise SystemExit(error)
    stats = pstats.Stats(profile)
    updates = sum(trace.steps for record in records for trace in record.traces)
    print(f"{1e6 * stats.get_stats_profile().total_tt / updates:.0f} µs an update on {device}, profiled")
    stats.sort_stats("cumulative").print_stats("cltune|graphs", 40)


if __name__ == "__main__":
    main()
