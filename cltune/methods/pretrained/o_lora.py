"""O-LoRA (Wang et al. 2023)."""

from dataclasses import dataclass

import torch

from cltune.methods import State, Terms
from cltune.methods.pretrained.plain_lora import PlainLoRA
from cltune.models.lora import DOWN, UP, adapted


@dataclass(frozen=True)
class OLoRA(PlainLoRA):
    """Orthogonal LoRA: holds each task's A at right angles to the earlier ones, by Σ |A_old Aᵀ|.

    norms: adds a term of that name, the sum of the new matrices' Frobenius norms.
    """

    norms: bool = False

    def terms(self, task: int) -> dict[str, float]:
        return (
            {"new": 1.0} | ({"orthogonality": 0.5} if task else {}) | ({"norms": 0.1} if self.norms else {})
        )

    def penalty(self, state: State) -> Terms:
        params, layers, terms = state.params, adapted(state.params), {}
        if "orthogonality" in state.task.terms:
            overlaps = [state.kept["old"][layer + DOWN] @ params[layer + DOWN].T for layer in layers]
            terms["orthogonality"] = torch.stack([overlap.abs().sum() for overlap in overlaps]).sum()
        if "norms" in state.task.terms:
            matrices = [params[layer + end] for layer in layers for end in (DOWN, UP)]
            terms["norms"] = torch.stack([matrix.norm() for matrix in matrices]).sum()
        return terms
