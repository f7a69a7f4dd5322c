"""A linear layer that suits stacks."""

from torch import Tensor, nn


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Computes (W xᵀ)ᵀ. In a stack, x Wᵀ gives a transposed gradient, whose copy costs a third of a step."""
    return (weight @ x.T + bias[:, None]).T  # vmap would do addmm in Python


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias) if x.ndim == 2 else super().forward(x)
