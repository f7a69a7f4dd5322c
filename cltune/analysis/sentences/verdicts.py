"""Verdicts in plain words. The terminal, the report, the dashboard and the exports all use these."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from cltune.analysis.arms import ArmRuns
from cltune.analysis.groups import Group, unlike
from cltune.analysis.rows import count_status, finished
from cltune.analysis.samples import Samples
from cltune.analysis.stats.comparisons import Comparison, rests_on_draws
from cltune.analysis.stats.sequential import FEWEST, RAREST_COLLAPSE, draws_to_decide
from cltune.analysis.study import StudyAnalysis
from cltune.analysis.wording import capitalised, condition_name, counted, diverged_as, listed, points
from cltune.orders import orders_in_existence
from cltune.results.conditions import CONDITION, condition_text
from cltune.results.scores import score_of
from cltune.results.study import StudyResults
from cltune.results.verdict_plan import MOST_DRAWS

HOW_TO_GET_THEM = (
    "For verdicts from fresh draws, add a line [verdict] to the study file, or run it with "
    "--set verdict=true. The winners are then trained until each pair is decided."
)
COLUMNS = ["first", "second", "difference", "low", "high", "runs", "verdict", "score", "basis", "sentence"]
_FEW_ORDERS = 1000


def sentence(found: Comparison, results: StudyResults) -> str:
    condition, text = condition_name(found.arms[0]), bare_sentence(found, results)
    return f"With {condition}: {text}" if condition else text


def bare_sentence(found: Comparison, results: StudyResults) -> str:
    """A verdict, for a place that has named the condition already."""
    judged, (mean, low, high) = found.judgement, found.estimate
    if not judged.runs:
        return f"{claim(found)}: {_what_is_missing(found, results)}."
    interval = f"{low:+z.2f} to {high:+z.2f}" if math.isfinite(low) else "no interval yet"
    name = score_of(found.group.score).full_name
    at_hand = judged.basis == "runs at hand"
    runs = counted(judged.runs, "draw" if not at_hand else "paired run" if judged.paired else "unpaired run")
    text = f"{claim(found)}: {mean:+z.2f} points of {name} ({interval}; {runs})."
    if judged.verdict == "undecided":
        text += f" {capitalised(_what_is_missing(found, results))}."
    elif judged.basis != "mean" and not at_hand:
        text += f" {_lesser_claim(found)}"
    if found.stage == "search" and any(arm.confirmed for arm in found.arms):
        text += " This is from the runs of the search."
    if any(arm.benchmark_keys for arm in found.arms):
        text += f" This is on {found.group.benchmark}."
    if on_test := [arm.name for arm in found.arms if arm.on_test and arm.keys]:
        text += f" The setting of {listed(on_test)} was chosen on test data."
    if keys := unlike(found.arms):
        text += f" They also differ in {listed(keys)}."
    return text


def verdict_table(analysis: StudyAnalysis) -> pd.DataFrame:
    """The verdicts, with a row for each pair of arms."""
    results, pairs = analysis.results, [found for found in analysis.comparisons if len(found.arms) == 2]
    rows = [
        [
            *(arm.name for arm in found.arms),
            *(*found.estimate, found.judgement.runs, found.judgement.verdict),
            *(found.group.score, found.judgement.basis, sentence(found, results)),
        ]
        for found in pairs
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    if results.has_conditions:
        table[CONDITION] = [condition_text(found.group.condition) for found in pairs]
    return table


def verdict_notes(analysis: StudyAnalysis) -> list[str]:
    """What the verdicts cover, or why there are none."""
    results, judged = analysis.results, analysis.comparisons
    if not judged:
        if results.verdict is None:
            return []
        one = f", and {results.verdict.against} as one of them" if results.verdict.against else ""
        return [
            f"There is nothing to judge: verdicts need two arms with one benchmark and task identity{one}."
        ]
    within = " within each condition" if results.has_conditions else ""
    if not (results.verdict and rests_on_draws(results)):
        return [
            f"Equivalent means within {points(results.margin)} either way. These verdicts are from the runs "
            f"at hand, and not from fresh draws. Their intervals hold together 95% of the time{within}, "
            "if the differences are roughly normal and no runs were added or dropped because of their "
            "results. They cover other seeds and orders only where there are several, and do not allow for "
            "collapses that these runs do not show.",
            *([] if results.imported or results.verdict else [HOW_TO_GET_THEM]),
        ]
    notes = [
        f"Equivalent means within {points(results.margin)} either way. Scores are on this one test set, and "
        f"the intervals hold together 95% of the time{within}, whenever one stops."
    ]
    if against := results.verdict.against:
        compared = {arm.info.name for found in judged for arm in found.arms}
        names = (arm.info.name for group in analysis.groups for arm in group.arms)
        if apart := [name for name in names if name not in compared]:
            notes.append(f"{listed(apart)}: no verdict, as {against} has another benchmark.")
    own_groups = dict.fromkeys(found.group for found in judged if found.judgement.runs)
    covered = {group: _coverage(group, analysis.samples) for group in own_groups}
    labelled = dict.fromkeys(f"On {group.benchmark}: {text}" for group, text in covered.items())
    notes += labelled if len(set(covered.values())) > 1 else set(covered.values())
    return notes + list(_on_divergence(judged))


def claim(found: Comparison, verdict: str = "") -> str:
    verdict = verdict or found.judgement.verdict
    if len(found.arms) == 2:
        links = {"equivalent": "is equivalent to", "undecided": "is undecided against"}
        return f"{found.arms[0].name} {links.get(verdict, f'is {verdict} than')} {found.arms[1].name}"
    effects = {"better": "helps", "worse": "hurts", "equivalent": "makes no difference that matters"}
    if found.weights[0] > 0:  # the interaction
        effects = {
            "better": "is better than their sum",
            "worse": "is worse than their sum",
            "equivalent": "is just their sum",
        }
    return f"Ablation: {found.label} {effects.get(verdict, 'is undecided')}"


def _lesser_claim(found: Comparison) -> str:
    judged = found.judgement
    if judged.basis == "mean without rare collapses":
        more = (
            f"; about {counted(needed - judged.runs, 'more draw')} would"
            if (needed := _needed(found))
            else ""
        )
        return f"This holds only if no arm collapses now and then, which these draws cannot rule out{more}."
    if judged.verdict == "equivalent":
        return f"They were identical in every draw, but fewer than {FEWEST} say little about rare failures."
    count, side = (judged.ahead, "ahead") if judged.verdict == "better" else (judged.behind, "behind")
    return (
        f"This is a weaker claim, about a typical run and not the mean: it was {side} in {count} of "
        f"{judged.runs} paired runs, and fewer than {FEWEST} say little about rare failures."
    )


def _what_is_missing(found: Comparison, results: StudyResults) -> str:
    runs = found.judgement.runs
    if runs and found.flattered:
        return "diverged runs flatter this score"
    if narrow := found.judgement.narrow:
        return f"on these 2 {narrow[0]}s alone, {claim(found, narrow[1])}; others may differ"
    if found.judgement.basis == "runs at hand":
        return (
            "more seeds and orders, the same for both, would narrow it"
            if runs
            else "it has no runs to compare"
        )
    if failed := [arm.name for arm in found.arms if count_status(arm.draws, "failed")]:
        return f"a run of {listed(failed)} failed, and the draws after it count once it has succeeded"
    if untuned := [arm.name for arm in found.arms if finished(arm.chosen_runs).empty]:
        return f"{listed(untuned)} has no score from tuning"
    state = "the budget ended" if results.finished else "the study has not finished"
    if (needed := _needed(found)) is None:
        return f"{state}, and over {MOST_DRAWS:,} draws would be needed; a wider verdict.margin needs fewer"
    return f"{state}; about {counted(needed - runs, 'more draw')} should decide it (verdict.runs = {needed})"


def _needed(found: Comparison) -> int | None:
    return draws_to_decide(found.judgement, found.rule)


def _coverage(group: Group, samples: Samples) -> str:
    draws = max((arm.drawn for arm in group.arms), key=len)
    orders = list(draws["order"].unique())
    if set(orders) <= {order for arm in group.arms for order in arm.chosen_runs["order"]}:
        named = f"the order {orders[0]}" if len(orders) == 1 else f"its {len(orders)} orders"
        return f"The study fixes {named}, so the verdicts cover other seeds, and no other order."
    known = [run.class_order for arm in group.arms for run in samples.of(arm.drawn, 1) if run.class_order]
    if known and (existing := orders_in_existence(known[0])) <= _FEW_ORDERS:
        return (
            f"Each draw has a fresh seed. These classes make only {counted(existing, 'order')} of tasks, so "
            "the draws come from those, the ones used in tuning included."
        )
    return "Each draw has a fresh seed and a fresh class order, the same for every arm."


def _named(arm: ArmRuns) -> str:
    return f"{arm.info.name} on {arm.draws['benchmark'].iloc[0]}" if arm.benchmark_keys else arm.info.name


def _on_divergence(judged: Sequence[Comparison]) -> Iterator[str]:
    arms = dict.fromkeys(arm for found in judged for arm in found.arms if found.judgement.runs)
    draws = {_named(arm): arm.drawn for arm in arms}
    counts = {name: count_status(rows, "diverged") for name, rows in draws.items()}
    if diverged := [f"{count} of {len(draws[name])} in {name}" for name, count in counts.items() if count]:
        yield f"Draws that diverged count {diverged_as(judged[0].group.score)}: {listed(diverged)}."
    if fewest := min((len(draws[name]) for name, count in counts.items() if not count), default=0):
        yield (
            f"No {'other arm' if diverged else 'arm'} diverged in {fewest} draws or more, which rules out a "
            f"rate above {1 - 0.05 ** (1 / fewest):.0%}. A verdict with no caveat allows for unseen "
            f"collapses in {RAREST_COLLAPSE:.0%} of runs or more, but not for rarer ones."
        )
