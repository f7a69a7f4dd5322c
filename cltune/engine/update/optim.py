"""torch.optim's SGD, Adam and AdamW on a stack's flat parameters, with a rate for each run."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cltune.spec import Train

_ADAM_EPSILON = 1e-8


@dataclass
class Optimizer:
    """Updates `values` in place, and never reads a tensor on the host.

    lr: (runs, 1), or (1,) for one run. decay: the weight decay of each value, added to its gradient.
    trainable: 1 or 0 for each value. It masks the final update, so that neither weight decay nor
        momentum moves a frozen weight.
    factors: of each value's rate.
    """

    values: Tensor
    lr: Tensor
    train: Train
    decay: Tensor | None = None
    trainable: Tensor | None = None
    factors: Tensor | None = None
    state: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.state:
            return
        if self.train.optimizer != "sgd":
            betas = torch.tensor(self.train.betas, dtype=torch.float64, device=self.values.device)
            moments = {name: torch.zeros_like(self.values) for name in ("mean", "square")}
            self.state = moments | {"betas": betas, "powers": torch.ones_like(betas)}
        elif self.train.momentum:
            self.state = {"velocity": torch.zeros_like(self.values)}

    def step(self, gradient: Tensor) -> None:
        lr = self.lr if self.trainable is None else self.lr * self.trainable
        lr = lr if self.factors is None else lr * self.factors
        if self.decay is not None and self.train.optimizer == "adamw":
            self.values.mul_(1 - lr * self.decay)
        elif self.decay is not None:
            gradient = torch.addcmul(gradient, self.values, self.decay)
        if self.train.optimizer != "sgd":
            first, second = self.train.betas
            mean = self.state["mean"].lerp_(gradient, 1 - first)
            square = self.state["square"].mul_(second).addcmul_(gradient, gradient, value=1 - second)
            corrections = (1 - self.state["powers"].mul_(self.state["betas"])).to(gradient.dtype)
            direction = (square / corrections[1]).sqrt_().add_(_ADAM_EPSILON)
            gradient, lr = torch.div(mean, direction, out=direction), lr / corrections[0]
        elif self.train.momentum:
            velocity = self.state["velocity"].mul_(self.train.momentum).add_(gradient)
            gradient = gradient.add(velocity, alpha=self.train.momentum) if self.train.nesterov else velocity
        self.values.addcmul_(gradient, lr, value=-1)

    def preview(self, gradient: Tensor) -> Tensor:
        """The values after a step, without taking it."""
        state = {name: value.clone() for name, value in self.state.items()}
        trial = replace(self, values=self.values.clone(), state=state)
        trial.step(gradient)
        return trial.values
