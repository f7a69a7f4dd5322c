"""Prints the tables of docs/results.md from the exports in studies/. It trains nothing."""

import json
from collections.abc import Iterator
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from results_tables import arm, bracketed, interval, read, score, table

import cltune
from cltune.results.table import DRAW

LUNCH_ARMS = {"ema": "EMA alone", "fixed": "Fixed λ", "lunch": "LUNCH", "uncertainty": "Uncertainties alone"}
METHODS = {
    "er": "ER",
    "derpp": "DER++",
    "er-ace": "ER-ACE",
    "ewc": "EWC",
    "si": "SI",
    "mas": "MAS",
    "lwf": "LwF",
}
DATA = {"fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
RATE = "train.lr"
MARGIN = 1.0
FAMILIES = 6  # as in related_tasks.py


@cache
def analysed(study: str) -> Any:
    return cltune.analyse(read(study))


def difference(study: str, first: str, second: str) -> str:
    verdicts = analysed(study).verdicts.set_index(["first", "second"])
    row = verdicts.loc[first, second]
    return bracketed(row["difference"], row["low"], row["high"])


def value(number: float) -> str:
    """A λ, which the grids space by powers of two, as 4 or 1/4."""
    return f"1/{1 / number:g}" if number < 1 and (1 / number).is_integer() else f"{number:g}"


def loss(row: pd.Series, reading: str) -> str:
    found = row[f"{reading}_loss"]
    return "–" if pd.isna(found) else f"{found:z.1f}".replace("-", "−")


def loss_with_interval(row: pd.Series, reading: str) -> str:
    ends = (row[f"{reading}_{end}"] for end in ("loss", "low", "high"))
    return bracketed(*ends).replace("+", "")


def lunch() -> str:
    study = "lunch-cifar10-mlp"
    fresh = read(study).query("stage == 'verdict'")
    losses = analysed(study).sensitivity.set_index(["arm", "key"])
    rows = []
    for name, title in LUNCH_ARMS.items():
        weight, rate = losses.loc[name, "lambda.replay"], losses.loc[name, RATE]
        gap = "" if name == "fixed" else difference(study, name, "fixed")
        chosen = [value(weight["chosen"]), f"{rate['chosen']:g}", f"{fmean(arm(fresh, name)['faa']):.1f}"]
        rows.append([title, *chosen, gap, *(loss_with_interval(weight, how) for how in ("held", "retuned"))])
    return table(("Arm", "λ", "Rate", "Accuracy", "Minus fixed", "λ off, held", "Retuned"), rows)


def at_the_papers_rate() -> str:
    means = read("lunch-cifar10-paper-rate").pivot_table("faa", "arm", "lambda.replay")
    rows = ([title, *(f"{mean:.1f}" for mean in means.loc[name])] for name, title in LUNCH_ARMS.items())
    return table(("λ", *map(value, means.columns)), rows)


def best_and_range(runs: pd.DataFrame, key: str, chosen: float) -> str:
    """The chosen value, and the span of those within `MARGIN` on validation data, with the others retuned."""
    keys = [name for name in runs if name.startswith(("lambda.", RATE)) and runs[name].nunique() > 1]
    merit = runs["val_faa"].mask(runs["status"] == "diverged", -1)  # as in cltune's ranking
    best = merit.groupby([runs[name] for name in keys]).mean().groupby(key).max()
    good = best.index[best >= best.max() - MARGIN]

    def text(number: float) -> str:
        edge = "†" * (number in (best.index[0], best.index[-1]))
        return (f"{number:.3g}" if key == RATE else value(number)) + edge

    return text(chosen) + (f" ({text(good[0])}–{text(good[-1])})" if len(good) > 1 else "")


def common_methods(data: str) -> str:
    level = "condition.data.name"
    runs, losses = read("common-methods"), analysed("common-methods").sensitivity
    rows = []
    for name, title in METHODS.items():
        own = arm(runs[runs[level] == data], name)
        keys = arm(losses[losses[level] == data], name).set_index("key")
        cells = {
            key: [best_and_range(own, str(key), row["chosen"]), f"{loss(row, 'held')}/{loss(row, 'retuned')}"]
            for key, row in keys.iterrows()
        }
        rate = cells.pop(RATE)
        weights = ("; ".join(column) for column in zip(*cells.values(), strict=True))
        rows.append([title, f"{fmean(own[own['chosen']]['faa']):.1f}", *weights, *rate])
    return table((DATA[data], "Accuracy", "λ", "Loss", "Rate", "Loss"), rows)


def hypernets() -> str:
    rows = (
        [title, difference(study, first, second)]
        for title, study, first, second in (
            ("Permuted tasks: no guidance − H-embedding", "hypernets-permuted", "hnet", "h-embedding"),
            ("Permuted tasks: random − H-embedding", "hypernets-permuted", "hnet-random", "h-embedding"),
            ("Related tasks, moved: H-embedding − random", "hypernets-placed", "h-embedding", "hnet-random"),
        )
    )
    return table(("Comparison", "Difference"), rows)


def related_gap(tasks: pd.DataFrame) -> float:
    """In one run, the mean distance between embeddings of one family minus that between families."""
    embeddings = np.array([json.loads(text) for text in tasks["note.embedding"]])
    later, earlier = np.tril_indices(len(embeddings), -1)
    distances = np.linalg.norm(embeddings[later] - embeddings[earlier], axis=1)
    related = (later - earlier) % FAMILIES == 0
    return distances[related].mean() - distances[~related].mean()


def related_tasks() -> str:
    tasks = read("hypernets-related-tasks")
    guided, control = (
        arm(tasks, name).groupby(DRAW).apply(related_gap) for name in ("h-embedding", "hnet-random")
    )
    scored = arm(tasks, "h-embedding").query("task > @FAMILIES").dropna(subset="note.h_scores")
    best = scored["note.h_scores"].map(lambda text: 1 + np.argmax(json.loads(text))).astype(int)
    found = f"{((scored['task'] - best) % FAMILIES == 0).sum()} of {len(scored)}"
    return (
        f"The top H-score was a relative's in {found} tasks, but guidance changed the distance of "
        f"relatives by {interval(guided - control, 3)}."
    )


def published() -> str:
    rows = []
    for title, study, name, theirs in (
        ("Online ER, CIFAR-10", "er-cifar10", "default", 50.0),
        ("Online ER-ACE, CIFAR-10", "er-ace-cifar10", "default", 45.0),
        ("Online ER, CIFAR-100", "er-cifar100", "default", 28.15),
        ("SimpleCIL, CIFAR-100", "frozen-resnet50", "simplecil", 61.5),
        ("Ridge, CIFAR-100", "frozen-resnet50", "ridge", 73.3),
        ("RanPAC, CIFAR-100", "frozen-resnet50", "ranpac", 75.5),
    ):
        runs = arm(read(f"../published/{study}"), name)
        rows.append([title, f"{theirs:g}", score(runs)])
    return table(("Method and data", "Published", "Ours"), rows)


def tables() -> Iterator[str]:
    yield from map(common_methods, DATA)
    yield from (lunch(), at_the_papers_rate(), hypernets(), related_tasks(), published())


if __name__ == "__main__":
    print("\n\n".join(tables()))
