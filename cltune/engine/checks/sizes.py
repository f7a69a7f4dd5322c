"""Refuses a network that would exhaust the machine, before its memory is touched."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from cltune.engine.fast.traits import Traits, build_network, traits_of
from cltune.engine.update.hooks import hook
from cltune.errors import OptionError
from cltune.methods.base import Method
from cltune.methods.per_task.hypernet import Hypernet
from cltune.models.lora import adapted
from cltune.spec import Component

MAX_PARAMETERS = 1_000_000_000
MAX_LAYERS = 2_000
MAX_WIDTH = 1_000_000


def check_layers(kind: str, options: Mapping[str, Any]) -> None:
    """Refuses too many or too wide layers of a built-in component, whose options have these meanings."""
    hidden = options.get("hidden", ())
    for name, size, limit, unit in (
        ("depth", options.get("depth", 0), MAX_LAYERS, "layers"),
        ("hidden", len(hidden), MAX_LAYERS, "layers"),
        ("hidden", max(hidden, default=0), MAX_WIDTH, "units"),
        ("width", options.get("width", 0), MAX_WIDTH, "channels"),
    ):
        if size > limit:
            raise OptionError(f"{kind}.{name}", f"{size:,} {unit} are more than the limit of {limit:,}.")
    if kind == "model":
        _check_count("model.hidden", sum(inputs * outputs for inputs, outputs in pairwise(hidden)))
        # A lower bound on a ResNet's size.
        _check_count("model.width", 48 * options.get("width", 0) ** 2 * (options.get("depth", 2) - 2))


@lru_cache
def bounded_traits(model: Component, input_shape: tuple[int, ...]) -> Traits:
    with _counted("model"):
        return traits_of(model, input_shape)


def _counted(key: str) -> RemovableHandle:
    """Counts parameters as they are registered, which torch does before it initialises them."""
    sizes: dict[tuple[int, str], int] = {}

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        if not nn.parameter.is_lazy(parameter):
            sizes[id(module), name] = parameter.numel()
            _check_count(key, sum(sizes.values()))

    return nn.modules.module.register_module_parameter_registration_hook(count)


@lru_cache
def check_extension(method: Component, model: Component, input_shape: tuple[int, ...]) -> None:
    """Lets a method change the network once, which it may refuse to do."""
    if hook(built := method.build(), "extend_network"):
        with _counted("method"):
            network = build_network(model, input_shape, 2, 0, built)
        if model.has_lora and not adapted(network.tensors()[0]):
            raise OptionError("model.lora", f'would be ignored: {method.name} freezes it. Set it to "none".')


def check_hypernet_size(method: Method, generated: int) -> None:
    if isinstance(method, Hypernet):
        chunks = -(-generated // method.chunk)
        widths = (method.task_embedding + method.chunk_embedding, *method.hidden, method.chunk)
        layers = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        decoder = chunks * widths[-2] * getattr(method, "decoder_hidden", 0)
        _check_count("method", chunks * method.chunk_embedding + layers + decoder)


def _check_count(key: str, parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise OptionError(
            key,
            f"has at least {parameters:,} parameters, more than the limit of {MAX_PARAMETERS:,}.",
        )
