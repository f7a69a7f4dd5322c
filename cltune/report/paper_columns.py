"""Sorts the arms of one study or several into the columns of a paper's table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from cltune.errors import CltuneError
from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.wording import key_name, level_name, listed
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import score_name
from cltune.results.study import UNNAMED_BENCHMARK
from cltune.results.table import level

_IDENTITY = {True: "task given", False: "task not given", None: ""}


@dataclass(eq=False)
class Column:
    """The arms under one condition and benchmark.

    place: the first group in it. parts: of its benchmark. arms: by the name of their row.
    studies: of each arm. twins: for each, the arms of any study that rest on the same runs.
    headings: by what they tell, the outermost first.
    """

    place: Group
    fingerprint: str
    parts: dict[str, str]
    arms: dict[str, ArmRuns] = field(default_factory=dict)
    studies: dict[ArmRuns, StudyAnalysis] = field(default_factory=dict)
    twins: dict[ArmRuns, list[ArmRuns]] = field(default_factory=dict)
    headings: dict[str, str] = field(default_factory=dict)

    @cached_property
    def group(self) -> Group:
        return replace(self.place, arms=tuple(self.arms.values()))

    @property
    def ranked(self) -> list[ArmRuns]:
        return self.group.fully_scored

    def add(self, arm: ArmRuns, study: StudyAnalysis) -> None:
        """A baseline that two studies share is one row, if it rests on the same runs."""
        self.studies[arm], twin = study, self.arms.get(arm.name)
        if twin is None or set(twin.headline["run"]) != set(arm.headline["run"]):
            self.arms[arm.name if twin is None else f"{arm.name} ({study.results.name})"] = twin = arm
        self.twins.setdefault(twin, []).append(arm)

    def between(self, arm: ArmRuns, other: ArmRuns) -> tuple[Comparison, ArmRuns] | None:
        """A study's comparison of two rows, and the arm that stands for the first in it."""
        pairs = ((own, theirs) for own in self.twins[arm] for theirs in self.twins[other])
        return next(((found, a) for a, b in pairs if (found := self.studies[a].between(a, b))), None)


def columns_of(studies: Sequence[StudyAnalysis]) -> list[Column]:
    """The columns. Two studies share one only where their data, condition, budgets and model all agree."""
    if len(scores := dict.fromkeys(study.score for study in studies)) > 1:
        raise CltuneError(
            f"These studies are tuned for {listed(map(score_name, scores))}, and a table has one score."
        )
    columns: list[Column] = []
    for study in studies:
        results, earlier = study.results, list(columns)
        begun = [group for group in study.groups if any(len(arm.headline) for arm in group.arms)]
        scored = [group.condition for group in begun]
        for group in study.groups:
            if group not in begun and (not group.condition or group.condition in scored):
                continue
            parts = results.benchmarks.get(group.benchmark) or {"data": group.benchmark}
            new = Column(group, results.fingerprints.get(group.benchmark, ""), parts)
            if (column := next((other for other in earlier if _agree(other, new)), new)) is new:
                columns.append(new)
            for arm in group.arms:
                column.add(arm, study)
    _set_headings(columns)
    return columns


def columns_by_score(studies: Sequence[StudyAnalysis]) -> list[list[Column]]:
    """The columns for the main score, and for each further one that any of the studies asks for."""
    _, *further = dict.fromkeys(score for study in studies for score in study.by_score)
    return [columns_of(studies), *(columns_of([study.on(score) for study in studies]) for score in further)]


def _agree(column: Column, new: Column) -> bool:
    ours, theirs = (
        (own.place.condition, own.place.benchmark, own.place.task_identity, own.fingerprint)
        for own in (column, new)
    )
    if ours != theirs or new.place.benchmark == UNNAMED_BENCHMARK:
        return False
    known, given = _budgets(list(column.studies)), _budgets(new.place.arms)
    return all(known[key] & given[key] for key in known.keys() & given.keys())


def _budgets(arms: Sequence[ArmRuns]) -> dict[str, set[object]]:
    found: dict[str, set[object]] = {}
    for arm in arms:
        for key, value in arm.info.settings.items():
            if (arm.info.is_budget(key) and not key.startswith("data.")) or key.startswith("model."):
                found.setdefault(key, set()).add(level(value))
    return found


def _set_headings(columns: Sequence[Column]) -> None:
    """Heads them with the conditions, and then with as little else as tells them apart."""
    labels = {name: label for column in columns for name, label in column.place.labels.items()}
    tiers = {
        key_name(axis, labels): [level_name(own.place.condition.get(axis, ""), labels) for own in columns]
        for axis in dict.fromkeys(axis for column in columns for axis in column.place.condition)
    }
    unnamed = not all(column.place.condition for column in columns)
    for name, texts in _further_tiers(columns):
        apart = len(set(zip(*tiers.values(), strict=True)))
        if (unnamed and name == "data") or len(set(zip(*tiers.values(), texts, strict=True))) > apart:
            tiers[f"{name} " if name in tiers else name] = texts
    for at, column in enumerate(columns):
        column.headings = {name: texts[at] for name, texts in tiers.items()}


def _further_tiers(columns: Sequence[Column]) -> Iterator[tuple[str, list[str]]]:
    yield "data", [column.parts["data"] for column in columns]
    keys = dict.fromkeys(key for column in columns for key in column.parts if key != "data")
    differing = [key for key in keys if len({column.parts.get(key) for column in columns}) > 1]
    yield "benchmark", [", ".join(own.parts[k] for k in differing if k in own.parts) for own in columns]
    yield "at test time", [_IDENTITY[column.place.task_identity] for column in columns]
    yield "study", [listed(dict.fromkeys(s.results.name for s in own.studies.values())) for own in columns]
