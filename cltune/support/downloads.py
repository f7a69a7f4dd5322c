"""Whether cltune may download, and how long a download may stay silent."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PATIENCE_SECONDS = 10.0
NOT_NOW = "`plan` downloads nothing, but `cltune run` would."
may_download = ContextVar("may_download", default=True)


@contextmanager
def without_downloads() -> Iterator[None]:
    token = may_download.set(False)
    try:
        yield
    finally:
        may_download.reset(token)


@contextmanager
def impatient() -> Iterator[None]:
    """torch and torchvision set no timeout, so a firewall that drops packets would hang them."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
