"""Paired differences and ablation effects, in words and as a table."""

import math

from cltune.analysis.arms import count_status
from cltune.analysis.groups import unlike
from cltune.analysis.stats.comparisons import Contrast
from cltune.analysis.stats.intervals import ALPHA, Estimate
from cltune.analysis.tables.layout import Table
from cltune.analysis.wording import ABSENT, listed, number
from cltune.results.scores import score_name, score_of

UNDECIDED = "no detectable difference"


def claim(contrast: Contrast, for_the_better: bool) -> str:
    if len(contrast.arms) == 2:
        return f"{contrast.arms[not for_the_better].name} is better"
    if contrast.weights[0] > 0:  # the interaction
        return f"{'better' if for_the_better else 'worse'} than their sum"
    return "helps" if for_the_better else "hurts"


def standing(contrast: Contrast) -> str:
    if not contrast.estimate.errors:
        return "too few runs to tell"
    if contrast.identical:
        return "no difference in any run"
    if contrast.flattered:
        return "not comparable, as diverged runs flatter this score"
    said = claim(contrast, score_of(contrast.arms[0].score).direction * contrast.estimate.mean > 0)
    if contrast.detected_narrowly:
        return f"{said} on these 2 {contrast.held}"
    return said if contrast.detected else UNDECIDED


def verdict(contrast: Contrast) -> str:
    if (said := standing(contrast)) != UNDECIDED:
        return said + "; others may differ" * contrast.detected_narrowly
    advice = "; run both on the same seeds and orders" * (contrast.basis == "unpaired")
    return said + " after correction" * (contrast.estimate.p_value() < ALPHA) + advice


def contrast_table(contrasts: list[Contrast], brief: bool = False) -> Table:
    arms = contrasts[0].arms
    name = score_name(arms[0].score)
    narrow = not brief and any(contrast.narrow for contrast in contrasts)
    rows = []
    for contrast in contrasts:
        estimate = contrast.estimate
        row = [contrast.label, f"{estimate.mean:+.2f}", _interval(estimate), _p_text(contrast.p)]
        if narrow:
            row += [_interval(contrast.narrow) if contrast.narrow else ABSENT, _p_text(contrast.narrow_p)]
        if not brief:
            size = f"{estimate.seeds} × {estimate.orders} " if estimate.seeds else ""
            diverged = (str(count_status(contrast.runs(arm), "diverged")) for arm in contrast.arms)
            row += [size + contrast.basis, ", ".join(diverged)]
        elif contrast.basis == "unpaired" or (
            contrast.basis == "search" and any(a.confirmed for a in contrast.arms)
        ):
            row[0] += f" ({contrast.basis})"
        differing = f" (they also differ in {listed(keys)})" if (keys := unlike(contrast.arms)) else ""
        rows.append([*row, verdict(contrast) + differing])
    subject = "pair" if len(arms) == 2 else "effect"
    header = [subject, name, "95% interval", "Holm p"]
    note = (
        "In points, paired by seed and order. Intervals allow for other seeds and other orders, and are "
        "each at 95%. Verdicts follow p after Holm's correction over all of them."
    )
    if narrow:
        held = listed(dict.fromkeys(contrast.held for contrast in contrasts if contrast.held))
        header += [f"on these {held}", "its Holm p"]
        note += f" The second interval holds the 2 {held} fixed, and says nothing about others."
    header += ["verdict"] if brief else ["seeds × orders", "diverged", "verdict"]
    if len(arms) == 2:
        title = "Paired differences"
    else:
        title = f"Ablation over {listed(arm.name for arm in arms)}"
        note += (
            " Each arm is at its own chosen setting. The interaction is how much more the EMA adds under "
            "the learned weighting than under fixed weights."
        )
    return Table(title, header, rows, (subject, "seeds × orders", "verdict"), note)


def _interval(estimate: Estimate) -> str:
    half = estimate.half_width()
    return f"[{estimate.mean - half:+.2f}, {estimate.mean + half:+.2f}]" if math.isfinite(half) else ABSENT


def _p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, ".3f")
