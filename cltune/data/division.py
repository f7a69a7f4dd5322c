"""Says which of the user's examples are for testing and for validation, whatever file they came from."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cltune.data.benchmark import EVERY_TASK, Benchmark
from cltune.data.groups import TOO_FEW, held_out, merged, named_groups
from cltune.data.labels import ONLY_CLASSES, class_list, natural_order, positions, quoted
from cltune.data.own_tasks import SharedTest, with_own_tasks
from cltune.errors import DataError, OptionError, suggest
from cltune.spec import InputOptions, Split

DEFAULT_TEST_SHARE = 0.2
_SESSION = re.compile(r"(s|sess|session|video|clip)[-_ ]?[0-9]+", re.IGNORECASE)
# With fewer tasks than this left to train on, holding out another would make it a different benchmark.
_FEWEST_LEFT = 4
_CORE50, _CORE50_TEST = {f"s{number}" for number in range(1, 12)}, ("s3", "s7", "s10")


@dataclass(frozen=True)
class Rows:
    """Text for each example. splits: "train", "val" or "test". A task or group that is not given is empty.

    sources: what messages call each split.
    """

    sources: dict[str, str]
    labels: np.ndarray
    splits: np.ndarray
    tasks: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Wishes:
    """The keys of [data] that bear on the division. where: what messages call the data."""

    where: str
    input_options: InputOptions
    share: float | None = None
    shared: SharedTest = None
    own_tasks: bool | None = None


@dataclass(frozen=True)
class Division:
    """train, test: positions among the rows. data: all of the benchmark but its inputs."""

    train: np.ndarray
    test: np.ndarray
    data: Benchmark


def divide(rows: Rows, wishes: Wishes, copies: np.ndarray | None = None) -> Division:
    """copies: from `copies_in`, where the inputs are known."""
    rows, where = _with_roles(rows, wishes), wishes.where
    class_list(rows.labels[rows.splits == "train"].tolist(), rows.labels.tolist(), where)
    by_session = _are_sessions(rows, wishes)
    named = named_groups((rows.tasks if by_session else rows.groups).tolist())
    groupings = [] if wishes.input_options.groups is False else [named, *([] if copies is None else [copies])]
    if wishes.own_tasks is False:
        rows = replace(rows, tasks=np.full(len(rows.tasks), ""))
    _check_keys(rows, wishes)
    if "test" not in rows.sources:
        rows = _with_test(rows, wishes, groupings, by_session)
    if by_session and wishes.own_tasks is not False and "val" not in rows.sources:
        rows = _with_whole_sessions(rows, "val", Split.validation, groupings, where)
    train, test = np.flatnonzero(rows.splits != "test"), np.flatnonzero(rows.splits == "test")
    classes = class_list(rows.labels[rows.splits == "train"].tolist(), rows.labels.tolist(), where)
    y = positions(rows.labels.tolist(), classes)
    data = Benchmark(y[:0], y[train], y[:0], y[test], classes, test_source=rows.sources["test"])
    if "val" in rows.sources:
        data = replace(data, is_validation=rows.splits[train] == "val", validation_source=rows.sources["val"])
    elif groupings:
        data = replace(data, group_train=merged(*(grouping[train] for grouping in groupings)))
    shared = bool(wishes.shared or by_session)
    data = with_own_tasks(data, rows.tasks[train].tolist(), rows.tasks[test].tolist(), shared, where)
    warnings = overlaps(rows.splits, copies, named)
    if data.task_train is not None and EVERY_TASK in data.task_train and by_session:
        warnings += (
            f"The test data is {data.test_source}, and the validation data {data.validation_source}. "
            f"That leaves {len(data.task_names)} tasks.",
        )
    return Division(train, test, replace(data, warnings=warnings))


def held_for_testing(
    strata: Sequence[str], share: float | None, groups: np.ndarray | None, where: str
) -> np.ndarray:
    """Whether each example is held out for testing. Every stratum, such as a class, is on both sides."""
    members: dict[str, list[int]] = {}
    for index, name in enumerate(strata):
        members.setdefault(name, []).append(index)
    if lone := sorted((name for name, own in members.items() if len(own) < 2), key=natural_order):
        advice = ONLY_CLASSES if 2 * len(lone) > len(members) else "Add examples or remove these classes."
        raise DataError(
            f"{where} has classes with one example, too few to split into training and test data: "
            f"{quoted(lone)}. {advice}"
        )
    # numpy promises never to change RandomState's stream, and makes no such promise for Generator.
    shuffled = [np.random.RandomState(0).permutation(own) for own in members.values()]
    held = held_out(shuffled, share or DEFAULT_TEST_SHARE, len(strata), groups)
    if whole := [name for name, own in members.items() if not held[own].any()]:
        raise OptionError("data.groups", f"{where} has too few groups to split {quoted(whole)}. {TOO_FEW}")
    return held


def not_for_testing(rows: Rows, wishes: Wishes) -> np.ndarray:
    """The examples that may decide how images are decoded, which is before any are known to be equal."""
    return np.isin(np.arange(len(rows.labels)), divide(rows, wishes).train)


def held_out_text(share: float | None) -> str:
    return f"{share or DEFAULT_TEST_SHARE:.0%} of each class, held out by cltune"


def overlaps(
    splits: np.ndarray, copies: np.ndarray | None, groups: np.ndarray | None = None
) -> tuple[str, ...]:
    """What a split that came with the data has in common with its training data."""
    found = []
    for split, name in (("test", "test"), ("val", "validation")):
        for grouping, how in ((copies, "also occur in"), (groups, "are from a group that is also in")):
            own = splits == split
            if grouping is not None and (count := np.isin(grouping[own], grouping[splits == "train"]).sum()):
                found.append(
                    f"{count:,} of the {own.sum():,} {name} examples {how} the training data, which flatters "
                    f"every {name} score."
                )
                break
    return tuple(found)


def _with_roles(rows: Rows, wishes: Wishes) -> Rows:
    """Validation data is the test data if there is no other. On request, it joins the training data."""
    sources = dict(rows.sources)
    if "val" not in sources or ("test" in sources and wishes.input_options.own_validation):
        return rows
    role = "train" if "test" in sources else "test"
    sources.setdefault(role, sources.pop("val"))
    return replace(rows, splits=np.where(rows.splits == "val", role, rows.splits), sources=sources)


def _check_keys(rows: Rows, wishes: Wishes) -> None:
    """Refuses keys that would have no effect."""
    where, share, shared, tested = wishes.where, wishes.share, wishes.shared, "test" in rows.sources
    if shared and not rows.tasks[0]:
        raise OptionError("data.shared_test", f"would be ignored, because {where} gives no tasks of its own.")
    if tested and share is not None:
        raise OptionError("data.test", f"would be ignored, because {where} has its own test data. Remove it.")
    if shared and shared is not True and (tested or share):
        other = f"{where} has its own" if tested else "so does data.test"
        raise OptionError(
            "data.shared_test", f"names the test data, but {other}. Set it to true, or remove it."
        )


def _are_sessions(rows: Rows, wishes: Wishes) -> bool:
    """Whether its tasks are recordings of the same classes, whose frames are too alike to be split."""
    training = rows.splits == "train"
    tasks, tested = set(rows.tasks[training].tolist()), set(rows.tasks[rows.splits == "test"].tolist())
    if wishes.input_options.groups is False or "" in tasks or tested & tasks or (rows.groups != "").any():
        return False
    cells = set(zip(rows.labels[training].tolist(), rows.tasks[training].tolist(), strict=True))
    if min(Counter(label for label, _ in cells).values()) < 2:
        return False
    if wishes.shared or not all(map(_SESSION.fullmatch, tasks)):
        return bool(wishes.shared)
    if wishes.own_tasks is not False and not tasks | tested >= _CORE50:
        raise OptionError(
            "data.shared_test",
            f"{quoted(sorted(tasks, key=natural_order))} in {wishes.where} look like sessions, whose frames "
            "must not be split. Set this to true to test on whole sessions, or list those. If the examples "
            "are independent, set data.groups = false.",
        )
    return True


def _with_test(rows: Rows, wishes: Wishes, groupings: list[np.ndarray], by_session: bool) -> Rows:
    where, known = wishes.where, sorted(set(rows.tasks.tolist()), key=natural_order)
    named = [str(name) for name in wishes.shared] if isinstance(wishes.shared, tuple) else []
    if by_session and not (named or wishes.share) and set(known) == _CORE50:
        named = list(_CORE50_TEST)
    if unknown := [name for name in named if name not in known]:
        raise OptionError(
            "data.shared_test", f"{where} has no task {unknown[0]!r}. {suggest(unknown[0], known)}"
        )
    if set(named) == set(known):
        raise OptionError("data.shared_test", "leaves no task to train on.")
    if named:
        return _marked(rows, np.isin(rows.tasks, named), "test", f"all of {quoted(named)}")
    if by_session and known != [""]:
        return _with_whole_sessions(rows, "test", wishes.share, groupings, where)
    # Where there are tasks, each gives up its share of each class.
    strata = [
        f"{label} in {task}" if task else label for label, task in zip(rows.labels, rows.tasks, strict=True)
    ]
    groups = merged(*groupings) if groupings else None
    held = held_for_testing(list(map(str, strata)), wishes.share, groups, where)
    whole = "" if groups is None else " in whole groups"
    return _marked(rows, held, "test", held_out_text(wishes.share) + whole)


def _with_whole_sessions(
    rows: Rows, split: str, share: float | None, groupings: list[np.ndarray], where: str
) -> Rows:
    free = np.flatnonzero(rows.splits == "train")
    held = np.zeros(len(rows.splits), bool)
    if len(sessions := set(rows.tasks[free].tolist())) > 2:
        groups = merged(*(grouping[free] for grouping in groupings))
        held[free] = held_for_testing(rows.labels[free].tolist(), share, groups, where)
    names = sorted(set(rows.tasks[held].tolist()), key=natural_order)
    if not names or len(sessions) - len(names) < _FEWEST_LEFT:
        raise OptionError(
            "data.groups",
            "with one test set for all tasks, whole tasks are held out for testing and for validation, and "
            f"{where} has too few to leave {_FEWEST_LEFT} for training. Give validation data of your own, "
            "or set this to false if the examples within a task are independent.",
        )
    return _marked(
        replace(rows, tasks=np.where(held, "", rows.tasks)), held, split, f"all of {quoted(names)}"
    )


def _marked(rows: Rows, held: np.ndarray, split: str, source: str) -> Rows:
    return replace(rows, splits=np.where(held, split, rows.splits), sources=rows.sources | {split: source})
