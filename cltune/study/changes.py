"""Says why runs of a study's latest revision are no longer part of it."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from cltune.config.arm import Arm
from cltune.config.definition import Study
from cltune.plugins.catalogue import edits_between
from cltune.results.conditions import level_text
from cltune.results.stages import TRIED
from cltune.results.study import LATE_DEFAULTS, ArmInfo
from cltune.spec import CORRECTIONS, order_text
from cltune.store.corrections import moved_key
from cltune.store.queries import Store
from cltune.store.rows import StudyRow, TrialRow
from cltune.study.describe import arm_info, content_of
from cltune.study.plan import ArmPlan
from cltune.support.text import first_few

_MOST_NAMED = 8


def changes(study: Study, plans: Mapping[str, ArmPlan], store: Store) -> list[str]:
    """A note on the stored runs that no longer count, if there are any. plans: by arm."""
    latest = next((row for row in store.latest_studies() if row.name == study.name), None)
    if latest is None or latest.imported is not None:
        return []
    wanted = set().union(*(plan.stored | plan.missing for plan in plans.values()))
    arms, by_arm = {arm.name: arm for arm in study.arms}, dict[str, list[TrialRow]]()
    for trial in store.trials(latest):
        by_arm.setdefault(trial.arm, []).append(trial)
    corrected = set(map(moved_key, wanted)) if latest.corrections < CORRECTIONS else set()
    lost: set[str] = set()
    reasons: dict[str, None] = {}
    for old in (ArmInfo(**arm) for arm in latest.arms):
        trials = by_arm.get(old.name, [])
        if keys := store.stored_keys(_dropped(trials, wanted)):
            lost |= keys
            if keys & corrected:
                reasons["an earlier cltune may have got them wrong"] = None
            elif old.name in arms:
                reasons |= dict.fromkeys(_reasons(study, arms[old.name], latest, old, trials))
            else:
                reasons[_gone(study, old)] = None
    if not lost:
        return []
    named = first_few(list(reasons), _MOST_NAMED, "; ")
    return [
        f"{len(lost):,} stored run(s) of revision {latest.revision} no longer count, because {named}. They "
        f"are kept: `cltune export {shlex.quote(study.name)} --revision {latest.revision}`."
    ]


def _dropped(trials: list[TrialRow], wanted: set[str]) -> set[str]:
    """A plan does not reach the runs that follow from a choice. Those go only if the whole search does."""
    keys = {cell[0] for trial in trials for cell in trial.cells}
    searched = {cell[0] for trial in trials if trial.stage in TRIED for cell in trial.cells}
    return keys if keys.isdisjoint(wanted) else searched - wanted


def _gone(study: Study, old: ArmInfo) -> str:
    if any(arm.contender == old.contender for arm in study.arms):
        return "the conditions have changed"
    return f"the arm {old.contender} is gone"


def _reasons(study: Study, arm: Arm, latest: StudyRow, old: ArmInfo, trials: list[TrialRow]) -> list[str]:
    new = ArmInfo(**json.loads(json.dumps(vars(arm_info(study, arm)))))
    named = [str(value) for value in (*new.settings.values(), *_listed(new.space))]
    code = {name: own for name, own in study.code.items() if name in named or not own.attribute}
    reasons = [f"{edit} was edited" for edit in edits_between(latest.code, code)]
    reasons += [f"{name}, which its code reads, has changed" for name in study.inputs.edited]
    reasons += [*_settings(old, new), *_draws(arm, trials)]
    fingerprints = {content_of(point.spec) for point in arm.grid[:1] if point.spec.has_data}
    if not reasons and fingerprints - {trial.fingerprint for trial in trials}:
        return [f"the content of the data {new.settings.get('data.name')} has changed"]
    if not reasons and code and not latest.origin:
        return [f"{', '.join(code)} may have been edited (that revision did not store its text)"]
    return reasons or [
        f"the search of {arm.contender} takes another path, or a file that it names has changed"
    ]


def _listed(space: Mapping[str, Any]) -> Iterator[Any]:
    return (value for values in space.values() if isinstance(values, list) for value in values)


def _settings(old: ArmInfo, new: ArmInfo) -> Iterator[str]:
    for key in (key for key in new.settings if key in old.settings and key != "data.root"):
        before = LATE_DEFAULTS.get(key) if old.settings[key] is None else old.settings[key]
        after = new.settings[key]
        if before != after and key not in new.space:
            yield f"{key} went from {level_text(before)} to {level_text(after)}"
    for key, values in old.space.items():
        now = new.space.get(key)
        if now is None:
            yield f"{key} is no longer searched"
        elif isinstance(values, list) and isinstance(now, list):
            if left := [level_text(value) for value in values if value not in now]:
                yield f"{key} no longer takes {', '.join(left)}"
        elif values != now:
            yield f"the range of {key} has changed"


def _draws(arm: Arm, trials: list[TrialRow]) -> Iterator[str]:
    cells = [cell for trial in trials if trial.stage in TRIED for cell in trial.cells]
    orders = set(map(order_text, arm.repeats.orders))
    for at, name, kept in ((1, "seeds", set(arm.repeats.seeds)), (2, "orders", orders)):
        if left := list(dict.fromkeys(str(cell[at]) for cell in cells if cell[at] not in kept)):
            yield f"{name} no longer has {first_few(left, _MOST_NAMED)}"
