"""Time and memory to read a user's data, at two sizes.

    python benchmarks/data_scale.py

Each figure is `cltune plan` in a fresh process with an empty cache, for 100, 30,000 and 300,000 examples.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from outside_cost import measure

SIZES, FEATURES = (100, 30_000, 300_000), 100
KINDS = {"data.csv": "table", "data.parquet": "table", "data.npz": "npz", "data.pt": "tensors"}


def write(path: Path, rows: int) -> None:
    import numpy as np
    import pandas as pd
    import torch

    x, y = np.random.default_rng(0).random((rows, FEATURES), dtype=np.float32), np.arange(rows) % 10
    frame = pd.DataFrame((100 * x).astype(int)).add_prefix("x").assign(label=y)
    writers = {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".parquet": lambda: frame.to_parquet(path),
        ".npz": lambda: np.savez(path, x_train=x, y_train=y),
        ".pt": lambda: torch.save({"x_train": torch.from_numpy(x), "y_train": torch.from_numpy(y)}, path),
    }
    writers[path.suffix]()


def planned(file: str, rows: int) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    with tempfile.TemporaryDirectory() as name:
        os.environ["CLTUNE_CACHE"] = str(Path(name, "cache"))
        # A child's peak memory starts at its parent's, so this process stays small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, Path(name, file), rows).result()
        Path(name, "s.toml").write_text(
            f'data = {{ name = "{KINDS[file]}", root = "{file}", tasks = 5 }}\nmethod.name = "er"'
        )
        return measure(Path(name), "plan", "s.toml")[1:]


if __name__ == "__main__":
    for file in KINDS:
        base, small, large = (planned(file, rows) for rows in SIZES)
        costs = (f"{seconds:.1f} CPU-s and {peak:.0f} MiB" for seconds, peak in (base, small, large))
        print(f"{file}: {'; '.join(costs)}", flush=True)
