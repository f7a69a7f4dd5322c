"""Sorts the arms of one study or several into the columns of a paper's table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cltune.analysis.arms import ArmRuns, level
from cltune.analysis.groups import Group, group_arms, reported_score
from cltune.analysis.stats.leads import Leads
from cltune.analysis.stats.verdicts import Comparison
from cltune.analysis.wording import key_name, level_name, listed
from cltune.errors import CltuneError
from cltune.results.conditions import is_budget_or_data
from cltune.results.scores import score_name
from cltune.results.study import StudyResults

_IDENTITY = {True: "task given", False: "task not given", None: ""}


@dataclass(frozen=True, eq=False)
class Column:
    """headings: by what they tell, the outermost first. arms: by the name of their row."""

    headings: dict[str, str]
    arms: dict[str, ArmRuns]
    studies: dict[ArmRuns, str]
    leads: Leads

    @property
    def group(self) -> Group:
        return self.leads.group


@dataclass
class _Gathered:
    group: Group
    fingerprint: str
    arms: dict[str, ArmRuns]
    studies: dict[ArmRuns, str]


def columns_of(studies: Sequence[StudyResults], judged: Sequence[Comparison]) -> list[Column]:
    """Two studies share a column only where their data, condition, budgets and model all agree."""
    if len(scores := dict.fromkeys(map(reported_score, studies))) > 1:
        raise CltuneError(
            f"These studies are tuned for {listed(map(score_name, scores))}, and a table has one score."
        )
    gathered: list[_Gathered] = []
    for results in studies:
        earlier = list(gathered)
        for group in (group for group in group_arms(results) if group.condition or group.ranked):
            fingerprint = results.fingerprints.get(group.benchmark, "")
            own = next((other for other in earlier if _agree(other, group, fingerprint)), None)
            if own is None:
                gathered.append(own := _Gathered(group, fingerprint, {}, {}))
            for arm in group.arms:
                _add(own, arm, results.name)
    margin = min(results.margin for results in studies)
    return [
        Column(
            headings, own.arms, own.studies, Leads(replace(own.group, arms=(*own.studies,)), judged, margin)
        )
        for own, headings in zip(gathered, _headings(gathered), strict=True)
    ]


def _agree(column: _Gathered, group: Group, fingerprint: str) -> bool:
    place = column.group.condition, column.group.benchmark, column.group.task_identity, column.fingerprint
    if place != (group.condition, group.benchmark, group.task_identity, fingerprint):
        return False
    ours, theirs = _budgets(list(column.studies)), _budgets(group.arms)
    return all(ours[key] & theirs[key] for key in ours.keys() & theirs.keys())


def _budgets(arms: Sequence[ArmRuns]) -> dict[str, set[object]]:
    found: dict[str, set[object]] = {}
    for arm in arms:
        for key, value in arm.info.settings.items():
            budget = is_budget_or_data(key if arm.info.built_in else f"trainer.{key}")
            if (budget and not key.startswith("data.")) or key.startswith("model."):
                found.setdefault(key, set()).add(level(value))
    return found


def _add(column: _Gathered, arm: ArmRuns, study: str) -> None:
    """A baseline that two studies share is one row, if it rests on the same runs."""
    twin = column.arms.get(arm.name)
    if twin is None or _runs(twin) != _runs(arm):
        column.arms[arm.name if twin is None else f"{arm.name} ({study})"] = arm
        column.studies[arm] = study


def _runs(arm: ArmRuns) -> set[str]:
    return set(arm.headline["run"])


def _headings(columns: Sequence[_Gathered]) -> list[dict[str, str]]:
    """The conditions, and then as little else as tells the columns apart."""
    axes = dict.fromkeys(axis for column in columns for axis in column.group.condition)
    tiers = {
        key_name(axis): [level_name(own.group.condition.get(axis, "")) for own in columns] for axis in axes
    }
    unnamed = not all(column.group.condition for column in columns)
    for name, labels in _further_tiers(columns):
        apart = len(set(zip(*tiers.values(), strict=True)))
        if (unnamed and name == "data") or len(set(zip(*tiers.values(), labels, strict=True))) > apart:
            tiers[name + " " * (name in tiers)] = labels
    return [dict(zip(tiers, labels, strict=True)) for labels in zip(*tiers.values(), strict=True)]


def _further_tiers(columns: Sequence[_Gathered]) -> Iterator[tuple[str, list[str]]]:
    parts = [column.group.benchmark.split(", ") for column in columns]
    yield "data", [own[0] for own in parts]
    yield (
        "benchmark",
        [", ".join(p for p in own[1:] if not all(p in other for other in parts)) for own in parts],
    )
    yield "at test time", [_IDENTITY[column.group.task_identity] for column in columns]
    yield "study", [listed(dict.fromkeys(column.studies.values())) for column in columns]
