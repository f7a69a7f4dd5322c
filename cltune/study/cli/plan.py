"""The text of `plan`."""

from contextlib import closing, nullcontext

from cltune.analysis.tables.layout import Table, as_text, paragraph
from cltune.engine.checks.rehearsal import rehearse, stand_in
from cltune.errors import CltuneError
from cltune.store.database import NoStorageError
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.study.cli.data_summary import data_summaries
from cltune.study.config.definition import Study
from cltune.study.running.changes import changes
from cltune.study.search.plan import configurations, plan_arm, retraining_notes
from cltune.support.notices import notice
from cltune.support.quiet import quiet_optuna

_REHEARSALS_PER_ARM = 8


def plan_text(study: Study, location: Location) -> str:
    _rehearse_plugins(study)
    try:
        store = Store(location, create=False)
    except NoStorageError:
        store = None
    with quiet_optuna(), closing(store) if store else nullcontext():
        by_arm = {arm.name: plan_arm(arm, store) for arm in study.arms}
        plans, changed = list(by_arm.values()), changes(study, by_arm, store) if store else []
    header, rows = ["arm", "searches", "configurations", "runs", "stored", "to train"], []
    for arm, plan in zip(study.arms, plans, strict=True):
        about, left = "~" if plan.undecided else "", len(plan.missing) + plan.undecided
        counts = [f"{about}{len(plan.stored) + left}", str(len(plan.stored)), f"{about}{left}"]
        tried = str(configurations(arm) or f"{arm.search.minutes:g} min")
        rows.append([arm.name, ", ".join(arm.space) or "-", tried, *counts])
    stored = len({key for plan in plans for key in plan.stored})
    undecided = sum(plan.undecided for plan in plans)
    left = len({key for plan in plans for key in plan.missing}) + undecided
    total = f"{study.name}: {stored + left} runs needed, {stored} already stored, {left} to train."
    if undecided:
        total += " ~ marks estimates: those arms choose as they go."
    notes = retraining_notes({key: fault for plan in plans for key, fault in plan.faults.items()})
    return "\n\n".join(
        [
            *data_summaries(study),
            as_text(Table("Plan", header, rows, ("arm", "searches"))),
            *notes,
            *map(paragraph, (*changed, *study.hints)),
            total,
            *_verdict_note(study),
        ]
    )


def _verdict_note(study: Study) -> list[str]:
    if not (plan := study.verdict):
        return []
    limits = [f"{plan.most_draws:,} draws for each arm"] if plan.runs or not plan.minutes else []
    limits += [f"{plan.minutes:g} minutes of training"] if plan.minutes else []
    take = "take" if plan.draws else "stop once decided, and take at most"
    text = f"The verdicts come on top of that. They {take} {' or '.join(limits)}."
    if plan.settings == "best" and any(arm.space for arm in study.arms):
        text += " Settings that tuning has not ruled out get the same draws, until they are."
    return [paragraph(text)]


def _rehearse_plugins(study: Study) -> None:
    for arm in study.arms:
        specs = [stand_in(p.spec) for p in arm.grid if p.spec.method.plugin or p.spec.weighting.plugin]
        for found in map(rehearse, list(dict.fromkeys(specs))[:_REHEARSALS_PER_ARM]):
            message = f"{study.file.path}: method.name: {found.fault} (in the arm {arm.name!r})"
            if found.in_update:
                raise CltuneError(message)
            if found.fault:
                notice(f"{message}. Its runs may fail.")
