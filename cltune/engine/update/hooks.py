"""Which of the optional hooks a method or weighting has."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from cltune.errors import OptionError
from cltune.methods.base import Method
from cltune.weighting import Weighting


def hook(part: Method | Weighting, name: str) -> Callable[..., Any] | None:
    """The part's own hook, or None where the default stands, which then costs nothing."""
    return getattr(part, name) if _cached_overrides(type(part), name) else None


def references_of(method: Method, task: int) -> tuple[str, ...]:
    return tuple(method.references(task)) if hook(method, "references") else ()


def overrides(kind: type, name: str) -> bool:
    """Whether a class has a hook. A plug-in may have an option of that name."""
    base = Method if issubclass(kind, Method) else Weighting
    own, default = inspect.getattr_static(kind, name), getattr(base, name)
    if (
        own is default
        or name in getattr(kind, "__dataclass_fields__", ())
        or not callable(getattr(kind, name))
    ):
        return False
    wanted = list(inspect.signature(default).parameters)
    try:
        inspect.signature(getattr(kind, name)).bind(*wanted[isinstance(own, staticmethod | classmethod) :])
    except TypeError:
        raise OptionError(
            f"{base.__name__.lower()}.name",
            f"{kind.__name__}.{name} must take ({', '.join(wanted)}). If it is a helper of yours, rename it.",
        ) from None
    return True


_cached_overrides: Callable[[type, str], bool] = cache(overrides)
