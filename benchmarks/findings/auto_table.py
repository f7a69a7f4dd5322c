"""Measures `auto` against the grid on the test cases of docs/results.md, and prints each and their sum.

No case here uses Fashion-MNIST or CIFAR-10, on which `auto` was developed. The results are kept in
studies/results/auto-cases.csv. Without --train, the table is printed from that file.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from results_tables import FOLDER, bracketed, signed, table

import cltune
from cltune.results.table import count_status

STUDY = Path(__file__).parents[2] / "studies" / "auto.toml"
KEPT = FOLDER / "auto-cases.csv"
MARGIN = 1.0
METHODS = {"er": "ER", "derpp": "DER++", "er-ace": "ER-ACE", "lwf": "LwF", "ewc": "EWC", "si": "SI"}
Settings = dict[str, Any]
OPTIMIZERS: dict[str, Settings] = {
    "SGD": {"train.lr": 0.1},
    "Adam": {"train.optimizer": "adam", "train.lr": 0.001},
}
EMA = 0.95
UNCERTAINTY = {"weighting": {"name": "uncertainty"}, "search": {"space": {}}}
OTHERS = ("default", "uncertainty", "LUNCH")


def backbones(root: Path) -> dict[str, Settings]:
    cifar = {"data.name": "cifar100", "data.root": root, "data.tasks": 5, "data.normalize": True}
    cifar |= {"data.per_class": 150, "data.validation": 0.05, "train.epochs": 1}
    features = {"data.features": "timm/resnet18.a1_in1k", "data.features_size": 32}
    resnet = {"model.name": "resnet", "model.depth": 8, "model.width": 8}
    return {
        "MLP": cifar | {"data.size": 8, "model.hidden": [100], "train.ema": EMA},
        "frozen": cifar | features | {"model.hidden": [48]},
        "ResNet": resnet | {"train.epochs": 2, "train.batch_size": 16},
    }


def of_method(method: str, backbone: str) -> Settings:
    settings: Settings = {"method.name": method}
    if method in ("lwf", "ewc", "si"):  # without task identity they stay near 1 / tasks at any λ
        settings["data.scenario"] = "task"
    else:
        settings["method.buffer"] = 100 if backbone == "ResNet" else 2000
    if method == "ewc":
        settings["method.fisher_samples"] = 100
    if method == "derpp":
        space = {"lambda.replay": [0.5, 2, 8], "lambda.logits": [0.075, 0.3, 1.2]}
        settings["arms.grid.search.space"] = space
    return settings


def cases(root: Path) -> Iterator[tuple[dict[str, str], Settings]]:
    for (backbone, base), method, optimizer in product(backbones(root).items(), METHODS, OPTIMIZERS):
        case = {"backbone": backbone, "method": METHODS[method], "optimizer": optimizer}
        yield case, base | of_method(method, backbone) | OPTIMIZERS[optimizer]


def measured(name: str, settings: Settings, **where: Any) -> dict[str, Any]:
    """The verdict is on fresh draws. The other arms are set against the grid on its three tuning draws."""
    runs = cltune.run_study(STUDY, overrides=settings | {"name": name}, **where)
    verdict = cltune.load_verdicts(name, storage=where["storage"]).iloc[0]
    fresh = runs[runs["stage"] == "verdict"]
    grid = fresh[fresh["arm"] == "grid"]
    others = {
        "name": f"{name}, others",
        "verdict": False,
        "arms.default.search.space": {},
        "arms.uncertainty": UNCERTAINTY | {"train": {"ema": "none"}},
        "arms.LUNCH": UNCERTAINTY | {"train": {"ema": EMA}},
    }
    tuning = cltune.run_study(STUDY, overrides=settings | others, **where)
    trials = tuning.groupby(["arm", "trial"])[["val_faa", "faa"]].mean()
    chosen = trials.loc[trials["val_faa"].groupby("arm").idxmax(), "faa"].droplevel("trial")
    return {
        "chosen": ", ".join(f"{value:g}" for value in grid.filter(like="lambda.").iloc[0]),
        "grid": grid["faa"].mean(),
        **verdict[["difference", "low", "high", "runs", "verdict", "basis"]],
        **{f"diverged_{arm}": count_status(own, "diverged") for arm, own in fresh.groupby("arm")},
        **(chosen[list(OTHERS)] - chosen["grid"]),
    }


def target(case: Any) -> str:
    return "met" if case.low > -MARGIN else "**missed**" if case.high < -MARGIN else "open"


def results() -> str:
    rows = (
        [
            f"{case.backbone}, {case.method}, {case.optimizer}",
            f"{case.grid:.1f} at {case.chosen}",
            bracketed(case.difference, case.low, case.high),
            case.verdict
            if case.basis == "mean" or case.verdict == "undecided"
            else f"{case.verdict} ({case.basis})",
            target(case),
            *(signed(getattr(case, other), 1) for other in OTHERS),
        ]
        for case in pd.read_csv(KEPT, dtype={"chosen": str}).itertuples()
    )
    return table(
        ("Case", "Grid, at λ", "`auto` − grid", "Verdict", "Target", "Default λ", "Uncertainty", "LUNCH"),
        rows,
    )


def summary() -> str:
    rows = []
    for backbone, own in pd.read_csv(KEPT).groupby("backbone", sort=False):
        met, missed = (own["low"] > -MARGIN).sum(), (own["high"] < -MARGIN).sum()
        worst = own.loc[own["difference"].idxmin()]
        case = f"{bracketed(*worst[['difference', 'low', 'high']])}: {worst.method} with {worst.optimizer}"
        rows.append([str(backbone), *map(str, (met, missed, len(own) - met - missed)), case])
    return table(("Backbone", "At most 1 point behind", "Further behind", "Open", "Worst case"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, metavar="CIFAR_FOLDER")
    parser.add_argument("--storage", default="storage")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--methods", nargs="+", choices=METHODS.values(), help="train only their cases again")
    arguments = parser.parse_args()
    kept = pd.read_csv(KEPT, dtype={"chosen": str}).to_dict("records")
    rows = {(row["backbone"], row["method"], row["optimizer"]): row for row in kept}
    for case, settings in cases(arguments.train.resolve()) if arguments.train else ():
        if arguments.methods and case["method"] not in arguments.methods:
            continue
        name = f"auto: {', '.join(case.values())}"
        found = measured(name, settings, storage=arguments.storage, workers=arguments.workers)
        rows[case["backbone"], case["method"], case["optimizer"]] = case | found
        pd.DataFrame(rows.values()).to_csv(KEPT, index=False, float_format="%.4f")
    print(results(), summary(), sep="\n\n")


if __name__ == "__main__":
    main()
