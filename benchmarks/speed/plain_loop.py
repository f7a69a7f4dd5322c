"""Online ER as a researcher would write it well in plain torch: the baseline of every speed ratio.

It shares no code with cltune. Its data is in memory as floats, its memory holds indices, and it makes one
forward pass for each update. It does the work of one cltune run: it trains, and scores the seen tasks
on validation and test data after each task.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Data:
    x: Tensor
    y: Tensor
    x_test: Tensor
    y_test: Tensor


@dataclass(frozen=True)
class Settings:
    classes: tuple[tuple[int, ...], ...]
    seed: int = 0
    replay_weight: float = 1.0
    uncertainty: bool = False
    ema: float | None = None
    lr: float = 0.1
    batch_size: int = 32
    epochs: int = 1
    buffer: int = 2000
    validation: float = 0.1


def mlp(inputs: int, hidden: tuple[int, ...], outputs: int = 10) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in zip((inputs, *hidden), hidden, strict=False):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], outputs))


def run(data: Data, make_model: Callable[[], nn.Module], settings: Settings) -> float:
    """The final average test accuracy in percent. A run stops at the end of a task in which it diverged."""
    torch.manual_seed(settings.seed)
    model, average = make_model().to(data.x.device), None
    memory = _Memory(settings.buffer)
    held_out: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
    for task, classes in enumerate(settings.classes):
        rows, test_rows = (
            torch.isin(y.cpu(), torch.tensor(classes)).nonzero()[:, 0] for y in (data.y, data.y_test)
        )
        held = round(settings.validation * len(rows))
        validation, train = rows[torch.randperm(len(rows))].split([held, len(rows) - held])
        held_out.append(
            (data.x[validation], data.y[validation], data.x_test[test_rows], data.y_test[test_rows])
        )
        if not math.isfinite(_learn(data, train, model, average, memory, settings, replay=task > 0)):
            return 100 / sum(map(len, settings.classes))
        if settings.ema and average is None:
            average = copy.deepcopy(model)
        seen = torch.tensor(
            [label for old in settings.classes[: task + 1] for label in old], device=data.x.device
        )
        scores = [[_accuracy(average or model, *pair, seen) for pair in (h[:2], h[2:])] for h in held_out]
    return sum(test for _, test in scores) / len(scores)


class _Memory:
    def __init__(self, capacity: int) -> None:
        self.rows, self.seen = torch.zeros(capacity, dtype=torch.long), 0

    def draw(self, count: int) -> Tensor:
        return self.rows[torch.randperm(min(self.seen, len(self.rows)))[:count]]

    def offer(self, rows: Tensor) -> None:
        before = torch.arange(self.seen, self.seen + len(rows))
        slots = torch.where(before < len(self.rows), before, (torch.rand(len(rows)) * (before + 1)).long())
        entering = slots < len(self.rows)
        self.rows[slots[entering]] = rows[entering]
        self.seen += len(rows)


def _learn(
    data: Data,
    rows: Tensor,
    model: nn.Module,
    average: nn.Module | None,
    memory: _Memory,
    settings: Settings,
    replay: bool,
) -> float:
    s = torch.tensor([0.0, -math.log(settings.replay_weight)], device=data.x.device, requires_grad=True)
    optimizer = torch.optim.SGD([*model.parameters(), s], settings.lr)
    live, averaged = (
        [v for v in m.state_dict().values() if v.is_floating_point()] for m in (model, average or model)
    )
    model.train()
    for epoch in range(settings.epochs):
        for new in rows[torch.randperm(len(rows))].split(settings.batch_size):
            batch = torch.cat([new, memory.draw(settings.batch_size)]) if replay else new
            losses = F.cross_entropy(model(data.x[batch]), data.y[batch], reduction="none")
            if not replay:
                loss = losses.mean()
            elif settings.uncertainty:
                loss = (
                    torch.stack([losses[: len(new)].mean(), losses[len(new) :].mean()]) * (-s).exp() + s
                ).sum()
            else:
                loss = losses[: len(new)].mean() + settings.replay_weight * losses[len(new) :].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if average and settings.ema:
                torch._foreach_lerp_(averaged, live, 1 - settings.ema)
            if epoch == settings.epochs - 1:
                memory.offer(new)
    return loss.item()


@torch.no_grad()
def _accuracy(model: nn.Module, x: Tensor, y: Tensor, seen: Tensor) -> float:
    model.eval()
    predicted = torch.cat([seen[model(part)[:, seen].argmax(1)] for part in x.split(256)])
    return 100 * (predicted == y).double().mean().item()
