"""What each revision of a study holds, and why its numbers may not be those that the reader expects."""

import shlex
from collections.abc import Iterator

from cltune.results.stages import PARTIAL
from cltune.results.study import override_flags
from cltune.spec import CORRECTIONS
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.store.stored_code import edits_since

_OUTDATED = (
    "This revision is from an earlier cltune, which could be wrong about plug-ins, diverged runs with an "
    "EMA, and the default of an arm that searches a name. `cltune run` trains again only what it must."
)


def exported_runs(store: Store, study: StudyRow) -> int:
    """The rows of its export."""
    shown = [trial for trial in store.trials(study) if trial.stage not in PARTIAL]
    keys = [cell[0] for trial in shown for cell in trial.cells]
    stored = store.stored_keys(keys, study.corrections)
    return sum(key in stored for key in keys)


def warnings_about(store: Store, study: StudyRow, asked_by_number: bool) -> Iterator[str]:
    if study.corrections < CORRECTIONS:
        yield _OUTDATED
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
