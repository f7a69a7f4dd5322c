"""Reads pickles of arrays without letting them run code, and Mini-ImageNet's among them."""

import io
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from cltune.data.parts import Part
from cltune.errors import DataError

MOST_BYTES = 8 * 10**9


class ArraysOnly(pickle.Unpickler):
    """Builds containers, numbers, text and numpy arrays, and refuses everything else."""

    def find_class(self, module: str, name: str) -> Any:
        # Asking numpy how it pickles avoids its private modules, which moved in numpy 2.
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.zeros(1).__reduce__()[0],
            ("numpy.core.multiarray", "scalar"): np.int64(0).__reduce__()[0],
            ("numpy.core.numeric", "_frombuffer"): np.zeros(1).__reduce_ex__(5)[0],
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # bytes in protocol 2
            ("collections", "OrderedDict"): OrderedDict,
            ("collections", "defaultdict"): defaultdict,
            ("builtins", "list"): list,
            ("__builtin__", "list"): list,
        }
        try:
            return allowed[module.replace("numpy._core", "numpy.core"), name]
        except KeyError:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused") from None


def unpickled(content: bytes) -> dict[str, Any]:
    # The originals come from Python 2, whose strings hold raw pixels. latin1 keeps every byte.
    loaded = ArraysOnly(io.BytesIO(content), encoding="latin1").load()
    return {text_of(key): value for key, value in loaded.items()}


def text_of(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def few_shot_part(path: Path) -> Part:
    """The images in `image_data` and `class_dict`, or in `data`, `labels` and perhaps `catname2label`."""
    if path.stat().st_size > MOST_BYTES:
        raise DataError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes.")
    try:
        content = unpickled(path.read_bytes())
        if "class_dict" in content:
            x, labels = np.asarray(content["image_data"]), dict[int, str]()
            for name, rows in content["class_dict"].items():
                labels |= dict.fromkeys(map(int, rows), text_of(name))
            if sorted(labels) != list(range(len(x))) or sum(map(len, content["class_dict"].values())) != len(
                x
            ):
                raise ValueError("its class_dict does not name each image once")
            y = [labels[row] for row in range(len(x))]
        else:
            names = {label: text_of(name) for name, label in content.get("catname2label", {}).items()}
            x, y = (
                np.asarray(content["data"]),
                [names.get(label) or text_of(label) for label in content["labels"]],
            )
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{path} is damaged or not a Mini-ImageNet file: {cause}. Replace it.") from None
    return Part(x, np.array(y), str(path), f"the labels of {path}")
