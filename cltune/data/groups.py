"""Examples that must stay on one side of a split, and the one way in which a split is drawn."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cltune.data.spill import chunks
from cltune.support.randomness import stream

# So many values from the middle of an example tell most apart, and spare reading the rest from disk.
_GLIMPSE = 1024
TOO_FEW = (
    "Equal examples, the files of a sub-folder and the rows of a group stay on one side. Add more, give "
    "splits of your own, or set data.groups = false if the examples are independent."
)


def group_names(setting: bool | str) -> tuple[str, ...]:
    """The names that the column or array of groups may have, given the value of data.groups."""
    if isinstance(setting, str):
        return (setting,)
    return ("group", "groups", "group_id", "group_ids") if setting else ()


def copies_in(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """For each example of the arrays in a row, the position of the first that equals it."""
    glimpses = np.concatenate([_glimpses(chunk) for x in arrays for chunk in chunks(x)])
    _, kinds, counts = np.unique(glimpses, return_inverse=True, return_counts=True)
    alike, firsts = counts[kinds] > 1, np.arange(len(glimpses))
    by_array = np.split(alike, np.cumsum([len(x) for x in arrays])[:-1])
    rows = (x[row] for x, own in zip(arrays, by_array, strict=True) for row in np.flatnonzero(own))
    firsts[alike] = firsts[alike][_firsts([hashlib.sha256(_bits(row).tobytes()).digest() for row in rows])]
    return firsts


def _glimpses(x: np.ndarray) -> np.ndarray:
    """A cheap hash of each example, which is equal for equal ones and seldom for others."""
    flat = x.reshape(len(x), -1)
    start = max(flat.shape[1] - _GLIMPSE, 0) // 2
    bits = _bits(flat[:, start : start + _GLIMPSE])
    return (bits ^ bits >> 32) @ stream("glimpses").integers(2**63, size=bits.shape[1], dtype=np.uint64)


def _bits(values: np.ndarray) -> np.ndarray:
    # Adding zero makes one number of 0.0 and −0.0.
    return np.add(values, 0, dtype=np.float64).view(np.uint64)


def _firsts(keys: Sequence[object]) -> np.ndarray:
    seen: dict[object, int] = {}
    return np.array([seen.setdefault(key, at) for at, key in enumerate(keys)], np.int64)


def named_groups(names: Sequence[str]) -> np.ndarray:
    """For each example, the position of the first of its group. One without a name is by itself."""
    return _firsts([name or at for at, name in enumerate(names)]) if any(names) else np.arange(len(names))


def merged(*groupings: np.ndarray) -> np.ndarray | None:
    """The smallest groups that cut through none of these. None if every example is by itself."""
    alone = np.arange(len(groupings[0]))
    groups, before = alone, None
    while before is None or (groups != before).any():
        before = groups
        for given in groupings:
            lowest = np.full(given.max() + 1, len(groups))
            np.minimum.at(lowest, given, groups)
            groups = groups[lowest[given]]
    return None if (groups == alone).all() else groups


def held_out(strata: Sequence[np.ndarray], share: float, count: int, groups: np.ndarray | None) -> np.ndarray:
    """Which of `count` examples are held out: the first `share` of each stratum, or as near as groups allow.

    Every stratum keeps something. One that cannot be split gives nothing.
    """
    held = np.zeros(count, bool)
    wanted = [max(min(max(round(share * len(rows)), 1), len(rows) - 1), 0) for rows in strata]
    if groups is None:
        for rows, amount in zip(strata, wanted, strict=True):
            held[rows[:amount]] = True
        return held
    stratum_of, kept = np.zeros(count, np.int64), [len(rows) for rows in strata]
    for stratum, rows in enumerate(strata):
        stratum_of[rows] = stratum
    by_group = np.argsort(groups, kind="stable")
    ends = np.bincount(groups).cumsum()

    def give(group: int) -> None:
        rows = by_group[ends[group - 1] if group else 0 : ends[group]]
        taken = Counter(stratum_of[rows].tolist())
        if not held[rows[0]] and all(amount < kept[stratum] for stratum, amount in taken.items()):
            held[rows] = True
            for stratum, amount in taken.items():
                kept[stratum] -= amount

    for stratum, rows in enumerate(strata):
        sizes = Counter(groups[rows].tolist())
        for group, size in sizes.items():
            if size <= 2 * (wanted[stratum] - len(rows) + kept[stratum]):  # it comes nearer to the share
                give(group)
        for group in sorted(sizes, key=sizes.__getitem__):
            if kept[stratum] < len(rows):
                break
            give(group)
    return held
