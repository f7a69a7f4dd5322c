"""Joins the tensors of several runs along a leading axis. One run alone gets no such axis."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap

from cltune.errors import OptionError
from cltune.models.network import Tensors

Tree = Any  # a tensor, or a dictionary of trees


def tree_map(function: Callable[..., Any], *trees: Tree) -> Tree:
    if isinstance(trees[0], dict):
        return {name: tree_map(function, *(tree[name] for tree in trees)) for name in trees[0]}
    return function(*trees)


def leaves(tree: Tree) -> Iterator[Tensor]:
    if isinstance(tree, dict):
        for branch in tree.values():
            yield from leaves(branch)
    else:
        yield tree


def layout(tree: Tree) -> Any:
    """The names, shapes and types, which are equal for trees that can be stacked."""
    if isinstance(tree, dict):
        return tuple((name, layout(branch)) for name, branch in tree.items())
    return tree.shape, tree.dtype


def stack(trees: Sequence[Tree], copy: bool = True) -> Tree:
    if len(trees) > 1:
        return tree_map(lambda *tensors: torch.stack(tensors), *trees)
    return tree_map(torch.clone, trees[0]) if copy else trees[0]


def unstack(tree: Tree, position: int, size: int) -> Tree:
    """One run's tensors, as copies: saving a slice would write the whole stack."""
    return tree_map(lambda tensor: (tensor[position] if size > 1 else tensor).clone(), tree)


def check_changes(kind: str, running: Tree, changed: Tree) -> None:
    """Refuses what `after_step` returns unless it fits into the tensors that it replaces."""
    if not isinstance(changed, dict):
        raise OptionError(f"{kind}.name", "`after_step` must return a dict of new values for `running`.")
    for name, value in changed.items():
        if isinstance(running.get(name), dict):
            check_changes(kind, running[name], value)
        elif name not in running or not isinstance(value, Tensor) or layout(value) != layout(running[name]):
            raise OptionError(
                f"{kind}.name",
                f"`after_step` returns {name!r}, but `running` has no tensor of that name, shape and type.",
            )


def overwrite(running: Tree, changed: Tree) -> None:
    """Writes the changes in place, from copies, since a new value may be another entry's old one."""
    tree_map(lambda value, target: target.copy_(value), tree_map(torch.clone, changed), running)


def lift(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Turns a function of one run into a function of a stack. This is the only fork between the two."""

    def lifted(*trees: Tree) -> Any:
        # vmap is given the leaves, as it takes several times as long to walk the dictionaries itself.
        def of_leaves(*own: Tensor) -> Any:
            in_turn = iter(own)
            return function(*tree_map(lambda _: next(in_turn), arguments).values())

        arguments = dict(enumerate(trees))
        return vmap(of_leaves)(*leaves(arguments))

    return lifted if size > 1 else function


class Flat:
    """The named tensors of a stack as one matrix, so that an update is a few operations in all."""

    def __init__(self, runs: Sequence[Tensors]) -> None:
        self.shapes = {name: tuple(value.shape) for name, value in runs[0].items()}
        self.leading = (len(runs),) if len(runs) > 1 else ()
        self.values = self.joined_from(runs)

    def joined_from(self, runs: Sequence[Tensors]) -> Tensor:
        rows = [torch.cat([run[name].flatten() for name in self.shapes]) for run in runs]
        return stack(rows, copy=False)

    def joined(self, stacked: Sequence[Tensor]) -> Tensor:
        return torch.cat([value.reshape(*self.leading, -1) for value in stacked], dim=-1)

    def views(self, values: Tensor) -> Tensors:
        pieces = values.split([prod(shape) for shape in self.shapes.values()], dim=-1)
        return {
            name: piece.view((*self.leading, *shape))
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def variables(self, values: Tensor) -> Tensors:
        """Views to differentiate by, which follow every later update of `values`."""
        return {name: view.detach().requires_grad_() for name, view in self.views(values).items()}
