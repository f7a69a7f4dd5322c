"""What the trainer needs to know about a network."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import nn

from cltune.engine.devices import seeded
from cltune.engine.update.hooks import hook
from cltune.methods.base import Method
from cltune.models.backbones import loads_weights
from cltune.models.dropout import KeyedDropout
from cltune.models.network import Net, Network
from cltune.spec import Component

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Traits:
    """Facts of a network. capturable: its forward pass ignores the values, and keeps no state in Python.

    fan_in: the largest of any layer, or 0 with batch norm, under which the size of weights does not matter.
    """

    parameters: int
    trained: int
    convolutional: bool
    dropout: bool
    channels_last: bool
    normalizes_input: bool
    capturable: bool
    embeds: bool
    fan_in: int

    @property
    def small(self) -> bool:
        """Whether its steps are bound by the cost of calls, so that more threads would only wait."""
        return not self.convolutional and self.parameters < 1_000_000


def build_network(
    model: Component, input_shape: tuple[int, ...], outputs: int, seed: int, method: Method | None = None
) -> Network:
    with seeded(CPU, seed, "initial weights"):
        network = Network(model.build(input_shape), input_shape, outputs, model.integers)
        if method and (extend := hook(method, "extend_network")):
            extend(network)
            network.settle()
    return network


@lru_cache
def is_pretrained(model: Component, input_shape: tuple[int, ...]) -> bool:
    """A plug-in does not say. But weights that were loaded are the same for two seeds, and not constant."""
    if not model.plugin:
        return loads_weights(dict(model.options))
    first, second = (build_network(model, input_shape, 2, seed).backbone.parameters() for seed in (0, 1))
    return any(a.dim() > 1 and a.equal(b) and a.min() < a.max() for a, b in zip(first, second, strict=False))


@lru_cache
def traits_of(model: Component, input_shape: tuple[int, ...]) -> Traits:
    network = build_network(model, input_shape, 2, seed=0)
    dropout = KeyedDropout(torch.tensor(0))
    with torch.no_grad(), seeded(CPU, "traits"):
        Net(network, *network.tensors(), training=True, dropout=dropout)(torch.rand(2, *input_shape))
    normalised = any("BatchNorm" in type(part).__name__ for part in network.modules())
    return Traits(
        fan_in=0 if normalised else max(math.prod(value.shape[1:]) for value in network.parameters()),
        parameters=sum(value.numel() for value in network.parameters()),
        trained=sum(value.numel() for value in network.parameters() if value.requires_grad),
        convolutional=any(isinstance(part, nn.Conv1d | nn.Conv2d | nn.Conv3d) for part in network.modules()),
        dropout=dropout.calls > 0,
        channels_last=getattr(network.backbone, "channels_last", False) and len(input_shape) == 3,
        normalizes_input=getattr(network.backbone, "normalizes_input", False),
        capturable=getattr(network.backbone, "capturable", model.plugin is None),
        embeds=any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in network.modules()),
    )
