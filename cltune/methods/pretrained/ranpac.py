"""RanPAC (McDonnell et al. 2023), without its adapter."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.errors import OptionError
from cltune.methods import Learner, Net, Phase, State, Task
from cltune.methods.pretrained.ridge import Ridge
from cltune.options import Count


@dataclass(frozen=True)
class RanPAC(Ridge):
    """The ridge classifier on ReLU(hR), for features h and a fixed random matrix R with `width` columns."""

    width: Count = 10_000

    def __post_init__(self) -> None:
        if self.width > 30_000:
            raise OptionError("method.width", "is above the limit of 30,000, where one matrix takes 3.6 GB.")

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        if not task.index:
            features = run.net(0).module.head.in_features
            run.state.kept["projection"] = run.place(torch.randn(features, self.width))
        yield from super().learn(run, task)

    def features(self, net: Net, x: Tensor, state: State) -> Tensor:
        return (super().features(net, x, state) @ state.kept["projection"]).relu_()
