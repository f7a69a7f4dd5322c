"""Makes a `Benchmark` of the user's arrays, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.division import Rows, Wishes, divide
from cltune.data.groups import copies_in
from cltune.data.labels import label_names, target_warnings
from cltune.data.pixels import channels_first, standard_form
from cltune.data.spill import chunks, collect, take
from cltune.errors import DataError

_TOO_MANY_FOR_ONE_CLASS = 10


@dataclass(frozen=True)
class Part:
    """Examples and their labels as they came, and what messages call each.

    task, group: of each example, if given. split: "train", "val" or "test".
    """

    x: np.ndarray
    y: Any
    x_name: str
    y_name: str
    task: Any = None
    group: Any = None
    split: str = "train"


def from_parts(parts: Sequence[Part], wishes: Wishes) -> Benchmark:
    """The parts come in the order of training, validation and test data."""
    views = [channels_first(part.x, part.x_name, bool(wishes.input_options.raw)) for part in parts]
    rows = rows_of(parts)
    warnings = target_warnings(rows.labels[rows.splits == "train"].tolist(), parts[0].y_name)
    division = divide(rows, wishes, copies_in(views))
    whole = parts[-1].split == "train"
    deciding = division.train if whole and len(parts) == 1 else None
    inputs, stored, scaling = standard_form(
        {part.x_name: part.x for part in parts}, wishes.input_options, deciding
    )
    if whole:
        x = _in_a_row(inputs)
        x_train, x_test = take(x, division.train), take(x, division.test)
    else:
        x_train, x_test = _in_a_row(inputs[:-1]), inputs[-1]
    if "None" in division.data.classes:
        warnings += ["The label 'None' counts as a class. If it marks missing labels, drop those examples."]
    return warned(replace(division.data, x_train=x_train, x_test=x_test, stored=stored), scaling + warnings)


def rows_of(parts: Sequence[Part]) -> Rows:
    labels = [per_example(part, part.y, part.y_name) for part in parts]
    last = parts[-1]
    if last.split != "train" and len(set(labels[-1])) == 1 and len(labels[-1]) > _TOO_MANY_FOR_ONE_CLASS:
        raise DataError(
            f"{last.y_name} is {labels[-1][0]!r} throughout, as for unlabelled data. Leave that part out."
        )
    splits = [[part.split] * len(part.x) for part in parts]
    tasks = [per_example(part, part.task, f"the task array of {part.x_name}") for part in parts]
    groups = [per_example(part, part.group, f"the group array of {part.x_name}") for part in parts]
    columns = (np.array(list(chain(*column)), object) for column in (labels, splits, tasks, groups))
    return Rows({part.split: part.x_name for part in parts}, *columns)


def per_example(part: Part, labels: Any, where: str) -> list[str]:
    """Text for each example, which is empty if there are no such labels."""
    names = [""] * len(part.x) if labels is None else label_names(labels, where)
    if len(names) != len(part.x):
        raise DataError(f"{part.x_name} has {len(part.x)} examples, but {where} has {len(names)} labels.")
    return names


def warned(data: Benchmark, warnings: Sequence[str]) -> Benchmark:
    return replace(data, warnings=(*data.warnings, *warnings))


def _in_a_row(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else collect(piece for x in arrays for piece in chunks(x))
