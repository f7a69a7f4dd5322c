"""Which arm is better? The words that the terminal, the report, the dashboard and the exports all use."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from itertools import permutations

import numpy as np
import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.mean_comparisons import MeanComparison
from cltune.report.questions.cost import costlier_text
from cltune.report.rivals import failed_rivals
from cltune.report.wording import (
    barring,
    capitalised,
    choice,
    condition_name,
    counted,
    data_name,
    gap_digits,
    key_name,
    lacking_text,
    listed,
    looks_text,
    setting_text,
    tuned_for,
    unit,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import CONDITION, condition_text
from cltune.results.groups import judged_scores, reported_score, unlike
from cltune.results.plans import MOST_DRAWS
from cltune.results.scores import score_of
from cltune.results.study import UNNAMED_BENCHMARK, StudyResults
from cltune.results.table import finished
from cltune.stats.sequential import draws_to_decide
from cltune.stats.verdicts import FEWEST_FOR_A_LOOK
from cltune.support.text import first_few

COLUMNS = ["first", "second", "difference", "low", "high", "runs", "verdict", "score", "basis", "sentence"]
_MORE_COLUMNS = ["first_setting", "second_setting", "open_settings", "failed", "benchmark", "unseen_rate"]
_MOST_NAMED = 3
SETTINGS_OPEN, RIVALS_FAILED = "settings left open", "other settings' draws failed"
NO_PARTNER, COSTLIER = "some runs have no partner", "costs differ over twofold"


def sentence(found: Comparison, analysis: StudyAnalysis) -> str:
    text = " ".join([_outcome(found, analysis.results), *qualifications(found, analysis)])
    return f"With {condition}: {text}" if (condition := condition_name(found.arms[0])) else text


def mean_sentence(found: MeanComparison, analysis: StudyAnalysis) -> str:
    doubts = caveats(found, analysis)
    text = f"On average over the {len(found.parts)} conditions, {_outcome(found, analysis.results)}"
    return f"{text} Caveats: {'; '.join(doubts)}." if doubts else text


def _outcome(found: Comparison, results: StudyResults) -> str:
    judged, difference = found.judgement, found.difference
    if math.isnan(difference.value):
        on = f" on {score_of(found.group.score).full_name}" if judged_scores(results)[1:] else ""
        return f"{claim(found)}{on}: {what_is_missing(found, results)}."
    score = found.group.score
    form = gap_digits(score, "+z.2f")
    ends = f"{difference.low:{form}} to {difference.high:{form}}"
    noun = "draw" if found.stage == "verdict" else "paired run" if judged.paired else "unpaired run"
    text = f"{claim(found)}: {difference.value:{form}} {unit(score, 'points of') or 'in'} "
    text += score_of(score).full_name
    none = "no interval" if found.from_copies else "no interval yet"
    text += f" ({ends if math.isfinite(difference.low) else none}; {counted(judged.runs, noun)})"
    if found.decided:
        return f"{text}, {barring([judged.unseen_rate])}."
    return f"{text}. {capitalised(what_is_missing(found, results))}."


def what_is_missing(found: Comparison, results: StudyResults) -> str:
    runs, scored = found.judgement.runs, not math.isnan(found.difference.value)
    if found.lacking:
        return f"there is no verdict, as {lacking_text(found.lacking, found.group.score)}"
    if found.failed and not scored:
        return (
            f"there is no verdict after {failures(found)}. Run the study again, or have the trainer report "
            "a run that diverges as diverged"
        )
    if found.from_copies:
        return "there is no verdict, as the seed changed nothing: each arm has one score in all its runs"
    if scored and found.flattered:
        return "diverged runs flatter this score"
    if blind := [arm.name for arm in found.in_turn if arm.info.protocol != "whole"]:
        return f"{listed(blind)} chose by the test scores of these very seeds, and needs validation scores"
    if found.in_turn and not math.isfinite(found.difference.low):
        return (
            f"with one number to choose and to score by, a verdict needs the best settings on "
            f"{FEWEST_FOR_A_LOOK + 1} or more seeds, the same for each"
        )
    if found.stage != "verdict":
        return (
            "more seeds and orders, the same for both, would narrow it"
            if runs
            else "it has no runs to compare"
        )
    if untuned := [arm.name for arm in found.arms if finished(arm.chosen_runs).empty]:
        return f"{listed(untuned)} has no score from tuning"
    if results.verdict and (draws := results.verdict.draws):
        return f"{draws} draws cannot tell" if runs == draws else f"{runs} of its {draws} draws are in"
    if isinstance(found, MeanComparison) and found.awaits_draws(results):
        return "it needs more draws in every condition, which running the study gives"
    state = "the budget ended" if results.finished else "the study has not finished"
    if (needed := draws_to_decide(found.judgement, found.rule)) is None:
        return f"{state}, and over {MOST_DRAWS:,} draws would be needed; a wider verdict.margin needs fewer"
    return f"{state}; about {counted(needed - runs, 'more draw')} should decide it (verdict.runs = {needed})"


def qualifications(found: Comparison, analysis: StudyAnalysis) -> Iterator[str]:
    """What a reader must know beside a verdict: its settings, and what could make it mislead."""
    results = analysis.results
    fixed = [arm for arm in found.arms if arm not in found.in_turn]
    if settings := [f"{arm.name} at {text}" for arm in fixed if (text := setting_of(arm))]:
        yield f"This compares {'; '.join(settings)}."
    if settings and found.group.score != reported_score(results):
        yield tuned_for(found.arms)
    yield from on_turns(found.in_turn if found.judgement.runs else {})
    if not found.from_copies:
        alike = (arm.name for arm, own in zip(found.arms, found.evidence, strict=True) if own.copies)
        yield from (f"The seed changed nothing in {name}, so this assumes no spread there." for name in alike)
    for arm in found.arms:
        yield from on_tuning(arm, analysis)
    if results.looks:
        yield looks_text(results)
    if found.failed and not math.isnan(found.difference.value):
        yield f"It leaves out {failures(found)}, which may flatter {listed(a.name for a in found.failed)}."
    if spare := [f"{counted(count, 'run')} of {arm.name}" for arm, count in found.spare.items()]:
        means = [np.nanmean(list(own.scores.values())) for own in found.evidence]
        whole = score_of(found.group.score).direction * np.dot(means, found.weights)
        shown = format(whole, gap_digits(found.group.score, "+z.2f"))
        yield f"It leaves out {listed(spare)} with no partner; over all runs the difference is {shown}."
    if found.stage == "search" and any(arm.confirmed for arm in found.arms):
        yield "This is from the runs of the search."
    from_a_table = results.imported is not None and found.group.benchmark != UNNAMED_BENCHMARK
    if (from_a_table and not found.arms[0].info.built_in) or any(arm.benchmark_keys for arm in found.arms):
        yield f"This is on {found.group.benchmark}."
    if on_test := [arm.name for arm in fixed if arm.on_test and arm.keys]:
        yield f"The setting of {listed(on_test)} was chosen on test data."
    if keys := unlike(found.arms):
        yield f"They also differ in {listed(keys)}."
    for arm, other in permutations(found.arms) if len(found.arms) == 2 else ():
        yield from filter(None, [costlier_text(arm, other)])


def on_turns(in_turn: Mapping[ArmRuns, str]) -> Iterator[str]:
    for axis in dict.fromkeys(in_turn.values()):
        arms = [arm for arm, own in in_turn.items() if own == axis]
        names = listed(dict.fromkeys(arm.name for arm in arms))
        how = "chosen" + unit(arms[0].score, " on test data")
        yield f"For {names}, each {axis} but the first scores the setting {how} by the {axis}s before it."


def setting_of(arm: ArmRuns) -> str:
    """The setting at which an arm is compared. Empty if it tunes nothing, or has not chosen yet."""
    if arm.winner is not None:
        return setting_text(arm.setting(arm.winner), arm.labels)
    if not arm.keys or arm.headline.empty:
        return ""
    return "a setting chosen anew at each task" if arm.info.protocol == "per-task" else choice(arm)


def on_tuning(arm: ArmRuns, analysis: StudyAnalysis) -> Iterator[str]:
    rivals = analysis.rivals(arm)
    if rivals.open:
        others = first_few([setting_text(arm.setting(n), arm.labels) for n in rivals.open], _MOST_NAMED, "; ")
        if analysis.tuned_on_draws and rivals.continued and arm.has_draws:
            yield f"Still open for {arm.name}: {others}."
        else:
            yield f"Tuning {arm.name} was a toss-up: {data_name(arm)} data did not rule out {others}."
    if failed := failed_rivals(arm):
        yield f"{counted(failed, 'draw')} of other settings of {arm.name} failed. Those may be better."
    if keys := [key_name(key, arm.labels) for key in rivals.edges]:
        yield f"{arm.name} is at the edge of its search in {listed(keys)}."


def failures(found: Comparison) -> str:
    noun = "failed draw" if found.stage == "verdict" else "failed run"
    return listed(f"{counted(count, noun)} of {arm.name}" for arm, count in found.failed.items())


def verdict_table(analysis: StudyAnalysis) -> pd.DataFrame:
    """The verdicts, with a row for each pair of arms and score."""
    rows = []
    for found, own in (pair for pair in analysis.on_all_scores if len(pair[0].arms) == 2):
        still = sum(len(own.rivals(arm).open) for arm in found.arms)
        row = [*_cells(found), sentence(found, own), condition_text(found.group.condition)]
        failed = sum(found.failed.values()) + sum(map(failed_rivals, found.arms))
        row += [*(setting_of(arm) or "untuned" for arm in found.arms), still, failed]
        rows.append([*row, found.group.benchmark, _unseen_rate(found)])
    table = pd.DataFrame(rows, columns=[*COLUMNS, CONDITION, *_MORE_COLUMNS])
    return table if analysis.results.has_conditions else table.drop(columns=CONDITION)


def mean_verdict_table(analysis: StudyAnalysis) -> pd.DataFrame:
    """The verdicts on the mean over the conditions, with a row for each pair of arms and score."""
    rows = [
        [*_cells(found), mean_sentence(found, own), len(found.parts), _unseen_rate(found)]
        for own in analysis.by_score.values()
        for found in own.mean_comparisons
    ]
    return pd.DataFrame(rows, columns=[*COLUMNS, "conditions", "unseen_rate"])


def _cells(found: Comparison) -> list[str | float]:
    """Those of `COLUMNS` before the sentence."""
    judged, names = found.judgement, (arm.name for arm in found.arms)
    return [*names, *astuple(found.difference), judged.runs, judged.verdict, found.group.score, judged.basis]


def _unseen_rate(found: Comparison) -> float:
    return found.judgement.unseen_rate if math.isfinite(found.difference.low) else math.nan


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


def caveats(found: Comparison, analysis: StudyAnalysis) -> dict[str, list[ArmRuns]]:
    """What could change its verdict, in a few words each, with the arms concerned.

    More tuning can only help an arm, and what favours an arm cannot have made it lose.
    """
    parts = found.parts if isinstance(found, MeanComparison) else (found,)
    arms = [arm for part in parts for arm in part.arms]
    pairs = [pair for part in parts if len(part.arms) == 2 for pair in permutations(part.arms)]
    fate = {arm.name: found.verdict_on(arm) for arm in found.arms} if pairs else {}
    gaining = [arm for arm in arms if fate.get(arm.name) != "better"]
    favoured = [arm for arm in arms if fate.get(arm.name) != "worse"]
    in_turn = {arm for part in parts for arm in part.in_turn}

    def may_catch_up(arm: ArmRuns) -> bool:
        rivals, gap = analysis.rivals(arm), min(abs(found.difference.low), abs(found.difference.high))
        out_of_reach = fate.get(arm.name) == "worse" and arm.score == arm.objective and rivals.gain < gap
        return bool(rivals.open) and not out_of_reach

    failed = "on the runs that did not fail" if found.decided else "runs failed"
    applying = {
        failed: [arm for part in parts for arm in part.failed],
        "runs lack this score": list(found.lacking),
        RIVALS_FAILED: list(filter(failed_rivals, gaining)),
        NO_PARTNER: [arm for part in parts for arm in part.spare],
        SETTINGS_OPEN: list(filter(may_catch_up, gaining)),
        "a grid's edge": [arm for arm in gaining if analysis.rivals(arm).edges],
        "tuned on test data": [arm for arm in favoured if arm.on_test and arm.keys and arm not in in_turn],
        "not like for like": [arm for part in parts if unlike(part.arms) for arm in part.arms],
        COSTLIER: [arm for arm, other in pairs if arm in favoured and costlier_text(arm, other)],
    }
    return {text: concerned for text, concerned in applying.items() if concerned}
