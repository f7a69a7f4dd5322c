"""Separates what `auto`'s weights do from what its step does, in four cases in which it falls short.

The results are kept in studies/results/auto-parts.csv. Without --train, the table is printed from that file.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from auto_table import KEPT, STUDY, Settings, cases
from results_tables import FOLDER, arm, difference, table

import cltune

PARTS = FOLDER / "auto-parts.csv"
# With the number of draws, which are none of those that chose the grid's λ.
CASES = {"MLP, ER, Adam": 8, "ResNet, ER, Adam": 8, "ResNet, DER++, Adam": 8, "ResNet, ER-ACE, SGD": 24}
ARMS = {"weights": "Its weights alone", "step": "Its step alone", "auto": "Both"}


def measured(name: str, settings: Settings, chosen: list[float], draws: int, **where: Any) -> pd.DataFrame:
    """The runs of the grid's λ, of `auto`, and of each part of `auto` with the other part from the grid."""
    grid = dict(zip(("replay", "logits"), chosen, strict=False))
    weights = {"new": 0.5, "replay": 1.5} | ({"logits": 0.15} if "logits" in grid else {})
    step = {"name": f"{Path(__file__).with_name('auto_step.py')}:StepAlone"}
    fixed: Settings = {"search": {"space": {}}}
    overrides = {key: value for key, value in settings.items() if not key.startswith("arms.")} | {
        "name": f"auto's parts: {name}",
        "orders": list(range(100, 100 + draws)),
        "verdict": False,
        "arms.grid": fixed | {"lambda": grid},
        "arms.weights": fixed | {"lambda": weights},
        "arms.step": fixed | {"lambda": grid, "weighting": step},
    }
    runs = cltune.run_study(STUDY, overrides=overrides, **where)
    return runs[["arm", "seed", "order", "status", "faa"]].assign(case=name)


def results() -> str:
    rows = (
        [str(name), str(len(arm(runs, "grid"))), *(difference(arm(runs, a), arm(runs, "grid")) for a in ARMS)]
        for name, runs in pd.read_csv(PARTS).groupby("case", sort=False)
    )
    return table(("Minus the grid", "Draws", *ARMS.values()), rows)


def train(root: Path, **where: Any) -> None:
    chosen = pd.read_csv(KEPT, dtype={"chosen": str}, index_col=[0, 1, 2])["chosen"]
    found = []
    for case, settings in cases(root):
        if (name := ", ".join(case.values())) in CASES:
            lambdas = [float(value) for value in chosen[tuple(case.values())].split(",")]
            found.append(measured(name, settings, lambdas, CASES[name], **where))
            pd.concat(found).to_csv(PARTS, index=False, float_format="%.4f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, metavar="CIFAR_FOLDER")
    parser.add_argument("--storage", default="storage")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    if arguments.train:
        train(arguments.train.resolve(), storage=arguments.storage, workers=arguments.workers)
    print(results())
