"""Continual-learning methods. A plug-in needs only the names here."""

from cltune.methods.base import Learner, Method, Phase, Replay, State, Task, Terms, Update, flat
from cltune.methods.batch import Batch
from cltune.methods.prototypes import class_means, herd, nearest_mean
from cltune.methods.regularising.sensitivity import importance
from cltune.models.network import HEAD, Net, Network

__all__ = [
    "HEAD",
    "Batch",
    "Learner",
    "Method",
    "Net",
    "Network",
    "Phase",
    "Replay",
    "State",
    "Task",
    "Terms",
    "Update",
    "class_means",
    "flat",
    "herd",
    "importance",
    "nearest_mean",
]
