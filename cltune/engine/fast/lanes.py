"""Lets several stacks share a GPU. Each has a CUDA stream, so their small kernels run at the same time."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch


def side_by_side(device: torch.device, works: Sequence[Iterator[bool]]) -> None:
    """Takes a step of each work in turn, until all have ended. A work yields True after each step."""
    if device.type != "cuda":
        for work in works:
            all(work)
        return
    main = torch.cuda.current_stream()
    lanes = [(_stream(device, place), work) for place, work in enumerate(works)]
    for stream, _ in lanes:
        stream.wait_stream(main)
    try:
        while lanes:
            lanes = [lane for lane in lanes if _advanced(*lane)]
    finally:
        torch.cuda.set_stream(main)
        torch.cuda.synchronize()


def _advanced(stream: torch.cuda.Stream, work: Iterator[bool]) -> bool:
    torch.cuda.set_stream(stream)
    return next(work, False)


@cache
def _stream(device: torch.device, place: int) -> torch.cuda.Stream:
    """A lane's stream. It is kept, as cuBLAS holds a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)
