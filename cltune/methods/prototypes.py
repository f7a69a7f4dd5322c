"""Class means in feature space, and the examples that stand for them best."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from cltune.methods.batch import Batch
from cltune.models.network import Net


@torch.no_grad()
def class_means(net: Net, batches: Iterable[Batch], unit: bool = False) -> Tensor:
    """(outputs, features), with zeros for a class that has no example. unit: of the unit features."""
    sums, counts = torch.zeros(()), torch.zeros(())
    for batch in batches:
        logits, features = net.logits_and_features(batch.x)
        one_hot = F.one_hot(batch.y, logits.shape[1]).to(features)
        sums = sums + one_hot.T @ (F.normalize(features, dim=1) if unit else features)
        counts = counts + one_hot.sum(0)
    return sums / counts.clamp(min=1)[:, None]


def nearest_mean(features: Tensor, means: Tensor) -> Tensor:
    """Each example's cosine with each mean. A class without a mean scores below all others."""
    cosines = F.normalize(features, dim=1) @ F.normalize(means, dim=1).T
    return cosines - 3 * (means == 0).all(1)


def herd(features: Tensor, count: int) -> Tensor:
    """Positions, best first: each brings the mean unit feature of those so far nearest to that of all."""
    unit = F.normalize(features, dim=1)
    mean, lengths = unit.mean(0), unit.square().sum(1)
    chosen, wanted = torch.zeros(min(count, len(unit)), dtype=torch.long, device=unit.device), mean
    for turn in range(len(chosen)):
        chosen[turn] = best = (lengths - 2 * unit @ wanted).argmin()
        lengths[best], wanted = torch.inf, wanted + mean - unit[best]
    return chosen
