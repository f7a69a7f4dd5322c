"""Prints the tables of docs/experiments.md from the CSV exports in studies/results. It trains nothing."""

import json
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
from scipy import stats

from cltune.analysis.rows import DRAW, count_status
from cltune.analysis.stats.intervals import crossed_estimate, full_block

FOLDER = Path(__file__).parents[1] / "studies" / "results"
PARTS = ("fixed", "ema", "uncertainty", "lunch")
PARTS_HEADER = (
    "Fixed",
    "EMA only",
    "Uncertainty only",
    "LUNCH",
    "LUNCH − fixed",
    "EMA − fixed",
    "LUNCH − EMA",
)
FAMILIES = 6  # as in related_tasks.py
HIGH_START = 10  # the factor on σ² in lunch-cifar*-high.toml


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv", engine="python")  # the C parser may round the last digit


def arm(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    return rows[rows["arm"] == name]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def signed(value: float, digits: int) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def score(runs: pd.DataFrame, column: str = "faa", digits: int = 1) -> str:
    diverged = count_status(runs, "diverged")
    mean = fmean(runs[column])  # exactly rounded, or the order of summing would decide a tie
    text = f"{mean:z.{digits}f} ± {runs[column].std():.{digits}f}".replace("-", "−")
    return text + f" ({diverged})" * bool(diverged)


def bracketed(mean: float, low: float, high: float, digits: int = 1) -> str:
    return f"{signed(mean, digits)} [{signed(low, digits)}, {signed(high, digits)}]"


def starred(verdict: str, lesser: bool) -> str:
    return verdict + "\\*" * (lesser and verdict != "undecided")


def interval(by_draw: pd.Series, digits: int = 1) -> str:
    estimate = crossed_estimate(full_block(by_draw))
    mean, half = estimate.mean, estimate.half_width()
    return bracketed(mean, mean - half, mean + half, digits)


def paired(first: pd.DataFrame, second: pd.DataFrame) -> pd.Series:
    return first.set_index(DRAW)["faa"] - second.set_index(DRAW)["faa"]


def difference(first: pd.DataFrame, second: pd.DataFrame, digits: int = 1) -> str:
    """Over the seeds and orders that both have."""
    return interval(paired(first, second), digits)


def parts_row(title: str, runs: pd.DataFrame, names: Sequence[str] = PARTS) -> list[str]:
    fixed, ema, _, lunch = arms = [arm(runs, name) for name in names]
    pairs = ((lunch, fixed), (ema, fixed), (lunch, ema))
    return [title, *map(score, arms), *(difference(*pair) for pair in pairs)]


def lunch_headline(suffix: str) -> str:
    rows = [
        parts_row(f"CIFAR-{classes}, {Fraction(weight)}", runs)
        for classes in (10, 100)
        for weight, runs in read(f"lunch-cifar{classes}{suffix}").groupby("lambda.replay")
    ]
    return table(("Data, λ", *PARTS_HEADER), rows)


def at_chosen_weights(runs: pd.DataFrame) -> pd.DataFrame:
    """Each arm's runs at the λ with its best mean validation FAA."""
    setting = ["arm", "lambda.replay"]
    best = runs.groupby(setting)["val_faa"].mean().groupby("arm").idxmax()
    return runs[runs.set_index(setting).index.isin(best)]


def lunch_tuned() -> str:
    studies = [at_chosen_weights(read(f"lunch-cifar{classes}")) for classes in (10, 100)]

    def with_weight(runs: pd.DataFrame) -> str:
        return f"{score(runs)} at {Fraction(runs['lambda.replay'].iloc[0])}"

    titles = dict(zip((*PARTS, "balanced"), (*PARTS_HEADER[:4], "`balanced` with an EMA"), strict=True))
    rows = [[title, *(with_weight(arm(runs, name)) for runs in studies)] for name, title in titles.items()]
    rows += [
        [
            f"{titles[first]} − {titles[second]}",
            *(difference(arm(runs, first), arm(runs, second)) for runs in studies),
        ]
        for first, second in (("lunch", "fixed"), ("ema", "fixed"), ("lunch", "ema"), ("balanced", "ema"))
    ]
    return table(("At the λ chosen on validation data", "CIFAR-10", "CIFAR-100"), rows)


def high_start() -> str:
    def cells(high: pd.DataFrame, usual: pd.DataFrame) -> list[str]:
        lunch = arm(high, "lunch")
        gaps = (difference(lunch, arm(usual, name)) for name in ("fixed", "ema", "lunch"))
        return [score(arm(high, "uncertainty")), score(lunch), *gaps]

    rows = []
    for classes in (10, 100):
        high, usual = read(f"lunch-cifar{classes}-high"), read(f"lunch-cifar{classes}")
        high["lambda.replay"] = (high["lambda.replay"] * HIGH_START).round(6)
        rows += [
            [f"CIFAR-{classes}, {Fraction(weight)}", *cells(runs, usual[usual["lambda.replay"] == weight])]
            for weight, runs in high.groupby("lambda.replay")
        ]
        rows.append([f"CIFAR-{classes}, chosen", *cells(at_chosen_weights(high), at_chosen_weights(usual))])
    return table(("High start: data, λ", *PARTS_HEADER[2:5], "LUNCH − EMA", "LUNCH − its usual start"), rows)


def other_weightings() -> str:
    rows = []
    for classes in (10, 100):
        runs = read(f"lunch-cifar{classes}-small").query("`lambda.replay` == 1")
        rows.append((f"CIFAR-{classes}, `balanced`", arm(runs, "balanced"), arm(runs, "ema")))
    runs = read("lunch-readings")
    readings = [name for name in runs["arm"].unique() if name not in PARTS]
    rows += [(f"CIFAR-10, LUNCH, {name}", arm(runs, name), arm(runs, "ema")) for name in readings]
    cells = ([title, score(own), difference(own, ema)] for title, own, ema in rows)
    return table(("With an EMA, from λ = 1", "FAA", "Minus EMA only"), cells)


def lunch_baselines() -> str:
    def row(title: str, method: str, runs: pd.DataFrame) -> list[str]:
        return parts_row(title, runs, [method, *(f"{method}-{part}" for part in PARTS[1:])])

    runs = read("lunch-baselines")
    titles = {"mir": "MIR", "der": "DER", "derpp": "DER++", "rar": "RAR"}
    rows = [row(title, method, runs) for method, title in titles.items()]
    rows += [row(f"EWC, λ = {weight:g}", "ewc", own) for weight, own in runs.groupby("lambda.penalty")]
    return table(("Method", *PARTS_HEADER), rows)


def hypernet_scores() -> str:
    studies = [read("hypernets-cifar"), read("hypernets-permuted")]

    def cells(runs: pd.DataFrame) -> list[str]:
        return [score(runs, digits=2), score(runs, "bwt", 2), str(len(runs))]

    rows = (
        [f"`{name}`", *(cell for runs in studies for cell in cells(arm(runs, name)))]
        for name in studies[0]["arm"].unique()
    )
    return table(("Arm", "CIFAR-10/100 FAA", "BWT", "Runs", "Permuted FAA", "BWT", "Runs"), rows)


def hypernet_differences() -> str:
    studies = [read("hypernets-cifar"), read("hypernets-permuted")]
    rows = (
        [
            f"`h-embedding` − `{other}`",
            *(difference(arm(r, "h-embedding"), arm(r, other), 2) for r in studies),
        ]
        for other in ("hnet-random", "hnet", "wsn", "packnet", "ewc", "lwf")
    )
    return table(("FAA", "CIFAR-10/100", "Permuted"), rows)


def related_gap(tasks: pd.DataFrame) -> float:
    """In one run, the mean distance between embeddings of one family minus that between families."""
    embeddings = np.array([json.loads(text) for text in tasks["note.embedding"]])
    later, earlier = np.tril_indices(len(embeddings), -1)
    distances = np.linalg.norm(embeddings[later] - embeddings[earlier], axis=1)
    related = (later - earlier) % FAMILIES == 0
    return distances[related].mean() - distances[~related].mean()


def related_tasks() -> str:
    tasks = read("hypernets-related-tasks")
    gaps = {name: own.groupby(DRAW).apply(related_gap) for name, own in tasks.groupby("arm", sort=False)}
    rows = []
    for name, gap in gaps.items():
        scored = arm(tasks, name).query("task > @FAMILIES").dropna(subset="note.h_scores")
        best = scored["note.h_scores"].map(lambda text: 1 + np.argmax(json.loads(text))).astype(int)
        found = f"{((scored['task'] - best) % FAMILIES == 0).sum()} of {len(scored)}" if len(scored) else ""
        change = interval(gap - gaps["hnet-random"], 3) if name != "hnet-random" else ""
        rows.append([f"`{name}`", found, interval(gap, 3), change])
    return table(
        ("Arm", "Top H-score is a relative", "Distance, related − unrelated", "Minus `hnet-random`'s"), rows
    )


def placed_tasks() -> str:
    tasks, runs = read("hypernets-placed-tasks"), read("hypernets-placed").query("stage == 'verdict'")
    # Its orders shuffle the tasks, whose names are their numbers.
    tasks = tasks.sort_values("classes", key=lambda names: names.map(lambda text: int(json.loads(text)[0])))
    rows = []
    for name, own in tasks.groupby("arm"):
        gaps = own.groupby(DRAW).apply(related_gap)
        mean, half = gaps.mean(), stats.t.ppf(0.975, len(gaps) - 1) * gaps.sem()
        rows.append([f"`{name}`", bracketed(mean, mean - half, mean + half, 2), score(arm(runs, str(name)))])
    return table(("Arm", "Distance, related − unrelated", "Test FAA"), rows)


def betas() -> str:
    tasks, rows = read("hypernets-betas-tasks"), []
    settings = ["arm", "lambda.drift", "lambda.guidance"]
    for (name, drift, guidance), runs in read("hypernets-betas").groupby(settings, sort=False):
        ends = tasks[tasks["run"].isin(runs["run"]) & (tasks["task"] > 2)]
        ratios = [(ends[f"weight.{term}"] / ends["weight.new"]).median() for term in ("drift", "guidance")]
        start = f"`{name}`, {drift:g}, {guidance:g}"
        rows.append([start, *(f"{float(f'{r:.2g}'):g}" for r in ratios), score(runs, "val_faa"), score(runs)])
    return table(("Arm, initial β_c, β_e", "Final β_c", "Final β_e", "Validation FAA", "Test FAA"), rows)


def tables() -> Iterator[str]:
    yield from map(lunch_headline, ("", "-small"))
    for build in (
        lunch_tuned,
        high_start,
        other_weightings,
        lunch_baselines,
        hypernet_scores,
        hypernet_differences,
        related_tasks,
        placed_tasks,
        betas,
    ):
        yield build()


if __name__ == "__main__":
    print("\n\n".join(tables()))
