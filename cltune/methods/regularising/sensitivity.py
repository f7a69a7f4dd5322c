"""How much each parameter matters, from the gradients of single examples."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import jacrev, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from cltune.methods.batch import Batch
from cltune.models.linear import Linear
from cltune.models.network import Net, Network, Tensors

# Gradient values to hold at once: a CPU is fastest within its cache, and a GPU with few, large calls.
_AT_ONCE_ON_A_CPU, _AT_ONCE_ON_A_GPU = 2**22, 2**27


def fisher_diagonal(net: Net, batches: Iterable[Batch], outputs: slice, empirical: bool) -> Tensors:
    """The mean over examples of Σ_y p(y|x) (∂ log p(y|x))², with the softmax over `outputs`.

    The empirical Fisher has the example's label in place of the sum. Gradients are squared for each
    example, so the batch size does not matter.
    """

    def scores(logits: Tensor, y: Tensor) -> Tensor:
        log_p = logits[outputs].log_softmax(0)
        if empirical:
            return log_p.gather(0, y[None] - (outputs.start or 0))
        return (log_p.detach() / 2).exp() * log_p

    return importance(net, batches, scores, torch.square)


def importance(
    net: Net,
    batches: Iterable[Batch],
    function: Callable[[Tensor, Tensor], Tensor],
    size: Callable[[Tensor], Tensor],
) -> Tensors:
    """The mean over examples of size(∂ function(logits, label)), summed over the function's values."""

    def scores(params: Tensors, x: Tensor, y: Tensor) -> Tensor:
        return function(net.frozen(params)(x[None])[0], y).flatten()

    def add_mapped(x: Tensor, y: Tensor) -> None:
        with sdpa_kernel(SDPBackend.MATH):  # a CPU's fused attention cannot be mapped
            found = vmap(jacrev(scores), in_dims=(None, 0, 0))(net.params, x, y)
        # All or nothing, so that no example counts twice if memory runs out half-way.
        total.update({name: total[name] + size(rows).sum((0, 1)) for name, rows in found.items()})

    def add_by_layer(x: Tensor, y: Tensor) -> None:
        found = _by_layer(net, x, lambda logits: vmap(function)(logits, y), size)
        total.update({name: total[name] + found[name] for name in total})

    def add_singly(x: Tensor, y: Tensor) -> None:
        leaves = {name: value.detach().requires_grad_() for name, value in net.params.items()}
        for example in zip(x, y, strict=True):
            for score in scores(leaves, *example):
                gradients = torch.autograd.grad(
                    score, list(leaves.values()), retain_graph=True, materialize_grads=True
                )
                for name, gradient in zip(leaves, gradients, strict=True):
                    total[name] += size(gradient.detach())

    total = {name: torch.zeros_like(value) for name, value in net.params.items()}
    count, add = 0, add_by_layer if size in (torch.square, torch.abs) and _is_an_mlp(net) else add_mapped
    for batch in batches:
        if not count and add is add_by_layer:
            at_once = len(batch.x)
        elif not count:
            rows = len(scores(net.params, batch.x[0], batch.y[0]))
            budget = _AT_ONCE_ON_A_CPU if batch.x.is_cpu else _AT_ONCE_ON_A_GPU
            at_once = budget // (rows * sum(value.numel() for value in total.values()))
        count += len(batch.x)
        for x, y in zip(batch.x.split(at_once or 1), batch.y.split(at_once or 1), strict=True):
            try:
                add(x, y) if at_once else add_singly(x, y)
            except RuntimeError:  # too little memory, or a module that vmap cannot map, such as an LSTM
                at_once = 0
                add_singly(x, y)
    return {name: value / count for name, value in total.items()}


def _is_an_mlp(net: Net) -> bool:
    """Whether it treats each example by itself, and uses each parameter once, in a linear layer."""
    kinds = {type(part) for part in net.module.modules()}
    return kinds <= {Network, nn.Sequential, nn.Flatten, nn.ReLU, Linear} and not net.module.tied


def _by_layer(
    net: Net, x: Tensor, function: Callable[[Tensor], Tensor], size: Callable[[Tensor], Tensor]
) -> Tensors:
    """The sum over examples, without their gradients.

    A weight's gradient is its input times its output's gradient, and so is its square or absolute value.
    """
    inputs, outputs = dict[str, Tensor](), dict[str, Tensor]()

    def note(name: str, _: nn.Module, given: tuple[Tensor], output: Tensor) -> None:
        inputs[name], outputs[name] = given[0].detach(), output

    with ExitStack() as hooks:
        for name, layer in net.module.named_modules():
            if isinstance(layer, Linear):
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        leaves = {name: value.detach().requires_grad_() for name, value in net.params.items()}
        scores = function(net.frozen(leaves)(x)).reshape(len(x), -1)
    sizes = {name: torch.zeros_like(output, dtype=x.dtype) for name, output in outputs.items()}
    for score in scores.sum(0):
        gradients = torch.autograd.grad(score, list(outputs.values()), retain_graph=True)
        for own, gradient in zip(sizes.values(), gradients, strict=True):
            own += size(gradient.to(x.dtype))
    weights = {f"{name}.weight": own.T @ size(inputs[name].to(x.dtype)) for name, own in sizes.items()}
    return weights | {f"{name}.bias": own.sum(0) for name, own in sizes.items()}
