"""The text of `status`."""

import json
import os
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import text

from cltune.plugins.catalogue import edits_between
from cltune.report.escaping import for_terminal
from cltune.report.table_text import Table, as_text
from cltune.results.conditions import condition_text
from cltune.results.stages import TRIED
from cltune.results.study import ArmInfo, override_flags
from cltune.store.database import NoStorageError
from cltune.store.location import Location
from cltune.store.outside_runs import OutsideRuns
from cltune.store.queries import Store
from cltune.store.revisions import exported_runs
from cltune.store.rows import StudyRow, TrialRow

_STATUSES = ("complete", "diverged", "failed", "pending")
_TRACEBACKS_SHOWN = 5


def status_text(location: Location, name: str | None) -> str:
    try:
        store = Store(location, create=False)
    except NoStorageError:
        if name:
            raise
        return f"No study is stored in {location}."
    with closing(store):
        studies = [store.study(name)] if name else store.latest_studies()
        sizes = {
            kind: _bytes_in(location.files / kind) for kind in ("checkpoints", "models", "reports", "logs")
        }
        space = ", ".join(
            f"{kind} {size / 1e6:,.1f} MB"
            for kind, size in ({"database": _database_bytes(store)} | sizes).items()
        )
        texts = [_study_text(store, study, bool(name)) for study in studies]
        power = _power(store, studies[0]) if len(studies) == 1 else []
        return "\n\n".join([*texts, *power, f"Space in use: {space}."])


def _power(store: Store, study: StudyRow) -> list[str]:
    # Here, as a list of many studies needs no pandas.
    from cltune.report.analysis import StudyAnalysis
    from cltune.report.questions.power import power_text
    from cltune.store.loading import read_results

    return power_text(StudyAnalysis(read_results(store, study.name, None)))


def _study_text(store: Store, study: StudyRow, in_full: bool) -> str:
    trials = store.trials(study)
    keys = [key for trial in trials for key in trial.keys]
    statuses = {key: outcome.status for key, outcome in store.outcomes(keys).items()}
    changed = OutsideRuns(store, study).changed(trials)
    statuses |= {key: record.status for key, record in changed.items()}
    counts = Counter(
        (trial.arm, statuses.get(cell[0], "pending")) for trial in trials for cell in trial.cells
    )
    rows = [[arm["name"], *(str(counts[arm["name"], status]) for status in _STATUSES)] for arm in study.arms]
    failed = [key for key, status in statuses.items() if status == "failed"]
    state = (
        ("finished with failures" if failed else "finished") if study.finished else "stopped before its end"
    )
    if study.imported is not None:
        state = "imported"
    if holder := store.coordinator(study.name):
        state = f"being run by {holder}"
    parts = [
        f"{study.name} (revision {study.revision}): {state}",
        as_text(Table("Runs", ["arm", *_STATUSES], rows, ("arm",))),
    ]
    with suppress(OSError):
        parts += [store.location.progress_file(study.name).read_text(encoding="utf-8")] if holder else []
    parts += _being_trained(store.location.folder("running", study.name), trials) if holder else []
    if in_full:
        parts += ["", as_text(_revisions(store, study.name))] if study.revision > 1 else []
        errors = Counter(changed.get(key, own).error for key, own in store.records(failed).items())
        parts += [
            f"\n{count} runs failed with:\n{error}" for error, count in errors.most_common(_TRACEBACKS_SHOWN)
        ]
    return "\n".join(parts)


def _revisions(store: Store, name: str) -> Table:
    rows, before = [], None
    for study in store.revisions(name):
        trials, arms = store.trials(study), [ArmInfo(**arm) for arm in study.arms]
        tuning = [cell for trial in trials if trial.stage in TRIED for cell in trial.cells]
        rows.append(
            {
                "revision": str(study.revision),
                "begun": study.origin.begun if study.origin else "",
                "runs": f"{exported_runs(store, study):,}",
                "arms": ", ".join(dict.fromkeys(arm.contender for arm in arms)),
                "conditions": str(len({condition_text(arm.condition) for arm in arms})),
                "seeds": str(len({cell[1] for cell in tuning})),
                "orders": str(len({cell[2] for cell in tuning})),
                "notes": "; ".join(_peculiarities(study, before)),
            }
        )
        before = study
    return Table.of("Revisions", rows, ("begun", "arms", "notes"))


def _peculiarities(study: StudyRow, before: StudyRow | None) -> Iterator[str]:
    if study.overrides:
        yield shlex.join(override_flags(study.overrides))
    if before and before.source != study.source:
        yield "study file edited"
    yield from (f"{edit} edited" for edit in edits_between(before.code if before else {}, study.code))
    if not study.finished:
        yield "unfinished"


def _being_trained(markers: Path, trials: list[TrialRow]) -> list[str]:
    """Each worker's job, the oldest first, since that is the one that may hang."""
    runs = {cell[0]: (trial, cell) for trial in trials for cell in trial.cells}
    jobs = []
    for marker in markers.glob("*"):
        with suppress(OSError, ValueError):  # it may be just beginning, or have just ended
            jobs.append((time.time() - marker.stat().st_mtime, json.loads(marker.read_text())))
    lines = []
    for seconds, keys in sorted(jobs, reverse=True):
        what = f"the run {keys[0]}"
        if keys[0] in runs:
            trial, (_, seed, order, _) = runs[keys[0]]
            setting = "".join(
                f"{key} = {value}, " for key, value in trial.values.items() if value is not None
            )
            what = f"{trial.arm} ({setting}seed {seed}, order {order}; run {keys[0]})"
        others = f" and {len(keys) - 1} more with it" if keys[1:] else ""
        lines.append(for_terminal(f"Training for {seconds:,.0f} s: {what}{others}."))
    return lines


def _database_bytes(store: Store) -> int:
    if file := store.location.sqlite_file:
        return sum(_size(file.with_name(file.name + suffix)) for suffix in ("", "-wal"))
    return store.transact(
        lambda db: db.execute(text("SELECT pg_database_size(current_database())")).scalar_one()
    )


def _bytes_in(folder: Path) -> int:
    return sum(_size(Path(parent, name)) for parent, _, names in os.walk(folder) for name in names)


def _size(path: Path) -> int:
    with suppress(OSError):  # a running study may have just removed it
        return path.stat().st_size
    return 0
