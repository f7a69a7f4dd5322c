"""torch.optim's SGD, Adam and AdamW on a stack's flat parameters, with a rate for each run."""

from dataclasses import dataclass, field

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
        self._stepped(gradient, self.state | {"values": self.values})

    def preview(self, gradient: Tensor) -> Tensor:
        """The values after a step, without taking it."""
        return self._stepped(gradient, {})

    def _stepped(self, gradient: Tensor, into: dict[str, Tensor]) -> Tensor:
        """The new values. They and the new state are written `into` those tensors, or else into new ones."""
        values, state = self.values, self.state
        lr = self.lr if self.trainable is None else self.lr * self.trainable
        lr = lr if self.factors is None else lr * self.factors
        if self.decay is not None and self.train.optimizer == "adamw":
            values = torch.mul(values, 1 - lr * self.decay, out=into.get("values"))
        elif self.decay is not None:
            gradient = torch.addcmul(gradient, values, self.decay)
        if self.train.optimizer != "sgd":
            first, second = self.train.betas
            mean = torch.lerp(state["mean"], gradient, 1 - first, out=into.get("mean"))
            square = torch.mul(state["square"], second, out=into.get("square"))
            square.addcmul_(gradient, gradient, value=1 - second)
            powers = torch.mul(state["powers"], state["betas"], out=into.get("powers"))
            of_mean, of_square = (1 - powers).to(gradient.dtype)
            of_root = of_square.sqrt()
            # Not `sqrt`, which takes ten times as long on zeros, as the weights of a dead unit have.
            root = square.rsqrt().reciprocal_().add_(_ADAM_EPSILON * of_root)
            gradient, lr = torch.div(mean, root, out=root), lr * (of_root / of_mean)
        elif momentum := self.train.momentum:
            velocity = torch.add(gradient, state["velocity"], alpha=momentum, out=into.get("velocity"))
            gradient = gradient.add(velocity, alpha=momentum) if self.train.nesterov else velocity
        return torch.addcmul(values, gradient, lr, value=-1, out=into.get("values"))
