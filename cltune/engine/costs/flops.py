"""The floating-point operations of a phase's updates, from one further update of each shape.

That update is made alone and on copies. So the count is the same however the run
was trained, and counting cannot change a result.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from cltune.engine.devices import seeded
from cltune.engine.fast.stack import layout
from cltune.engine.fit import feed_of
from cltune.engine.replay.feeding import fed
from cltune.engine.replay.sampling import Timetable
from cltune.engine.run import Run
from cltune.engine.update.step import Step
from cltune.methods.base import Phase
from cltune.support.notices import first_line, notice

_MOST_REMEMBERED = 4096
# By all that decides an update's shapes, and then by its number of new examples.
_counted: dict[Any, dict[int, int]] = {}


def phase_flops(run: Run, phase: Phase, timetable: Timetable, updates: int) -> int | None:
    """The operations of the first `updates` of a phase that has ended. None if they cannot be counted."""
    if run.watch.found:  # a further update would move the plug-in's own state on
        return None
    if len(_counted) > _MOST_REMEMBERED:
        _counted.clear()
    known, sizes = (
        _counted.setdefault(_shapes(run, phase, timetable), {}),
        _updates_by_size(timetable, updates),
    )
    try:
        for size in sizes.keys() - known.keys():
            known[size] = _update_flops(run, phase, replace(timetable, sizes=(size,), batches=1, repeats=1))
    except Exception as error:  # the run itself is sound
        notice(f"The FLOPs of {run.spec.method.name} are left empty after {first_line(error)}")
        return None
    return sum(known[size] * count for size, count in sizes.items())


def _updates_by_size(timetable: Timetable, updates: int) -> Counter[int]:
    epochs, rest = divmod(updates, len(timetable.sizes) * timetable.repeats)
    whole = Counter({size: n * epochs * timetable.repeats for size, n in Counter(timetable.sizes).items()})
    return whole + Counter(timetable.sizes[update // timetable.repeats] for update in range(rest))


def _shapes(run: Run, phase: Phase, timetable: Timetable) -> Any:
    """A value that is equal for phases whose updates of one size do the same work."""
    spec, state = run.spec, run.state
    tensors = (state.params, state.buffers, state.kept, state.running, phase.auxiliary)
    return (
        (spec.fingerprint, spec.model, spec.method, spec.weighting if run.lambdas else None, run.device),
        (state.task, run.phases, phase.replay, phase.lookahead, phase.views, phase.noise, timetable.replay),
        (run.data.sequence.benchmark.input_shape, *map(layout, tensors)),
    )


def _update_flops(run: Run, phase: Phase, single: Timetable) -> int:
    with seeded(run.device, "counting"):
        step = Step([run], [phase])
        feed = feed_of(run, phase, single, step.noise)
        inputs = {name: value[0] for name, value in next(fed([feed], [run.data]))[1].items()}
        with _unfused(run.module), _Counter() as counter:
            step(inputs, {"new": single.sizes[0]} | dict(single.replay))
    return counter.flops


@contextmanager
def _unfused(network: nn.Module) -> Iterator[None]:
    """Has attention and recurrent layers run as plain products, since their fused kernels have no formula."""
    with sdpa_kernel(SDPBackend.MATH), ExitStack() as undo:
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if any(isinstance(part, nn.RNNBase) for part in network.modules()):
            backends: tuple[Any, ...] = (torch.backends.mkldnn, torch.backends.cudnn)
            for backend in backends:
                undo.callback(setattr, backend, "enabled", backend.enabled)
                backend.enabled = False
        yield


class _Counter(TorchDispatchMode):
    """The sum of `FlopCounterMode`'s formulas.

    That mode itself raises if a loss takes the gradient of a module's input, and it loads the compiler.
    """

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry  # here, as it imports triton

        super().__init__()
        self._formulas, self.flops = flop_registry, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket is torch.ops.aten.convolution_backward:
            # Each gradient costs a forward pass. torch's formula overlooks the groups of a convolution.
            gradient, x, weight, _, *geometry, wanted = args
            forward = self._formulas[torch.ops.aten.convolution](x, weight, None, *geometry, out_val=gradient)
            self.flops += forward * sum(wanted[:2])
        elif formula := self._formulas.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result
