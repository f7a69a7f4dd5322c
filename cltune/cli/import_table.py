"""`cltune import`. Imports are local, for `--help`."""

import shlex
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.errors import CltuneError, OptionError

if TYPE_CHECKING:
    from cltune.importing.columns import Layout
    from cltune.store.location import Location


def import_table(arguments: Namespace) -> None:
    """Make a study of a table of finished runs, or of Optuna's trials."""
    from cltune.config.layers import checked_name
    from cltune.importing.columns import Layout
    from cltune.importing.optuna_storage import studies_in
    from cltune.importing.optuna_studies import read_studies
    from cltune.importing.reader import read_table
    from cltune.importing.runs import read_runs
    from cltune.importing.trials import imported
    from cltune.options import NonNegative, Positive
    from cltune.report.terminal import comparison_text
    from cltune.store.location import Location
    from cltune.support.coercion import coerce

    location, source = Location.of(arguments.storage), _optuna_storage(arguments.file)
    path = (source and source.sqlite_file) or Path(arguments.file).expanduser()
    shown, name = str(arguments.file), path.stem
    if source and not source.sqlite_file:
        shown, name = str(source), source.url.database or "optuna"  # these have no password
    margin = arguments.margin and coerce(arguments.margin, Positive, "--margin")
    chance = arguments.chance and coerce(arguments.chance, NonNegative, "--chance")
    names = arguments.hyperparameters, arguments.ignore
    layout = Layout(_columns(arguments.column), *names, arguments.unit, chance, arguments.minimize)
    where = [] if arguments.storage == "storage" else ["--storage", str(location)]
    try:
        if not source:
            if arguments.study and path.is_file():
                raise CltuneError("is no Optuna storage, so --study does not apply.")
            runs = read_runs(read_table(path, layout.is_header), layout, partial(_command, arguments, where))
        elif str(source) == str(location):
            raise CltuneError("is only read, so it cannot be --storage too.")
        else:
            with studies_in(source, arguments.study) as studies:
                runs, name = read_studies(studies, layout), name if studies[1:] else studies[0].study_name
        name = checked_name(arguments.name or name, "--name")
        study = imported(runs, name, margin, arguments.against)
    except CltuneError as error:
        raise CltuneError(f"{shown}: {error}") from None

    from cltune.study.imports import store_import

    print(comparison_text(store_import(study, location)))
    print(f"Next: {shlex.join(['cltune', 'report', name, *where])}")


def _command(arguments: Namespace, where: list[str], layout: "Layout") -> str:
    """The command as it was given, with this layout."""
    words = ["cltune", "import", arguments.file]
    for role, name in layout.columns.items():
        words += ["--column", f"{role}={name}"]
    flags = {"hyperparameters": ",".join(layout.hyperparameters), "ignore": ",".join(layout.ignore)}
    flags |= {flag: vars(arguments)[flag] for flag in ("chance", "margin", "against", "name")}
    for flag, value in (flags | {"unit": layout.unit or ""}).items():
        words += [f"--{flag}", value] if value else []
    return shlex.join([*words, *["--minimize"] * layout.minimize, *where])


def _optuna_storage(given: str) -> "Location | None":
    """The database or journal that this names. None for any other file, or for one that is not there."""
    from cltune.importing.optuna_storage import is_storage
    from cltune.store.location import Location

    if "://" not in given and (path := Path(given).expanduser()).exists():
        return Location.of(path) if path.is_file() and is_storage(path) else None
    try:
        source = Location.of(given)
    except OptionError as error:
        cause = error.cause.replace("a folder", "a file")
        raise CltuneError(f"What to import: {cause}") from None
    return source if not source.sqlite_file or source.sqlite_file.is_file() else None


def _columns(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """By role, its column. Only a condition may have several."""
    columns: dict[str, str] = {}
    for role, column in ((role.lower(), column) for role, column in pairs):
        if columns.setdefault(role, column) == column:
            continue
        if role != "condition":
            raise CltuneError(f"--column: {role} is given twice, as {columns[role]!r} and as {column!r}.")
        columns[role] += f",{column}"
    return columns
