"""The user's own data as image files, in one folder per class."""

from dataclasses import replace
from pathlib import Path

from cltune.data.benchmark import Benchmark
from cltune.data.labels import class_list, positions, quoted
from cltune.data.own_tasks import SharedTest, check_test_keys, held_out_rows, with_own_tasks
from cltune.data.sources import split_files
from cltune.data.sources.domains import by_domain
from cltune.data.sources.images import load_images
from cltune.data.sources.locate import SPLIT_WORDS, child, entries, split_of
from cltune.data.sources.split_files import Listing, Splits
from cltune.errors import DataError, OptionError
from cltune.options import Fraction, Side
from cltune.spec import Reading

# HEIC is here although Pillow needs a plug-in for it, so that such photos are named and not skipped.
SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
) | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"}


def folders(
    root: Path,
    size: Side | None = None,
    test: Fraction | None = None,
    own_split: bool | None = None,
    cltune_reading: Reading = Reading(),
    domains: bool | None = None,
    own_tasks: bool | None = None,
    shared_test: SharedTest = None,
) -> Benchmark:
    """Images in one folder per class, with or without folders of domains, or train and test, above them."""
    if not root.is_dir():
        raise DataError(f"there is no folder {root}. It must hold one folder of images per class.")
    if cltune_reading.raw:
        raise OptionError("data.raw", "is for arrays, and these are image files. Remove it.")
    splits = find_splits(root, own_split is not False)
    if domains is not False:
        splits = by_domain(splits, root, domains)
    if own_tasks is False:
        splits = replace(splits, domains={})
    return from_splits(splits, root, size, test, cltune_reading.scale, shared_test)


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


def from_splits(
    splits: Splits,
    root: Path,
    size: int | None,
    share: float | None,
    scale: float | None = None,
    shared: SharedTest = None,
) -> Benchmark:
    """The decoded images. The test data is "test", else "val", else `share` of every class."""
    train, *others = (splits.listings[split] for split in SPLIT_WORDS if split in splits.listings)
    where, domains = str(root), splits.domains

    def tasks(listing: Listing) -> list[str]:
        found = [domains[path] for _, path in listing if path in domains]
        return found if len(found) == len(listing) else []

    check_test_keys(share, shared, bool(domains), bool(others), where)
    if others:
        test, source = others.pop(), splits.source
        train = train + (others[0] if others else [])
        if domains and not tasks(train):
            raise DataError(
                f"{root} has domains, but not in its validation data. Set data.own_tasks = false."
            )
    else:
        kept, held, source = held_out_rows([name for name, _ in train], tasks(train), share, shared, where)
        train, test = [train[row] for row in kept], [train[row] for row in held]
    classes = class_list((name for name, _ in train), (name for name, _ in test), where)
    # Training files first, so that both splits are slices of one memory map.
    files, cut = [path for _, path in train + test], len(train)
    entry = (where, share, shared) if domains else (where, share)  # each orders the files in its own way
    x, digest, stored = load_images(lambda: files, len(files), files, size, entry, scale)
    y = positions((name for name, _ in train + test), classes)
    data = Benchmark(x[:cut], y[:cut], x[cut:], y[cut:], classes, digest=digest, test_source=source)
    data = with_own_tasks(data, tasks(train), tasks(test), bool(shared), where)
    return replace(data, warnings=tuple(splits.warnings), stored=stored)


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
