"""What it would take to detect differences of 1, 2 and 5 points."""

from cltune.report.analysis import StudyAnalysis
from cltune.report.table_text import Table, as_text, paragraph
from cltune.report.wording import duration, points
from cltune.results.conditions import name_under
from cltune.results.verdict_plan import MOST_DRAWS
from cltune.stats.power import POWER, Noise, draws_to_detect, noise

_SIZES = (1, 2, 5)
_MOST_ROWS = 6


def power_text(analysis: StudyAnalysis) -> list[str]:
    """A table and its note, or nothing for a study without paired runs."""
    pairs = [found for group in analysis.groups for found in analysis.foremost(group)]
    known = sorted(filter(None, map(noise, pairs)), key=lambda one: one.sd)
    if not known:
        return []
    half, cut = _MOST_ROWS // 2, len(known) > _MOST_ROWS
    rows = [
        [name_under(one.comparison.label, one.comparison.group.condition), f"{one.sd:.2f}", str(one.runs)]
        + [_cell(one, size) for size in _SIZES]
        for one in (known[:half] + known[-half:] if cut else known)
    ]
    header = ["to detect, for", "sd", "paired runs", *map(points, _SIZES)]
    note = (
        f"With verdict.draws set to this many, a true difference of that size is found {POWER:.0%} of the "
        "time. The times are of training both arms on one worker. An sd from a few runs is rough: with five, "
        "the draws needed may be from a third to eight times as many."
    )
    note += " These are the pairs with the least and the most noise." if cut else ""
    return [as_text(Table("Draws needed", header, rows, (header[0],))) + "\n" + paragraph(note)]


def _cell(one: Noise, size: float) -> str:
    if (draws := draws_to_detect(size, one.sd, one.comparison.rule.level)) is None:
        return f"over {MOST_DRAWS:,} draws"
    seconds = draws * sum(arm.seconds_per_draw for arm in one.comparison.arms)
    return f"{draws:,} draws" + (f", {duration(seconds)}" if seconds >= 0.1 else "")
