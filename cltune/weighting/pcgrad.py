"""Projecting conflicting gradients (Yu et al. 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.weighting import Observed, Weighting


@dataclass(frozen=True)
class PCGrad(Weighting):
    """PCGrad: strips from each term's gradient what opposes the others', in random order, and sums them."""

    needs_gram = needs_noise = True

    def reweigh(self, seen: Observed) -> Tensor:
        # Row i writes the copy of gradient i as a sum of the originals, so inner products are enough.
        copies, squares = seen.lambdas.diag_embed(), seen.gram.diagonal()
        terms = torch.arange(len(squares), device=squares.device)
        for visited in seen.noise.argsort(1).unbind(1):
            other = (visited[:, None] == terms) & (terms[:, None] != terms) & (squares > 0)
            copies = copies - torch.where(other, (copies @ seen.gram).clamp(max=0) / squares, 0)
        return copies.sum(0)
