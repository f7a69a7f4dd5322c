"""How a method's loss terms are combined. A plug-in needs only the name here."""

from cltune.weighting.base import Weighting

__all__ = ["Weighting"]
