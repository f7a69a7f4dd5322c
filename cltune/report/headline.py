"""The answer in a few sentences, with which the terminal and the report both begin."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.paper_columns import Column, columns_by_score
from cltune.report.paper_means import means_over
from cltune.report.questions import conditions
from cltune.report.questions.rate import fixed_rate
from cltune.report.questions.scores import lacking_note
from cltune.report.questions.sensitivity import on_pairs
from cltune.report.questions.setting import around_the_choice
from cltune.report.questions.tuning_curve import gain_text
from cltune.report.questions.verdicts import caveats
from cltune.report.wording import capitalised, counted, digits, gap_digits, listed, unit
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import score_of
from cltune.results.table import comparable
from cltune.support.text import first_few

_VERBS = {
    "worse": "trails",
    "equivalent": "matches",
    "undecided": "is not told apart from",
    "better": "beats",
}
_MOST_NAMED = 3


def headline(analysis: StudyAnalysis, group: Group) -> list[str]:
    """Which arm wins, whether learning λ pays, which arm is less sensitive, and what tuning buys."""
    said = [_standing_in(*pair) for pair in analysis.by_each_score(group)]
    said += [*_worth(analysis, group), *islice(on_pairs(analysis, group, most=2), 2)]
    said += [gain_text(analysis, arm) for arm in group.ranked[:1]]
    if len(group.ranked) == 1:  # its one question is which λ
        said += (f"In tuning, {text}." for text in around_the_choice(analysis, group.ranked[0]))
    return _one_pointer(filter(None, said))


def headline_over_conditions(analysis: StudyAnalysis) -> list[str]:
    """Which arm wins on average, whether the ranking holds, and whether the best can keep one λ."""
    said, best, by_score = [], list[str](), columns_by_score([analysis])
    for own, columns in zip(analysis.by_score.values(), by_score, strict=False):
        if means := means_over(columns):
            scores = {name: mean.score for name, mean in means.items()}
            standing = _standing(own, scores, own.mean_comparisons)
            said.append(f"On average over the {len(columns)} conditions, {standing}")
            best = best or list(means)[:1]
    said = said or list(_leaders(by_score[0]))
    said += islice(conditions.on_ranking(analysis), 2)
    shared = (answer for answer in conditions.across(analysis) if answer[1] == conditions.ONE_SETTING)
    said += islice((f"{arm}: {text}" for arm, _, text in shared if [arm] == best), 1)
    return _one_pointer(said)


def _leaders(columns: Sequence[Column]) -> Iterator[str]:
    """For columns that have no mean, as where only some arms are given the task."""
    led = [f"{own.ranked[0].name} ({', '.join(own.headings.values())})" for own in columns if own.ranked]
    yield f"The best means: {first_few(led, 2 * _MOST_NAMED, '; ')}." if led else "No arm has a score yet."


def _one_pointer(sentences: Iterable[str]) -> list[str]:
    """The reader is sent to the same cautions once."""
    kept: list[str] = []
    for text in sentences:
        pointer = re.search(r" \(but see the cautions[^)]*\)", text)
        kept.append(text.replace(pointer[0], "") if pointer and pointer[0] in "".join(kept) else text)
    return kept


def named_pairs(analysis: StudyAnalysis, group: Group) -> list[Comparison]:
    """The comparisons that the headline rests on."""
    best = [found for found in analysis.within(group) if {*group.ranked[:1]} & {*found.arms}]
    return [found for found in best if len(found.arms) == 2] + [one for *_, one in _twins(analysis, group)]


def _standing_in(analysis: StudyAnalysis, group: Group) -> str:
    if not (arms := group.fully_scored):
        return lacking_note(group.arms, group.score) or "No arm has a score yet."
    scores = {arm.name: comparable(arm.headline, group.score).mean() for arm in arms}
    return _standing(analysis, scores, analysis.within(group))


def _standing(analysis: StudyAnalysis, scores: dict[str, float], comparisons: Sequence[Comparison]) -> str:
    """scores: by arm, the best first."""
    best, *others = scores
    score, value = score_of(analysis.score).full_name, format(scores[best], digits(analysis.score, "z.1f"))
    if not others:
        return f"{best} reaches {value} in {score}."
    if not analysis.has_verdicts:
        return (
            f"{best} has the best {score} ({value}) on the runs at hand, with no fresh draws to confirm it."
        )
    pairs = {frozenset(arm.name for arm in found.arms): found for found in comparisons}
    against = {name: pairs[pair] for name in others if (pair := frozenset((best, name))) in pairs}
    verdicts = {name: found.verdict_on(_arm(found, best)) for name, found in against.items()}
    doubt = _doubt(analysis, against)
    if [*verdicts.values()] == ["better"] * len(others):
        gap = _gap(against[others[0]])
        return f"{best} wins on {score} ({value}), {gap} ahead of {others[0]}{doubt}."
    parts = [
        f"{verb} {counted(len(names), 'arm') if names[_MOST_NAMED:] else listed(names)}"
        for verdict, verb in _VERBS.items()
        if (names := [name for name, own in verdicts.items() if own == verdict])
    ]
    outcome = f" It {', and '.join(parts)}{doubt}." if parts else ""
    return f"{best} has the best {score} ({value}).{outcome}"


def _arm(found: Comparison, name: str) -> ArmRuns:
    return next(arm for arm in found.arms if arm.name == name)


def _gap(found: Comparison) -> str:
    score = found.group.score
    return format(abs(found.difference.value), gap_digits(score, ".1f")) + unit(score, " points")


def _doubt(analysis: StudyAnalysis, comparisons: Mapping[str, Comparison]) -> str:
    """comparisons: by the arm to name, if only some of them have caveats."""
    names = [name for name, found in comparisons.items() if caveats(found, analysis)]
    whose = f" on {listed(names)}" if 0 < len(names) < len(comparisons) and not names[_MOST_NAMED:] else ""
    return f" (but see the cautions{whose})" if names else ""


def _twins(analysis: StudyAnalysis, group: Group) -> Iterator[tuple[ArmRuns, ArmRuns, Comparison]]:
    """Each arm that learns its weights, with the best arm that differs from it by a fixed λ."""

    def kind(arm: ArmRuns) -> list[object]:
        return [arm.info.settings.get(key) for key in ("method.name", "train.ema")]

    for arm in (arm for arm in group.ranked if arm.learns_weights and analysis.has_verdicts):
        twins = (other for other in group.ranked if not other.learns_weights and kind(other) == kind(arm))
        found = analysis.between(arm, twin) if (twin := next(twins, None)) else None
        if twin and found and not math.isnan(found.difference.value):
            yield arm, twin, found


def _worth(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    twins = list(_twins(analysis, group))
    for tuned in (True, False):
        own = [pair for pair in twins if bool(pair[0].keys) == tuned][:_MOST_NAMED]
        if not own:
            continue
        verdicts = {found.verdict_on(arm) for arm, _, found in own}
        if tuned and verdicts == {"undecided"}:
            yield "These runs cannot tell whether learning λ pays."
            continue
        if not tuned:
            start = "without tuning,"
        elif verdicts == {"better"}:
            start = "learning λ pays here:"
        else:
            start = (
                "learning λ does not pay here:" if verdicts <= {"worse", "equivalent"} else "with λ learned,"
            )
        # A learned weight also changes the length of the step, as a tuned rate would.
        if any(fixed_rate(arm) for learner, twin, _ in own for arm in (learner, twin) if arm.keys):
            start = f"at a rate that was not tuned, {start}" if tuned else "with no rate tuned, untuned"
        clauses = ", and ".join(_clause(*pair) for pair in own)
        doubt = _doubt(analysis, {arm.name: found for arm, _, found in own})
        yield f"{capitalised(start)} {clauses}{doubt}."


def _clause(arm: ArmRuns, twin: ArmRuns, found: Comparison) -> str:
    verdict = found.verdict_on(arm)
    size = f" by {_gap(found)}" if verdict in ("better", "worse") else ""
    return f"{arm.name} {_VERBS[verdict]} {'' if twin.keys else 'untuned '}{twin.name}{size}"
