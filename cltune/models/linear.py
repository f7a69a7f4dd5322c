"""A linear layer that suits stacks."""

from torch import Tensor, nn


class Linear(nn.Linear):
    """Computes (W xᵀ)ᵀ. In a stack, x Wᵀ gives a transposed gradient, whose copy costs a third of a step."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2:
            return super().forward(x)
        return (self.weight @ x.T + self.bias[:, None]).T  # vmap would do addmm in Python
