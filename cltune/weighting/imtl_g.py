"""The gradient part of impartial multi-task learning (Liu et al. 2021)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.weighting import Observed, Weighting

_RIDGE = 1e-6  # parallel gradients would make the system singular


@dataclass(frozen=True)
class IMTLG(Weighting):
    """IMTL-G: weights that sum to 1 and give the update an equal projection on every term's gradient."""

    needs_gram = True

    def reweigh(self, seen: Observed) -> Tensor:
        gram = seen.gram.double()
        norms = gram.diagonal().sqrt()
        inverse = torch.where(norms > 0, 1 / norms, 0)  # a term without a gradient gets no share
        cosines = gram * inverse * inverse[:, None] + _RIDGE * torch.ones_like(norms).diag_embed()
        shares = torch.linalg.solve_ex(cosines, torch.ones_like(norms))[0] * inverse / seen.lambdas
        # With a sum below zero the update would raise every term, so the shares are then equal.
        shares = torch.where(shares.sum() > 0, shares / shares.sum(), 1 / len(shares))
        return seen.lambdas * shares.to(seen.lambdas)
