"""CODA-Prompt (Smith et al. 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.errors import OptionError
from cltune.methods import Batch, Learner, Method, Net, Network, Phase, State, Task, Terms
from cltune.methods.pretrained.own_head import only_rows, own_loss, own_rows
from cltune.methods.pretrained.prefixes import NO_AVERAGE, Prefixed
from cltune.options import Count

_POOLS = ("backbone.prompts", "backbone.keys", "backbone.attention")  # each (components, blocks, values)


@dataclass(frozen=True)
class CodaPrompt(Method):
    """A frozen transformer whose prompts are sums of components, each weighted by its key's match.

    components: how many each task adds. length: of a prompt, half for the keys and half for the values.
    """

    components: Count = 10
    length: Count = 8
    blocks: Count = 5

    needs_disjoint_tasks = runs_alone = needs_adam = True
    no_ema = NO_AVERAGE

    def __post_init__(self) -> None:
        if self.length % 2:
            raise OptionError("method.length", "must be even, as keys and values get half each.")

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "orthogonality": 0.1}

    def extend_network(self, network: Network) -> None:
        network.backbone = Composed(network, self)

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        params = run.state.params
        for name in _POOLS if task.index else ():
            params[name] = torch.cat(
                [params[name], run.place(orthonormal(params[name].cpu(), self.components))]
            )
        own = {name: only_rows(params[name], slice(-self.components, None)) for name in _POOLS}
        yield Phase(trainable=own_rows(run.state) | own)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        return {"new": own_loss(net(batch.x), batch, state)}

    def penalty(self, state: State) -> Terms:
        """The mean of (M Mᵀ − I)², summed over the blocks and over prompts, keys and attention."""
        grams = torch.cat([torch.einsum("ibv,jbv->bij", *[state.params[name]] * 2) for name in _POOLS])
        identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
        return {"orthogonality": (grams - identity).square().mean((1, 2)).sum()}


def orthonormal(old: Tensor, count: int) -> Tensor:
    """Random components of length 1, at right angles to the old ones and each other while there is room."""
    new = torch.randn(count, *old.shape[1:]).to(old)
    if len(old) + count > old.shape[2]:
        return F.normalize(new, dim=2)
    return torch.linalg.qr(torch.cat([old, new]).permute(1, 2, 0)).Q.permute(2, 0, 1)[len(old) :].contiguous()


class Composed(Prefixed):
    def __init__(self, network: Network, method: CodaPrompt) -> None:
        super().__init__(network, method.blocks)
        self.prompts, self.keys, self.attention = (
            nn.Parameter(orthonormal(torch.empty(0, method.blocks, values), method.components))
            for values in (method.length * self.width, *[network.head.in_features] * 2)
        )

    def forward(self, x: Tensor) -> Tensor:
        attended = F.normalize(self.query(x)[:, None, None] * self.attention, dim=3)
        weights = (attended * F.normalize(self.keys, dim=2)).sum(3)
        prompts = torch.einsum("ncb,cbv->nbv", weights, self.prompts)
        return self.prompted(x, prompts.unflatten(2, (2, -1, self.width)))
