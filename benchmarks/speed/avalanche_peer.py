"""One online ER run in Avalanche 0.6.0, in an environment of its own. Prints its CPU seconds and FAA.

It reads the tensors that speed.py saved. As in cltune, replay is of 32 from a reservoir of 2,000, and
the seen tasks are scored on validation and test data after each task.
"""

import json
import sys
import time
import warnings

import plain_loop
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.benchmarks.scenarios.online import split_online_stream
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from avalanche.training.storage_policy import ReservoirSamplingBuffer
from torch.utils.data import TensorDataset


def dataset(x: torch.Tensor, y: torch.Tensor) -> TensorDataset:
    made = TensorDataset(x, y)
    vars(made)["targets"] = y.tolist()
    return made


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    saved = torch.load(sys.argv[1])
    train, validation, test = (dataset(*saved[name]) for name in ("train", "validation", "test"))
    options = {"n_experiences": 5, "task_labels": False, "fixed_class_order": saved["classes"]}
    tasks, held_out = nc_benchmark(train, test, **options), nc_benchmark(train, validation, **options)
    warnings.showwarning = lambda *_, **__: None  # it warns at every update, and overrides any filter
    start = time.process_time()
    model = plain_loop.mlp(784, (100, 100))
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1),
        # The sum of two means, as in cltune, is twice the mean over both halves of the batch.
        criterion=lambda logits, y: torch.nn.functional.cross_entropy(logits, y) * (1 + (len(y) > 32)),
        train_mb_size=32,
        eval_mb_size=256,
        plugins=[ReplayPlugin(2000, storage_policy=ReservoirSamplingBuffer(2000))],
        evaluator=EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    )
    for task, experience in enumerate(tasks.train_stream):
        strategy.train(split_online_stream([experience], experience_size=32), eval_streams=[])
        strategy.eval(held_out.test_stream[: task + 1])
        scores = strategy.eval(tasks.test_stream[: task + 1])
    print(json.dumps([time.process_time() - start, 100 * next(iter(scores.values()))]))


if __name__ == "__main__":
    main()
