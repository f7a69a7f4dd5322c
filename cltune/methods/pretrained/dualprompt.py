"""DualPrompt (Wang et al. 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.errors import OptionError
from cltune.methods import Batch, Learner, Method, Net, Network, Phase, State, Task, Terms
from cltune.methods.pretrained.own_head import only_rows, own_loss, own_rows
from cltune.methods.pretrained.prefixes import NO_AVERAGE, Prefixed
from cltune.options import Count, Size

_KEYS, _EXPERTS = "backbone.keys", "backbone.experts"


@dataclass(frozen=True)
class DualPrompt(Method):
    """A frozen transformer with one prompt for all tasks, and one for each that is picked by its key.

    blocks: how many get a prompt, from the first on. The first `shared` of them get the common one.
    """

    length: Count = 5
    blocks: Count = 5
    shared: Size = 2

    needs_disjoint_tasks = runs_alone = needs_adam = True
    no_ema = NO_AVERAGE

    def __post_init__(self) -> None:
        if self.shared >= self.blocks:
            raise OptionError("method.shared", f"must be below method.blocks, {self.blocks}.")

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "keys": 0.1}

    def extend_network(self, network: Network) -> None:
        network.backbone = DualPrompted(network, self)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        params = run.state.params
        if task.index:
            key = run.place(torch.empty(1, params[_KEYS].shape[1]).uniform_(-1, 1))
            params[_KEYS] = torch.cat([params[_KEYS], key])
            params[_EXPERTS] = torch.cat([params[_EXPERTS], params[_EXPERTS][-1:]])
        own = {name: only_rows(params[name], slice(-1, None)) for name in (_KEYS, _EXPERTS)}
        yield Phase(trainable=own_rows(run.state) | own)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        features, cosines = net.call("backbone", batch.x, True)
        logits = net.call("head", features.to(batch.x))
        return {"new": own_loss(logits, batch, state), "keys": 1 - cosines.to(batch.x).mean()}


class DualPrompted(Prefixed):
    def __init__(self, network: Network, method: DualPrompt) -> None:
        super().__init__(network, method.blocks)
        prompts = torch.empty(method.blocks, 2, method.length, self.width).uniform_(-1, 1)
        self.general = nn.Parameter(prompts[: method.shared].clone())
        self.experts = nn.Parameter(prompts[None, method.shared :].clone())
        self.keys = nn.Parameter(torch.empty(1, network.head.in_features).uniform_(-1, 1))

    def forward(self, x: Tensor, latest: bool = False) -> Any:
        """The features. latest: with the latest task's prompt, and then also the cosines with its key."""
        cosines = F.normalize(self.query(x), dim=1) @ F.normalize(self.keys, dim=1).T
        experts = (
            self.experts[-1:].expand(len(x), -1, -1, -1, -1) if latest else self.experts[cosines.argmax(1)]
        )
        features = self.prompted(x, torch.cat([self.general.expand(len(x), -1, -1, -1, -1), experts], 1))
        return (features, cosines[:, -1]) if latest else features
