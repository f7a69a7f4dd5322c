"""The tables of a study, as plain text that any format can lay out."""

import math
from collections.abc import Sequence

import pandas as pd

from cltune.analysis.arms import DRAW, SCORES, Arm, count_status, finished, validation_column
from cltune.analysis.cautions import cautions
from cltune.analysis.comparisons import Contrast, ablations, pairwise
from cltune.analysis.cost import pareto_front, total_cost
from cltune.analysis.groups import Group, group_arms
from cltune.analysis.intervals import Estimate
from cltune.analysis.layout import Table, as_text, paragraph
from cltune.analysis.robustness import Robustness
from cltune.analysis.variance import REST, VarianceShares
from cltune.analysis.wording import (
    ABSENT,
    counted,
    key_name,
    listed,
    mean_and_sd,
    number,
    score_name,
    setting_text,
    split_name,
    value_text,
)
from cltune.results import StudyResults

MOST_PAIRS = 6
MOST_TRIALS = 12
PROTOCOLS = {
    "whole": "whole sequence",
    "first-k": "first tasks only",
    "transfer": "another benchmark",
    "per-task": "at every task",
}


def comparison_text(results: StudyResults) -> str:
    """For the terminal: by benchmark, the arms, their differences with verdicts, and warnings."""
    blocks = []
    for group in group_arms(results):
        overview = overview_table(group)
        blocks += [paragraph(group.title), as_text(overview) + "\n" + paragraph(overview.note)]
        pairs = pairwise(group)
        shown = pairs if len(pairs) <= MOST_PAIRS else [p for p in pairs if p.arms[0] is group.ranked[0]]
        for contrasts in filter(None, [shown, *ablations(group)]):
            table = contrast_table(contrasts, brief=True)
            others = "; the report has the other pairs" if contrasts is shown and shown != pairs else ""
            blocks.append(paragraph(table.title + others) + "\n" + as_text(table))
        if warnings := cautions(group):
            blocks.append("\n".join(paragraph(warning, "! ") for warning in warnings))
    return "\n\n".join(blocks) + "\n"


def basis_note(arms: Sequence[Arm]) -> str:
    """Which runs the headline figures come from."""
    tuned = [arm for arm in arms if arm.keys and not arm.headline.empty]
    confirmed = [arm.name for arm in arms if arm.confirmed]
    unconfirmed = [arm.name for arm in tuned if not arm.confirmed]
    notes = ["Settings are chosen on validation data."] if tuned else []
    if confirmed:
        whose = "" if len(confirmed) == len(arms) else f" of {listed(confirmed)}"
        notes.append(f"The headline figures{whose} come from confirmation runs on fresh seeds and orders.")
    if unconfirmed:
        whose = f" of {listed(unconfirmed)}" if confirmed else ""
        notes.append(
            f"The same seeds and orders choose and score the winners{whose}, which may flatter them."
        )
    return " ".join(notes)


def overview_table(group: Group) -> Table:
    name = score_name(group.score)
    rows = [
        [
            arm.name,
            arm.choice,
            mean_and_sd(arm.headline[group.score]),
            str(len(arm.headline)),
            *map(number, (arm.default_score, arm.average_score, arm.worst_score)),
            _diverged(arm.rows),
            number(total_cost(arm).steps, ",.0f"),
        ]
        for arm in _best_first(group)
    ]
    header = [
        "arm",
        "chosen",
        split_name(group.score),
        "runs",
        "default",
        "average",
        "worst",
        "diverged",
        "updates",
    ]
    note = (
        f"Mean ± sd in percent; then the search's {name} at the default setting, on average, and at its "
        "worst point. Diverged runs count at chance, and spend fewer updates. "
    )
    return Table("Arms", header, rows, ("arm", "chosen"), (note + basis_note(group.arms)).strip())


def scores_table(group: Group) -> Table:
    """Every measured test score at each arm's chosen setting."""
    arms = _best_first(group)
    scores = [s for s in SCORES if s == group.score or any(arm.headline[s].count() for arm in arms)]
    rows = [
        [
            arm.name,
            arm.choice,
            *(mean_and_sd(arm.headline[score]) for score in scores),
            _diverged(arm.headline),
            _diverged(arm.rows),
        ]
        for arm in arms
    ]
    header = ["arm", "chosen", *map(score_name, scores), "diverged", "in all"]
    note = (
        "Test scores in percent, mean ± sd over seeds and orders. Diverged runs are scored at chance, and "
        f"counted at the chosen setting and in all. {basis_note(group.arms)}"
    )
    for status in ("failed", "pending"):
        if counts := [f"{arm.name} {n}" for arm in arms if (n := count_status(arm.rows, status))]:
            note += f" {status.capitalize()} runs, left out: {', '.join(counts)}."
    return Table(group.title, header, rows, ("arm", "chosen"), note.strip())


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


def robustness_table(found: list[Robustness]) -> Table:
    rows = [
        [
            item.arm.name,
            key_name(item.key),
            value_text(item.chosen),
            number(item.factor, ".3g"),
            *(_with_divergence(runs, item.arm.score) for runs in item.neighbours),
            item.range_text,
        ]
        for item in found
    ]
    header = ["arm", "weight", "chosen λ", "k", "λ/k", "λ", "kλ", "within 1 point"]
    note = (
        f"The {split_name(found[0].arm.score)} of the search runs, mean ± sd, with other keys as chosen; "
        f"{ABSENT} was not run. The range is judged on validation data; + means that it reaches an end of "
        "the search and may be wider."
    )
    return Table("Around the chosen λ", header, rows, ("arm", "weight", "within 1 point"), note)


def settings_table(arms: Sequence[Arm]) -> Table:
    """The numbers behind the sensitivity curves."""
    score, rows = arms[0].score, []
    for arm in arms:
        runs = finished(arm.search)
        shown = arm.trials if len(arm.trials) <= MOST_TRIALS else arm.ranking.head(MOST_TRIALS)
        for n, trial in shown.iterrows():
            remark = "chosen" if n == arm.winner else "" if trial["whole"] else "runs missing"
            scores = number(trial[validation_column(score)]), mean_and_sd(runs.loc[runs["trial"] == n, score])
            rows.append([arm.name, setting_text(arm.setting(n)), *scores, _trial_diverged(trial), remark])
    header = [
        "arm",
        "setting",
        f"validation {score_name(score)}",
        f"test {score_name(score)}",
        "diverged",
        "",
    ]
    cut = any(len(arm.trials) > MOST_TRIALS for arm in arms)
    note = f"Of a longer search, the {MOST_TRIALS} best on validation data." if cut else ""
    return Table("Each setting", header, rows, ("arm", "setting", ""), note)


def variance_table(found: list[VarianceShares]) -> Table:
    rows = [
        [source, *(number(100 * item.shares.get(source, math.nan), ".1f") for item in found)]
        for source in variance_sources(found)
    ]
    rows += [
        ["sd of all runs, points", *(number(item.sd) for item in found)],
        ["runs used", *(f"{item.runs} of {len(item.arm.search)}" for item in found)],
        ["diverged", *(_diverged(item.arm.search) for item in found)],
    ]
    note = (
        "Percent of each arm's own sum of squares, over the largest full table of its search runs. These "
        "describe the runs made: noise adds a little to every source, and the highest interaction cannot "
        "be told from it."
    )
    return Table(
        "Shares of variance", ["source", *(item.arm.name for item in found)], rows, ("source",), note
    )


def variance_sources(found: list[VarianceShares]) -> list[str]:
    sources = dict.fromkeys(source for item in found for source in item.shares)
    return sorted(
        sources,
        key=lambda source: (
            source == REST,
            " × " in source,
            sum(part in DRAW for part in source.split(" × ")),
        ),
    )


def cost_table(group: Group) -> Table:
    rows = []
    for arm in group.arms:
        cost = total_cost(arm)
        rows.append(
            [
                arm.name,
                f"{arm.info.sampler}, {PROTOCOLS.get(arm.info.protocol, arm.info.protocol)}"
                if arm.keys
                else "none",
                number(arm.headline_score),
                f"{cost.diverged}/{cost.runs}",
                number(cost.steps, ",.0f"),
                number(cost.undiverged_steps, ",.0f"),
                number(cost.seconds, ",.1f"),
            ]
        )
    header = ["arm", "tuning", score_name(group.score), "diverged", "updates", "had none diverged", "seconds"]
    note = (
        "Everything an arm needed, pruned and tuning runs included and confirmation runs aside, as if it "
        "were the only arm. A diverged run stops early, so the second count charges it as the arm's median "
        "complete run."
    )
    return Table("Cost", header, rows, ("arm", "tuning"), note)


def pareto_table(arm: Arm) -> Table:
    objectives = arm.info.objectives
    tested = [name for name in objectives if name in SCORES]
    columns = [*map(validation_column, objectives), *tested]
    rows = [
        [
            setting_text(arm.setting(n)) or "untuned",
            *(number(trial[c]) for c in columns),
            _trial_diverged(trial),
        ]
        for n, trial in pareto_front(arm).iterrows()
    ]
    header = [("validation " if name in SCORES else "") + score_name(name) for name in objectives]
    header = ["setting", *header, *(f"test {score_name(name)}" for name in tested), "diverged"]
    note = (
        f"{counted(len(rows), 'trial')} of {len(arm.ranking)} that no other beats on every objective. A "
        "trial with a diverged run is left out if that would flatter an objective, such as time or "
        "forgetting."
    )
    return Table(f"Pareto front of {arm.name}", header, rows, ("setting",), note)


def _best_first(group: Group) -> list[Arm]:
    return list(dict.fromkeys([*group.ranked, *group.arms]))


def _diverged(rows: pd.DataFrame) -> str:
    return f"{count_status(rows, 'diverged')}/{len(finished(rows))}"


def _trial_diverged(trial: pd.Series) -> str:
    return f"{trial['diverged']:.0f}/{trial['runs']:.0f}"


def _diverged_in(contrast: Contrast, arm: Arm) -> int:
    return count_status(arm.chosen_runs if contrast.basis == "search" else arm.headline, "diverged")


def _with_divergence(runs: pd.DataFrame, score: str) -> str:
    diverged = count_status(runs, "diverged")
    return mean_and_sd(runs[score]) + (f" ({_diverged(runs)} diverged)" if diverged else "")


def _interval(estimate: Estimate) -> str:
    half = estimate.half_width()
    return f"[{estimate.mean - half:+.2f}, {estimate.mean + half:+.2f}]" if math.isfinite(half) else ABSENT


def _p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, ".3f")
