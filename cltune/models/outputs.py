"""Finds the features in what a module returns: a tensor, a dict, a tuple or a Hugging Face output."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from torch import Tensor

from cltune.errors import OptionError
from cltune.support.notices import notice

_NAMES = (
    "features",
    "feature",
    "feats",
    "feat",
    "pooler_output",
    "embeddings",
    "embedding",
    "last_hidden_state",
)


def feature_picker(result: Any, chosen: str | int | None) -> Callable[[Any], Any]:
    """What picks the features from results like this one. chosen: the module's `feature_output`."""
    if not (entries := _entries(result)):
        return partial(_picked, None)
    tensors = [key for key, value in entries.items() if isinstance(value, Tensor) and value.ndim > 1]
    if chosen is None:
        chosen = next((name for name in _NAMES if name in tensors), None)
    if chosen is None and tensors and (len(tensors) == 1 or isinstance(tensors[0], int)):
        chosen = tensors[0]
        if tensors[1:]:
            shapes = ", ".join(str(tuple(entries[key].shape[1:])) for key in tensors)
            notice(
                f"The model returns tensors of the shapes {shapes}, and the first is taken as its features. "
                "Set `feature_output = 1` on the module for the second."
            )
    if chosen not in tensors:
        raise OptionError(
            "model.name",
            f"the module returns {tensors or 'no batch of tensors'}. Call the features 'features', or set "
            "`feature_output` on the module to their key.",
        )
    return partial(_picked, chosen)


def _entries(result: Any) -> Mapping[Any, Any]:
    if isinstance(result, Mapping):
        return result
    if is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in fields(result)}
    if isinstance(result, tuple | list):
        return dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    return {}


def _picked(key: str | int | None, result: Any) -> Any:
    value = result if key is None else _entries(result)[key]
    if key == "last_hidden_state" and value.ndim > 2:  # the mean over tokens, or over an image's positions
        return value.mean(1) if value.ndim == 3 else value.flatten(2).mean(2)
    return value
