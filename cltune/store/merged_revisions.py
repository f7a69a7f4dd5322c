"""Works out the revisions that a study has after a merge, so that neither side loses an export."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cltune.results.records import Outcome
from cltune.results.scores import COSTS
from cltune.store.rows import StudyRow, TrialRow


@dataclass(frozen=True)
class Revision:
    """One revision with all that it shows. results: by key, of its runs that have scores."""

    study: StudyRow
    identity: str
    trials: list[TrialRow]
    results: dict[str, Outcome]

    @property
    def by_place(self) -> dict[tuple[str, int], TrialRow]:
        return {(trial.arm, trial.number): trial for trial in self.trials}

    def numbered(self, number: int) -> "Revision":
        return replace(self, study=replace(self.study, revision=number))

    def rekeyed(self, keys: Mapping[str, str]) -> "Revision":
        """The same with some of its runs under other keys."""
        trials = [trial.rekeyed(keys) for trial in self.trials]
        return replace(self, trials=trials, results={keys.get(k, k): v for k, v in self.results.items()})


@dataclass
class MergePlan:
    """What a merge writes for one study.

    added: each revision that is new here, with its number in the source.
    repeated: the number of the receiver's latest revision, if it was added again to stay the default.
    """

    written: dict[int, Revision] = field(default_factory=dict)
    added: list[tuple[StudyRow, int]] = field(default_factory=list)
    repeated: int | None = None


def same_result(one: Outcome, other: Outcome) -> bool:
    """Whether two trainings of a run came to the same. An earlier cltune stored fewer scores."""
    names = (one.scores.keys() & other.scores.keys()) - set(COSTS)
    same_scores = all(one.scores[name] == other.scores[name] for name in names)
    return same_scores and (one.status, one.curve) == (other.status, other.curve)


def is_one_study(theirs: list[Revision], ours: list[Revision]) -> bool:
    """Whether the two sides share a revision or a study file, and not only a name."""
    return any(
        own.identity == other.identity or (own.study.source and own.study.source == other.study.source)
        for own in ours
        for other in theirs
    )


def plan_merge(theirs: list[Revision], ours: list[Revision]) -> MergePlan:
    """Each of their revisions goes on one of ours, or else is added. Ours keep their numbers."""
    if not ours:
        return MergePlan(
            {one.study.revision: one for one in theirs}, [(one.study, one.study.revision) for one in theirs]
        )
    found, revisions = MergePlan(), {own.study.revision: own for own in ours}
    for other in theirs:
        if alike := [number for number, own in revisions.items() if _is_one_revision(own, other)]:
            number, revision = alike[-1], _together(revisions[alike[-1]], other)
        else:
            number, revision = len(revisions) + 1, other.numbered(len(revisions) + 1)
            found.added.append((revision.study, other.study.revision))
        revisions[number] = found.written[number] = revision
    # Every command shows the last revision, so it must be our latest, or that with more runs.
    latest, last = revisions[len(ours)], revisions[len(revisions)]
    if found.added and not _only_adds(latest, last):
        found.repeated = latest.study.revision
        found.written[len(revisions) + 1] = latest.numbered(len(revisions) + 1)
    return found


def _agree(own: Revision, other: Revision) -> bool:
    """Whether two revisions ask the same, and have taken the same path as far as both have come."""
    ours, theirs = own.by_place, other.by_place
    if own.identity != other.identity:
        return False
    for place in ours.keys() & theirs.keys():
        one, two = ours[place], theirs[place]
        if _asked(one) != _asked(two):
            return False
        for key, other_key in zip(one.keys, two.keys, strict=True):
            results = own.results.get(key), other.results.get(other_key)
            if results[0] and results[1] and not same_result(results[0], results[1]):
                return False
    return True


def _asked(trial: TrialRow) -> tuple[Any, ...]:
    draws = [(seed, order, bool(fwt)) for _, seed, order, fwt in trial.cells]
    return trial.stage, trial.values, trial.benchmark, draws


def _is_one_revision(own: Revision, other: Revision) -> bool:
    """Whether two are one revision at two points in its progress. A finished one gains no trials."""
    ours, theirs = own.by_place.keys(), other.by_place.keys()
    if (own.study.finished and theirs - ours) or (other.study.finished and ours - theirs):
        return False
    plans = [(one.study.verdict, one.study.robustness) for one in (own, other)]
    return plans[0] == plans[1] and _agree(own, other)


def _only_adds(own: Revision, other: Revision) -> bool:
    """Whether the other has come to its end, with all of our runs and more."""
    more = own.by_place.keys() < other.by_place.keys() and other.study.extends(own.study)
    kept = own.results.keys() <= other.results.keys()
    return other.study.finished and more and kept and _agree(own, other)


def _together(own: Revision, other: Revision) -> Revision:
    """One revision that went on in two places, with the trials and runs of both."""
    ours, theirs = own.by_place, other.by_place
    lacking = {
        key: other_key
        for place in ours.keys() & theirs.keys()
        for key, other_key in zip(ours[place].keys, theirs[place].keys, strict=True)
        if key not in own.results and other_key in other.results
    }
    trials = theirs | own.rekeyed(lacking).by_place
    # The side that has come further with an arm knows its winner.
    for arm in {arm for arm, _ in theirs}:
        if _progress(other, arm) > _progress(own, arm):
            trials |= {
                at: replace(trials[at], chosen=row.chosen) for at, row in theirs.items() if row.arm == arm
            }
    finished = own.study.finished or other.study.finished
    study = replace(own.study, origin=own.study.origin or other.study.origin, finished=finished)
    return Revision(study, own.identity, list(trials.values()), other.results | own.results)


def _progress(revision: Revision, arm: str) -> tuple[int, bool, bool]:
    trials = [trial for trial in revision.trials if trial.arm == arm]
    return len(trials), revision.study.finished, any(trial.chosen for trial in trials)
