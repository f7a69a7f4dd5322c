"""The sources of an arm's variance: exact shares, and what a surrogate makes of sampled keys."""

import math
from collections.abc import Iterator

from cltune.report.arms import ArmRuns
from cltune.report.figures.axes import SettingAxis, axis, row_axis, score_title
from cltune.report.figures.canvas import Figure, file_name, label
from cltune.report.figures.marks import bars, colour, series
from cltune.report.rows import DRAW
from cltune.report.wording import key_name
from cltune.results.scores import score_name
from cltune.stats.surrogate import Surrogate
from cltune.stats.variance import VarianceShares, variance_sources

SMALLEST_SHARE = 0.005


def variance_bars(found: list[VarianceShares]) -> Iterator[Figure]:
    if found:
        shares = {item.arm: item.shares for item in found}
        caption = (
            f"Where the variance of each arm's test {score_name(found[0].arm.score)} comes from, over every "
            "run of its tuning."
        )
        sources = variance_sources(found)
        shown = [
            s for s in sources if s in DRAW or any(own.get(s, 0) >= SMALLEST_SHARE for own in shares.values())
        ]
        if shown != sources:
            caption += f" Other sources under {SMALLEST_SHARE:.1%} in every arm are left out."
        yield _bars("variance", caption, shares, shown, "share of variance (%)")


def surrogate_figures(surrogates: list[Surrogate]) -> Iterator[Figure]:
    trusted = [surrogate for surrogate in surrogates if not surrogate.withheld]
    if not trusted:
        return
    fits = ", ".join(f"{item.fit:.2f} for {item.arm.name}" for item in trusted)
    source = f"from gradient-boosted trees on the runs of tuning, with a cross-validated R² of {fits}."
    keys = list(dict.fromkeys(key for item in trusted for key in item.importance))
    shares = {item.arm: item.importance for item in trusted}
    caption = f"Permutation importance on held-out trials, interactions included, {source}"
    yield _bars("importance", caption, shares, keys, "variance between trials explained (%)")
    for key in keys:
        curves = {item.arm: item.dependence[key] for item in trusted if key in item.dependence}
        scale = SettingAxis(
            key, (value for curve in curves.values() for value in curve.index), trusted[0].arm.labels
        )
        mode = "lines+markers" if scale.ordered else "markers"
        data = [series(arm, scale.at(curve.index), curve, mode) for arm, curve in curves.items()]
        y = axis(f"predicted {score_title(trusted[0].arm.score)}")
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
