"""Replay on digits in plain PyTorch, as a function that cltune calls."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from cltune import class_order

x, y = (torch.tensor(part) for part in load_digits(return_X_y=True))
x, split = x.float() / 16, torch.arange(len(y)) % 5  # 0 is for testing, 1 for validation


def train(seed: int, order: int | str | list, alpha: float = 1.0, buffer: int = 50) -> dict:
    torch.manual_seed(seed)
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer, memory = torch.optim.SGD(net.parameters(), lr=0.2), y[:0]
    tasks = [torch.isin(y, pair) for pair in torch.tensor(class_order(order, 10)).view(5, 2)]
    results: dict[str, list] = {"test": [], "val": []}
    for done, task in enumerate(tasks, 1):
        rows = torch.where(task & (split > 1))[0]
        rows = rows[torch.randperm(len(rows))]
        for batch in rows.split(8):
            old = memory[torch.randperm(len(memory))[:8]]
            replay = F.cross_entropy(net(x[old]), y[old]) if len(old) else 0
            optimizer.zero_grad()
            (F.cross_entropy(net(x[batch]), y[batch]) + alpha * replay).backward()
            optimizer.step()
        memory, right = torch.cat([memory, rows[: buffer // 5]]), (net(x).argmax(1) == y).float()
        for part, matrix in enumerate(results.values()):
            matrix.append([100 * right[seen & (split == part)].mean().item() for seen in tasks[:done]])
    return results
