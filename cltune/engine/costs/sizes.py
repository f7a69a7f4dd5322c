"""How many values a run trains, and how many bytes it keeps from task to task."""

import numpy as np
from torch import Tensor

from cltune.data.resident import resident_inputs
from cltune.engine.fast.stack import leaves
from cltune.engine.run import Run
from cltune.methods.base import Phase
from cltune.models.constants import constants

_LABEL_BYTES = 8


def trained_values(run: Run, phase: Phase) -> int:
    """The parameters that a phase may change, with its auxiliary ones."""
    free = (
        int(phase.trainable[name].count_nonzero()) if name in phase.trainable else value.numel()
        for name, value in run.state.params.items()
    )
    return sum(free) + sum(value.numel() for value in phase.auxiliary.values())


def kept_bytes(run: Run, ema: float | None) -> int | None:
    """The size of all that the next task gets. None if a plug-in keeps state where it cannot be seen."""
    state, held = run.state, len(run.memory.rows)
    trees = (state.params, state.buffers, state.kept, state.running, run.averages.get(str(ema), {}))
    tensors = [run.logits[1 : 1 + held], *(leaf for tree in trees for leaf in leaves(tree))]
    tensors += constants(run.module).values()
    if run.watch.found or not all(isinstance(value, Tensor) for value in tensors):
        return None
    # A method may also go back to earlier examples without the memory, as joint training does.
    examples = max(held, int(np.count_nonzero(run.revisited)))
    stored = resident_inputs(run.data.sequence.benchmark, run.device)[0]
    return sum(value.nbytes for value in tensors) + examples * (stored[0].nbytes + _LABEL_BYTES)
