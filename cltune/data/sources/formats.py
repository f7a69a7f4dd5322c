"""The suffixes of the files that the sources `table` and `tensors` read."""

from pathlib import Path

from cltune.errors import DataError

SUFFIXES = {
    "table": (".csv", ".tsv", ".parquet", ".pq"),
    "tensors": (".npy", ".npz", ".pt", ".pth", ".safetensors"),
}


def refuse_other_source(path: Path, source: str) -> None:
    for other, suffixes in SUFFIXES.items():
        if other != source and path.suffix.lower() in suffixes:
            raise DataError(f'{path} is for another source. Set data.name = "{other}".')
