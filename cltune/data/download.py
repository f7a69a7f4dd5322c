"""Fetches a standard data set from the addresses that torchvision knows."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from cltune.errors import OptionError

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


def fetch(dataset: str, target: Path, allowed: bool, advice: str) -> None:
    """Creates the folder `target` with the files of torchvision's `dataset`, all of them or none."""
    if not allowed:
        raise OptionError("data.root", f"{advice} Or set data.download = true.")
    from torchvision import datasets

    source = getattr(datasets, dataset)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / f".{target.name}.lock"), impatient():
            if target.is_dir() and any(target.iterdir()):
                return  # another process was first
            with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
                complete = _download(source, Path(scratch))
                complete.replace(target)
    except Exception as error:  # urllib, http, tarfile and torchvision share no narrower type
        raise OptionError("data.root", f"{advice} Downloading it failed: {error}") from None


def _download(source: Any, scratch: Path) -> Path:
    from torchvision.datasets import utils

    if not hasattr(source, "mirrors"):  # CIFAR is one archive
        utils.download_and_extract_archive(source.url, scratch, filename=source.filename, md5=source.tgz_md5)
        return scratch / source.base_folder
    failures = []
    for mirror in source.mirrors:
        try:
            for name, md5 in source.resources:
                utils.download_url(mirror + name, scratch / "raw", name, md5)
        except (OSError, RuntimeError) as error:
            failures.append(f"{mirror}: {error}")
        else:
            return scratch / "raw"
    raise OSError("; ".join(failures))
