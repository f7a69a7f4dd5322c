"""Which keys matter? Exact shares of the variance in tuning, and what a surrogate makes of sampled keys."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cltune.report.figures.axes import SettingAxis, axis, row_axis, score_title
from cltune.report.figures.canvas import Figure, file_name, label
from cltune.report.figures.marks import bars, colour, series
from cltune.report.table_text import Table
from cltune.report.wording import counted, diverged_share, gap_digits, key_name, listed, number, unit
from cltune.results.arms import ArmRuns
from cltune.results.scores import split_name
from cltune.results.table import DRAW, finished, in_order
from cltune.stats.intervals import full_block
from cltune.stats.surrogate import Surrogate, fit_surrogate
from cltune.stats.variance import decompose

SETTINGS = "settings"
REST = "the rest"
SMALLEST_SHARE = 0.005


@dataclass(frozen=True, eq=False)
class VarianceShares:
    """An arm's variance by its sources. shares: by source, summing to 1. runs: how many the table holds."""

    arm: ArmRuns
    shares: dict[str, float]
    sd: float
    runs: int


def variance_shares(arm: ArmRuns) -> VarianceShares | None:
    """The shares, or None if nothing varies. Keys that are not crossed count together as "settings"."""
    rows, draws = finished(arm.search), DRAW
    if arm.raced:  # its table is full only in the first draws, which differ in both seed and order
        rows, draws = rows.assign(draw=rows.groupby(DRAW).ngroup()), ["draw"]
        rows = rows[rows.groupby("draw")["trial"].transform("nunique") == len(arm.trials)]
        if rows["draw"].nunique() < 2:  # which would credit all to the keys
            return None
    factors = {key: key for key in arm.keys}
    crossed = arm.search["trial"].nunique() == math.prod(arm.search[key].nunique() for key in arm.keys)
    if not crossed:
        factors = {"trial": SETTINGS}
    table = full_block(rows.set_index([*factors, *draws])[arm.score])
    if table.size < 2 or np.ptp(table) == 0:
        return None
    names = [name for name, size in zip([*factors.values(), *draws], table.shape, strict=True) if size > 1]
    if names == [SETTINGS]:  # that they have all of it says nothing
        return None
    several_keys = len(set(names) - set(draws)) > 1
    shares: dict[str, float] = {}
    for axes, share in decompose(table.squeeze()).items():
        parts = [names[axis] for axis in axes]
        if len(parts) == 2 and several_keys and parts[0] not in draws and parts[1] in draws:
            parts[0] = SETTINGS
        source = " × ".join(parts) or REST
        shares[source] = shares.get(source, 0.0) + share
    return VarianceShares(arm, shares, float(table.std(ddof=1)), table.size)


def variance_sources(found: list[VarianceShares]) -> list[str]:
    sources = dict.fromkeys(source for item in found for source in item.shares)
    return sorted(sources, key=lambda s: (s == REST, " × " in s, len(set(DRAW) & set(s.split(" × ")))))


def surrogate_of(arm: ArmRuns) -> Surrogate | None:
    """None where the exact shares say it all: on a grid, or with one key."""
    if arm.info.gridded or len(arm.keys) < 2 or arm.info.protocol != "whole":
        return None
    trials = _scored(arm)
    ranks = np.column_stack([_levels(arm, key).get_indexer(trials[key]) for key in arm.keys])
    return fit_surrogate(1.0 * ranks, trials[arm.score].to_numpy())


def _scored(arm: ArmRuns) -> pd.DataFrame:
    # Where the best few were run on more seeds, only those can win, but all tell which keys matter.
    return (arm.trials if arm.has_gaps else arm.ranking).dropna(subset=[arm.score]).sort_index()


def _levels(arm: ArmRuns, key: str) -> pd.Index:
    return pd.Index(in_order(_scored(arm)[key]), dtype=object)


def on_keys(found: Sequence[VarianceShares]) -> Iterator[str]:
    """Seeds and orders have a question of their own."""
    by_key: dict[str, list[str]] = {}
    for item in found:
        if keys := [source for source in item.shares if source in (*item.arm.keys, SETTINGS)]:
            key = max(keys, key=item.shares.__getitem__)
            by_key.setdefault(key_name(key, item.arm.labels), []).append(item.arm.name)
    if parts := [f"{key} in {listed(arms)}" for key, arms in by_key.items()]:
        yield f"Over the values tried, the key that explains the most variance is {'; '.join(parts)}."


def on_withheld(surrogates: dict[ArmRuns, Surrogate]) -> Iterator[str]:
    for arm, surrogate in surrogates.items():
        if surrogate.withheld:
            fit = f", R² = {surrogate.fit:.2f}" if surrogate.fit <= 1 else ""
            yield (
                f"The importance of {arm.name}'s keys is withheld: a model of its scores cannot be "
                f"trusted, as {surrogate.withheld} ({counted(surrogate.trials, 'trial')}{fit})."
            )


def variance_table(found: list[VarianceShares]) -> Table:
    score = found[0].arm.score
    rows = [
        [key_name(source, found[0].arm.labels)]
        + [number(100 * item.shares.get(source, math.nan), ".1f") for item in found]
        for source in variance_sources(found)
    ]
    rows += [
        ["sd of all runs" + unit(score, ", points"), *(number(item.sd, gap_digits(score)) for item in found)],
        ["runs used", *(f"{item.runs} of {len(item.arm.search)}" for item in found)],
        ["diverged", *(diverged_share(item.arm.search) for item in found)],
    ]
    note = (
        "Percent of each arm's own sum of squares, over the largest full table of its tuning runs, at "
        "every setting. These describe the runs "
        "made: noise adds a little to every source, and the highest interaction cannot be told from it."
    )
    return Table(
        "Shares of variance", ["source", *(item.arm.name for item in found)], rows, ("source",), note
    )


def variance_bars(found: list[VarianceShares]) -> Iterator[Figure]:
    if found:
        shares = {item.arm: item.shares for item in found}
        caption = (
            f"Where the variance of each arm's {split_name(found[0].arm.score)} comes from, over every "
            "run of its tuning."
        )
        sources = variance_sources(found)
        shown = [
            s for s in sources if s in DRAW or any(own.get(s, 0) >= SMALLEST_SHARE for own in shares.values())
        ]
        if shown != sources:
            caption += f" Other sources under {SMALLEST_SHARE:.1%} in every arm are left out."
        yield _bars("variance", caption, shares, shown, "share of variance (%)")


def surrogate_figures(surrogates: dict[ArmRuns, Surrogate]) -> Iterator[Figure]:
    if not (trusted := {arm: own for arm, own in surrogates.items() if not own.withheld}):
        return
    fits = ", ".join(f"{own.fit:.2f} for {arm.name}" for arm, own in trusted.items())
    source = f"from gradient-boosted trees on the runs of tuning, with a cross-validated R² of {fits}."
    keys, first = list(dict.fromkeys(key for arm in trusted for key in arm.keys)), next(iter(trusted))
    shares = {arm: dict(zip(arm.keys, own.importance, strict=True)) for arm, own in trusted.items()}
    caption = f"Permutation importance on held-out trials, interactions included, {source}"
    yield _bars("importance", caption, shares, keys, "variance between trials explained (%)")
    for key in keys:
        curves = {}
        for arm in (arm for arm in trusted if key in arm.keys):
            ranks, scores = trusted[arm].dependence[arm.keys.index(key)]
            curves[arm] = pd.Series(scores, _levels(arm, key)[ranks])
        values = (value for curve in curves.values() for value in curve.index)
        scale = SettingAxis(key, values, first.labels, curves)
        mode = "lines+markers" if scale.ordered else "markers"
        data = [series(arm, scale.at(curve.index), curve, mode) for arm, curve in curves.items()]
        y = axis(f"predicted {score_title(first.score)}")
        caption = f"Partial dependence on {scale.title}, {source}"
        yield Figure(file_name("dependence", key), caption, data, scale.spec(), y)


def _bars(
    name: str, caption: str, shares: dict[ArmRuns, dict[str, float]], rows: list[str], title: str
) -> Figure:
    data = [
        bars([100 * own.get(source, math.nan) for source in rows], colour(arm))
        | {"name": label(arm.name), "showlegend": True, "hoverinfo": "x+name"}
        for arm, own in shares.items()
    ]
    height = 70 + len(rows) * max(18, 6 + 5 * len(data))
    return Figure(
        name,
        caption,
        data,
        axis(title),
        row_axis([key_name(row, next(iter(shares)).labels) for row in rows]),
        height,
    )
