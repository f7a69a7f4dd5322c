"""The user's own data as image files, in one folder per class."""

import re
from pathlib import Path

from cltune.data.benchmark import Benchmark
from cltune.data.images import load_images
from cltune.data.labels import class_list, hold_out, positions, quoted, refuse_test_share
from cltune.data.locate import entries
from cltune.data.resize import Side
from cltune.errors import DataError
from cltune.options import Fraction

# HEIC is here although Pillow needs a plug-in for it, so that such photos are named and not skipped.
SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
) | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"}
SPLIT_WORDS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "testset", "eval", "evaluation"),
}

# (class name, file) pairs.
Listing = list[tuple[str, Path]]


def folders(root: Path, size: Side | None = None, test: Fraction | None = None) -> Benchmark:
    """Images in one folder per class, with or without train and test folders above them."""
    if not root.is_dir():
        raise DataError(f"there is no folder {root}. It must hold one folder of images per class.")
    return from_splits(find_splits(root), root, size, test)


def find_splits(root: Path) -> dict[str, Listing]:
    """The images under "train" and, if there are such folders, under "val" and "test"."""
    root = _unwrapped(root)
    subfolders = _subfolders(root)
    # A class may be called "train", as in CIFAR-100. A split differs in having classes inside it.
    if not any(split_of(folder.name) == "train" and _holds_classes(folder) for folder in subfolders):
        return {"train": _classes(root)}
    splits: dict[str, Path] = {}
    for folder in subfolders:
        if (split := split_of(folder.name)) and splits.setdefault(split, folder) != folder:
            raise DataError(f"both {splits[split]} and {folder} look like {split} data. Keep one of them.")
    if len(splits) == 1 and (others := [f.name for f in subfolders if f != splits["train"] and images_in(f)]):
        raise DataError(
            f"{root} has images in {quoted(others)}, beside {splits['train'].name}. "
            f'Name the folder of test data "test", or point at {splits["train"]}.',
        )
    return {split: _classes(_unwrapped(folder)) for split, folder in splits.items()}


def from_splits(splits: dict[str, Listing], root: Path, size: int | None, share: float | None) -> Benchmark:
    """Tests on "test", else on "val", else on `share` of every class, and trains on the rest."""
    train, *others = (splits[split] for split in SPLIT_WORDS if split in splits)
    if others:
        refuse_test_share(share, str(root))
        test = others.pop()
        train = train + (others[0] if others else [])
    else:
        kept, held = hold_out([name for name, _ in train], share, str(root))
        train, test = [train[row] for row in kept], [train[row] for row in held]
    classes = class_list((name for name, _ in train), (name for name, _ in test), str(root))
    # Training files first, so that both splits are slices of one memory map.
    x, digest = load_images([path for _, path in train + test], size, (str(root), share))
    y = positions((name for name, _ in train + test), classes)
    cut = len(train)
    return Benchmark(x[:cut], y[:cut], x[cut:], y[cut:], classes, digest=digest)


def split_of(name: str) -> str | None:
    """Which split a name such as "Train" or "seg_test" stands for."""
    words = set(re.findall(r"[a-z]+", name.lower()))
    return next((split for split, spellings in SPLIT_WORDS.items() if words & set(spellings)), None)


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


def _classes(folder: Path) -> Listing:
    found = {path.name: images_in(path) for path in _subfolders(folder)}
    if not any(found.values()):
        raise DataError(f"{folder} has no class folders with images. Lay it out as {folder}/CLASS/IMAGE.jpg.")
    if all(split_of(name) for name in found) and "train" in map(split_of, found):
        raise DataError(
            f"{quoted(list(found))} in {folder} must each hold two or more class folders of images."
        )
    if empty := [name for name, files in found.items() if not files]:
        raise DataError(f"{folder} has class folders without images: {quoted(empty)}. Fill or remove them.")
    return [(name, path) for name, files in found.items() for path in files]
