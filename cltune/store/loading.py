"""Joins a study's trials with their runs, for the analysis."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from cltune import metrics
from cltune.results.conditions import condition_cells
from cltune.results.plans import VerdictPlan
from cltune.results.records import Outcome, RunRecord
from cltune.results.scores import TASK_COSTS
from cltune.results.study import NUMBERS, ArmInfo, StudyResults
from cltune.store.outside_runs import OutsideRuns
from cltune.store.queries import Store
from cltune.store.rows import StudyRow, TrialRow, optuna_name, settled


def read_results(store: Store, name: str, revision: int | None = None) -> StudyResults:
    study = store.study(name, revision)
    trials = store.trials(study)
    cells = [cell for trial in trials for cell in trial.cells]
    outcomes = store.outcomes(key for key, *_ in cells)
    changed = OutsideRuns(store, study).changed(trials)
    outcomes |= {key: Outcome.of(record) for key, record in changed.items()}
    with_reference = (key for run, _, _, scratch in cells if scratch for key in (run, scratch))
    matrices = store.matrices(with_reference)

    def records(keys: Sequence[str]) -> dict[str, RunRecord]:
        try:
            return {key: changed.get(key, own) for key, own in store.records(keys).items()}
        finally:
            store.close()

    results = replace(joined(study, trials, outcomes, matrices, records), storage=str(store.location))
    earlier = study.revision if revision and revision < store.study(name).revision else None
    named = (replace(arm, optuna_study=optuna_name(name, arm.name, earlier)) for arm in results.arms)
    return replace(results, arms=tuple(named))


def joined(
    study: StudyRow,
    trials: Sequence[TrialRow],
    outcomes: dict[str, Outcome],
    matrices: dict[str, list[list[float]]],
    records: Callable[[Sequence[str]], dict[str, RunRecord]],
) -> StudyResults:
    arms = tuple(replace(ArmInfo(**arm), objectives=tuple(arm["objectives"])) for arm in study.arms)
    trials = settled(trials)
    keys = list(dict.fromkeys(key for arm in arms for key in arm.space))
    named = {arm.name: {"arm": arm.contender} | condition_cells(arm.condition) for arm in arms}
    columns = list(dict.fromkeys(column for naming in named.values() for column in naming)) or ["arm"]
    columns += ["trial", "stage", *keys, "seed", "order", "status", "benchmark", "task_identity"]
    rows = [row for trial in trials for row in _rows(named[trial.arm], trial, outcomes, matrices)]
    own = [name for arm in arms for name in arm.own_columns]
    own += [f"val_{name}" for name in set(own) if any(f"val_{name}" in row for row in rows)]
    numbers = dict.fromkeys([*own, *NUMBERS], float)
    runs = pd.DataFrame(rows, columns=[*columns, *numbers, "run"]).astype(numbers)
    winners: dict[str, list[int]] = {}
    for trial in (trial for trial in trials if trial.chosen):
        winners.setdefault(trial.arm, []).append(trial.number)
    # A table that cltune exported from its own trainer or from a race has no accidental gaps.
    tabled = [
        arm for arm in arms if study.imported is not None and not arm.built_in and arm.sampler != "race"
    ]
    environments = {json.dumps(o.environment): o.environment for o in outcomes.values() if o.environment}
    return StudyResults(
        name=study.name,
        arms=arms,
        runs=runs,
        records=records,
        source=study.source,
        overrides=tuple(study.overrides),
        revision=study.revision,
        environments=tuple(environments[text] for text in sorted(environments)),
        fingerprints={trial.benchmark: trial.fingerprint for trial in trials},
        libraries=study.origin.libraries if study.origin else {},
        verdict=VerdictPlan.stored(study.verdict) if study.verdict else None,
        finished=study.finished,
        chance={trial.benchmark: trial.chance for trial in trials},
        labels=study.labels or {},
        imported=None if study.imported is None else tuple(study.imported),
        winners=winners,
        looks=tuple(study.looks or ()),
        with_gaps=frozenset(arm.name for arm in tabled),
        benchmarks={trial.benchmark: trial.parts for trial in trials if trial.parts},
    )


def _rows(
    naming: dict[str, Any],
    trial: TrialRow,
    outcomes: dict[str, Outcome],
    matrices: dict[str, list[list[float]]],
) -> Iterator[dict[str, Any]]:
    common = naming | {"trial": trial.number, "stage": trial.stage}
    common |= {"benchmark": trial.benchmark, "task_identity": trial.task_identity}
    common |= {key: _cell(value) for key, value in trial.values.items()}
    for key, seed, order, scratch in trial.cells:
        row = common | {"seed": seed, "order": order, "run": key, "status": "pending"}
        if outcome := outcomes.get(key):
            row |= outcome.scores | {"status": outcome.status}
            for place, name in enumerate(TASK_COSTS):
                if name in outcome.scores:
                    row.setdefault(f"cost_{name}", sum(cost[place] for cost in outcome.costs[trial.reused :]))
            if matrices.get(key) and matrices.get(scratch):
                row["fwt"] = metrics.fwt(matrices[key], [learned[-1] for learned in matrices[scratch]])
        yield row


def _cell(value: Any) -> Any:
    if value is None:
        return math.nan
    return json.dumps(value) if isinstance(value, list) else value
