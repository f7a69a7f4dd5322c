"""Prints the tables of docs/results.md from the exports in studies/. It trains nothing."""

import json
import tomllib
from collections.abc import Iterator
from functools import cache
from statistics import fmean

import numpy as np
import pandas as pd
from results_tables import FOLDER, arm, bracketed, interval, read, score, signed, table

import cltune
from cltune.results.table import DRAW

# By setting: each comparison's title, its study, and its first and second arm.
CLAIMS = {
    "MLP, CIFAR-10": [
        ("LUNCH − fixed λ", "lunch-cifar10-mlp", "lunch", "fixed"),
        ("EMA alone − fixed λ", "lunch-cifar10-mlp", "ema", "fixed"),
        ("LUNCH − EMA alone", "lunch-cifar10-mlp", "lunch", "ema"),
        ("LUNCH from 4 − from 1/4", "lunch-cifar10-starts", "high", "low"),
    ],
    "Permuted images": [
        ("No guidance − H-embedding", "hypernets-permuted", "hnet", "h-embedding"),
        ("Random one − H-embedding", "hypernets-permuted", "hnet-random", "h-embedding"),
    ],
    "Related tasks, embeddings moved": [
        ("H-embedding − random one", "hypernets-placed", "h-embedding", "hnet-random"),
    ],
}
FAMILIES = 6  # as in related_tasks.py


@cache
def verdicts(study: str) -> pd.DataFrame:
    plan = tomllib.loads((FOLDER / f"{study}.toml").read_text(encoding="utf-8"))["verdict"]
    return cltune.analyse(read(study), margin=plan.get("margin")).verdicts.set_index(["first", "second"])


def verdict(study: str, first: str, second: str) -> list[str]:
    row = verdicts(study).loc[first, second]
    caveat = "; settings left open" if row["open_settings"] else ""
    found = bracketed(row["difference"], row["low"], row["high"])
    return [found, str(row["runs"]), row["verdict"] + caveat, f"{row['unseen_rate']:.0f}%", f"`{study}`"]


def claims() -> str:
    rows = [
        [setting, title, *verdict(study, first, second)]
        for setting, comparisons in CLAIMS.items()
        for title, study, first, second in comparisons
    ]
    return table(
        ("Setting", "Comparison", "Difference", "Draws", "Verdict", "Barring outliers in under", "Study"),
        rows,
    )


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
    return table(
        ("The top H-score is a relative's", "Change in the distance of relatives, against a random target"),
        [[found, interval(guided - control, 3)]],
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
        gap = signed(fmean(runs["faa"]) - theirs, 1)
        rows.append([title, f"{theirs:g}", score(runs), str(len(runs)), gap, f"`{study}`"])
    return table(("Method and data", "Published", "Ours", "Seeds", "Gap", "Study"), rows)


def tables() -> Iterator[str]:
    yield from (claims(), related_tasks(), published())


if __name__ == "__main__":
    print("\n\n".join(tables()))
