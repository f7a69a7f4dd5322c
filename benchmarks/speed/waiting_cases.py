"""Analyses of large imported tables."""

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from command_cases import command
from measuring import Figure, Setup


def large_analyses(setup: Setup) -> Iterator[Figure]:
    """Made-up tables with five seeds."""
    random, scale = np.random.default_rng(0), 10 if setup.quick else 1
    for name, arms, conditions, values in (
        ("200 arms", 200 // scale, 1, 1),
        ("20 conditions", 6, 20 // scale, 3),
    ):
        rows = [
            f"a{arm},{50 + 50 * condition},{4**value / 4},{seed},"
            + ",".join(map(str, random.normal(60 + arm / 10, 1, 2)))
            for arm, condition, value, seed in product(*map(range, (arms, conditions, values, 5)))
        ]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "t.csv").write_text("\n".join(["arm,buffer,alpha,seed,val_faa,faa", *rows]))
            told = ["--hyperparameters", "alpha"] if values > 1 else []
            importing = command(folder, "import", "t.csv", "--column", "condition=buffer", *told).cpu
            seconds = command(folder, "report", "t").cpu
        detail = f"{len(rows):,} runs; their import takes {importing:.0f} s"
        yield Figure(f"A report on {name}", "under 30 s", f"{seconds:.0f} s", detail)
