"""Low-rank adaptation (Hu et al. 2022): a frozen layer W computes W + BA, and B starts at zero."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import torch
from torch import Tensor, nn

from cltune.errors import OptionError, suggest

DEFAULT_LAYERS = ("query", "value")
# What the models call the projections of their attention.
_SPELLINGS = {
    "query": ("query", "q_proj", "q_lin", "query_proj", "q"),
    "key": ("key", "k_proj", "k_lin", "key_proj", "k"),
    "value": ("value", "v_proj", "v_lin", "value_proj", "v"),
}
# The ends of the names that peft gives to A, B and W.
DOWN, UP, BASE = ".lora_A.default.weight", ".lora_B.default.weight", ".base_layer.weight"


class Evaluating(nn.Module):
    """Keeps a network in evaluation mode, so that it has no dropout and its statistics stay as they are."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)


class Unfused(nn.Module):
    """timm's one layer for queries, keys and values as three, so that each can have matrices of its own."""

    def __init__(self, fused: nn.Linear) -> None:
        super().__init__()
        for at, role in enumerate(_SPELLINGS):
            part = nn.Linear(fused.in_features, fused.out_features // 3, fused.bias is not None, "meta")
            for name, value in fused.named_parameters():
                setattr(part, name, nn.Parameter(value.detach().chunk(3)[at]))
            self.add_module(role, part)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self.children()], -1)


def unfuse(net: nn.Module) -> None:
    for module in list(net.modules()):
        fused = getattr(module, "qkv", None)
        if isinstance(fused, nn.Linear) and fused.out_features == 3 * fused.in_features:
            module.qkv = Unfused(fused)


def add_lora(net: nn.Module, rank: int, layers: tuple[str, ...] | None) -> None:
    """Adds matrices to the linear layers whose names end in one of `layers`, and freezes the rest."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError:
        raise OptionError("model.lora", "peft is not installed. Run: pip install peft") from None
    linear = {name: layer for name, layer in net.named_modules() if isinstance(layer, nn.Linear)}
    chosen: list[str] = []
    for wanted in layers or DEFAULT_LAYERS:
        ends = tuple(f".{end}" for end in _SPELLINGS.get(wanted, (wanted,)))
        if not (found := [name for name in linear if f".{name}".endswith(ends)]):
            known = {name.rpartition(".")[2] for name in linear}
            raise OptionError("model.lora_layers", f"no linear layer is {wanted!r}. {suggest(wanted, known)}")
        chosen += found
    if rank > (most := min(min(linear[name].weight.shape) for name in chosen)):
        raise OptionError("model.lora", f"is a rank, and these layers have at most {most}.")
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=chosen), net)


def check_reached(backbone: nn.Module, input_shape: tuple[int, ...]) -> None:
    """Refuses a model that reads a layer's weight without calling the layer, and so misses its matrices."""
    called: set[nn.Module] = set()
    watching = nn.modules.module.register_module_forward_hook(lambda layer, *_: called.add(layer))
    with torch.no_grad(), watching, suppress(AttributeError):  # of `Unfused`, which has no weight
        backbone(torch.zeros(1, *input_shape))
    for layer in adapted(dict(backbone.named_parameters())):
        if backbone.get_submodule(layer) not in called:
            name = re.sub(r"^(net\.)+", "", layer)
            raise OptionError("model.lora_layers", f"this model never calls {name}. Name other layers.")


def adapted(names: Iterable[str]) -> list[str]:
    """The layers that have matrices, from the names of a network's parameters."""
    return [name.removesuffix(DOWN) for name in names if name.endswith(DOWN)]
