"""Before format 5, an arm's Optuna study had no revision in its name, and showed whichever was the latest."""

from sqlalchemy import Connection, inspect, select, text

from cltune.store.rows import optuna_name
from cltune.store.schema import studies


def name_by_revision(connection: Connection) -> None:
    """In place, which Optuna's interface cannot do, so that the upgrade stays one transaction."""
    if not inspect(connection).has_table("studies"):
        return
    taken = set(connection.execute(text("SELECT study_name FROM studies")).scalars())
    rename = text("UPDATE studies SET study_name = :new WHERE study_name = :old")
    for study in connection.execute(select(studies).order_by(studies.c.revision.desc())).all():
        for arm in study.definition["arms"]:
            new = optuna_name(study.name, arm["name"], study.revision)
            while new in taken:
                new += " again"
            connection.execute(rename, {"old": f"{study.name}/{arm['name']}", "new": new})
