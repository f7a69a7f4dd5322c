"""What each revision of a study holds, and why its numbers may not be those that the reader expects."""

import shlex
from collections.abc import Iterator
from typing import Any

from cltune.results.stages import DRAWN, PARTIAL
from cltune.results.study import LATE_DEFAULTS, override_flags
from cltune.spec import CORRECTIONS, digest
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.store.stored_code import edits_since

# What each raise of CORRECTIONS put right.
_CORRECTED = (
    "plug-ins, diverged runs with an EMA, and the default of an arm that searches a name",
    "ER-ACE, CLS-ER, SI, SCR, SimpleCIL, a given ridge, resized images, and folders of domains",
    "splits that leak, defaults that cannot learn, ER-ACE over several epochs, and forward transfer",
)


def exported_runs(store: Store, study: StudyRow) -> int:
    """The rows of its export."""
    shown = [trial for trial in store.trials(study) if trial.stage not in PARTIAL]
    keys = [cell[0] for trial in shown for cell in trial.cells]
    stored = store.stored_keys(keys)
    return sum(key in stored for key in keys)


def earlier_looks(store: Store, study: StudyRow) -> list[int]:
    """For a fixed number of draws, the other numbers at which two of its arms have been compared."""
    if not (draws := (study.verdict or {}).get("draws")):
        return []
    looks: set[int] = set()
    for earlier in (row for row in store.revisions() if row.name == study.name and row.verdict):
        shared = {_identity(arm) for arm in earlier.arms} & set(map(_identity, study.arms))
        if len(shared) > 1:
            runs = [run for trial in store.trials(earlier) if trial.stage in DRAWN for run in trial.cells]
            stored = store.stored_keys(key for key, *_ in runs)
            seen = len({seed for key, seed, *_ in runs if key in stored})
            complete = seen >= ((earlier.verdict or {}).get("draws") or 2)
            looks |= {*(earlier.looks or ()), *([seen] if complete else [])}
    return sorted(looks - {draws})


def _identity(arm: dict[str, Any]) -> str:
    settings = {k: v for k, v in arm["settings"].items() if v not in (None, LATE_DEFAULTS.get(k))}
    return digest([arm["name"], settings, arm["space"]])


def warnings_about(store: Store, study: StudyRow, asked_by_number: bool) -> Iterator[str]:
    if study.corrections < CORRECTIONS:
        faults = "; or about ".join(_CORRECTED[study.corrections :])
        yield (
            f"This revision is from an earlier cltune, which could be wrong about {faults}. "
            "`cltune run` trains again the runs that may be wrong."
        )
    if study.origin and (edits := edits_since(study.origin, store.location)):
        yield (
            f"{study.name}: these numbers are from code that has been edited since: {'; '.join(edits)}. "
            "`cltune run` trains the new code, and `cltune show RUN` prints the old."
        )
    if not asked_by_number:
        yield from shrinking(store, study)


def shrinking(store: Store, study: StudyRow) -> Iterator[str]:
    if study.revision == 1:
        return
    before = store.study(study.name, study.revision - 1)
    if (now := exported_runs(store, study)) < (then := exported_runs(store, before)):
        flags = override_flags(one for one in before.overrides if one not in study.overrides)
        name, so_far = shlex.quote(study.name), "" if study.finished else " so far"
        yield (
            f"{study.name}: revision {study.revision} has {now:,} runs{so_far}, and "
            f"revision {before.revision} had {then:,}{' with ' if flags else ''}{shlex.join(flags)}. Those "
            f"are kept: `cltune export {name} --revision {before.revision}` prints them, and "
            f"`cltune status {name}` lists every revision."
        )
