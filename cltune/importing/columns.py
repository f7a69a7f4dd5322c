"""Decides what each column of a table means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from cltune.errors import CltuneError, suggest
from cltune.options import bare
from cltune.results.conditions import CONDITION
from cltune.results.study import ABOUT, CHOSEN, NUMBERS

ROLES: tuple[str, ...] = (
    "arm",
    "seed",
    "order",
    "status",
    "benchmark",
    CONDITION,
    "stage",
    "trial",
    "task_identity",
)
ROLES += (CHOSEN, ABOUT, *NUMBERS)
_OTHER_NAMES = {"arm": ("method",), "status": ("state",), "benchmark": ("dataset",), "seconds": ("runtime",)}
# As MLflow and Weights & Biases write them.
_PREFIX = re.compile(r"(?i)^(params|metrics|config|summary|tags)[./]")
_BOOKKEEPING = re.compile(
    r"(?i)(run|id|name|run.?(id|name|uuid)|experiment.?id|notes?|comments?|user|tags|sweep|group|job.?type|host.?name"
    r"|created|updated|date|time|timestamp|(start|end).?time|duration|source.(name|type)|artifact.?uri|commit"
    r"|unnamed.*|_.*|(metrics|summary|tags|system)[./].*|)"
)
_METRIC = re.compile(
    r"(?i)(.*[ _./-])?(acc|accuracy|loss|error|f1|auc|top-?[15]|faa|aaa|bwt|fwt|forgetting)(\d*| ?\(.*)"
)
MOST_HYPERPARAMETERS = 50


@dataclass(frozen=True)
class Layout:
    """The flags of `import`. columns: by role, the table's name for it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    hyperparameters: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    unit: str | None = None

    def is_header(self, row: list[str]) -> bool:
        return bool(_matching(self.columns.get("faa", "faa"), row))


def roles_of(names: list[str], layout: Layout) -> dict[str, str]:
    for name in names:
        if name and names.count(name) > 1:
            raise CltuneError(f"has two columns called {name!r}. Rename or remove one.")
    if unknown := [role for role in layout.columns if role not in ROLES]:
        raise CltuneError(f"--column: there is no role {unknown[0]!r}. {suggest(unknown[0], ROLES)}")
    roles = {role: named(name, names, "--column") for role, name in layout.columns.items()}
    taken = {*roles.values(), *(named(n, names, "--ignore") for n in layout.ignore)}
    taken |= {named(name, names, "--hyperparameters") for name in layout.hyperparameters or ()}
    for role in [role for role in ROLES if role not in roles]:
        free = [name for name in names if name not in taken]
        found = next(
            filter(None, (_matching(name, free) for name in (role, *_OTHER_NAMES.get(role, ())))), []
        )
        if found[1:]:
            raise CltuneError(
                f"the columns {found[0]!r} and {found[1]!r} could both be {role}. Say which: --column "
                f"{role}=NAME."
            )
        if found:
            roles[role] = found[0]
    if "faa" not in roles:
        raise CltuneError(
            "has no column faa, the final test accuracy. Name it with --column faa=NAME. "
            f"{suggest('', names)}"
        )
    return roles


def axes_of(names: list[str], roles: dict[str, str]) -> dict[str, str]:
    """By axis, the columns of a run's condition: each `condition.AXIS`, or else the one with the role."""
    prefix = f"{CONDITION}."
    axes = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
    return axes or {
        key_of(name).removeprefix("param."): name for role, name in roles.items() if role == CONDITION
    }


def settings_of(table: pd.DataFrame, roles: dict[str, str], layout: Layout) -> tuple[list[str], list[str]]:
    """The columns that hold settings, and those left out."""
    taken = {*roles.values(), *axes_of(list(table.columns), roles).values()}
    names = [name for name in table.columns if name not in taken and table[name].count()]
    if layout.hyperparameters is not None:
        kept = [named(name, list(table.columns), "--hyperparameters") for name in layout.hyperparameters]
    else:
        ignored = {named(name, list(table.columns), "--ignore") for name in layout.ignore}
        kept = [
            n
            for n in names
            if not (
                n in ignored or _BOOKKEEPING.fullmatch(n) or (_METRIC.fullmatch(n) and _measured(table[n]))
            )
        ]
    return kept, [name for name in names if name not in kept]


def key_of(name: str) -> str:
    """A setting's key: its column's name, kept apart from the names of the analysis's own columns."""
    key = _PREFIX.sub("", name)
    own = (*ROLES, "run", "runs", "sd", "diverged", "whole", "score", "group", "x", "full_steps")
    return f"param.{key}" if key in own else key


def named(name: str, names: list[str], flag: str) -> str:
    if len(found := [name] if name in names else _matching(name, names)) != 1:
        raise CltuneError(f"{flag}: there is no column {name!r}. {suggest(name, names)}")
    return found[0]


def _matching(wanted: str, names: list[str]) -> list[str]:
    def plain(name: str) -> str:
        return bare(re.sub(r"[ (\[]*%[)\]]?$", "", _PREFIX.sub("", name.strip())))

    return [name for name in names if plain(name) == plain(wanted)]


def _measured(column: pd.Series) -> bool:
    """Whether most values differ. A column called loss may name a function, and kd_loss its weight."""
    return 2 * column.nunique() > column.count()
