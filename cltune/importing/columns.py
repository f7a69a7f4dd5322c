"""What each column of a table is: as the flags say, as its tool says, or by its documented name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cltune.errors import CltuneError, suggest
from cltune.importing.cells import plain_text
from cltune.options import bare
from cltune.results.conditions import CONDITION
from cltune.results.study import ABOUT, CHOSEN, NUMBERS

# What tools put in front of a parameter's name, and in front of any name.
MARKS = ("params.", "params_", "config/", "config.")
_PREFIX = re.compile(r"(?i)^((params|metrics|config|summary|tags)[./]|params_|user_attrs_)")
_LABELS = ("arm", "seed", "order", "benchmark", CONDITION, "task_identity")
# after: how far a run had come when the row was measured. task: the one task that the row is on.
ROLES = (*_LABELS, "status", "after", "task", *NUMBERS)
_OTHER_NAMES = {"arm": "method", "status": "state", "benchmark": "dataset", "after": "training_iteration"}
# The roles, and columns, in which the reader of Mammoth's log hands on each run's accuracy matrices.
MATRICES = {"test": "test matrix", "validation": "validation matrix"}
OWN = "own"  # the unit of a score that is no accuracy
_OF_THE_ANALYSIS = "contender stage trial run runs sd diverged whole score group x full_steps"
_TAKEN = {*ROLES, *MATRICES, ABOUT, CHOSEN, *_OF_THE_ANALYSIS.split()}


@dataclass(frozen=True)
class Layout:
    """The flags of `import`. columns: by role, the table's name for it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    hyperparameters: Sequence[str] = ()
    ignore: Sequence[str] = ()
    unit: str | None = None
    chance: float | None = None
    minimize: bool = False

    def is_header(self, row: list[str]) -> bool:
        return _plain(self.columns.get("faa", "faa")) in map(_plain, row)


# What each tool says of its own table, which is known by these columns.
EXPORT = Layout({name: name for name in ("stage", "trial", "cost_steps")}, (), ("run", CHOSEN), "percent")
_AVALANCHE = {"faa": "eval_accuracy", "after": "training_exp", "task": "eval_exp"}
_TOOLS = (EXPORT, Layout(_AVALANCHE, (), ("eval_loss",), "fraction"), Layout(MATRICES, unit="percent"))


class Columns:
    """roles: by role, its column. axes: those of a run's condition. unplaced: those that have no role."""

    def __init__(self, names: list[str], layout: Layout, exported: Sequence[str] | None) -> None:
        """exported: the searched keys, if the table describes its arms as cltune's export does."""
        if unknown := [role for role in layout.columns if role not in ROLES]:
            raise CltuneError(f"--column: there is no role {unknown[0]!r}. {suggest(unknown[0], ROLES)}")
        known = (tool for tool in _TOOLS if {*tool.columns.values()} <= {*names})
        tool = next(known, Layout()) if exported is None else EXPORT
        self.is_export, self.unit = tool is EXPORT, OWN if layout.minimize else layout.unit or tool.unit
        self.is_optunas = {"number", "state"} <= {*names} and any(n.startswith("params_") for n in names)
        given = {role: name for role, name in layout.columns.items() if role != CONDITION}
        self.roles = {role: _named(name, names) for role, name in given.items()}
        axes = layout.columns.get(CONDITION, "")
        self.axes = [_named(name, names) for name in ([axes] if axes in names else axes.split(",")) if name]
        self.axes += [name for name in names if name.startswith(f"{CONDITION}.")]
        self.settings = list(dict.fromkeys(_named(name, names) for name in layout.hyperparameters))
        ignored = [_named(name, names) for name in layout.ignore]
        told = [*self.roles.values(), *dict.fromkeys(self.axes), *self.settings, *dict.fromkeys(ignored)]
        if twice := [name for name in told if told.count(name) > 1]:
            raise CltuneError(f"the column {twice[0]!r} is given two roles.")
        free = [name for name in names if name not in told]
        self.roles = {role: name for role, name in tool.columns.items() if name in free} | self.roles
        for role in ROLES:
            # On its own, a column called task could as well count the tasks trained.
            if role not in self.roles and (role != "task" or "after" in self.roles):
                self.roles |= _by_name(role, [name for name in free if name not in self.roles.values()])
        if "faa" not in self.roles:
            advice = f"Name it with --column faa=NAME. {suggest('', names)}"
            raise CltuneError(f"has no column faa, the final test accuracy. {advice}")
        self.axes = self.axes or ([self.roles[CONDITION]] if CONDITION in self.roles else [])
        free = [name for name in free if name not in (*self.roles.values(), *tool.ignore)]
        self.settings += [name for name in free if name in (exported or ())]
        self.unplaced = [name for name in free if name not in self.settings]
        self.ignored = ignored


def key_of(name: str) -> str:
    """A setting's key: its column's name, kept apart from the names of the analysis's own columns."""
    key = _PREFIX.sub("", name)
    return f"param.{key}" if key in _TAKEN else key


def _by_name(role: str, names: list[str]) -> dict[str, str]:
    # A parameter is set before the run, so it is no result.
    names = [name for name in names if role in _LABELS or not name.startswith(MARKS)]
    found = _matching(role, names) or _matching(_OTHER_NAMES.get(role, role), names)
    if found[1:]:
        raise CltuneError(f"{found[0]!r} and {found[1]!r} could both be {role}. Give --column {role}=NAME.")
    return dict(zip([role], found, strict=False))


def _named(name: str, names: list[str]) -> str:
    found = [name] if (name := plain_text(name)) in names else _matching(name, names)
    if found[1:]:
        raise CltuneError(f"{name!r} could be {found[0]!r} or {found[1]!r}. Give the whole name.")
    if not found:
        raise CltuneError(f"there is no column {name!r}. {suggest(name, names)}")
    return found[0]


def _matching(wanted: str, names: list[str]) -> list[str]:
    return [name for name in names if _plain(name) == _plain(wanted)]


def _plain(name: str) -> str:
    """Without commas too, so that a list can name every column."""
    return bare(re.sub(r",|[ (\[]*%[)\]]?$", "", _PREFIX.sub("", name.strip())))
