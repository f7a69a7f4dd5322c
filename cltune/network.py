"""Limits how long a download may stay silent."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 10.0


@contextmanager
def impatient() -> Iterator[None]:
    """torch and torchvision set no timeout, so a firewall that drops packets would hang them."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
