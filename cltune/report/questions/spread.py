"""Seeds, orders or luck? How far each moves an arm's score, and which arm is steadier."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis, once
from cltune.report.figures.axes import axis, row_axis, score_axis
from cltune.report.figures.canvas import Figure
from cltune.report.figures.marks import intervals_by_row, series
from cltune.report.questions.probes import (
    CROSSED,
    by_draw,
    crossed_table,
    crossed_text,
    is_probed,
    probed,
    probed_scores,
)
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, capitalised, counted, gap_digits, interval_text, listed, span, unit
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import score_of, split_name
from cltune.results.table import score_limits
from cltune.stats.intervals import ALPHA, Interval
from cltune.stats.seeds_and_orders import SeedsAndOrders, from_repeats, from_table
from cltune.stats.steadiness import Spread, Steadiness, spread_of, steadiness

Pair = tuple[ArmRuns, ArmRuns]
_SOURCES = {"luck": "luck", "order": "orders", "seed": "seeds"}
_UNTOLD = "cannot tell seeds, orders and luck apart"


@once
def seeds_or_orders(analysis: StudyAnalysis, arm: ArmRuns) -> SeedsAndOrders:
    fresh, table = is_probed(analysis, arm), crossed_table(arm, is_probed(analysis, arm))
    if table.size or not fresh:
        found = from_table(table.to_numpy()) if table.size else SeedsAndOrders(None, None)
    else:
        base, *repeats = (by_draw(arm.at_winner(label), arm.score) for label in CROSSED)
        several_orders = all(len(own) == len(base) for own in repeats)
        found = from_repeats(base, *repeats) if several_orders else from_table(base[:, None])
    seed, order = (sd and _possible(sd, arm) for sd in (found.seed_sd, found.order_sd))
    return replace(found, seed_sd=seed, order_sd=order)


def spread(arm: ArmRuns) -> Spread:
    """Over the draws of [robustness]."""
    found = spread_of(probed_scores(arm), direction=score_of(arm.score).direction)
    worst = found.worst_tenth and found.worst_tenth.within(*score_limits(arm.score))
    return Spread(_possible(found.sd, arm), worst)


def _possible(sd: Interval, arm: ArmRuns) -> Interval:
    low, high = score_limits(arm.score)
    return sd.within(0, (high - low) / 2)


def spread_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    found, fresh = seeds_or_orders(analysis, arm), is_probed(analysis, arm)
    if found.shares:
        seeds, orders = crossed_table(arm, fresh).shape
        runs = f"{seeds} {'fresh ' * fresh}seeds × {orders} orders"
        whole = f"That is of the variance of {split_name(arm.score)}, on {runs}"
        return f"{capitalised(_shares_text(found, True) or _UNTOLD)}. {whole}"
    form, score = gap_digits(arm.score, "z.1f"), unit(arm.score, "points of ") + split_name(arm.score)
    sizes = {
        axis: interval_text(sd, form) if sd.low >= 0 else f"{sd.value:{form}}"
        for axis, sd in _sds(found).items()
    }
    if not (sds := [f"{size} from {axis}s" for axis, size in sizes.items()]):
        return ""
    runs = counted(len(probed_scores(arm)), "fresh draw") if fresh else crossed_text([arm])
    text = f"In {score}, on {runs}, the standard deviation is {listed(sds)}"
    return text if sds[1:] else f"{text}; there is only one {'order' if found.seed_sd else 'seed'}"


def spread_in_brief(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    if (found := seeds_or_orders(analysis, arm)).shares:
        return _shares_text(found, False) or ABSENT
    sds = [f"{sd.value:{gap_digits(arm.score, '.1f')}} by {axis}" for axis, sd in _sds(found).items()]
    return f"sd {', '.join(sds)}" if sds else ABSENT


def _shares_text(found: SeedsAndOrders, in_full: bool) -> str:
    """A share that is shown to be there is given, and one that is not is bounded, if that says anything."""
    parts, under = list[str](), "under" if in_full else "<"
    for name in ("order", "seed"):
        share, verb = found.shares[name], " explain" if in_full and not parts else ""
        size = interval_text(share, ".0f", "%") if in_full else f"{share.value:.0f}%"
        if share.low >= 0.5:  # which rounds to 1%
            parts.append(f"{name}s{verb} {size}")
        elif share.high < 50:
            parts.append(f"{name}s{verb} {under} {max(math.ceil(share.high), 1)}%")
    if not parts:
        return ""
    mostly = (f"mostly {_SOURCES[source]}" for source, share in found.shares.items() if share.low > 50)
    luck = (
        interval_text(found.shares["luck"], ".0f", "%") if in_full else f"{found.shares['luck'].value:.0f}%"
    )
    return f"{next(mostly, f'luck {luck}')}; {', '.join(parts)}"


def _shares(analysis: StudyAnalysis, group: Group) -> dict[ArmRuns, dict[str, Interval]]:
    """Of the leading arms, those that show or bound a share."""
    found = {arm: seeds_or_orders(analysis, arm) for arm in group.ranked[:MOST_ARMS_IN_FULL]}
    return {arm: own.shares for arm, own in found.items() if own.shares and _shares_text(own, False)}


def on_shares(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    """What is shown of each source of variance, for all arms at once."""
    shares = _shares(analysis, group)
    for source, name in _SOURCES.items():
        most = [arm.name for arm, own in shares.items() if own[source].low > 50]
        some = [arm.name for arm, own in shares.items() if 0.5 <= own[source].low <= 50]
        verb = "explains" if source == "luck" else "explain"
        if most:
            yield f"{capitalised(name)} {verb} most of the variance of {listed(most)}."
        if some and source != "luck":
            yield f"{capitalised(name)} explain some of the variance of {listed(some)}."


def share_plot(analysis: StudyAnalysis, group: Group) -> Iterator[Figure]:
    if not (shares := _shares(analysis, group)):
        return
    data = [
        intervals_by_row(name, place, len(_SOURCES), [own[source] for own in shares.values()])
        for place, (source, name) in enumerate(_SOURCES.items())
    ]
    fresh = all(is_probed(analysis, arm) for arm in shares)
    gist = "Shares of the variance, with 95% intervals. Luck belongs to one seed with one order."
    runs = "fresh seeds crossed with fresh orders" if fresh else crossed_text(list(shares))
    caption = f"{gist} They are of the {split_name(group.score)} at each arm's chosen setting, on {runs}."
    x, y = axis("share of variance (%)", range=[-3, 103]), row_axis([arm.name for arm in shares])
    yield Figure("shares", caption, data, x, y, 70 + 22 * len(shares), gist=gist)


def _sds(found: SeedsAndOrders) -> dict[str, Interval]:
    return {axis: sd for axis, sd in (("seed", found.seed_sd), ("order", found.order_sd)) if sd}


@once
def steadier(analysis: StudyAnalysis, group: Group) -> dict[Pair, Steadiness]:
    """For each pair with the same draws. The pairs share the 5%."""
    scores = {arm: probed_scores(arm) for arm in probed(analysis, group)}
    pairs = [(found.arms[0], found.arms[1]) for found in analysis.foremost(group) if len(found.arms) == 2]
    pairs = [(a, b) for a, b in pairs if a in scores and b in scores and len(scores[a]) == len(scores[b])]
    (low, high), compared = score_limits(group.score), {}
    for first, second in pairs:
        own = steadiness(
            scores[first], scores[second], 1 - ALPHA / len(pairs), score_of(group.score).direction
        )
        sd = own.sd.within((low - high) / 2, (high - low) / 2)
        worst = own.worst_tenth and own.worst_tenth.within(low - high, high - low)
        compared[first, second] = replace(own, sd=sd, worst_tenth=worst)
    return compared


def on_steadiness(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    compared, ahead = steadier(analysis, group), dict[str, list[str]]()
    for pair, found in compared.items():
        if found.steadier:
            calm, other = pair if found.steadier == "first" else pair[::-1]
            ahead.setdefault(calm.name, []).append(other.name)
    yield from (f"{name} is steadier than {listed(others)}." for name, others in ahead.items())
    if untold := sum(not found.steadier for found in compared.values()):
        whose = f"the other {counted(untold, 'pair')}" if ahead else "any pair"
        yield f"These draws cannot tell which arm is steadier in {whose}."


def steadiness_table(analysis: StudyAnalysis, group: Group) -> Table:
    rows = [
        {"pair": f"{first.name} − {second.name}", "sd": interval_text(found.sd, "+z.1f")}
        | {"worst tenth": interval_text(found.worst_tenth, "+z.1f") if found.worst_tenth else ABSENT}
        | {"steadier": {"first": first.name, "second": second.name, None: "cannot tell"}[found.steadier]}
        for (first, second), found in steadier(analysis, group).items()
    ]
    note = (
        f"Differences in points of {split_name(group.score)}, on the same draws. A column's intervals "
        "hold together 95% of the time. Steadier means a smaller sd. The worst tenth also moves with the "
        "mean."
    )
    return Table.of("Which arm is steadier?", rows, ("pair", "steadier"), note)


def distributions(arms: list[ArmRuns]) -> Iterator[Figure]:
    scores = {arm: np.sort(probed_scores(arm)) for arm in arms}
    data = [
        series(arm, own, 100 * np.arange(1, len(own) + 1) / len(own), line={"shape": "hv"})
        for arm, own in scores.items()
    ]
    score, draws = arms[0].score, span(list(map(len, scores.values())), "fresh draw")
    caption = (
        f"The {split_name(score)} of each arm at its chosen setting, with a mark for each of {draws}. "
        "The steeper the curve, the steadier the arm."
    )
    yield Figure("distribution", caption, data, score_axis(score), axis("draws at or below (%)"), 250)
