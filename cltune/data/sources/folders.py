"""The user's own data as image files, in one folder per class."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from cltune.data.benchmark import Benchmark, Stored
from cltune.data.division import Division, Rows, Wishes, divide
from cltune.data.groups import copies_in
from cltune.data.labels import quoted
from cltune.data.own_tasks import SharedTest
from cltune.data.parts import warned
from cltune.data.sources import split_files
from cltune.data.sources.domains import by_domain
from cltune.data.sources.images import load_images
from cltune.data.sources.locate import SPLIT_WORDS, child, entries, split_of
from cltune.data.sources.split_files import Listing, Splits
from cltune.errors import DataError, OptionError
from cltune.options import Fraction, Side
from cltune.spec import InputOptions

# HEIC is here although Pillow needs a plug-in for it, so that such photos are named and not skipped.
SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
) | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"}


def folders(
    root: Path,
    size: Side | None = None,
    test: Fraction | None = None,
    own_split: bool | None = None,
    input_options: InputOptions = InputOptions(),
    domains: bool | None = None,
    own_tasks: bool | None = None,
    shared_test: SharedTest = None,
) -> Benchmark:
    """Images in one folder per class, with or without folders of domains, or train and test, above them."""
    if not root.is_dir():
        raise DataError(f"there is no folder {root}. It must hold one folder of images per class.")
    if input_options.raw:
        raise OptionError("data.raw", "is for arrays, and these are image files. Remove it.")
    if isinstance(input_options.groups, str):
        raise OptionError(
            "data.groups", "names a column or array. The groups of images are their sub-folders."
        )
    splits = find_splits(root, own_split is not False)
    if domains is not False:
        splits = by_domain(splits, root, domains)
    return from_splits(splits, Wishes(str(root), input_options, test, shared_test, own_tasks), size)


def find_splits(root: Path, listed: bool = True) -> Splits:
    """The splits, by folders or else, if `listed`, by text files in or beside the root."""
    root, found = _unwrapped(root), Splits({})
    subfolders = _subfolders(root)
    # A class may be called "train", as in CIFAR-100. A split differs in having classes inside it.
    if not any(split_of(folder.name) == "train" and _holds_classes(folder) for folder in subfolders):
        # An archive such as CUB's has its classes in images/, beside folders of annotations.
        if (images := child(root, "images")) and _holds_classes(images):
            root = _unwrapped(images)
        everything = _classes(root, found)
        found.listings, found.source = (
            split_files.own_split(root, everything, found.warnings) if listed else ({}, "")
        )
        found.listings = found.listings or {"train": everything}
        return found
    splits: dict[str, Path] = {}
    for folder in subfolders:
        if (split := split_of(folder.name)) and splits.setdefault(split, folder) != folder:
            raise DataError(f"both {splits[split]} and {folder} look like {split} data. Keep one of them.")
    if others := [f.name for f in subfolders if f not in splits.values() and images_in(f)]:
        if len(splits) == 1:
            raise DataError(
                f"{root} has images in {quoted(others)}, beside {splits['train'].name}. "
                f'Name the folder of test data "test", or point at {splits["train"]}.',
            )
        found.warnings.append(f"The images in {quoted(others)} of {root} are in no split, and are left out.")
    found.listings["train"] = train = _classes(_unwrapped(splits["train"]), found)
    for folder, split in ((splits[split], split) for split in ("val", "test") if split in splits):
        if _holds_classes(folder):
            listing = _classes(_unwrapped(folder), found)
        else:
            listing = split_files.annotated(folder, images_in(folder), {name for name, _ in train})
        if listing:
            found.listings[split], found.source = listing, str(folder)
        else:
            found.warnings.append(
                f"{folder} has no labels, neither class folders nor a list, and is left out."
            )
    return found


def from_splits(splits: Splits, wishes: Wishes, size: int | None) -> Benchmark:
    """The decoded images. They are stored with the training files first, so each split is one slice."""
    listings = {split: splits.listings[split] for split in SPLIT_WORDS if split in splits.listings}
    names, paths = zip(*chain(*listings.values()), strict=True)
    columns = (
        names,
        [split for split, listing in listings.items() for _ in listing],
        [splits.domains.get(path, "") for path in paths],
        [group for listing in listings.values() for group in _groups(listing, splits.domains)],
    )
    sources = dict.fromkeys(listings, splits.source)
    sources |= {"val": f"the validation images of {wishes.where}"} if len(listings) == 3 else {}
    rows = Rows(sources, *(np.array(column, object) for column in columns))

    def decoded(division: Division, *entry: object) -> tuple[np.ndarray, str, Stored]:
        files = [paths[row] for row in (*division.train, *division.test)]
        source = wishes.where, wishes.share, *([wishes.shared] if splits.domains else []), *entry
        deciding = np.arange(len(files)) < len(division.train)
        return load_images(lambda: files, deciding, size, source, wishes.input_options.scale)

    first = divide(rows, wishes)
    x, digest, stored = decoded(first)
    division = divide(rows, wishes, copies_in([x])[np.argsort([*first.train, *first.test])])
    if not np.array_equal(division.test, first.test):  # only the pixels could show that some are equal
        x, digest, stored = decoded(division, "with equal images together")
    cut = len(division.train)
    data = replace(division.data, x_train=x[:cut], x_test=x[cut:], digest=digest, stored=stored)
    return warned(data, splits.warnings)


def _groups(listing: Listing, domains: dict[Path, str]) -> list[str]:
    """Each image's sub-folder, at the first depth at which those of its class part. It may have none."""
    folders: dict[tuple[str, str | None], set[str]] = {}
    for name, path in listing:
        folders.setdefault((name, domains.get(path)), set()).add(str(path.parent))
    depths = {key: len(Path(os.path.commonpath(list(own))).parts) for key, own in folders.items()}
    below = (path.parts[depths[name, domains.get(path)] : -1] for name, path in listing)
    return [inside[0] if inside else "" for inside in below]


def images_in(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Image files at any depth, in natural order."""
    if (real := folder.resolve()) in above:
        return []  # a link back to a parent
    found = []
    for path in entries(folder):
        if path.is_dir():
            found += images_in(path, (*above, real))
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _unwrapped(folder: Path) -> Path:
    """Skips the lone folder that unpacking an archive leaves around its content."""
    inside = _subfolders(folder)
    if len(inside) == 1 and not inside[0].is_symlink() and _subfolders(inside[0]):
        return _unwrapped(inside[0])
    return folder


def _holds_classes(folder: Path) -> bool:
    return len(_subfolders(_unwrapped(folder))) > 1


def _classes(folder: Path, splits: Splits) -> Listing:
    found = {path.name: images_in(path) for path in _subfolders(folder)}
    if not any(found.values()):
        raise DataError(f"{folder} has no class folders with images. Lay it out as {folder}/CLASS/IMAGE.jpg.")
    if all(split_of(name) for name in found) and "train" in map(split_of, found):
        raise DataError(
            f"{quoted(list(found))} in {folder} must each hold two or more class folders of images."
        )
    if loose := [path.name for path in entries(folder) if path.suffix.lower() in SUFFIXES and path.is_file()]:
        splits.warnings.append(f"{quoted(loose)} in {folder} lie in no class folder, and are left out.")
    if empty := [name for name, files in found.items() if not files]:
        raise DataError(f"{folder} has class folders without images: {quoted(empty)}. Fill or remove them.")
    listing = [(name, path) for name, files in found.items() for path in files]
    splits.inside |= {path: path.parts[len(folder.parts) + 1 : -1] for _, path in listing}
    return listing
