"""Choosing a device, and setting torch's global state around a run."""

import gc
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from cltune import __version__
from cltune.engine.fast import seats
from cltune.errors import OptionError, suggest
from cltune.support.notices import first_line, notice
from cltune.support.randomness import derive_seed


def devices_for(choice: str) -> list[str]:
    """The devices that `--device` stands for on this machine."""
    choice = choice.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", choice):
        raise OptionError(
            "--device", f"cannot be {choice!r}. {suggest(choice, ['auto', 'cpu', 'cuda', 'cuda:N'])}"
        )
    gpus = [] if choice == "cpu" else _gpus()
    if choice in ("auto", "cpu"):
        return gpus or ["cpu"]
    if not gpus or (choice != "cuda" and choice not in gpus):
        raise OptionError("--device", f"there is no {choice} here. Available: {', '.join(['cpu', *gpus])}.")
    return gpus if choice == "cuda" else [choice]


def _gpus() -> list[str]:
    """The usable GPUs. The driver's tools count one even where the driver is too old for torch."""
    counted = torch.cuda.device_count()
    if counted and not torch.cuda.is_available():
        notice(
            f"torch cannot use this machine's GPU. Its driver may be too old for CUDA {torch.version.cuda}."
        )
        return []
    return [f"cuda:{index}" for index in range(counted)]


def why_unusable(device: str) -> str | None:
    """The device's error on a little work, which a GPU refuses if it is broken, full or reserved."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # the latter from a torch built without CUDA
        return first_line(error)
    return None


def software() -> str:
    cuda = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return f"cltune {__version__}, Python {platform.python_version()}, torch {torch.__version__} with {cuda}"


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def release_memory() -> None:
    """Frees unused memory, also what only reference cycles hold. No CUDA graph may outlive this."""
    seats.clear()
    gc.collect()
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()  # 64 MiB for each lane on an H100
    torch.cuda.empty_cache()


@contextmanager
def seeded(device: torch.device, *name: int | str) -> Iterator[None]:
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(derive_seed(*name))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def configured(device: torch.device, precision: str, threads: int) -> Iterator[None]:
    """Sets what decides the arithmetic, and gives the caller's own settings back afterwards."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        for backend, name, value in _precision_flags(device, precision == "tf32") + _repeatable(device):
            undo.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        with torch.cuda.device(device if device.type == "cuda" else -1), torch.enable_grad():
            yield


def on_one_core() -> AbstractContextManager[None]:
    """For work in torch beside training, which must come out the same whatever the caller has set."""
    return configured(torch.device("cpu"), "float32", 1)


def _repeatable(device: torch.device) -> list[tuple[Any, str, Any]]:
    """The flags that keep cuDNN from picking its algorithms by timing, and from adding in any order."""
    cudnn = torch.backends.cudnn
    return [(cudnn, "deterministic", True), (cudnn, "benchmark", False)] if device.type == "cuda" else []


def _precision_flags(device: torch.device, tf32: bool) -> list[tuple[Any, str, Any]]:
    """The flags for a precision. cuDNN would use TF32 for "float32" unless told otherwise."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):  # before torch 2.9
        parts = (backends.cuda.matmul, backends.cudnn) if device.type == "cuda" else ()
        return [(part, "allow_tf32", tf32) for part in parts]
    matmul, layers = (backends.cuda, backends.cudnn) if device.type == "cuda" else [backends.mkldnn] * 2
    value = "tf32" if tf32 else "ieee"
    return [(part, "fp32_precision", value) for part in (matmul.matmul, layers.conv, layers.rnn)]
