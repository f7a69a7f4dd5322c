"""Reads the text files with which a set of images says which are for testing, or what their labels are."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cltune.data.labels import quoted
from cltune.data.sources.locate import child, entries, split_of
from cltune.errors import CltuneError, DataError
from cltune.support.files import as_text

Listing = list[tuple[str, Path]]  # (class name, file) pairs
_TEXT = (".txt", ".csv", ".tsv", ".lst")
_FOLDERS = ("meta", "split", "splits", "lists", "labels", "imagesets", "annotations")
_LOOKS_LIKE_A_SPLIT = re.compile("train|test|val|split|meta|partition", re.IGNORECASE)
_MOST_BYTES = 200_000_000
_OPT_OUT = "Or set data.own_split = false to let cltune hold out its own test data."


@dataclass
class Splits:
    """The images of "train" and, if there are such, "val" and "test". source: of the last of them.

    inside: by image, the folders between its top folder and itself. domains: by image, if there are any.
    """

    listings: dict[str, Listing]
    source: str = ""
    warnings: list[str] = field(default_factory=list)
    inside: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    domains: dict[Path, str] = field(default_factory=dict)


def own_split(folder: Path, listing: Listing, warnings: list[str]) -> tuple[dict[str, Listing], str]:
    """The splits that files in or beside the folder give, and those files' names. Empty if there are none."""
    find = _Finder(folder, [path for _, path in listing])
    splits, sources = dict[Path, str](), dict[str, Path]()
    testing: dict[tuple[str, Path], None] = {}
    for file in _candidates(folder):
        if file.suffix.lower() not in _TEXT:
            if file.suffix.lower() in (".mat", ".xlsx", ".json", ".pkl"):
                warnings.append(f"{file} may hold a split, in a format that cltune does not read.")
            continue
        if not file.stat().st_size:
            warnings.append(f"{file} is empty, so it gives no split.")
        for line, image, split in _assigned(file, find):
            if splits.setdefault(image, split) != split:
                raise DataError(
                    f"{file}, line {line}: {image.name} is {split} data, but {splits[image]} data in "
                    f"{sources[splits[image]]}. Keep the files of one split. {_OPT_OUT}"
                )
            sources.setdefault(split, file)
            if split != "train":
                testing[split, file] = None
    if not sources.keys() - {"train"}:
        warnings += [f"{file} names no test data, and is not used." for file in sources.values()]
        return {}, ""
    rest = "" if "train" in sources else "train"  # a list of test images leaves the others for training
    divided: dict[str, Listing] = {}
    for entry in listing:
        divided.setdefault(splits.get(entry[1], rest), []).append(entry)
    if unlisted := divided.pop("", []):
        warnings.append(
            f"{len(unlisted):,} images are in no split, and are left out: "
            f"{quoted([path.name for _, path in unlisted], 3)}."
        )
    if "train" not in divided:
        raise DataError(f"{quoted(list(sources.values()))} leaves no image for training. {_OPT_OUT}")
    first, *more = (file for split, file in testing if split == ("test" if "test" in sources else "val"))
    return divided, f"{first} and {len(more)} more list(s)" if more else str(first)


def annotated(folder: Path, images: list[Path], classes: Collection[str]) -> Listing:
    """The labels that a file in or beside the folder gives its images. Empty if there is no such file."""
    find = _Finder(folder, images)
    beside = (path for path in entries(folder.parent) if split_of(path.stem) == split_of(folder.name))
    for file in (path for path in (*entries(folder), *beside) if path.suffix.lower() in _TEXT):
        labels: dict[Path, str] = {}
        for line, cells in _lines(file):
            if image := next(filter(None, map(find, cells)), None):
                # The label comes first after the name: a box's coordinates may look like classes too.
                after = cells[[find(cell) for cell in cells].index(image) + 1 :]
                if label := next(
                    (cell for cell in (*after[:1], *cells) if cell in classes and not find(cell)), None
                ):
                    labels[image] = label
                elif labels:
                    raise DataError(
                        f"{file}, line {line} gives {image.name} no class that the training data has."
                    )
        if labels and (missing := [image.name for image in images if image not in labels]):
            raise DataError(f"{file} has no label for {quoted(missing)}. Add them, or remove those images.")
        if labels:
            return [(labels[image], image) for image in images]
    return []


class _Finder:
    """The image that a cell names, by the end of its path. With its folder, the suffix may be left off."""

    def __init__(self, folder: Path, images: list[Path]) -> None:
        self._images: dict[str, Path | None] = {}
        for image in images:
            parts = [part.lower() for part in image.relative_to(folder).parts]
            for name in {
                parts[-1],
                "/".join(parts[-2:]),
                "/".join(parts),
                "/".join(parts[-2:]).rpartition(".")[0],
            }:
                if "/" in name or "." in name:
                    self._images[name] = None if name in self._images else image

    def __call__(self, cell: str) -> Path | None:
        parts = cell.lower().replace("\\", "/").split("/")
        return next(
            filter(
                None, (self._images.get("/".join(parts[start:])) for start in range(max(len(parts) - 1, 1)))
            ),
            None,
        )


def _candidates(folder: Path) -> Iterator[Path]:
    places = [place for place in (folder, folder.parent) if os.access(place, os.R_OK)]
    places += [inner for place in places for name in _FOLDERS if (inner := child(place, name))]
    for place in dict.fromkeys(places):
        yield from (
            path for path in entries(place) if _LOOKS_LIKE_A_SPLIT.search(path.stem) and path.is_file()
        )


def _assigned(file: Path, find: _Finder) -> Iterator[tuple[int, Path, str]]:
    if file.stem.lower() == "train_test_split" and (index := child(file.parent, "images.txt")):
        yield from _numbered(file, index, find)
        return
    words = {split_of(word) for word in re.findall("[A-Za-z][a-z]*", file.stem)} - {None}
    for line, cells in _lines(file):
        if image := next(filter(None, map(find, cells)), None):
            own = next(
                filter(
                    None, (split_of(cell) for cell in cells if cell.isalpha() and cell != image.parent.name)
                ),
                None,
            )
            if split := (own or (split_of(file.stem) if len(words) == 1 else None)):
                yield line, image, split
            elif "split" in file.stem.lower():
                raise DataError(f"{file}, line {line} does not say train, val or test. {_OPT_OUT}")


def _numbered(file: Path, index: Path, find: _Finder) -> Iterator[tuple[int, Path, str]]:
    """The split of CUB-200 and NABirds: id and path in one file, and id and 1 for training in the other."""
    images = {cells[0]: find(" ".join(cells[1:])) for _, cells in _lines(index)}
    if not any(images.values()):
        return
    for line, cells in _lines(file):
        if cells[0] not in images and not cells[0].isdecimal():
            continue  # a heading
        if cells[1:] not in (["0"], ["1"]) or not (image := images.get(cells[0])):
            raise DataError(
                f"{file}, line {line} must hold the id of an image that is there, and then 1 or 0. {_OPT_OUT}"
            )
        yield line, image, "train" if cells[1] == "1" else "test"


def _lines(file: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise CltuneError(f"is larger than the limit of {_MOST_BYTES:,} bytes.")
        text = as_text(file.read_bytes())
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}.") from None
    except CltuneError as error:
        raise DataError(f"{file}: {error}") from None
    for number, line in enumerate(text.splitlines(), 1):
        separator = r"[,;\t|]" if re.search(r"[,;\t|]", line.strip()) else r"\s+"
        if cells := [cell.strip(' "') for cell in re.split(separator, line.strip()) if cell.strip(' "')]:
            yield number, cells
