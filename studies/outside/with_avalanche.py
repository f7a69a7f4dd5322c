"""Two strategies of Avalanche 0.6 on digits, as a function that cltune calls. Needs avalanche-lib."""

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import SimpleMLP
from avalanche.training import LwF, Replay
from avalanche.training.plugins import EvaluationPlugin
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset

from cltune import class_order


def part(*fifths: int) -> TensorDataset:
    x, y = (torch.tensor(array) for array in load_digits(return_X_y=True))
    rows = torch.isin(torch.arange(len(y)) % 5, torch.tensor(fifths))
    dataset = TensorDataset(x[rows].float() / 16, y[rows])
    vars(dataset)["targets"] = y[rows].tolist()
    return dataset


def train(seed: int, order: int | str | list, strategy: str, alpha: float = 1.0, memory: int = 50) -> dict:
    torch.manual_seed(seed)
    tasks = {"n_experiences": 5, "task_labels": False, "fixed_class_order": class_order(order, 10)}
    benchmarks = {
        name: nc_benchmark(part(2, 3, 4), part(n), **tasks) for n, name in enumerate(("test", "val"))
    }
    model = SimpleMLP(num_classes=10, input_size=64, hidden_size=64, drop_rate=0)
    common = {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.2),
        "criterion": torch.nn.CrossEntropyLoss(),
        "train_mb_size": 16,
        "eval_mb_size": 256,
        "evaluator": EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
    }
    learner = (
        LwF(alpha=alpha, temperature=2, **common) if strategy == "lwf" else Replay(mem_size=memory, **common)
    )
    results: dict[str, list] = {name: [] for name in benchmarks}
    for done, experience in enumerate(benchmarks["test"].train_stream, 1):
        learner.train(experience)
        for name, benchmark in benchmarks.items():
            scores = learner.eval(benchmark.test_stream[:done])
            key = "Top1_Acc_Exp/eval_phase/test_stream/Task000/Exp{:03}"
            results[name].append([100 * scores[key.format(task)] for task in range(done)])
    return results
