"""Prefix tuning: further keys and values for the attention of a frozen transformer's first blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cltune.errors import OptionError
from cltune.methods import Network
from cltune.models.lora import Evaluating

NO_AVERAGE = "its prompts grow in number with each task."


class Prefixed(Evaluating):
    """A frozen transformer. width: of its keys. It may be any that calls torch's attention in each block."""

    def __init__(self, network: Network, blocks: int) -> None:
        super().__init__(network.backbone.requires_grad_(False))
        x = torch.zeros(2, *network.input_shape, dtype=torch.long if network.integers else None)
        with torch.no_grad(), _Attention(()) as attention:
            features = self.net(x)
        shapes = attention.shapes[:blocks]
        # Attention within windows has more rows than examples, or other widths from block to block.
        if not isinstance(features, Tensor) or len(set(shapes)) != 1 or shapes[0][0] != len(x):
            raise OptionError("model.name", "prompts need a plain transformer from timm or transformers.")
        if len(shapes) < blocks:
            raise OptionError("method.blocks", f"is {blocks}, but the model has only {len(shapes)}.")
        self.width = shapes[0][1]

    @torch.no_grad()
    def query(self, x: Tensor) -> Tensor:
        return self.net(x)

    def prompted(self, x: Tensor, prefixes: Tensor) -> Tensor:
        """The features. prefixes: (examples, blocks, 2, length, width), the keys and then the values."""
        with _Attention(prefixes.unbind(1)):
            return self.net(x)


class _Attention(TorchFunctionMode):
    """Gives the nth call of torch's attention the nth prefix. shapes: each call's rows and width."""

    def __init__(self, prefixes: Sequence[Tensor]) -> None:
        super().__init__()
        self.prefixes, self.shapes = prefixes, list[tuple[int, int]]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (self._attend if func is F.scaled_dot_product_attention else func)(*args, **(kwargs or {}))

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *more: Any,
        **named: Any,
    ) -> Tensor:
        block, heads = len(self.shapes), key.shape[1]
        self.shapes.append((len(key), heads * key.shape[-1]))
        if block < len(self.prefixes):
            keys, values = self.prefixes[block].to(key).unflatten(-1, (heads, -1)).transpose(2, 3).unbind(1)
            key, value = torch.cat([keys, key], 2), torch.cat([values, value], 2)
            if attn_mask is not None:  # True lets a token through, and so does a bias of 0
                attn_mask = F.pad(attn_mask, (keys.shape[2], 0), value=attn_mask.dtype == torch.bool)
        return F.scaled_dot_product_attention(query, key, value, attn_mask, *more, **named)
