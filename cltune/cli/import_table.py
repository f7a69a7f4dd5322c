"""`cltune import`. Imports are local, for `--help`."""

import shlex
from argparse import Namespace

from cltune.errors import CltuneError


def import_table(arguments: Namespace) -> None:
    """Make a study of a table of finished runs."""
    from cltune.config.layers import checked_name
    from cltune.importing.columns import Layout
    from cltune.importing.reader import read_table
    from cltune.importing.runs import read_runs
    from cltune.importing.trials import imported
    from cltune.options import NonNegative, Positive
    from cltune.report.terminal import comparison_text
    from cltune.store.location import Location
    from cltune.support.coercion import coerce

    path, location = arguments.file.expanduser(), Location.of(arguments.storage)
    name = checked_name(arguments.name or path.stem, "--name")
    margin = arguments.margin and coerce(arguments.margin, Positive, "--margin")
    chance = arguments.chance and coerce(arguments.chance, NonNegative, "--chance")
    layout = Layout(
        _columns(arguments.column), arguments.hyperparameters, arguments.ignore, arguments.unit, chance
    )
    try:
        study = imported(
            read_runs(read_table(path, layout.is_header), layout), name, margin, arguments.against
        )
    except CltuneError as error:
        raise CltuneError(f"{path}: {error}") from None

    from cltune.study.imports import store_import

    print(comparison_text(store_import(study, location)))
    where = [] if arguments.storage == "storage" else ["--storage", str(location)]
    print(f"Next: {shlex.join(['cltune', 'report', name, *where])}")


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
