"""Reads the keys of [data] that put a frozen backbone in front of the model."""

from typing import Any, Literal

from cltune.data.resize import Side

_PRETRAINED_SIDE = 224


def feature_keys(
    features: str | None = None,
    features_size: Side | None = None,
    features_precision: Literal["float32", "bf16"] = "float32",
) -> tuple[dict[str, Any], int | None]:
    """The backbone as a [model] table would give it, and the side of the images that it gets."""
    if features is None or ":" in features or features.lower().endswith(".py"):
        return {"name": features}, features_size
    library, _, arch = features.rpartition("/")
    return {"name": library or "timm", "arch": arch, "pretrained": True}, features_size or _PRETRAINED_SIDE
