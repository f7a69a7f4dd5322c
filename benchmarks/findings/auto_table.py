"""Measures `auto` against the default search over λ and the rate, and prints each case and their sum.

No case here uses Fashion-MNIST or CIFAR-10, on which `auto` was developed. The results are kept in
studies/results/auto-cases.csv. Without --train, the tables are printed from that file.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from results_tables import FOLDER, bracketed, read, signed, table

import cltune
from cltune.config.defaults import RATE_GRIDS
from cltune.results.table import count_status

STUDY = Path(__file__).parents[2] / "studies" / "auto.toml"
KEPT = "auto-cases"
MARGIN = 1.0
REPLAY = {"er": "ER", "derpp": "DER++", "er-ace": "ER-ACE"}
REGULARISERS = {"lwf": "LwF", "ewc": "EWC", "si": "SI"}
METHODS = REPLAY | REGULARISERS
OPTIMIZERS = {"sgd": "SGD", "adam": "Adam"}
ARMS = {"untuned": "`auto`", "rate-tuned": "`auto` with a tuned rate"}
Settings = dict[str, Any]


def backbones(root: Path) -> dict[str, Settings]:
    cifar = {"data.name": "cifar100", "data.root": root, "data.tasks": 5, "data.normalize": True}
    cifar |= {"data.per_class": 150, "data.validation": 0.05, "train.epochs": 1}
    features = {"data.features": "timm/resnet18.a1_in1k", "data.features_size": 32}
    return {
        "MLP": cifar | {"data.size": 8, "model.hidden": [100], "train.ema": 0.95},
        "frozen": cifar | features | {"model.hidden": [48]},
    }


def cases(root: Path) -> Iterator[tuple[dict[str, str], Settings]]:
    for (backbone, base), method, optimizer in product(backbones(root).items(), METHODS, OPTIMIZERS):
        settings = base | {"method.name": method, "train.optimizer": optimizer}
        settings["arms.rate-tuned.search.space"] = {"train.lr": list(RATE_GRIDS[optimizer])}
        if method in REGULARISERS:  # without task identity they stay near 1 / tasks at any λ
            settings["data.scenario"] = "task"
        if method == "ewc":
            settings["method.fisher_samples"] = 100
        yield {"backbone": backbone, "method": METHODS[method], "optimizer": OPTIMIZERS[optimizer]}, settings


def measured(name: str, settings: Settings, **where: Any) -> list[dict[str, Any]]:
    """For each of `ARMS`, its difference from the search's winner on fresh draws."""
    runs = cltune.run_study(STUDY, overrides=settings | {"name": name}, **where)
    verdicts = cltune.load_verdicts(name, storage=where["storage"]).set_index("first")
    tuning, fresh = (runs[runs["stage"] == stage] for stage in ("search", "verdict"))
    winner = fresh[fresh["arm"] == "search"]
    tried = tuning[tuning["arm"] == "search"].filter(regex=r"^(lambda\.|train\.lr)")
    search = {
        "search": winner["faa"].mean(),
        "search_setting": verdicts["second_setting"].iloc[0],
        "search_runs": len(tried),
        "search_at_edge": any(winner[key].iloc[0] in (tried[key].min(), tried[key].max()) for key in tried),
        "search_diverged": count_status(winner, "diverged"),
    }
    return [
        {"arm": arm, "setting": verdicts.at[arm, "first_setting"]}
        | dict(verdicts.loc[arm, ["difference", "low", "high", "runs"]])
        | {"diverged": count_status(fresh[fresh["arm"] == arm], "diverged")}
        | search
        for arm in ARMS
    ]


def results() -> str:
    rows = []
    for case, own in read(KEPT).groupby(["backbone", "method", "optimizer"], sort=False):
        found = own.iloc[0]
        search = f"{found.search:.1f} at {found.search_setting}" + (" (edge)" if found.search_at_edge else "")
        gaps = (bracketed(row.difference, row.low, row.high) for row in own.itertuples())
        rows.append([", ".join(case), search, *gaps])
    return table(("Case", "The search", *(f"{title} − search" for title in ARMS.values())), rows)


def _close(cases: pd.DataFrame) -> str:
    least, most = (signed(value, 1) for value in (cases["difference"].min(), cases["difference"].max()))
    return f"{(cases['low'] > -MARGIN).sum()} of {len(cases)} ({least} to {most})"


def summary() -> str:
    """How many cases are shown to be at most `MARGIN` behind, and the range of their differences."""
    kept = read(KEPT)
    kept["kind"] = kept["method"].isin(REPLAY.values()).map({True: "Replay", False: "Regularisers"})
    rows = (
        [" with ".join(kind), *(_close(own[own["arm"] == arm]) for arm in ARMS)]
        for kind, own in kept.groupby(["kind", "optimizer"], sort=False)
    )
    return table(("Cases", *ARMS.values()), rows)


def train(root: Path, **where: Any) -> None:
    rows = []
    for case, settings in cases(root):
        rows += [case | row for row in measured(f"auto: {', '.join(case.values())}", settings, **where)]
        pd.DataFrame(rows).to_csv(FOLDER / f"{KEPT}.csv", index=False, float_format="%.4f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, metavar="CIFAR_FOLDER")
    parser.add_argument("--storage", default="storage")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    if arguments.train:
        train(arguments.train.resolve(), storage=arguments.storage, workers=arguments.workers)
    print(results(), summary(), sep="\n\n")
