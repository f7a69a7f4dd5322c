"""A group on one screen: its ranking, and each arm's answers from the draws of [robustness]."""

from itertools import zip_longest
from string import ascii_lowercase

from cltune.report import summary as glance
from cltune.report.analysis import StudyAnalysis
from cltune.report.arms import ArmRuns
from cltune.report.groups import Group
from cltune.report.sentences.answers import SEEDS_OR_ORDERS
from cltune.report.table_text import Table
from cltune.report.tables.arms import footprint_cells
from cltune.report.wording import ABSENT, choice, inferred_text, mean_and_sd, points, span
from cltune.results.scores import score_of, split_name
from cltune.stats.comparisons import Comparison


def ranking_table(analysis: StudyAnalysis, group: Group) -> Table:
    """Each arm with its verdict against the next, or against the one arm that the study names."""
    against = analysis.results.verdict and analysis.results.verdict.against
    named = next((arm for arm in group.ranked if arm.name == against), None)
    heading, letters, rows = f"against {against or 'the next'}", dict[str, str](), []
    for arm, below in zip_longest(group.ranked, group.ranked[1:]):
        other, verdict = named if against else below, ""
        if other and other is not arm and (found := analysis.between(arm, other)):
            marks = [
                letters.setdefault(text, ascii_lowercase[len(letters)])
                for text in glance.caveats(found, analysis)
            ]
            verdict = f"{_verdict(found, arm)} {''.join(sorted(marks))}".strip()
        score = {split_name(group.score): mean_and_sd(arm.headline[group.score], ".1f")}
        rows.append(
            {"arm": arm.name, "chosen": choice(arm)}
            | score
            | footprint_cells(arm, group)
            | {heading: verdict}
        )
    runs = span(
        [len(arm.headline) for arm in group.ranked], "fresh draw" if analysis.has_verdicts else "search run"
    )
    notes = [
        f"Mean ± sd of {score_of(group.score).full_name} over {runs}, and the cost of one run.",
        f"The intervals hold together 95% of the time. Equivalent means within {points(analysis.margin)}.",
        *(f"{letter}: {text}." for text, letter in letters.items()),
        inferred_text(group.arms),
    ]
    return Table.of("Ranking", rows, ("arm", "chosen", heading), " ".join(notes))


def _verdict(found: Comparison, arm: ArmRuns) -> str:
    mean, low, high = found.estimate if arm is found.arms[0] else (-found.estimate[at] for at in (0, 2, 1))
    interval = f" {mean:+z.1f} ({low:z.1f} to {high:z.1f})" if low == low else ""
    return found.verdict_on(arm) + interval


def answers_table(analysis: StudyAnalysis, group: Group) -> Table:
    found, questions = analysis.robust(group), ("Does λ matter?", SEEDS_OR_ORDERS)
    rows = [
        [arm.name, glance.matters_in_brief(found[arm]), glance.survives_in_brief(found[arm])]
        if arm in found
        else [arm.name, ABSENT, ABSENT]
        for arm in group.ranked
    ]
    draws = span([len(own.scores) for own in found.values()] or [0], "fresh draw")
    note = (
        f"In points, on {draws}. The λ shown is the one that differs most, of the default and the neighbours."
    )
    return Table("Answers", ["arm", *questions], rows, ("arm", *questions), note)
