"""The task-conditioned hypernetwork of von Oswald et al. (2020)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from cltune.methods.base import Learner, Method, Phase, State, Task, Terms
from cltune.methods.prototypes import class_means, nearest_mean
from cltune.models.hypernetwork import Hypernetwork
from cltune.models.network import Net, Tensors
from cltune.options import Count, Late

# Generated weights have one size in all layers, which suits the first fan-in and diverges beyond the second.
_SUITED_FAN_IN, _WIDEST_UNSCALED = 16, 2000


@dataclass(frozen=True)
class Hypernet(Method):
    """Generates each task's weights from its embedding, and holds what it generates for old tasks.

    The term "drift" is L_c of the H-embedding paper's Eq. 3, and its λ is β_c. The defaults are that
    paper's for ResNet-32.

    scaled: shrinks the weights of each wide layer by its fan-in, after `drift` is measured.
    residual: generates what is added to the initial weights, from zero on, so a pretrained network is kept.
        That is divided by the last layer's fan-in, or a step of Adam would move a weight that much further.
    task_from: "features" takes the task of the class whose mean is nearest in the initial network's features.
    """

    chunk: Count = 7000
    hidden: tuple[Count, ...] = ()
    activation: Literal["relu", "elu"] = "relu"
    task_embedding: Count = 32
    chunk_embedding: Count = 32
    lookahead: bool = True
    protect: Literal["own-head", "all"] = "own-head"
    scaled: Late[bool] = field(default=False, kw_only=True)
    residual: Late[bool] = field(default=False, kw_only=True)
    task_from: Late[Literal["entropy", "features"]] = field(default="entropy", kw_only=True)

    needs_task_identity = True
    infers_task = True
    needs_adam = True
    no_head_lr = True

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "drift": 0.05} if task else {"new": 1.0}

    def ignored(self) -> dict[str, str]:
        return {} if self.hidden else {"activation": "the hypernet has no hidden layer. Set method.hidden."}

    def defaults_for(self, optimizer: str, lr: float, fan_in: int) -> dict[str, Any]:
        return {"scaled": fan_in > _WIDEST_UNSCALED and not self.hidden}

    def hypernetwork(self, state: State) -> Hypernetwork:
        return Hypernetwork(state.shapes, self.chunk, self.hidden, self.activation)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        state, hypernetwork = run.state, self.hypernetwork(run.state)
        if task.index == 0:
            initial = hypernetwork.initial(self.task_embedding, self.chunk_embedding)
            if self.residual:
                initial["output"].zero_()
            if self.residual or self.task_from == "features":
                state.kept["initial"] = state.params
            state.params = {name: run.place(value) for name, value in initial.items()}
            state.kept["fresh buffers"] = dict(state.buffers)
        else:
            heads = task.old_outputs if self.protect == "own-head" else None
            state.kept["anchor"] = hypernetwork.anchor(state.params, self.old_embeddings(state), heads)
        state.params["embedding"] = run.place(torch.randn(self.task_embedding))
        state.buffers = dict(state.kept["fresh buffers"])
        if self.task_from == "features":
            means = class_means(_initial(run.net(task.index), state), run.batches())
            state.kept["means"] = state.kept.get("means", 0) + means
        yield self.guided_phase(run, task, Phase(lookahead=self.lookahead and "drift" in task.terms))
        embedding = run.state.params.pop("embedding")
        run.state.kept.pop("anchor", None)
        run.state.kept[f"task {task.index}"] = {"embedding": embedding, "buffers": dict(run.state.buffers)}
        run.note("embedding", embedding.tolist())

    def choose_task(self, net: Net, x: Tensor, state: State) -> Tensor | None:
        if self.task_from == "entropy":
            return None
        cosines = nearest_mean(_initial(net, state).logits_and_features(x)[1], state.kept["means"])
        return torch.stack([cosines[:, slice(*head)].amax(1) for head in state.task.heads], 1).argmax(1)

    def guided_phase(self, run: Learner, task: Task, phase: Phase) -> Phase:
        """Prepares any guidance of the new embedding, and adds to the phase what that needs."""
        return phase

    def old_embeddings(self, state: State) -> Tensor:
        return torch.stack([state.kept[f"task {old}"]["embedding"] for old in range(state.task.index)])

    def weights(self, state: State, task: int) -> tuple[Tensors, Tensors]:
        bank = state.kept.get(f"task {task}") or {
            "embedding": state.params["embedding"],
            "buffers": state.buffers,
        }
        weights = self.hypernetwork(state).generate(state.params, bank["embedding"])
        for name, value in weights.items() if self.scaled else ():
            weights[name] = value * min(math.sqrt(_SUITED_FAN_IN / math.prod(value.shape[1:])), 1)
        if self.residual:
            initial, fan_in = state.kept["initial"], len(state.params["output"])
            weights = {name: initial[name] + value / fan_in for name, value in weights.items()}
        return weights, bank["buffers"]

    def penalty(self, state: State) -> Terms:
        if "drift" not in state.task.terms:
            return {}
        return {"drift": self.hypernetwork(state).drift(state.params, state.kept["anchor"])}


def _initial(net: Net, state: State) -> Net:
    return net.frozen(state.kept["initial"], state.kept["fresh buffers"])
