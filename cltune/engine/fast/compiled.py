"""Turns a CPU's update into one function, which makes its operations without the Python between them.

torch's own tracer flattens it to a graph, which `torch.compile` may then take: by itself it stops at
`torch.autograd.grad`. The graph's text names the compiled function, so all tasks and jobs with the same
step share one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cltune.support.notices import first_line

Update = Callable[[], None]
# A function, or why there is none.
_functions: dict[Any, Callable[..., None] | str] = {}


def traced(update: Update, compiles: bool) -> Callable[[], Update]:
    """Makes the update. Returns what gives the call that replays it, and may make it again to compile it."""
    from torch.fx.experimental.proxy_tensor import make_fx

    module = make_fx(update)()
    graph, inputs = module.graph, dict[Any, torch.fx.Node]()
    # The tracer takes the tensors for constants. As inputs, they can be another stack's.
    for node in graph.find_nodes(op="get_attr"):
        if node.target not in inputs:
            with graph.inserting_before(next(each for each in graph.nodes if each.op != "placeholder")):
                inputs[node.target] = graph.placeholder(f"tensor_{len(inputs)}")
        node.replace_all_uses_with(inputs[node.target])
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()  # which would keep the tensors alive
    tensors = [getattr(module, name).detach() for name in inputs]
    return partial(_compiled if compiles else _replayed, torch.fx.GraphModule({}, graph), tensors)


def _replayed(module: torch.fx.GraphModule, tensors: list[Tensor]) -> Update:
    return partial(module.forward, *tensors)


def _compiled(module: torch.fx.GraphModule, tensors: list[Tensor]) -> Update:
    name = module.code, tuple((value.shape, value.stride(), value.dtype) for value in tensors)
    if name not in _functions:
        options: Any = {"compile_threads": 1}  # every core has a worker already
        function = torch.compile(module.forward, fullgraph=True, dynamic=False, options=options)
        try:
            function(*tensors)
            _functions[name] = function
        except RuntimeError as error:  # as where there is no C++ compiler
            _functions[name] = first_line(error)
    if isinstance(found := _functions[name], str):
        raise RuntimeError(found)
    return partial(found, *tensors)
