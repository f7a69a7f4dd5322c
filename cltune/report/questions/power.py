"""How many draws would it take to detect differences of 1, 2 and 5 points, going by the runs at hand?"""

from dataclasses import dataclass

import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.questions.cost import seconds_per_draw
from cltune.report.table_text import Table, as_text, paragraph
from cltune.report.wording import duration, points
from cltune.results.conditions import name_under
from cltune.results.plans import MOST_DRAWS
from cltune.results.scores import is_objective
from cltune.results.table import comparable, finished
from cltune.stats.power import POWER, draws_to_detect

_SIZES = (1, 2, 5)
_MOST_ROWS = 6


@dataclass(frozen=True)
class Noise:
    """The standard deviation of a pair's differences, over so many paired runs."""

    comparison: Comparison
    sd: float
    runs: int


def noise(found: Comparison) -> Noise | None:
    """From the pair's fresh draws or its runs in tuning, whichever are more. None under two."""
    differences = pd.Series(dtype=float)
    for kind in ("headline", "chosen_runs") if len(found.arms) == 2 else ():
        first, second = (comparable(finished(getattr(arm, kind)), arm.score) for arm in found.arms)
        if len(first) and len(second):
            differences = max(differences, (first - second).dropna(), key=len)
    return Noise(found, float(differences.std()), len(differences)) if len(differences) > 1 else None


def power_text(analysis: StudyAnalysis) -> list[str]:
    """A table and its note, or nothing for a study without paired runs."""
    pairs = [found for group in analysis.groups for found in analysis.foremost(group)]
    known = sorted(filter(None, map(noise, pairs)), key=lambda one: one.sd)
    if not known or is_objective(analysis.score):  # the sizes are in points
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
    seconds = draws * sum(seconds_per_draw(arm) for arm in one.comparison.arms)
    return f"{draws:,} draws" + (f", {duration(seconds)}" if seconds >= 0.1 else "")
