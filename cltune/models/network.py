"""A backbone with a linear head, called with whatever weights a method supplies."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cltune.errors import OptionError
from cltune.models.constants import constants, share_constants
from cltune.models.dropout import KeyedDropout
from cltune.models.linear import Linear
from cltune.models.outputs import feature_picker
from cltune.models.precision import bfloat16

Tensors = dict[str, Tensor]
HEAD = ("head.weight", "head.bias")
# The most values that one layer may put out in a pass without gradients.
_WIDEST_ON_A_CPU, _WIDEST_ON_A_GPU = 2**24, 2**27


class Network(nn.Module):
    """Returns logits for all outputs, and the features that they were computed from."""

    def __init__(
        self, backbone: nn.Module, input_shape: tuple[int, ...], outputs: int, integers: bool = False
    ) -> None:
        """Adds the head. integers: the backbone gets whole numbers, which the trainer holds as floats."""
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise OptionError("model.name", f"must give an nn.Module, not {type(backbone).__name__}.")
        sizes = [2]

        def measure(layer: nn.Module, inputs: Any, output: Any) -> None:
            sizes.append(output.numel() if isinstance(output, Tensor) else 0)

        with torch.no_grad(), nn.modules.module.register_module_forward_hook(measure):
            result = backbone.eval()(torch.zeros(2, *input_shape, dtype=torch.long if integers else None))
        self._widest = max(sizes) // 2
        self.integers, self._pick = (
            integers,
            feature_picker(result, getattr(backbone, "feature_output", None)),
        )
        features = self._pick(result)
        if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != 2:
            raise OptionError("model.name", "the module must return one tensor of features, (batch, d).")
        self.backbone, self.input_shape = backbone, input_shape
        self.head: nn.Linear = Linear(features[0].numel(), outputs)
        self.settle()

    def settle(self) -> None:
        """Notes whether any tensors are tied. To be called once its modules are final."""
        tensors = [
            *self.named_parameters(remove_duplicate=False),
            *self.named_buffers(remove_duplicate=False),
        ]
        self.tied = len({id(value) for _, value in tensors}) < len(tensors)
        self.train()

    def to(self, *args: Any, **kwargs: Any) -> Self:
        names = list(constants(self))
        share_constants(super().to(*args, **kwargs), names)
        return self

    def rows_at_once(self, device: torch.device) -> int:
        """The most examples to give it. Their stored size says little, as it may enlarge them."""
        return max(1, (_WIDEST_ON_A_CPU if device.type == "cpu" else _WIDEST_ON_A_GPU) // self._widest)

    def forward(self, *inputs: Any, only: str | None = None) -> Any:
        if only:
            return self.get_submodule(only)(*inputs)
        features = self.features(*inputs)
        return self.head(features), features

    def features(self, x: Tensor) -> Tensor:
        result = self.backbone(x.long() if self.integers else x)
        return (result if isinstance(result, Tensor) else self._pick(result)).flatten(1)

    def tensors(self) -> tuple[Tensors, Tensors]:
        """Copies of the parameters, the head's last, and of the buffers.

        Frozen parameters are buffers, but for a built-in model's loaded ones, which stay in the module.
        """
        params = {name: p.detach().clone() for name, p in self.named_parameters() if p.requires_grad}
        others = [*self.named_buffers(), *self.named_parameters()]
        elsewhere = params | constants(self)
        return params, {name: value.detach().clone() for name, value in others if name not in elsewhere}


@dataclass(frozen=True)
class Net:
    """A network bound to one set of weights. In training mode, a call updates `buffers` in place."""

    module: Network
    params: Tensors
    buffers: Tensors
    training: bool = False
    dropout: KeyedDropout | None = None
    bf16: bool = False
    probing: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        """Logits, (batch, outputs)."""
        return self.logits_and_features(x)[0]

    def logits_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self._forward(x, only=None)
        return logits.to(x.dtype), features.to(x.dtype)

    def call(self, module: str, x: Tensor, *more: Any) -> Any:
        """Runs one module alone: "backbone", "head", or one that `Method.extend_network` added."""
        result = self._forward(x, *more, only=module)
        return result.to(x.dtype) if self.bf16 and isinstance(result, Tensor) else result

    def _forward(self, x: Tensor, *more: Any, only: str | None) -> Any:
        if self.module.training != self.training:
            self.module.train(self.training)
        buffers = (
            {name: value.clone() for name, value in self.buffers.items()} if self.probing else self.buffers
        )
        tensors = self.params | buffers
        with ExitStack() as contexts:
            if self.dropout and self.training:
                contexts.enter_context(
                    KeyedDropout(self.dropout.key, -(2**16)) if self.probing else self.dropout
                )
            if self.bf16:
                contexts.enter_context(bfloat16(x.device))
            result = functional_call(
                self.module, tensors, (x, *more), {"only": only}, tie_weights=self.module.tied
            )
        for name, buffer in buffers.items():
            if tensors[name] is not buffer:  # the module assigned a new tensor to its buffer
                buffer.copy_(tensors[name].detach())
        return result

    def probe(self, params: Tensors) -> "Net":
        """The network for trying out weights: it leaves the buffers alone, and repeats its dropout masks."""
        return replace(self, params=params, probing=True)

    def using(self, params: Tensors, buffers: Tensors) -> "Net":
        """The network in the same mode, with other weights."""
        return replace(self, params=params, buffers=buffers)

    def frozen(self, params: Tensors | None = None, buffers: Tensors | None = None) -> "Net":
        """The network in evaluation mode, with other weights if given."""
        return replace(self, params=params or self.params, buffers=buffers or self.buffers, training=False)
