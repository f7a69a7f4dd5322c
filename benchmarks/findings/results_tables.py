"""Reads the CSV exports in studies/results, and writes their figures as the cells of a table."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import pandas as pd

from cltune.results.table import count_status
from cltune.stats.intervals import crossed_estimate, full_block

FOLDER = Path(__file__).parents[2] / "studies" / "results"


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
    return f"{text} ({diverged})" if diverged else text


def bracketed(mean: float, low: float, high: float, digits: int = 1) -> str:
    return f"{signed(mean, digits)} [{signed(low, digits)}, {signed(high, digits)}]"


def interval(by_draw: pd.Series, digits: int = 1) -> str:
    found = crossed_estimate(full_block(by_draw)).interval()
    return bracketed(found.value, found.low, found.high, digits)
