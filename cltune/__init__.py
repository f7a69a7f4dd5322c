"""Loss-weight studies for continual learning.

The functions are imported on first use, so importing cltune costs nothing.
"""

from typing import TYPE_CHECKING, Any

from cltune.errors import CltuneError, OptionError

if TYPE_CHECKING:
    from cltune.study.api import load_model, load_runs, load_verdicts, run_study

__version__ = "0.2.0"
__all__ = ["CltuneError", "OptionError", "load_model", "load_runs", "load_verdicts", "run_study"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cltune' has no attribute {name!r}")
    from cltune.study import api

    return getattr(api, name)
