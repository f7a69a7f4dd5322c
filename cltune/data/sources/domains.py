"""Tells image folders laid out as DOMAIN/CLASS/IMAGE from those laid out as CLASS/IMAGE."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from cltune.data.labels import natural_order, quoted
from cltune.data.sources.locate import split_of
from cltune.data.sources.split_files import Listing, Splits
from cltune.errors import DataError, OptionError

# For each image in a top folder: the split that a folder inside it stands for, if any, and the class folder.
Places = dict[Path, tuple[str | None, str]]
# A folder of such a name is a group, even if every class has one.
_GROUP = re.compile(r"(patient|subject|participant|case|session|video|clip|scan)[-_ ]?[0-9]+", re.IGNORECASE)


def by_domain(splits: Splits, root: Path, wanted: bool | None) -> Splits:
    """The same images with the top folders as domains, if `wanted` or if they repeat their folders."""
    tops = {path: top for listing in splits.listings.values() for top, path in listing}
    members: dict[str, list[Path]] = defaultdict(list)
    for path, top in tops.items():
        members[top].append(path)
    places: Places = {}
    for paths in members.values():
        places |= _places({path: splits.inside.get(path, ()) for path in paths})
    homes = Counter(name for _, name in {(tops[path], name) for path, (_, name) in places.items()})
    shared = {name for name, count in homes.items() if count > 1}
    repeated = sum(name in shared for _, name in places.values())
    # A test set that serves all domains has its classes at the top.
    tested = (entry for split, listing in splits.listings.items() if split != "train" for entry in listing)
    flat = {path: (None, top) for top, path in tested if top in homes and path not in places}
    if wanted is None and (
        2 * repeated <= len(tops) - len(flat)
        or len(shared) < 2
        or all(split_of(name) or _GROUP.fullmatch(name) for name in shared)
    ):
        return splits
    if not places:
        raise OptionError("data.domains", f"{root} is not laid out as DOMAIN/CLASS/IMAGE.")
    domains = {path: top for path, top in tops.items() if path not in flat}
    if wanted is None:
        names = list(dict.fromkeys(domains.values()))
        splits.warnings.append(
            f"{root} is read as DOMAIN/CLASS/IMAGE, with the domains {quoted(names)}. Set "
            "data.domains = true to confirm that, or false if those are the classes."
        )
    places |= flat
    if loose := [path for path in tops if path not in places]:
        splits.warnings.append(
            f"{len(loose):,} images lie in no class or split, and are left out: {quoted(loose, 3)}."
        )
    if lone := sorted(homes.keys() - shared, key=natural_order):
        splits.warnings.append(f"Only one domain of {root} has the class {quoted(lone)}.")
    listings: dict[str, Listing] = defaultdict(list)
    for split, listing in splits.listings.items():
        for path in (path for _, path in listing if path in places):
            own, name = places[path]
            if own and splits.source and own != split:
                raise DataError(f"{path} lies in a {own} folder, but is {split} data by {splits.source}.")
            listings[own or split].append((name, path))
    source = splits.source or f"the folders inside each domain of {root}"
    return Splits(dict(listings), source, splits.warnings, domains=domains)


def _places(inside: dict[Path, tuple[str, ...]]) -> Places:
    """Where one top folder's images belong. inside: the folders between it and each image."""
    # Office-31 has DOMAIN/images/CLASS, and others have DOMAIN/train/CLASS.
    while len({folders[:1] for folders in inside.values()}) == 1 and all(f[1:] for f in inside.values()):
        if split_of(next(iter(inside.values()))[0]):
            break
        inside = {path: folders[1:] for path, folders in inside.items()}
    if any(folders[1:] and split_of(folders[0]) for folders in inside.values()):
        return {path: (split_of(f[0]), f[1]) for path, f in inside.items() if f[1:] and split_of(f[0])}
    return {path: (None, folders[0]) for path, folders in inside.items() if folders}
