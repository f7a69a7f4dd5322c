"""Makes torch's meta device behave as a GPU would, to test the trainer's use of devices without one.

A meta tensor has no values. Here each meta storage carries a CPU storage that holds them, and every kernel
runs on those. So a run on "meta" must give the numbers of a run on the CPU, while obeying CUDA's rules.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from cltune.engine.update.step import Step

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
_TRANSFERS = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_WAITING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class DeviceFault(Exception):
    """Not a RuntimeError, which the trainer has fallbacks for."""


@contextmanager
def second_device():
    kernels, update = _Kernels(), Step.__call__

    def watched(*arguments):
        with patch.object(kernels, "in_step", True):
            update(*arguments)

    with _Literals(), kernels, patch.object(Step, "__call__", watched):
        yield kernels


class _Kernels(TorchDispatchMode):
    """step_kernels: how many ran on the device within a step."""

    in_step, step_kernels = False, 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = _tensors([args, list(kwargs.values())])
        source = META if any(tensor.is_meta for tensor in given) else CPU
        target = args[0].device if func.overloadpacket is aten.copy_ else kwargs.get("device") or source
        if source == target == CPU or func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        self._check(func, args, given, target)
        self.step_kernels += self.in_step
        hosted = {name: CPU if name == "device" else _mapped(_values, v) for name, v in kwargs.items()}
        result = func(*_mapped(_values, args), **hosted)
        if func._schema.is_mutable:
            return None if result is None else kwargs.get("out", args[0])
        return _mapped(_on_meta, result) if target == META else result

    def _check(self, func, args, given, target):
        if func.overloadpacket in _INDEXING:
            waits = any(index.dtype == torch.bool for index in _tensors(args[1]))
        else:
            waits = any(tag in _WAITING for tag in func.tags)
        # CUDA takes a number from the host as an argument, but cannot write to one.
        written = given[:1] if func._schema.is_mutable else []
        on_host = [t for t in given if t.is_cpu and (t.ndim or any(t is other for other in written))]
        transfers = func.overloadpacket in _TRANSFERS or (
            func.overloadpacket in _INDEXING and args[0].is_meta
        )
        if on_host and any(tensor.is_meta for tensor in given) and not transfers:
            raise DeviceFault(f"two devices meet in {func}")
        if self.in_step and (waits or target == CPU):
            raise DeviceFault(f"a step reads the device's values on the host in {func}")
        if self.in_step and on_host and transfers:
            raise DeviceFault(f"a step reads the host's memory in {func}")


class _Literals(TorchFunctionMode):
    """torch drops the values of a literal on the meta device before any kernel sees them."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=args[0].dtype).to(META)
        if func in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs | {"device": CPU}).to(META)
        if func is Tensor.__getitem__ and args[0].is_meta and isinstance(args[1], list):
            return args[0][torch.tensor(args[1])]
        if func is Tensor.__setitem__ and args[0].is_meta and not isinstance(args[2], Tensor):
            return func(*args[:2], args[0].new_full((), args[2]))
        return func(*args, **kwargs)


def _values(tensor):
    return _laid_out_like(tensor, tensor.untyped_storage().values) if tensor.is_meta else tensor


def _on_meta(tensor):
    storage = torch.UntypedStorage(tensor.untyped_storage().nbytes(), device=META)
    storage.values = tensor.untyped_storage()
    return _laid_out_like(tensor, storage)


def _laid_out_like(tensor, storage):
    empty = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)(_mapped(function, item) for item in value)
    return function(value) if isinstance(value, Tensor) else value


def _tensors(value):
    found = []
    _mapped(found.append, value)
    return found
