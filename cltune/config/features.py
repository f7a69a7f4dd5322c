"""Reads the keys of [data] that put a frozen backbone in front of the model."""

from typing import Any, Literal

from cltune.errors import OptionError
from cltune.options import Side


def feature_keys(
    features: str | None = None,
    features_size: Side | None = None,
    features_precision: Literal["float32", "bf16"] = "float32",
    features_normalize: bool | None = None,
) -> tuple[dict[str, Any], int | None]:
    """The backbone as a [model] table would give it, and the side of the images that it gets, if set."""
    if features is None or ":" in features or features.lower().endswith(".py"):
        if features_normalize is not None:
            raise OptionError(
                "data.features_normalize", "would be ignored: a plug-in normalises as it likes."
            )
        return {"name": features}, features_size
    library, arch = features.split("/", 1) if "/" in features else ("timm", features)
    table: dict[str, Any] = {"name": library, "arch": arch}
    table |= {} if library.lower() == "transformers" else {"pretrained": True}
    table |= {"normalize": False} if features_normalize is False else {}
    if library.lower() == "torchvision" and not features_size:
        from cltune.models.vision import trained_side

        try:
            return table, trained_side(arch)
        except OptionError as error:
            raise OptionError("data.features", error.cause) from None
    return table, features_size
