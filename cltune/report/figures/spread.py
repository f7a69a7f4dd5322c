"""How each arm's scores are spread over the draws of [robustness]."""

from collections.abc import Iterator, Sequence

import numpy as np

from cltune.report.figures.axes import axis, score_axis
from cltune.report.figures.canvas import Figure
from cltune.report.figures.marks import series
from cltune.report.wording import span
from cltune.results.scores import split_name
from cltune.stats.robustness.arm import Robustness


def distributions(found: Sequence[Robustness]) -> Iterator[Figure]:
    if not found:
        return
    data = [
        series(
            own.arm,
            np.sort(own.scores),
            100 * np.arange(1, len(own.scores) + 1) / len(own.scores),
            line={"shape": "hv"},
        )
        for own in found
    ]
    score, draws = found[0].arm.score, span([len(own.scores) for own in found], "fresh draw")
    caption = (
        f"The {split_name(score)} of each arm at its chosen setting, with a mark for each of {draws}. "
        "The steeper the curve, the steadier the arm."
    )
    yield Figure("distribution", caption, data, score_axis(score), axis("draws at or below (%)"), 250)
