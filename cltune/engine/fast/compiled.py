"""Turns a CPU's update into one function from `torch.compile`.

torch's own tracer first flattens it to a graph, since the compiler stops at `torch.autograd.grad`. The graph's
text then names the compiled function, so all tasks and jobs with the same step share one.
"""

import os
import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Update = Callable[[], None]
_compiled: dict[Any, Callable[..., None]] = {}


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def compiled(update: Update) -> Update:
    """Makes the update once, and returns a call that makes it again on the same tensors."""
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(update)()
    graph, inputs = traced.graph, {}
    for node in graph.find_nodes(op="get_attr"):
        if node.target not in inputs:
            with graph.inserting_before(next(each for each in graph.nodes if each.op != "placeholder")):
                inputs[node.target] = graph.placeholder(f"tensor_{len(inputs)}")
        node.replace_all_uses_with(inputs[node.target])
        graph.erase_node(node)
    tensors = [getattr(traced, name) for name in inputs]
    for node in graph.nodes:
        node.meta.clear()  # which holds the update's tensors
    module = torch.fx.GraphModule({}, graph)
    name = module.code, tuple((value.shape, value.stride(), value.dtype) for value in tensors)
    if name not in _compiled:
        _compiled[name] = torch.compile(module.forward, fullgraph=True, dynamic=False)
    return partial(_compiled[name], *(value.detach() for value in tensors))
