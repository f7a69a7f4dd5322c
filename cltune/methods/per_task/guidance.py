"""Hypernets that are guided, from the third task on, towards a target embedding ê."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.methods.base import Learner, Phase, State, Task, Terms
from cltune.methods.batch import Batch
from cltune.methods.pending import Pending
from cltune.methods.per_task.hypernet import Hypernet
from cltune.metrics import h_score
from cltune.models.linear import linear
from cltune.models.network import Net, Tensors
from cltune.options import Count, Late

Distance = Literal["direct", "reciprocal", "paper"]
EPSILON = 0.1


@dataclass(frozen=True)
class RandomEmbedding(Hypernet):
    """A hypernet guided towards a random ê: the control for the H-embedding.

    The term "guidance" is 1 − cos(decoded, ê), L_e of the paper's Eq. 8, and its λ is β_e. The decoder
    can fit that alone. So with guided = "embedding", the embedding itself is moved to ê before the task,
    and the term is its mean squared distance from there.
    """

    decoder_hidden: Count = 512
    guidance_schedule: Literal["constant", "growing"] = "constant"
    guided: Late[Literal["decoder", "embedding"]] = field(default="decoder", kw_only=True)

    def terms(self, task: int) -> dict[str, float]:
        return super().terms(task) | ({"guidance": 0.05} if task >= 2 else {})

    def ignored(self) -> dict[str, str]:
        if self.guided == "embedding":
            return super().ignored() | {"decoder_hidden": "the embedding is guided without a decoder."}
        return super().ignored()

    def rescheduled(self, lambdas: dict[str, float], task: int) -> dict[str, float]:
        if self.guidance_schedule == "growing" and "guidance" in lambdas:
            return lambdas | {"guidance": min(lambdas["guidance"] * task, 1.0)}
        return lambdas

    def guided_phase(self, run: Learner, task: Task, phase: Phase) -> Phase:
        if "guidance" not in task.terms:
            return phase
        decoder = {} if self.guided == "embedding" else self.decoder(run)
        run.state.kept["target"], pending = self.target(run, task)
        if self.guided == "embedding":
            run.state.params["embedding"] = run.state.kept["target"]  # training works on a copy
        return replace(phase, auxiliary=decoder, _pending=pending)

    def decoder(self, run: Learner) -> Tensors:
        layers = {
            "first": nn.Linear(self.encoded(run.state).numel(), self.decoder_hidden),
            "second": nn.Linear(self.decoder_hidden, self.task_embedding),
        }
        return {name: run.place(value.detach()) for name, value in nn.ModuleDict(layers).named_parameters()}

    def target(self, run: Learner, task: Task) -> tuple[Tensor, Pending | None]:
        return run.place(torch.randn(self.task_embedding)), None

    def encoded(self, state: State) -> Tensor:
        return self.hypernetwork(state).encode(state.params, state.params["embedding"][None]).flatten(1)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        terms = batch.cross_entropy(net(batch.x))
        if decoder := state.auxiliary:
            hidden = linear(self.encoded(state), decoder["first.weight"], decoder["first.bias"]).relu()
            decoded = linear(hidden, decoder["second.weight"], decoder["second.bias"])[0]
            terms["guidance"] = 1 - F.cosine_similarity(decoded, state.kept["target"], dim=0)
        elif "guidance" in state.task.terms:
            terms["guidance"] = F.mse_loss(state.params["embedding"], state.kept["target"])
        return terms


@dataclass(frozen=True)
class HEmbedding(RandomEmbedding):
    """A hypernet guided towards the ê whose distances to old embeddings follow their H-scores."""

    distance: Distance = "direct"
    h_samples: Count = 1000
    fit_steps: Count = 2000

    def target(self, run: Learner, task: Task) -> tuple[Tensor, Pending | None]:
        scores = np.array(self.transferabilities(run, task))
        distances = target_distances(scores, self.distance)
        run.note("h_scores", scores.tolist())
        run.note("target_distances", distances.tolist())
        old = self.old_embeddings(run.state).double().cpu().numpy()
        start = torch.rand(self.task_embedding).double().numpy()
        target = run.place(torch.zeros(self.task_embedding))
        return target, Pending(target, self.fitted, (old, distances, start))

    def fitted(self, old: np.ndarray, distances: np.ndarray, start: np.ndarray) -> np.ndarray:
        return fit_embedding(old, distances, start, self.fit_steps, self.distance == "paper")[0]

    def transferabilities(self, run: Learner, task: Task) -> list[float]:
        nets = [run.net(old) for old in range(task.index)]
        rows = [
            (batch.y.cpu(), *(net.logits_and_features(batch.x)[1].cpu() for net in nets))
            for batch in run.batches(self.h_samples)
        ]
        labels, *features = (torch.cat(column).numpy() for column in zip(*rows, strict=True))
        return [h_score(own, labels) for own in features]


def target_distances(scores: np.ndarray, distance: Distance) -> np.ndarray:
    """The authors' code puts transferable tasks near. Their Eq. 12, "paper", puts them far away."""
    if distance == "direct":
        return scores.max() + scores.min() + EPSILON - scores
    return 1 / (scores - scores.min() + EPSILON) if distance == "reciprocal" else scores


def fit_embedding(
    old: np.ndarray, distances: np.ndarray, start: np.ndarray, steps: int, squared: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """ê and γ after Adam at 1e-3 on Σ |‖ê − e_n‖ − γ d_n|, or on its squares. γ starts at 1.

    Written out in NumPy: thousands of torch steps on a few numbers would outlast a small task. The arrays
    may have leading axes, for several runs.
    """
    point = np.concatenate([start, np.ones_like(start[..., :1])], axis=-1)
    gradient, mean, square = (np.zeros_like(point) for _ in range(3))
    embedding, gamma, pull = point[..., None, :-1], point[..., -1:], -distances * (old.shape[-2] > 1)
    for step in range(1, steps + 1):
        offsets = embedding - old
        lengths = np.sqrt(np.einsum("...nd,...nd->...n", offsets, offsets))
        errors = lengths - gamma * distances
        slopes = 2 * errors if squared else np.sign(errors)
        np.einsum("...n,...nd->...d", slopes / lengths, offsets, out=gradient[..., :-1])
        np.einsum("...n,...n->...", slopes, pull, out=gradient[..., -1])
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient * gradient - square)
        point -= 1e-3 / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return point[..., :-1], point[..., -1]
