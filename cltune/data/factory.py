"""Turns what a data source or a user's factory returned into a checked `Benchmark`."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
from PIL import Image

from cltune.data.benchmark import Benchmark
from cltune.data.division import Wishes, not_for_testing, overlaps
from cltune.data.groups import copies_in, merged, named_groups
from cltune.data.labels import class_list, label_names, positions, quoted
from cltune.data.own_tasks import with_own_tasks
from cltune.data.parts import Part, from_parts, per_example, rows_of, warned
from cltune.data.pixels import channels_first, standard_form
from cltune.data.scale import survey
from cltune.data.sources.images import Shape, Whites, common_form, header, to_array
from cltune.data.spill import collect
from cltune.errors import CltuneError, OptionError
from cltune.spec import InputOptions

EXPECTED = (
    "A factory returns a (train, test) pair of datasets, a dict with those keys and perhaps val, "
    "one dataset, or a Benchmark. A dataset yields (image or tensor or array, label)."
)
# Enough that a random flip goes unnoticed only once in 65,536 times.
EXAMPLES_READ_TWICE = 16
_SPLITS = {"train": "training", "val": "validation", "test": "test"}


def as_benchmark(made: object, input_options: InputOptions = InputOptions()) -> Benchmark:
    """What a user's factory returned."""
    if isinstance(input_options.groups, str):
        raise OptionError(
            "data.groups", "names a column or array. A factory returns a Benchmark with group_train."
        )
    if isinstance(made, Benchmark):
        return _with_groups(_checked(made, input_options), input_options)
    datasets, wishes = _datasets(made), Wishes("the factory's data", input_options)
    for split, dataset in datasets.items():
        _refuse_randomness(dataset, _title(split, datasets))
    pictures = _image_form(datasets, wishes)
    parts = [_read(dataset, split, _title(split, datasets), pictures) for split, dataset in datasets.items()]
    if pictures and pictures[1]:  # deep images have had their scale
        wishes = replace(wishes, input_options=replace(input_options, scale=255, raw=None))
    data = from_parts(parts, wishes)
    note = "Only the input and the label of each example are used. For tasks of your own, return a Benchmark."
    return warned(data, [note]) if len(next(_items(datasets["train"]))) > 2 else data


def _with_groups(data: Benchmark, input_options: InputOptions) -> Benchmark:
    count, held = len(data.y_train), data.is_validation if input_options.own_validation else None
    copies = copies_in([data.x_train, data.x_test])
    splits = np.array(["train"] * count + ["test"] * len(data.y_test))
    splits[np.flatnonzero(held) if held is not None else []] = "val"
    groups = None
    if input_options.groups and held is None:
        names = per_example(
            Part(data.x_train, None, "the Benchmark's x_train", ""), data.group_train, "group_train"
        )
        groups = merged(named_groups(names), copies[:count])
    unsaid = [text for text in overlaps(splits, copies) if text not in data.warnings]
    return warned(replace(data, is_validation=held, group_train=groups), unsaid)


def _checked(data: Benchmark, input_options: InputOptions) -> Benchmark:
    classes = tuple(label_names(data.classes, "the Benchmark's classes"))
    if twice := sorted({name for name in classes if classes.count(name) > 1}):
        raise OptionError("data.name", f"the Benchmark lists these classes more than once: {quoted(twice)}.")
    parts = [
        Part(np.asanyarray(x), y, f"the Benchmark's x_{split}", f"the Benchmark's y_{split}")
        for split, x, y in (("train", data.x_train, data.y_train), ("test", data.x_test, data.y_test))
    ]
    labels = _class_names(parts, classes)
    trained = set(class_list(labels[0], labels[1], "the Benchmark"))
    if unused := [name for name in classes if name not in trained]:
        raise OptionError(
            "data.name", f"the Benchmark has classes without training examples: {quoted(unused)}."
        )
    if not 0 <= data.leading < len(classes):
        raise OptionError("data.name", f"the Benchmark's leading must be below its {len(classes)} classes.")
    inputs = {part.x_name: part.x for part in parts}
    x_train, x_test = inputs.values()
    if input_options.scale or input_options.raw is not None or not (data.stored or _is_standard(parts)):
        (x_train, x_test), stored, warnings = standard_form(inputs, input_options)
        data = warned(replace(data, stored=stored), warnings)
    if data.is_validation is not None:
        held = np.asarray(data.is_validation)
        if held.dtype != bool or held.shape != (len(x_train),):
            raise OptionError(
                "data.name", "the Benchmark's is_validation needs True or False for each of x_train."
            )
        data = replace(data, is_validation=held)
    if data.task_train is not None or data.task_test is not None:
        train, test = parts
        data = _with_tasks(data, [replace(train, task=data.task_train), replace(test, task=data.task_test)])
    y_train, y_test = (positions(names, classes) for names in labels)
    return replace(data, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=classes)


def _with_tasks(data: Benchmark, parts: list[Part]) -> Benchmark:
    """The data with its tasks checked: positions in `task_names` or, without those, any labels."""
    train, test = (per_example(part, part.task, f"the task array of {part.x_name}") for part in parts)
    if any(train) and not data.shared_test and not set(test) <= set(train):
        raise OptionError(
            "data.name",
            "the Benchmark's task_test must give each test example a task that task_train has. If one test "
            "set serves all tasks, give it shared_test=True.",
        )
    found = with_own_tasks(data, train, test, data.shared_test, "the Benchmark")
    if data.task_names and list(found.task_names) != [str(place) for place in range(len(data.task_names))]:
        raise OptionError(
            "data.name", "the Benchmark's tasks must be positions in its task_names, and use them all."
        )
    return replace(found, task_names=tuple(map(str, data.task_names)) or found.task_names)


def _class_names(parts: list[Part], classes: tuple[str, ...]) -> list[list[str]]:
    """Each example's class. Labels are positions in `classes` or, failing that, the names themselves."""
    labels = [label_names(part.y, part.y_name) for part in parts]
    for part, y in zip(parts, labels, strict=True):
        if len(y) != len(part.x):
            raise OptionError("data.name", f"{part.y_name} has {len(y)} labels for {len(part.x)} examples.")
    used = set().union(*labels)
    by_position = {str(position): name for position, name in enumerate(classes)}
    if used <= by_position.keys():
        return [[by_position[label] for label in y] for y in labels]
    if used <= set(classes):
        return labels
    # Labels that start at 1 or have gaps follow the classes in their natural order.
    ranked = class_list(labels[0], labels[1], "the Benchmark")
    if len(ranked) != len(classes) or not all(label.lstrip("-").isdecimal() for label in ranked):
        raise OptionError(
            "data.name",
            f"the Benchmark's labels {quoted(ranked)} do not match its classes {quoted(classes)}.",
        )
    by_rank = dict(zip(ranked, classes, strict=True))
    return [[by_rank[label] for label in y] for y in labels]


def _is_standard(parts: list[Part]) -> bool:
    """Whether the inputs are as `Benchmark` describes them, and so must not be rescaled."""
    train, test = (part.x for part in parts)
    alike = (train.dtype, train.shape[1:]) == (test.dtype, test.shape[1:])
    if not (alike and train.dtype in (np.uint8, np.float32)):
        return False
    for part in parts:
        survey(channels_first(part.x, part.x_name), part.x_name)
    return channels_first(train, parts[0].x_name) is train


def _datasets(made: object) -> dict[str, Any]:
    """The datasets, by split."""
    if isinstance(made, Mapping):
        if not {"train", "test"} <= set(made) <= set(_SPLITS):
            raise OptionError("data.name", f"the factory returned the keys {quoted(list(made))}. {EXPECTED}")
        datasets = {split: made[split] for split in _SPLITS if split in made}
    elif isinstance(made, tuple | list) and len(made) == 2:
        datasets = {"train": made[0], "test": made[1]}
    else:
        datasets = {"train": made}
    for split, dataset in datasets.items():
        is_iterable = hasattr(dataset, "__getitem__") or hasattr(dataset, "__iter__")
        # An iterator would be used up by the first of several readings.
        if (
            not is_iterable
            or isinstance(dataset, str | np.ndarray | Iterator)
            or hasattr(dataset, "batch_size")
        ):
            raise OptionError(
                "data.name", f"{_title(split, datasets)} is of type {type(dataset).__name__}. {EXPECTED}"
            )
    return datasets


def _title(split: str, datasets: dict[str, Any]) -> str:
    return f"the {_SPLITS[split]} dataset" if len(datasets) > 1 else "the dataset"


def _image_form(datasets: dict[str, Any], wishes: Wishes) -> tuple[Shape, Whites] | None:
    """The shape and white level for PIL images, which takes a reading of its own. None for arrays."""
    headers, parts = [], []
    for split, dataset in datasets.items():
        title, labels = _title(split, datasets), []
        for x, label in takewhile(lambda pair: isinstance(pair[0], Image.Image), _examples(dataset, title)):
            headers.append(header(x))
            labels.append(label)
        if not labels:
            break
        parts.append(Part(np.arange(len(labels)), labels, title, title, split=split))
    if not headers:
        return None
    return common_form(headers, not_for_testing(rows_of(parts), wishes), None, wishes.input_options.scale)


def _items(dataset: Any) -> Iterator[Any]:
    indexed = isinstance(dataset, Sized) and not hasattr(dataset, "__iter__")
    return (dataset[row] for row in range(len(dataset))) if indexed else iter(dataset)


def _examples(dataset: Any, title: str) -> Iterator[tuple[Any, Any]]:
    index = 0
    try:
        for item in _items(dataset):
            if not isinstance(item, tuple | list) or len(item) < 2:
                raise OptionError("data.name", f"example {index} of {title} is not a pair. {EXPECTED}")
            x = item[0]
            if isinstance(x, Image.Image):
                x.load()
            yield x if isinstance(x, Image.Image) else _array(x), _array(item[1]).squeeze()
            index += 1
    except CltuneError:
        raise
    except Exception as error:  # the user's own code
        raise OptionError(
            "data.name", f"cannot read example {index} of {title}: {type(error).__name__}: {error}"
        ) from error
    if index == 0:
        raise OptionError("data.name", f"{title} is empty.")


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor; numpy has no bfloat16
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    return np.array(value)  # a copy, because a dataset may reuse its buffer


def _refuse_randomness(dataset: Any, title: str) -> None:
    """A random transform would be frozen into the data, and differently in every process."""
    first, again = (list(islice(_examples(dataset, title), EXAMPLES_READ_TWICE)) for _ in range(2))
    for index, ((x, _), (y, _)) in enumerate(zip(first, again, strict=False)):
        if np.asarray(x).tobytes() != np.asarray(y).tobytes():
            raise OptionError(
                "data.name",
                f"example {index} of {title} differs each time it is read. "
                "Remove random transforms and shuffling, and set data.augment instead.",
            )


def _read(dataset: Any, split: str, title: str, pictures: tuple[Shape, Whites] | None) -> Part:
    labels: list[np.ndarray] = []

    def inputs() -> Iterator[np.ndarray]:
        first = None
        for index, (x, label) in enumerate(_examples(dataset, title)):
            if pictures and isinstance(x, Image.Image):
                try:
                    x = to_array(x, *pictures)
                except ValueError as error:
                    raise OptionError("data.name", f"example {index} of {title}: {error}.") from None
            x = np.asarray(x)
            form = f"{x.dtype} of shape {x.shape}, with a label of shape {label.shape}"
            first = first or form
            if form != first:
                raise OptionError(
                    "data.name",
                    f"example {index} of {title} is {form}, but the first is {first}. "
                    "Make them alike, or yield PIL images, which may differ in size.",
                )
            labels.append(label)
            yield x[None]

    x = collect(inputs())
    return Part(x, np.array(labels), title, title, split=split)
