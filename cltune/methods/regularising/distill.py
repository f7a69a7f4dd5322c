"""Methods that match a copy of the network, frozen at the task's start, on the new examples."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.methods.base import Learner, Method, Phase, State, Task, Terms
from cltune.methods.batch import Batch
from cltune.models.network import Net
from cltune.options import Positive


@dataclass(frozen=True)
class LwF(Method):
    """Learning without forgetting: KL from the teacher on the old outputs, summed over separate heads."""

    temperature: Positive = 2.0

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "predictions": 0.5} if task else {"new": 1.0}

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase()
        run.state.kept = {"params": dict(run.state.params), "buffers": dict(run.state.buffers)}

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        logits, features = net.logits_and_features(batch.x)
        terms = batch.cross_entropy(logits)
        if state.task.terms == ("new",):
            return terms
        teacher = net.frozen(state.kept["params"], state.kept["buffers"])
        old_logits, old_features = teacher.logits_and_features(batch.x)
        heads = [self.divergence(logits[:, head], old_logits[:, head]) for head in state.task.old_outputs]
        terms["predictions"] = torch.stack(heads).sum()
        if "features" in state.task.terms:
            terms["features"] = F.mse_loss(features, old_features)
        return terms

    def divergence(self, student: Tensor, teacher: Tensor) -> Tensor:
        """KL(teacher ‖ student): summed over outputs, mean over examples, with no factor T²."""
        log_p, log_q = ((logits / self.temperature).log_softmax(1) for logits in (teacher, student))
        return (log_p.exp() * (log_p - log_q)).sum(1).mean()


@dataclass(frozen=True)
class PredKDFeatKD(LwF):
    """LwF, and the mean squared change of the features that feed the head."""

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "predictions": 1.0, "features": 0.5} if task else {"new": 1.0}
