"""The table of paired differences or ablation effects."""

import math

from cltune.analysis.arms import Arm, count_status
from cltune.analysis.report.layout import Table
from cltune.analysis.stats.comparisons import Contrast
from cltune.analysis.stats.intervals import Estimate
from cltune.analysis.wording import (
    ABSENT,
    listed,
    number,
    score_name,
)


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
            row += [
                size + contrast.basis,
                ", ".join(str(_diverged_in(contrast, arm)) for arm in contrast.arms),
            ]
        elif contrast.basis == "unpaired" or (
            contrast.basis == "search" and any(a.confirmed for a in contrast.arms)
        ):
            row[0] += f" ({contrast.basis})"
        rows.append([*row, contrast.verdict])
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


def _diverged_in(contrast: Contrast, arm: Arm) -> int:
    return count_status(arm.chosen_runs if contrast.basis == "search" else arm.headline, "diverged")


def _interval(estimate: Estimate) -> str:
    half = estimate.half_width()
    return f"[{estimate.mean - half:+.2f}, {estimate.mean + half:+.2f}]" if math.isfinite(half) else ABSENT


def _p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, ".3f")
