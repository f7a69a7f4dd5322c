"""What a study's verdicts cover, and what they do not."""

import math
from collections.abc import Iterator, Sequence

from cltune.orders import orders_in_existence
from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison, rests_on_draws
from cltune.report.wording import barring, counted, diverged_as, listed, looks_text, points
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.samples import Samples
from cltune.results.table import count_status

HOW_TO_GET_THEM = "For verdicts from fresh draws, add [verdict] to the study file, or --set verdict=true."
_ALL_FRESH = "Each draw has a fresh seed and a fresh class order, the same for every arm."
_FEW_ORDERS = 1000


def guarantee(judged: Sequence[Comparison], within: str = "") -> str:
    """Empty until one of these has an interval."""
    if not (rates := [one.judgement.unseen_rate for one in judged if math.isfinite(one.difference.low)]):
        return ""
    return f"On this test set, the intervals hold together 95% of the time{within}, {barring(rates)}."


def verdict_notes(analysis: StudyAnalysis) -> list[str]:
    """What the verdicts cover, or why there are none."""
    judged = [found for found, _ in analysis.on_all_scores]
    if not judged:
        return limits(analysis)
    within = " within each condition" if analysis.results.has_conditions else ""
    notes = [
        equivalent_text(analysis),
        guarantee(judged, within),
        *_on_runs(analysis),
        *_on_settings(analysis),
    ]
    if rests_on_draws(analysis.results):
        notes += (text for own in analysis.by_score.values() for text in _on_divergence(own.comparisons))
    return list(dict.fromkeys(filter(None, notes)))


def limits(analysis: StudyAnalysis) -> list[str]:
    """Of those notes, only what sets these verdicts apart from the usual ones."""
    results = analysis.results
    if not analysis.comparisons and results.verdict:
        one = f", and {results.verdict.against} as one of them" if results.verdict.against else ""
        return [
            f"There is nothing to judge: verdicts need two arms with one benchmark and task identity{one}."
        ]
    said = [*_on_runs(analysis), *([looks_text(results)] if results.looks else [])]
    return [text for text in said if analysis.comparisons and not text.endswith(_ALL_FRESH)]


def equivalent_text(analysis: StudyAnalysis) -> str:
    if not analysis.margin:
        return "No arms are called equivalent unless you give a margin, with --margin."
    return f"Equivalent means within {points(analysis.margin, analysis.score)} either way."


def _on_runs(analysis: StudyAnalysis) -> Iterator[str]:
    results = analysis.results
    if not (results.verdict and rests_on_draws(results)):
        yield (
            "These verdicts are from the runs at hand, and not from fresh draws. They assume that no runs "
            "were added or dropped because of their results, and cover other seeds and orders only where "
            "there are several."
        )
        yield from [] if results.imported or results.verdict else [HOW_TO_GET_THEM]
        return
    if against := results.verdict.against:
        compared = {arm.info.name for found in analysis.comparisons for arm in found.arms}
        names = (arm.info.name for group in analysis.groups for arm in group.arms)
        if apart := [name for name in names if name not in compared]:
            yield f"{listed(apart)}: no verdict, as {against} has another benchmark."
    own_groups = dict.fromkeys(found.group for found in analysis.comparisons if found.judgement.runs)
    covered = {group: _coverage(group, analysis.samples) for group in own_groups}
    labelled = dict.fromkeys(f"On {group.benchmark}: {text}" for group, text in covered.items())
    yield from labelled if len(set(covered.values())) > 1 else set(covered.values())


def mean_notes(analysis: StudyAnalysis) -> list[str]:
    """What the verdicts on the mean over the conditions cover."""
    means = [found for own in analysis.by_score.values() for found in own.mean_comparisons]
    if not (held := guarantee(means)):
        return []
    return [
        "A verdict on the average weighs the conditions equally, speaks for no others, and rests on the "
        "seeds and orders that both arms have in all of them.",
        held.replace("the intervals", "the averages' intervals"),
        "Their 5% of error is apart from each condition's.",
    ]


def _on_settings(analysis: StudyAnalysis) -> Iterator[str]:
    arms = dict.fromkeys(arm for found in analysis.comparisons for arm in found.arms if arm.keys)
    if in_turn := {arm for found in analysis.comparisons for arm in found.in_turn}:
        yield (
            "Taking turns can understate an arm's best setting, and its winner on all runs overstates it. "
            "The intervals cover both."
        )
        arms = {arm: None for arm in arms if arm not in in_turn}
    anew = [arm for arm in arms if arm.has_draws and arm.info.protocol in ("first-k", "per-task")]
    continued = [arm for arm in arms if analysis.tuned_on_draws and analysis.rivals(arm).continued]
    if continued:
        yield (
            "Settings not yet ruled out were trained on the draws too, and the one validation set chose "
            "among them."
        )
    if kept := dict.fromkeys(arm.name for arm in arms if arm not in (*anew, *continued)):
        whose = listed(kept) if anew or continued or in_turn else "each arm"
        yield f"The verdicts are about the setting that tuning chose for {whose}; another may do better."


def failed_runs(analysis: StudyAnalysis) -> list[str]:
    """A warning for every export, if an arm's figure is of the runs that survived."""
    arms = (arm for group in analysis.groups for arm in group.arms if arm.failures)
    if not (named := [f"{counted(arm.failures, 'run')} of {arm.info.name}" for arm in arms]):
        return []
    return [
        f"At the chosen settings, {listed(named)} failed. Means are of the other runs, which may flatter."
    ]


def _coverage(group: Group, samples: Samples) -> str:
    draws = max((arm.draws for arm in group.arms), key=len)
    orders = list(draws["order"].unique())
    if set(orders) <= {order for arm in group.arms for order in arm.chosen_runs["order"]}:
        named = f"the order {orders[0]}" if len(orders) == 1 else f"its {len(orders)} orders"
        return f"The study fixes {named}, so the verdicts cover other seeds, and no other order."
    known = [run.class_order for arm in group.arms for run in samples.of(arm.draws, 1) if run.class_order]
    if known and (existing := orders_in_existence(known[0])) <= _FEW_ORDERS:
        return (
            f"Each draw has a fresh seed. These classes make only {counted(existing, 'order')} of tasks, so "
            "the draws come from those, the ones used in tuning included."
        )
    return _ALL_FRESH


def _named(arm: ArmRuns) -> str:
    return (
        f"{arm.info.name} on {arm.at_winner('verdict')['benchmark'].iloc[0]}"
        if arm.benchmark_keys
        else arm.info.name
    )


def _on_divergence(judged: Sequence[Comparison]) -> Iterator[str]:
    draws = {_named(arm): arm.draws for found in judged for arm in found.arms if found.judgement.runs}
    counts = {name: count_status(rows, "diverged") for name, rows in draws.items()}
    if diverged := [f"{count} of {len(draws[name])} in {name}" for name, count in counts.items() if count]:
        yield f"Draws that diverged count {diverged_as(judged[0].group.score)}: {listed(diverged)}."
