"""Names the format of a file that the chosen source cannot read, and says what to do about it."""

from pathlib import Path

from cltune.errors import DataError

_SAVE = "Save the arrays with numpy.savez, or load them in a factory of your own."
_EXPORT = "Save it as CSV or Parquet."
# By name: how its files begin, their suffixes, and the source that reads it or else some advice.
_FORMATS: dict[str, tuple[tuple[bytes, ...], str, str]] = {
    "MATLAB": ((b"MATLAB",), ".mat", _SAVE),
    "HDF5": ((b"\x89HDF",), ".h5 .hdf5 .h5ad", _SAVE),
    "pickle": ((), ".pkl .pickle .joblib", f"It could run code. {_SAVE}"),
    "TFRecord": ((), ".tfrecord .tfrecords", _SAVE),
    "Arrow": ((b"ARROW1",), ".arrow .feather", _EXPORT),
    "Excel": ((), ".xlsx .xls", _EXPORT),
    "JSON": ((), ".json .jsonl .ndjson", _EXPORT),
    "gzip": ((b"\x1f\x8b",), ".gz .tgz", "Unpack it first."),
    "Parquet": ((b"PAR1",), ".parquet .pq", "table"),
    "CSV": ((), ".csv .tsv", "table"),
    "NumPy": ((b"\x93NUMPY",), ".npz .npy", "tensors"),
    "PyTorch": ((), ".pt .pth", "tensors"),
    "safetensors": ((), ".safetensors", "tensors"),
}


def refuse_other_formats(path: Path, source: str) -> None:
    """Refuses a file in a known format that is not one of `source`, "table" or "tensors"."""
    with path.open("rb") as file:
        start = file.read(8)
    by_start = (name for name, (starts, _, _) in _FORMATS.items() if start.startswith(starts))
    by_suffix = (
        name for name, (_, suffixes, _) in _FORMATS.items() if path.suffix.lower() in suffixes.split()
    )
    if not (name := next(by_start, None) or next(by_suffix, None)) or (advice := _FORMATS[name][2]) == source:
        return
    if advice in ("table", "tensors"):
        raise DataError(f'{path} is in the {name} format. Set data.name = "{advice}".')
    raise DataError(f"{path} is in the {name} format, which cltune does not read. {advice}")
