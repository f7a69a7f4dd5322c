"""Decides what each column of a table means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from cltune.errors import CltuneError, suggest
from cltune.importing.cells import plain_text
from cltune.importing.tools import PREFIX, tool_of
from cltune.options import bare
from cltune.results.conditions import CONDITION
from cltune.results.study import ABOUT, CHOSEN, NUMBERS

_LABELS = ("arm", "seed", "order", "benchmark", CONDITION, "task_identity")
# after: how far a run had come when the row was measured. task: the one task that the row is on.
ROLES = (*_LABELS, "status", "stage", "trial", "after", "task", CHOSEN, ABOUT, *NUMBERS)
_OTHER_NAMES = {
    "arm": ("method",),
    "status": ("state",),
    "benchmark": ("dataset", "dataset_name"),
    "seconds": ("runtime",),
}
_BOOKKEEPING = re.compile(
    r"(?i)(run|id|name|run.?(id|name|uuid)|experiment.?id|notes?|comments?|user|tags|sweep|group|job.?type|host.?name"
    r"|created|updated|date|time|timestamp|(start|end).?time|duration|source.(name|type)|artifact.?uri|commit"
    r"|index|idx|pid|gpu|(run|trial|job).?(id|idx|index|no|nr|num|number)|(created|updated).?at"
    r"|unnamed.*|_.*|(metrics|summary|tags|system)[./].*|)"
)
_METRIC = re.compile(
    r"(?i)(.*[ _./-])?(acc|accuracy|loss|error|f1|auc|top-?[15]|faa|aaa|bwt|fwt|forgetting)(\d*| ?\(.*)"
    r"|(.*[ _./-])?(acc(uracy|mean|s)?[ _./-].*|task[ _-]?\d+|loss_(step|epoch))"
)
_LABEL = re.compile(r"(.* )?(name|id|uuid|dir|path|file|folder|url|time ?stamp|date)")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T _]\d\d[:-]\d\d.*")
MOST_HYPERPARAMETERS = 50


@dataclass(frozen=True)
class Layout:
    """The flags of `import`. columns: by role, the table's name for it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    hyperparameters: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    unit: str | None = None
    chance: float | None = None

    def is_header(self, row: list[str]) -> bool:
        return bool(_matching(self.columns.get("faa", "faa"), row))


class Columns:
    """A table's columns, sorted by the flags and by the conventions of the tool that wrote it.

    roles: by role, its column. axes: by axis, the columns of a run's condition.
    """

    def __init__(self, names: list[str], layout: Layout) -> None:
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise CltuneError(f"has two columns called {twice[0]!r}. Rename or remove one.")
        if unknown := [role for role in layout.columns if role not in ROLES]:
            raise CltuneError(f"--column: there is no role {unknown[0]!r}. {suggest(unknown[0], ROLES)}")
        self.names, self.tool = names, tool_of(names)
        self._ignored = [named(name, names, "--ignore") for name in layout.ignore]
        self._listed = None
        if layout.hyperparameters is not None:
            self._listed = [named(name, names, "--hyperparameters") for name in layout.hyperparameters]
        given = dict(layout.columns)
        axes = [named(name, names, "--column") for name in _split(given.pop(CONDITION, None), names)]
        self.roles = {role: named(name, names, "--column") for role, name in given.items()}
        self.axes = {key_of(name).removeprefix("param."): name for name in axes}
        self._find_roles()
        prefix = f"{CONDITION}."
        own = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
        if own or self.axes:
            self.axes = own | self.axes
        elif CONDITION in self.roles:
            self.axes = {CONDITION: self.roles[CONDITION]}

    @property
    def without_role(self) -> list[str]:
        taken = {*self.roles.values(), *self.axes.values()}
        return [name for name in dict.fromkeys(self.names) if name not in taken]

    @property
    def free(self) -> list[str]:
        """The columns about which neither a flag nor the tool says anything."""
        placed = {*self._ignored, *(self._listed or ()), *self.tool.unused}
        return [name for name in self.without_role if name not in placed]

    @property
    def marked(self) -> list[str]:
        """The columns that the tool marks as parameters."""
        return [name for name in self.names if name.startswith(self.tool.marks)]

    @property
    def ignored_statuses(self) -> list[str]:
        found = _matching("status", self.names) + _matching("state", self.names)
        return [name for name in found if name != self.roles.get("status") and name not in self.marked]

    @property
    def unit(self) -> str | None:
        """The tool's unit, if the scores are the tool's own."""
        return self.tool.unit if self.tool.roles.get("faa", "faa") == self.roles["faa"] else None

    def settings(self, table: pd.DataFrame) -> list[str]:
        if self._listed is not None:
            return self._listed
        free = [name for name in self.free if table[name].count()]
        if self.tool.marks:
            return [name for name in free if name in self.marked and not _is_label(key_of(name), table[name])]
        return [
            name
            for name in free
            if not (_BOOKKEEPING.fullmatch(name) or _is_label(name, table[name]))
            and not (_METRIC.fullmatch(name) and _measured(table[name]))
        ]

    def _find_roles(self) -> None:
        for role, name in self.tool.roles.items():
            if role not in self.roles and name in self.free:
                self.roles[role] = name
        for role in [role for role in ROLES if role not in self.roles]:
            if role == "task" and "after" not in self.roles:
                continue  # on its own, it could as well count the tasks trained
            # A parameter is set before the run, so it is no result.
            free = [name for name in self.free if role in _LABELS or name not in self.marked]
            spellings = (role, *_OTHER_NAMES.get(role, ()))
            found = next(filter(None, (_matching(name, free) for name in spellings)), [])
            if found[1:]:
                raise CltuneError(
                    f"the columns {found[0]!r} and {found[1]!r} could both be {role}. Say which: --column "
                    f"{role}=NAME."
                )
            if found:
                self.roles[role] = found[0]
        if "faa" not in self.roles:
            offered = [name for name in self.names if name and name not in self.marked]
            raise CltuneError(
                "has no column faa, the final test accuracy. Name it with --column faa=NAME. "
                f"{suggest('', offered)}"
            )


def words_of(name: str) -> str:
    """A column's name without a tool's prefix, as words in lower case with one space between them."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", PREFIX.sub("", name))
    return " ".join(re.findall(r"[^\W_]+", apart.lower()))


def key_of(name: str) -> str:
    """A setting's key: its column's name, kept apart from the names of the analysis's own columns."""
    key = PREFIX.sub("", name)
    own = (
        *ROLES,
        "test",
        "validation",
        "run",
        "runs",
        "sd",
        "diverged",
        "whole",
        "score",
        "group",
        "x",
        "full_steps",
    )
    return f"param.{key}" if key in own else key


def named(name: str, names: list[str], flag: str) -> str:
    name = plain_text(name)
    found = [name] if name in names else _matching(name, names)
    if found[1:]:
        raise CltuneError(f"{flag}: {name!r} could be {found[0]!r} or {found[1]!r}. Give the whole name.")
    if not found:
        raise CltuneError(f"{flag}: there is no column {name!r}. {suggest(name, names)}")
    return found[0]


def _matching(wanted: str, names: list[str]) -> list[str]:
    def plain(name: str) -> str:
        return bare(re.sub(r"[ (\[]*%[)\]]?$", "", PREFIX.sub("", name.strip())))

    return [name for name in names if plain(name) == plain(wanted)]


def _measured(column: pd.Series) -> bool:
    """Whether most values differ. A column called loss may name a function, and kd_loss its weight."""
    return 2 * column.nunique() > column.count()


def _is_label(name: str, cells: pd.Series) -> bool:
    """Whether a column holds times, or a name or path that nearly every row has to itself."""
    values = cells.dropna().unique()
    if len(values) > 1 and all(isinstance(value, str) and _TIME.fullmatch(value) for value in values):
        return True
    return bool(_LABEL.fullmatch(words_of(name))) and len(values) > max(1, 0.8 * len(cells))


def _split(given: str | None, names: list[str]) -> list[str]:
    """The columns in a list with commas, unless the whole is one's name."""
    if given is None:
        return []
    return [given] if given in names else [name.strip() for name in given.split(",")]
