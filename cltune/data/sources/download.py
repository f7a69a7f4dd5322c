"""Fetches a standard data set from the addresses that torchvision knows."""

import tempfile
from pathlib import Path

from filelock import FileLock

from cltune.errors import DataError
from cltune.support.downloads import NOT_NOW, impatient, may_download


def fetch(dataset: str, target: Path, allowed: bool, advice: str) -> None:
    """Creates the folder `target` with the files of torchvision's `dataset`, all of them or none."""
    if not allowed:
        raise DataError(f"{advice} Or set data.download = true.")
    if not may_download.get():
        raise DataError(f"{advice} {NOT_NOW}")
    from torchvision import datasets

    source = getattr(datasets, dataset)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / f".{target.name}.lock", fallback_to_soft=False), impatient():
            if target.is_dir() and any(target.iterdir()):
                return  # another process was first
            with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
                if issubclass(source, datasets.MNIST):
                    folder = source(scratch, download=True).raw_folder
                else:  # the CIFAR classes would also demand the checksum of each batch
                    datasets.utils.download_and_extract_archive(source.url, scratch, md5=source.tgz_md5)
                    folder = Path(scratch, source.base_folder)
                if target.is_dir():
                    target.rmdir()  # Windows renames onto no folder, however empty
                Path(folder).replace(target)
    except Exception as error:  # urllib, http, tarfile and torchvision share no narrower type
        raise DataError(f"{advice} Downloading it failed: {error}") from None
