"""The migration that moves aside the runs which an earlier cltune may have got wrong.

No study then finds them under their keys, so they are trained again. The revisions that used them are
pointed at the new keys, and so keep their numbers.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from cltune.spec import CORRECTIONS, digest, is_built_in
from cltune.store.location import Location
from cltune.store.rows import TrialRow
from cltune.store.schema import runs, studies, trials

_BEFORE_FORMAT_5 = 2  # corrections


def set_aside_faulty_runs(db: Connection, location: Location) -> dict[str, str]:
    """Returns their faults, by their former keys. The caller commits."""
    faults = find_faults(db)
    moves = {key: moved_key(key) for key in faults}
    for name, revision, definition in db.execute(select(*studies.c["name", "revision", "definition"])).all():
        own = trials.c.study == name, trials.c.revision == revision
        stored = [TrialRow(**row) for row in db.execute(select(trials.c.content).where(*own)).scalars()]
        followed = follow_earlier_moves(db, stored, definition.get("corrections", 0))
        for old, new in zip(stored, (trial.rekeyed(moves) for trial in followed), strict=True):
            if new != old:
                place = *own, trials.c.arm == new.arm, trials.c.number == new.number
                db.execute(trials.update().where(*place).values(content=vars(new)))
    for key, new_key in moves.items():
        db.execute(runs.update().where(runs.c.key == key).values(key=new_key))
        # Someone else's database could hold a path in place of a key.
        if key.isalnum() and (model := location.model_file(key)).exists():
            model.replace(location.model_file(new_key))
    return faults


def moved_key(key: str, correction: int = CORRECTIONS) -> str:
    return digest([key, correction])


def follow_earlier_moves(db: Connection, rows: Sequence[TrialRow], corrections: int) -> list[TrialRow]:
    """Before format 5 a corrected run was moved too, but its trials went on naming its former key.

    corrections: of the revision that the trials belong to.
    """
    if corrections >= _BEFORE_FORMAT_5:
        return list(rows)
    stored = set(db.execute(select(runs.c.key)).scalars())
    moves = {
        key: new_key
        for correction in range(_BEFORE_FORMAT_5, corrections, -1)  # the first one after the revision wins
        for trial in rows
        for key in trial.keys
        if (new_key := moved_key(key, correction)) in stored
    }
    return [trial.rekeyed(moves) for trial in rows]


def find_faults(db: Connection) -> dict[str, str]:
    """By key, the first fault that was corrected after a run was stored, and that may have reached it."""
    columns = runs.c["key", "status", "outcome", "settings", "class_order", "environment"]
    found = {}
    for run in db.execute(select(*columns).where(runs.c.status != "failed")):
        if is_built_in(run.settings) and run.environment:  # an imported run has no environment
            pending = _FAULTS[run.environment.get("corrections", 0) :]
            if fault := next((fault for faults in pending for fault in faults(run)), None):
                found[run.key] = fault
    return found


def retraining_notes(faults: Mapping[str, str]) -> list[str]:
    return [
        f"{count:,} run(s) stored by an earlier cltune are not reused, because {fault}. "
        "The revisions that used them keep their numbers."
        for fault, count in Counter(faults.values()).items()
    ]


# These rules see neither the data nor the user's code, so in doubt they name a fault. They know a built-in
# class by an option of its own where it has one, since a plug-in that extends it inherits that too.


def _faults_in_the_trainer(run: Row[Any]) -> Iterator[str]:
    if run.settings.get("train.ema") and (run.status == "diverged" or _ended_at_chance(run)):
        yield "divergence was judged on the raw weights, and not on their average"
    if any(":" in run.settings[f"{kind}.name"] for kind in ("method", "weighting", "model")):
        yield "a plug-in could lose its state, its auxiliary tensors or its replayed examples"


def _ended_at_chance(run: Row[Any]) -> bool:
    """As a collapsed run does. A network has at least as many outputs as are counted here."""
    shared_head = run.settings["data.scenario"] == "class"
    outputs = len(set().union(*run.class_order)) if shared_head else min(map(len, run.class_order))
    return run.outcome["curve"][-1] <= 1.05 * 100 / outputs


def _departures_from_the_sources(run: Row[Any]) -> Iterator[str]:
    settings, method = run.settings, run.settings["method.name"]
    if _is_er_ace(settings):
        yield "ER-ACE lacked its cosine head"
    if "method.damping" in settings and settings.get("lambda.penalty"):
        yield "SI's importance included the penalty's gradient, and could be negative"
    if "method.stable" in settings:
        yield "CLS-ER's replayed examples had no pass of their own"
    if method == "simplecil" or (":" in method and not run.outcome["scores"].get("steps")):
        yield "SimpleCIL weighted the tasks of a recurring class alike"
    if settings.get("method.ridge"):
        yield "a given method.ridge could be raised"
    if settings["model.name"] == "timm":
        yield "a timm model did not always get its own size, filter and crop"


def _poor_defaults(run: Row[Any]) -> Iterator[str]:
    settings, method = run.settings, run.settings["method.name"]
    if _is_er_ace(settings):
        yield "ER-ACE filled its memory only in the last epoch, and took a whole step on a short last batch"
    inherits = ":" in method and settings.keys() & {"lambda.penalty", "lambda.consistency"}
    if "weighting.sgd_rate" in settings and (method in ("l2", "mas", "si", "cls-er") or inherits):
        yield "the default λ, which limits the balanced weighting, has changed"


def _is_er_ace(settings: Mapping[str, Any]) -> bool:
    method = settings["method.name"]
    return (method == "er-ace" or ":" in method) and settings.get("method.variant") == "paper"


# One for each raise of CORRECTIONS.
_FAULTS = _faults_in_the_trainer, _departures_from_the_sources, _poor_defaults
