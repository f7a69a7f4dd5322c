"""SimpleCIL (Zhou et al. 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from cltune.methods import Learner, Method, Net, Phase, State, Task, class_means, nearest_mean


@dataclass(frozen=True)
class SimpleCIL(Method):
    """Trains nothing: predicts the class whose mean feature has the largest cosine with the example's."""

    no_ema = no_eval_every = "it makes no updates."
    updates_per_batch = 0

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        net, kept = run.net(task.index), run.state.kept
        # Sums, as a class may return in a later task. A cosine cannot tell them from means.
        for batch in run.batches():
            counts = batch.y.bincount(minlength=net.module.head.out_features)
            kept["means"] = kept.get("means", 0) + class_means(net, [batch]) * counts[:, None]
        yield from ()

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        return nearest_mean(net.logits_and_features(x)[1], state.kept["means"])
