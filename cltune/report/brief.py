"""A group on one screen: its ranking, and each arm's answers from the draws of [robustness]."""

import math
from itertools import zip_longest
from string import ascii_lowercase

from cltune.report.analysis import StudyAnalysis
from cltune.report.answers import SEEDS_OR_ORDERS
from cltune.report.comparisons import Comparison
from cltune.report.questions.coverage import guarantee
from cltune.report.questions.probes import probed, probed_scores
from cltune.report.questions.rate import fixed_rates_text
from cltune.report.questions.scores import footprint_cells, lacking_note, task_given_cells, task_given_note
from cltune.report.questions.sensitivity import IN_BRIEF, matters_in_brief
from cltune.report.questions.spread import spread_in_brief
from cltune.report.questions.verdicts import caveats
from cltune.report.table_text import Table, fits
from cltune.report.wording import ABSENT, choice, inferred_text, mean_and_sd, points, span, tuned_for
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group, reported_score
from cltune.results.scores import FOOTPRINT, score_name, score_of, split_name
from cltune.results.table import comparable, unscored


def ranking_table(analysis: StudyAnalysis, group: Group) -> Table:
    """Each arm with its verdict against the next, or against the one arm that the study names."""
    against = analysis.results.verdict and analysis.results.verdict.against
    named = next((arm for arm in group.ranked if arm.name == against), None)
    heading, letters, rows = f"against {against or 'the next'}", dict[str, str](), []
    shown, main = [], group.score == reported_score(analysis.results)
    ranked = [arm for arm in group.ranked if not unscored(arm.headline, group.score)]
    for arm, below in zip_longest(ranked, ranked[1:]):
        other, verdict = named if against else below, ""
        if other and other is not arm and (found := analysis.between(arm, other)):
            marks = [
                letters.setdefault(text, ascii_lowercase[len(letters)]) for text in caveats(found, analysis)
            ]
            shown.append(found)
            verdict = f"{_verdict(found, arm)} {''.join(sorted(marks))}".strip()
        score = {split_name(group.score): mean_and_sd(comparable(arm.headline, group.score), ".1f")}
        beside = task_given_cells(arm, ranked, ".1f") | footprint_cells(arm, group) if main else {}
        rows.append({"arm": arm.name, "chosen": choice(arm)} | score | beside | {heading: verdict})
    if not rows:
        return Table("Ranking", [], [], note=lacking_note(group.arms, group.score))
    costs = set(map(score_name, FOOTPRINT))
    if not fits(Table.of("", rows, ())):
        rows = [{name: cell for name, cell in row.items() if name not in costs} for row in rows]
    runs = span(
        [len(arm.headline) for arm in ranked], "fresh draw" if analysis.has_verdicts else "search run"
    )
    cost = ", and the cost of one run" if costs & rows[0].keys() else ""
    notes = [
        f"Mean ± sd of {score_of(group.score).full_name} over {runs}{cost}.",
        task_given_note(ranked) if main else tuned_for(ranked),
        lacking_note(group.arms, group.score),
        guarantee(shown),
        f"Equivalent means within {points(analysis.margin)}.",
        *(f"{letter}: {text}." for text, letter in letters.items()),
        inferred_text(group.arms),
    ]
    return Table.of("Ranking", rows, ("arm", "chosen", heading), " ".join(filter(None, notes)))


def _verdict(found: Comparison, arm: ArmRuns) -> str:
    own = found.difference if arm is found.arms[0] else found.difference.negated()
    interval = f" {own.value:+z.1f} ({own.low:z.1f} to {own.high:z.1f})" if math.isfinite(own.low) else ""
    return found.verdict_on(arm) + interval


def answers_table(analysis: StudyAnalysis, group: Group) -> Table:
    ready, questions = probed(analysis, group), ("Does λ matter?", SEEDS_OR_ORDERS)
    rows = [
        [arm.name, matters_in_brief(analysis, arm), spread_in_brief(analysis, arm)]
        if arm in ready
        else [arm.name, ABSENT, ABSENT]
        for arm in group.ranked
    ]
    draws = span([len(probed_scores(arm)) for arm in ready] or [0], "fresh draw")
    retuned = ", with the other keys held and then retuned" if any(arm.keys[1:] for arm in ready) else ""
    note = f"{IN_BRIEF}{retuned}, on {draws}; and shares of the variance. {fixed_rates_text(group.ranked)}"
    return Table("Answers", ["arm", *questions], rows, ("arm", *questions), note)
