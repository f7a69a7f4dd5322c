"""Reads Mini-ImageNet and ImageNet-R in the layouts in which they are passed around."""

import csv
import re
import warnings
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PureWindowsPath

from cltune.data.benchmark import Benchmark
from cltune.data.division import Wishes
from cltune.data.labels import natural_order, quoted
from cltune.data.parts import from_parts
from cltune.data.resize import resized
from cltune.data.sources.folders import SUFFIXES, find_splits, from_splits, images_in
from cltune.data.sources.locate import SPLIT_WORDS, child, entries, split_of
from cltune.data.sources.pickles import few_shot_part
from cltune.data.sources.split_files import Listing, Splits
from cltune.errors import CltuneError, DataError
from cltune.spec import InputOptions
from cltune.support.files import as_text

WORDNET_ID = re.compile(r"n[0-9]{8}")
# A standard set is split image by image, as its published results are.
_INPUT_OPTIONS = InputOptions(groups=False)


@dataclass(frozen=True)
class ImageNetSubset:
    title: str
    classes: int
    test_share: float
    layout: str


MINI_IMAGENET = ImageNetSubset(
    "Mini-ImageNet",
    100,
    1 / 6,
    "its train, val and test folders or pickles, or images/ with train.csv, val.csv and test.csv,",
)
IMAGENET_R = ImageNetSubset(
    "ImageNet-R",
    200,
    0.2,
    "the class folders of imagenet-r.tar, from https://github.com/hendrycks/imagenet-r,",
)


def load_imagenet(wanted: ImageNetSubset, root: Path, size: int, share: float | None) -> Benchmark:
    folder = child(root, wanted.title) or root
    advice = f"It cannot be downloaded automatically: put {wanted.layout} in {root / wanted.title.lower()}."
    pickles = [
        path for path in entries(folder) if path.suffix.lower() in (".pkl", ".pickle") and split_of(path.stem)
    ]
    if pickles and wanted is MINI_IMAGENET:
        return resized(_from_pickles(pickles, folder, share), size)
    if not images_in(folder):
        raise DataError(f"{wanted.title} is not in {root}. {advice}")
    found = (
        Splits(tables, f"the tables in {folder}") if (tables := _from_tables(folder)) else find_splits(folder)
    )
    splits = found.listings
    classes = [{name for name, _ in listing} for listing in splits.values()]
    every = sorted(set().union(*classes))
    if len(every) != wanted.classes:
        counts = f"{wanted.title} has {wanted.classes} classes, but {folder} has {len(every)}"
        if not all(WORDNET_ID.fullmatch(name) for name in every):
            raise DataError(f"{counts}: {quoted(every)}. {advice}")
        warnings.warn(f"{counts}. Results will not be comparable with published ones.", stacklevel=2)
    # The few-shot splits divide the classes, not the images of each class.
    if sum(map(len, classes)) == len(every):
        splits, share = {"train": list(chain(*splits.values()))}, share or wanted.test_share
    # One order for all layouts, so that they hold out the same images.
    for listing in splits.values():
        listing.sort(key=lambda entry: (natural_order(entry[0]), natural_order(entry[1].name)))
    return from_splits(replace(found, listings=splits), Wishes(str(folder), _INPUT_OPTIONS, share), size)


def _from_pickles(files: list[Path], folder: Path, share: float | None) -> Benchmark:
    """The few-shot splits divide the classes, so they are merged.

    Two files of the same classes are a split.
    """
    files = sorted(files, key=lambda path: list(SPLIT_WORDS).index(split_of(path.stem) or ""))
    parts = [few_shot_part(path) for path in files]
    if len(parts) > 1 and all(set(part.y) == set(parts[0].y) for part in parts):
        parts = [
            replace(part, split=split_of(path.stem) or "") for part, path in zip(parts, files, strict=True)
        ]
    else:
        share = share or MINI_IMAGENET.test_share
    data = from_parts(parts, Wishes(str(folder), _INPUT_OPTIONS, share))
    if len(data.classes) != MINI_IMAGENET.classes:
        raise DataError(
            f"Mini-ImageNet has 100 classes, but {quoted(files)} hold {len(data.classes)}. Put all three "
            "pickles there."
        )
    return data


def _from_tables(folder: Path) -> dict[str, Listing]:
    """The images that train.csv, val.csv and test.csv name, or nothing if there is no such layout."""
    images = child(folder, "images")
    places = [folder, *(path for path in entries(folder) if path.name.lower() in ("split", "splits"))]
    tables = {
        split: table for place in places for split in SPLIT_WORDS if (table := child(place, f"{split}.csv"))
    }
    if images is None or "train" not in tables:
        return {}
    files = {path.name.lower(): path for path in images_in(images)}
    splits: dict[str, Listing] = {}
    seen: dict[str, str] = {}
    for split, table in tables.items():
        splits[split] = []
        for line, name, label in _rows(table):
            where = f"{table}, line {line}"
            if name.lower() not in files:
                raise DataError(f"{where} names {name}, which is not in {images}.")
            if (earlier := seen.setdefault(name.lower(), where)) != where:
                raise DataError(f"{name} is listed twice: in {earlier} and in {where}.")
            splits[split].append((label, files[name.lower()]))
    return splits


def _rows(table: Path) -> list[tuple[int, str, str]]:
    """(line number, file name, label) of each row that names an image."""
    try:
        text = as_text(table.read_bytes())
        reader = csv.reader(text.splitlines(), delimiter=max(",;\t|", key=text.count), skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (OSError, csv.Error) as error:
        raise DataError(f"cannot read {table}: {error}.") from None
    except CltuneError as error:
        raise DataError(f"{table}: {error}") from None
    rows: list[tuple[int, str, str]] = []
    label_column = None
    for line, cells in lines:
        names = [cell for cell in cells if PureWindowsPath(cell).suffix.lower() in SUFFIXES]
        if not names:
            if "label" in (headings := [cell.lower() for cell in cells]):
                label_column = headings.index("label")
            elif any(WORDNET_ID.search(cell) for cell in cells):
                raise DataError(f"{table}, line {line} names no image file: {quoted(cells)}.")
            continue
        candidates = cells if label_column is None else cells[label_column : label_column + 1]
        labels = [cell for cell in candidates if cell and cell not in names]
        if len(names) != 1 or len(labels) != 1:
            raise DataError(
                f"{table}, line {line} must have the columns filename and label: {quoted(cells)}."
            )
        rows.append((line, PureWindowsPath(names[0]).name, labels[0]))
    if not rows:
        raise DataError(f"{table} names no image files. It must have the columns filename and label.")
    return rows
