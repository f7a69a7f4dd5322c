"""Notices a plug-in that keeps changing state where stacks, recordings and checkpoints cannot follow it."""

import pickle
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cltune.plugins.opened import listening
from cltune.spec import RunSpec

_BY_VALUE = (int, float, str, bytes, np.generic, np.random.Generator, np.random.RandomState, random.Random)


class Watch:
    """A watch on a run's plug-ins, and on no built-in part. found: what one was first seen to change."""

    def __init__(self, spec: RunSpec) -> None:
        plugins = spec.plugins
        self._digests = [plugin.digest for plugin in plugins]
        self.modules = [plugin.imported() for plugin in plugins]
        # An object from a notebook keeps the name of the module in which it was written.
        homes = [*(module.__name__ for module in self.modules), *(p.load().__module__ for p in plugins)]
        self._packages = {home.partition(".")[0] for home in homes} - {"torch", "cltune"}
        self.found: str | None = None

    @contextmanager
    def over(self, what: str, things: Callable[[], Any]) -> Iterator[None]:
        before = self._picture(things(), {}) if self.modules and not self.found else None
        try:
            with listening(*self._digests):
                yield
        finally:
            if before and not self.found and before != self._picture(things(), {}):
                self.found = what

    def _picture(self, value: Any, seen: dict[int, Any]) -> Any:
        if isinstance(value, _BY_VALUE) or (isinstance(value, np.ndarray) and value.size < 2**20):
            return pickle.dumps(value)
        if isinstance(value, Tensor):
            return id(value), None if value.is_inference() else value._version
        if id(value) in seen or (parts := self._parts(value)) is None:
            return None if isinstance(value, tuple) else id(value)
        seen[id(value)] = value
        return [self._picture(part, seen) for part in parts]

    def _parts(self, value: Any) -> list[Any] | None:
        """What a value holds, or None for a library's own objects, whose caches change all the time."""
        if isinstance(value, Mapping):
            return [*value.keys(), *value.values()]
        if isinstance(value, list | tuple | set | deque):
            return list(value)
        if isinstance(value, CellType):
            with suppress(ValueError):
                return [value.cell_contents]
        home = value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        if home.partition(".")[0] not in self._packages and not isinstance(value, SimpleNamespace):
            return (
                [value._modules, value._parameters, value._buffers] if isinstance(value, nn.Module) else None
            )
        named = [item for item in getattr(value, "__dict__", {}).items() if not item[0].startswith("__")]
        if isinstance(value, FunctionType):
            shared = [item for item in value.__globals__.items() if not item[0].startswith("__")]
            return [*named, *shared, value.__closure__, value.__defaults__]
        return [*(item for item in named if item[0] != "training"), type(value)]


def random_state(device: torch.device) -> tuple[Any, ...]:
    """The state of the generators that all runs of a stack would share."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return [state.numpy() for state in states], np.random.get_state(), pickle.dumps(random.getstate())
