"""Continual-learning methods. A plug-in needs only the names here."""

from cltune.methods.base import Learner, Method, Phase, Replay, State, Task, Terms, Update, flat
from cltune.methods.batch import Batch
from cltune.models.network import Net

__all__ = ["Batch", "Learner", "Method", "Net", "Phase", "Replay", "State", "Task", "Terms", "Update", "flat"]
