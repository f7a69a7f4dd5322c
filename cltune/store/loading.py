"""Joins a study's trials with their runs, for the analysis."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from cltune import metrics
from cltune.records import Outcome, RunRecord
from cltune.results import NUMBERS, ArmInfo, StudyResults, VerdictPlan
from cltune.scores import COSTS
from cltune.spec import CORRECTIONS
from cltune.store.queries import Store
from cltune.store.rows import StudyRow, TrialRow

_OUTDATED = (
    "This revision is from an earlier cltune, which could be wrong about plug-ins, diverged runs with an "
    "EMA, and the default of an arm that searches a name. `cltune run` trains again only what it must."
)


def read_results(store: Store, name: str, revision: int | None = None) -> StudyResults:
    study = store.study(name, revision)
    trials = store.trials(study)
    cells = [cell for trial in trials for cell in trial.cells]
    outcomes = store.outcomes((key for key, *_ in cells), study.corrections)
    with_reference = (key for run, _, _, scratch in cells if scratch for key in (run, scratch))
    matrices = store.matrices(with_reference, study.corrections)

    def records(keys: Sequence[str]) -> dict[str, RunRecord]:
        try:
            return store.records(keys, study.corrections)
        finally:
            store.close()

    return replace(joined(study, trials, outcomes, matrices, records), storage=str(store.location))


def joined(
    study: StudyRow,
    trials: Sequence[TrialRow],
    outcomes: dict[str, Outcome],
    matrices: dict[str, list[list[float]]],
    records: Callable[[Sequence[str]], dict[str, RunRecord]],
) -> StudyResults:
    arms = tuple(replace(ArmInfo(**arm), objectives=tuple(arm["objectives"])) for arm in study.arms)
    keys = list(dict.fromkeys(key for arm in arms for key in arm.space))
    columns = ["arm", "trial", "stage", *keys, "seed", "order", "status", "benchmark", "task_identity"]
    rows = [row for trial in trials for row in _rows(trial, outcomes, matrices)]
    runs = pd.DataFrame(rows, columns=[*columns, *NUMBERS, "run"]).astype(dict.fromkeys(NUMBERS, float))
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
        warning=_OUTDATED if study.corrections < CORRECTIONS else "",
        verdict=VerdictPlan(**study.verdict) if study.verdict else None,
        finished=study.finished,
        chance={trial.benchmark: trial.chance for trial in trials},
        labels=study.labels or {},
        imported=None if study.imported is None else tuple(study.imported),
    )


def _rows(
    trial: TrialRow, outcomes: dict[str, Outcome], matrices: dict[str, list[list[float]]]
) -> Iterator[dict[str, Any]]:
    common = {"arm": trial.arm, "trial": trial.number, "stage": trial.stage}
    common |= {"benchmark": trial.benchmark, "task_identity": trial.task_identity}
    common |= {key: _cell(value) for key, value in trial.values.items()}
    for key, seed, order, scratch in trial.cells:
        row = common | {"seed": seed, "order": order, "run": key, "status": "pending"}
        if outcome := outcomes.get(key):
            row |= outcome.scores | {"status": outcome.status}
            for place, name in enumerate(COSTS):
                if name in outcome.scores:
                    row.setdefault(f"cost_{name}", sum(cost[place] for cost in outcome.costs[trial.reused :]))
            if matrices.get(key) and matrices.get(scratch):
                row["fwt"] = metrics.fwt(matrices[key], [learned[-1] for learned in matrices[scratch]])
        yield row


def _cell(value: Any) -> Any:
    if value is None:
        return math.nan
    return json.dumps(value) if isinstance(value, list) else value
