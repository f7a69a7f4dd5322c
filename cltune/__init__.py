"""Loss-weight studies for continual learning.

The functions are imported on first use, so importing cltune costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cltune.errors import CltuneError, OptionError

if TYPE_CHECKING:
    from cltune.orders import class_order
    from cltune.study.api import analyse, load_model, load_runs, load_study, load_verdicts, run_study

__version__ = "0.3.0"
__all__ = [
    "CltuneError",
    "OptionError",
    "analyse",
    "class_order",
    "load_model",
    "load_runs",
    "load_study",
    "load_verdicts",
    "run_study",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cltune' has no attribute {name!r}")
    # A training script that wants only its class order should not wait for pandas.
    return getattr(import_module("cltune.orders" if name == "class_order" else "cltune.study.api"), name)
