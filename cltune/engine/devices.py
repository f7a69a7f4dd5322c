"""Choosing a device, and setting torch's global state around a run."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from cltune.errors import OptionError, suggest
from cltune.randomness import derive_seed

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def devices_for(choice: str) -> list[str]:
    """The devices that `--device` stands for on this machine."""
    choice = choice.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", choice):
        raise OptionError(
            "--device", f"cannot be {choice!r}. {suggest(choice, ['auto', 'cpu', 'cuda', 'cuda:N'])}"
        )
    gpus = [] if choice == "cpu" else [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if choice in ("auto", "cpu"):
        return gpus or ["cpu"]
    if not gpus or (choice != "cuda" and choice not in gpus):
        raise OptionError("--device", f"there is no {choice} here. Available: {', '.join(['cpu', *gpus])}.")
    return gpus if choice == "cuda" else [choice]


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
    """cuDNN would use TF32 for "float32" unless told otherwise."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = torch.get_num_threads(), matmul.allow_tf32, cudnn.allow_tf32
    torch.set_num_threads(threads)
    if device.type == "cpu":
        _keep_freed_memory()
    matmul.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before[0])
        matmul.allow_tf32, cudnn.allow_tf32 = before[1:]


@cache
def _keep_freed_memory() -> None:
    """By default glibc gives each step's activations back to the kernel, and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
