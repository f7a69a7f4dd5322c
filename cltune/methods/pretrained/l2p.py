"""Learning to prompt (Wang et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.errors import OptionError
from cltune.methods import Batch, Method, Net, Network, State, Terms
from cltune.methods.pretrained.own_head import own_loss
from cltune.options import Count

# What timm and torchvision call a vision transformer's blocks and its final normalisation.
_TRANSFORMER_PARTS = (("blocks", "norm"), ("layers", "ln"))


@dataclass(frozen=True)
class L2P(Method):
    """Learning to prompt: a frozen vision transformer, steered by prompts that each example picks."""

    pool: Count = 10
    length: Count = 5
    chosen: Count = 5

    needs_disjoint_tasks = runs_alone = True

    def __post_init__(self) -> None:
        if self.chosen > self.pool:
            raise OptionError("method.chosen", f"cannot exceed method.pool, {self.pool}.")

    def terms(self, task: int) -> dict[str, float]:
        return {"new": 1.0, "keys": 0.1}

    def extend_network(self, network: Network) -> None:
        network.backbone = Prompted(network.backbone, network.head.in_features, self)

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        features, distance = net.call("backbone", batch.x, True)
        logits = net.call("head", features.to(batch.x))
        return {"new": own_loss(logits, batch, state), "keys": distance.to(batch.x).mean()}


class Prompted(nn.Module):
    def __init__(self, transformer: nn.Module, width: int, method: L2P) -> None:
        super().__init__()
        found = [
            tuple(f"{path}.{name}".lstrip(".") for name in names)
            for path, module in transformer.named_modules()
            for names in _TRANSFORMER_PARTS
            if isinstance(getattr(module, names[0], None), nn.Sequential)
            and getattr(getattr(module, names[1], None), "normalized_shape", None) == (width,)
        ]
        if not found:
            raise OptionError("model.name", "l2p needs a vision transformer from timm or torchvision.")
        self.transformer, self.parts, self.chosen = transformer.requires_grad_(False), found[0], method.chosen
        self.keys = nn.Parameter(torch.empty(method.pool, width).uniform_(-1, 1))
        self.prompts = nn.Parameter(torch.empty(method.pool, method.length, width).uniform_(-1, 1))

    def forward(self, x: Tensor, with_distance: bool = False) -> Any:
        """The mean output at the prompts, and on request each example's summed distance to their keys."""
        blocks, norm = map(self.transformer.get_submodule, self.parts)
        tokens: list[Tensor] = []
        with blocks.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0])), torch.no_grad():
            query = self.transformer(x)
        similarity = F.normalize(query, dim=1) @ F.normalize(self.keys, dim=1).T
        nearest = similarity.topk(self.chosen, dim=1)
        prompts = F.embedding(nearest.indices, self.prompts.flatten(1)).view(len(x), -1, self.keys.shape[1])
        features = norm(blocks(torch.cat([prompts.to(tokens[0]), tokens[0]], 1)))[:, : prompts.shape[1]].mean(
            1
        )
        return (features, (1 - nearest.values).sum(1)) if with_distance else features
