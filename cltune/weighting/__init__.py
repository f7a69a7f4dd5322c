"""How a method's loss terms are combined. A plug-in needs only the names here."""

from cltune.weighting.base import Observed, Weighting

__all__ = ["Observed", "Weighting"]
