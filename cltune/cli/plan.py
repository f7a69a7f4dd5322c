"""The text of `plan`."""

from contextlib import closing, nullcontext

import numpy as np

from cltune.cli.data_summary import data_summaries
from cltune.cli.forecast import forecast
from cltune.config.definition import Study
from cltune.engine.checks.rehearsal import rehearse, stand_in
from cltune.engine.devices import devices_for
from cltune.errors import CltuneError
from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.power import power_text
from cltune.report.table_text import Table, as_text, paragraph
from cltune.report.wording import chosen_text, counted, duration
from cltune.store.corrections import retraining_notes
from cltune.store.database import NoStorageError
from cltune.store.loading import read_results
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.study.changes import changes
from cltune.study.coordinator import Resources, default_workers
from cltune.study.extent import Span, checked_extents
from cltune.study.plan import ArmPlan, configurations, plan_arms
from cltune.study.samplers import rehearse_search
from cltune.support.notices import notice
from cltune.support.quiet import quiet_optuna

_REHEARSALS_PER_ARM = 8


def plan_text(study: Study, location: Location, timed_on: Resources | None = None) -> str:
    """timed_on: what to forecast the cost for, if at all."""
    spans = checked_extents(study)
    _rehearse_plugins(study)
    try:
        store = Store(location, create=False)
    except NoStorageError:
        store = None
    with quiet_optuna(), closing(store) if store else nullcontext():
        by_arm = plan_arms(study.arms, store)
        plans, changed = list(by_arm.values()), changes(study, by_arm, store) if store else []
        notes = retraining_notes(store.faults) if store else []
        costs = [_forecast_text(study, spans, by_arm, store, timed_on)] if timed_on else []
        stored_here = store and any(other.name == study.name for other in store.latest_studies())
        power = (
            power_text(StudyAnalysis(read_results(store, study.name, None))) if store and stored_here else []
        )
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
    return "\n\n".join(
        [
            *data_summaries(study),
            as_text(Table("Plan", header, rows, ("arm", "searches"))),
            *_chosen_text(study),
            *notes,
            *map(paragraph, (*changed, *study.hints)),
            total,
            *_stages_text(study, spans),
            *power,
            *costs,
        ]
    )


def _chosen_text(study: Study) -> list[str]:
    text = chosen_text({arm.name: arm.chosen for arm in study.arms})
    return [paragraph(text)] if text else []


def _stages_text(study: Study, spans: dict[str, dict[str, Span]]) -> list[str]:
    totals: dict[str, np.ndarray] = {}
    for stage, span in (pair for own in spans.values() for pair in own.items()):
        totals[stage] = totals.get(stage, 0) + np.array(span)
    least, most = totals["all"] = np.sum(list(totals.values()), axis=0)
    if least == most and len(totals) == 2:
        return _verdict_note(study)
    rows = [[stage, *(f"{count:,}" for count in span)] for stage, span in totals.items()]
    table = as_text(Table("Stages", ["stage", "least runs", "most runs"], rows, ("stage",)))
    if any(configurations(arm) is None for arm in study.arms):
        table += "\nA search with a budget in minutes is counted with its first batch only."
    return [*_verdict_note(study), table]


def _forecast_text(
    study: Study,
    spans: dict[str, dict[str, Span]],
    plans: dict[str, ArmPlan],
    store: Store | None,
    given: Resources,
) -> str:
    devices = devices_for(given.device)
    workers = given.workers or default_workers(study, devices)
    found = forecast(study.arms, spans, plans, store, devices[0], workers)
    lines = [f"{name} is left out of the forecast: {why}." for name, why in found.untimed.items()]
    if len(found.untimed) < len(study.arms):
        times, sizes = (
            map(duration, found.seconds),
            (f"{max(size / 1e6, 1):,.0f} MB" for size in found.disk_bytes),
        )
        gpu = f", {found.gpu_bytes / 1e9:.1f} GB on each GPU" if found.gpu_bytes else ""
        lines.append(
            f"Forecast for {counted(workers, 'worker')} on {devices[0]}: "
            f"{' to '.join(dict.fromkeys(times))}, {found.memory_bytes / 1e9:.1f} GB of memory{gpu} and "
            f"{' to '.join(dict.fromkeys(sizes))} of disk. It assumes a free core or GPU for each worker, "
            "and that no fresh draw is stored yet."
        )
    return "\n".join(map(paragraph, lines))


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
        rehearse_search(arm)
        specs = [stand_in(p.spec) for p in arm.grid if p.spec.method.plugin or p.spec.weighting.plugin]
        for found in map(rehearse, list(dict.fromkeys(specs))[:_REHEARSALS_PER_ARM]):
            message = f"{study.file.path}: method.name: {found.fault} (in the arm {arm.name!r})"
            if found.in_update:
                raise CltuneError(message)
            if found.fault:
                notice(f"{message}. Its runs may fail.")
