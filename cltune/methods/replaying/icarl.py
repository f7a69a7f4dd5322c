"""Incremental classifier and representation learning (Rebuffi et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.methods import (
    Batch,
    Learner,
    Method,
    Net,
    Phase,
    State,
    Task,
    Terms,
    class_means,
    herd,
    nearest_mean,
)
from cltune.options import Count


@dataclass(frozen=True)
class ICaRL(Method):
    """iCaRL: trains on the task and its exemplars, distils the old network, and predicts the nearest mean.

    outputs: "sigmoid" is the paper's binary loss. "softmax" is PyCIL's, at a temperature of 2.
    """

    buffer: Count = 2000
    outputs: Literal["sigmoid", "softmax"] = "sigmoid"

    needs_disjoint_tasks = True
    no_ema = "its class means belong to the trained weights."
    no_eval_every = "it has no class means until the task ends."

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "predictions": 1.0} if task else {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        rows, labels = (
            torch.cat(parts) for parts in zip(*((b.rows, b.y) for b in run.batches()), strict=True)
        )
        yield Phase(rows=torch.cat([run.memory_rows(), rows]))
        net, candidates = run.net(task.index), [run.memory_rows()]
        # Balancing keeps the first rows of each class, so any order tells how many each will keep.
        kept = run.balanced(torch.cat([*candidates, rows]), self.buffer)
        for label in labels.unique():
            own = rows[labels == label]
            with torch.no_grad():
                features = torch.cat([net.logits_and_features(b.x)[1] for b in run.batches(rows=own)])
            candidates.append(own[herd(features, int(torch.isin(own, kept).sum()))])
        run.set_memory(run.balanced(torch.cat(candidates), self.buffer))
        run.state.kept = {
            "means": class_means(net, run.batches(rows=run.memory_rows()), unit=True),
            "params": dict(run.state.params),
            "buffers": dict(run.state.buffers),
        }

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        start, seen = state.task.heads[-1]
        logits = net(batch.x)[:, :seen]
        if self.outputs == "softmax":
            terms = {"new": F.cross_entropy(logits, batch.y)}
        else:
            one_hot = batch.y[:, None] == torch.arange(start, seen, device=logits.device)
            terms = {"new": _binary(logits[:, start:], one_hot.to(logits)) / logits.numel()}
        if "predictions" in state.task.terms:
            old = state.task.heads[-2][1]
            teacher = net.frozen(state.kept["params"], state.kept["buffers"])(batch.x)[:, :old]
            if self.outputs == "softmax":
                matched = (teacher / 2).softmax(1) * (logits[:, :old] / 2).log_softmax(1)
                terms["predictions"] = -matched.sum(1).mean()
            else:
                terms["predictions"] = _binary(logits[:, :old], teacher.sigmoid()) / logits.numel()
        return terms

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        return nearest_mean(net.logits_and_features(x)[1], state.kept["means"])


def _binary(logits: Tensor, targets: Tensor) -> Tensor:
    return (F.softplus(logits) - logits * targets).sum()
