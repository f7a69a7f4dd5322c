"""Prints a table of `balanced` against the best fixed λ.

The "develop" rows, on which its defaults were chosen, show validation accuracy. The "test" rows show
test accuracy, with the fixed λ chosen on validation data.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import cltune

STUDY = Path(__file__).parents[1] / "studies" / "balanced.toml"
GRID = [0.0625, 0.25, 1, 4, 16]
ENDS = [0.0625, 1, 16]


def rows(fashion_root: Path, cifar_root: Path) -> dict[str, dict[str, dict[str, Any]]]:
    fashion = {"data.root": fashion_root}
    cifar = {"data.name": "cifar10", "data.root": cifar_root, "data.size": 16, "data.normalize": True}
    derpp = {
        "method.name": "derpp",
        "arms.fixed.search.space.lambda.logits": GRID[:3],
        "arms.balanced.search.space": {"lambda.replay": [0.0625, 16], "lambda.logits": [0.0625, 16]},
    }
    cifar100 = cifar | {"data.name": "cifar100", "data.tasks": 20}
    few_starts = {"arms.balanced.search.space.lambda.replay": ENDS}
    resnet = {"model.name": "resnet", "model.depth": 8, "model.width": 8}

    def penalty(method: str, term: str) -> dict[str, Any]:
        spaces = {
            "search.space": {f"lambda.{term}": "default"},
            f"arms.balanced.search.space.lambda.{term}": ENDS,
        }
        return fashion | {"data.scenario": "task", "method.name": method} | spaces

    return {
        "develop": {
            f"{method}, {name}, lr {lr}": data | options | {"train.lr": lr}
            for method, options in (("ER", {}), ("DER++", derpp))
            for name, data in (("Fashion-MNIST", fashion), ("CIFAR-10", cifar))
            for lr in (0.1, 0.01)
        },
        "test": {
            "ER, CIFAR-100, lr 0.1": cifar100 | few_starts,
            "ER, CIFAR-100, lr 0.01": cifar100 | few_starts | {"train.lr": 0.01},
            "ER, Fashion-MNIST, buffer 500": fashion | few_starts | {"method.buffer": 500},
            "MIR, Fashion-MNIST": fashion | few_starts | {"method.name": "mir"},
            "EWC, Fashion-MNIST, task given": penalty("ewc", "penalty") | {"method.fisher_samples": 200},
            "LwF, Fashion-MNIST, task given": penalty("lwf", "predictions"),
            "ER, CIFAR-10, ResNet-8": cifar | few_starts | resnet,
        },
    }


def line(name: str, runs: pd.DataFrame, score: str) -> str:
    fixed, balanced = (runs[runs["arm"] == arm] for arm in ("fixed", "balanced"))
    best = fixed[fixed["trial"] == fixed.groupby("trial")["val_faa"].mean().idxmax()]
    means = balanced.groupby("trial")[score].mean()
    gaps = balanced[balanced["trial"] == means.idxmin()][score].to_numpy() - best[score].to_numpy()
    cells = [
        name,
        ", ".join(f"{value:g}" for value in best.filter(like="lambda.").iloc[0]),
        f"{best[score].mean():.1f}",
        f"{means.min():.1f} to {means.max():.1f}",
        f"{gaps.mean():+.1f} ± {pd.Series(gaps).sem():.1f}",
        *(f"{(arm['status'] == 'diverged').sum()}/{len(arm)}" for arm in (balanced, fixed)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["develop", "test"])
    parser.add_argument("--fashion", type=Path, default=Path("data"))
    parser.add_argument("--cifar", type=Path, default=Path("data"))
    parser.add_argument("--storage", default="storage")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    print("| Setting | Best λ | Fixed | Balanced | Worst start − fixed | Diverged: balanced | fixed |")
    print("|---" * 7 + "|")
    for name, overrides in rows(arguments.fashion.resolve(), arguments.cifar.resolve())[
        arguments.stage
    ].items():
        overrides = overrides | {"name": f"balanced: {name}"}
        runs = cltune.run_study(
            STUDY, storage=arguments.storage, overrides=overrides, workers=arguments.workers
        )
        print(line(name, runs, "val_faa" if arguments.stage == "develop" else "faa"), flush=True)


if __name__ == "__main__":
    main()
