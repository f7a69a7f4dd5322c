"""Compiling the C files beside this one, deciding where they apply, and calling them."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from cltune.support.notices import first_line, notice

FLAGS = ("-O3", "-mavx2", "-mfma", "-shared", "-fPIC")
_WIDE_FLAGS = ("-mavx512f", "-mavx512dq", "-mavx512vl")
_WANTED = ContextVar("wanted", default=True)
Argument = Tensor | int | None


class Recorder(TorchDispatchMode):
    """A dispatch mode that is told of the kernels here too. Under any other, they stand aside."""

    def record(self, name: str, arguments: Sequence[Argument]) -> None:
        raise NotImplementedError


@contextmanager
def torch_kernels() -> Iterator[None]:
    """Uses torch's kernels meanwhile. A pass that only checks a model is not worth compiling for."""
    token = _WANTED.set(False)
    try:
        yield
    finally:
        _WANTED.reset(token)


def available(threads: int) -> bool:
    """Whether the kernels can be used. They have one thread, so with more, torch's are used."""
    return (
        threads == 1
        and _WANTED.get()
        and not switched_off("CLTUNE_KERNELS")
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and compiled() is not None
    )


def switched_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("off", "0", "false", "no")


def fits(channels: int) -> bool:
    return channels >= 8 and channels % 4 == 0


def wide_registers() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def applies(x: Tensor, *others: Tensor | None) -> bool:
    return (
        x.is_cpu
        and _plain_eager()
        and all(_plain_float(value) for value in (x, *others) if value is not None)
        and available(torch.get_num_threads())
    )


def _plain_eager() -> bool:
    """Whether nothing maps, records or recasts torch's operations, which could not see a kernel."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or not all(isinstance(mode, Recorder) for mode in _get_current_dispatch_mode_stack())
        or torch.autograd.forward_ad._current_level >= 0
        or torch.is_autocast_enabled("cpu")
    )


def _plain_float(value: Tensor) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.is_cpu
        and value.dtype == torch.float32
        and torch._C._has_storage(value)
        and value.numel() > 0
    )


@cache
def compiled() -> ctypes.CDLL | None:
    """The kernels, built by each process in a few seconds, so that no stored copy can be stale or damaged."""
    sources = sorted(Path(__file__).parent.glob("*.c"))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            target = Path(folder, "kernels.so")
            compiler = shlex.split(os.environ.get("CC") or "cc")
            flags = FLAGS + _WIDE_FLAGS if wide_registers() else FLAGS
            subprocess.run(
                [*compiler, *flags, *sources, "-lm", "-o", target], check=True, capture_output=True
            )
            return ctypes.CDLL(str(target))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        notice(f"Training uses torch's slower kernels, as cltune's did not compile ({first_line(error)}).")
        return None


def call(name: str, *arguments: Argument) -> int:
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(mode, Recorder):
            mode.record(name, arguments)
    return bound(name, *arguments)()


def bound(name: str, *arguments: Argument) -> Callable[[], int]:
    """A call to C. Tensors go as pointers, so each needs the layout it expects, and must be kept."""
    return partial(
        getattr(compiled(), name),
        *(
            ctypes.c_int64(value)
            if isinstance(value, int)
            else ctypes.c_void_p(None if value is None else value.data_ptr())
            for value in arguments
        ),
    )


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def needs_torch_gradients(gradient: Tensor) -> bool:
    """Whether this backward pass is itself being differentiated or mapped."""
    return torch.is_grad_enabled() or not applies(gradient)


def torch_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor | None], needed: Sequence[bool], gradient: Tensor
) -> tuple[Tensor | None, ...]:
    """Repeats the forward pass with `function`, in torch's operations, and differentiates that."""
    with torch.enable_grad():
        # Through views, so that an input which another was computed from gets only its direct gradient.
        views = [None if value is None else value.view_as(value) for value in inputs]
        output = function(*views)
    wanted = [view for view, need in zip(views, needed, strict=True) if need and view is not None]
    found = iter(torch.autograd.grad(output, wanted, gradient, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if need else None for need in needed)
