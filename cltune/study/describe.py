"""A study and its trials in the form in which they are stored."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from cltune.config.arm import Arm
from cltune.config.data_fit import infers_task
from cltune.config.definition import Study
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.errors import CltuneError
from cltune.results.study import UNNAMED_BENCHMARK, ArmInfo
from cltune.spec import CORRECTIONS, RunSpec, Split, digest, order_text
from cltune.store.location import Location
from cltune.store.rows import StudyRow, TrialRow
from cltune.study.provenance import origin_of
from cltune.study.trial import Trial

_NAMED_IF_SET = "validation", "per_class", "split_seed", "task_sizes", "blurry", "disjoint", "imbalance"


def study_row(study: Study, location: Location) -> tuple[StudyRow, str]:
    """The row, and an identity that changes with anything that changes its tuning."""
    arms = json.loads(json.dumps([vars(arm_info(study, arm)) for arm in study.arms]))
    source = study.file.text, list(study.file.overrides)
    verdict = study.verdict.to_store() if study.verdict else None
    if verdict and not any(arm.space for arm in study.arms):  # both meanings are one, and share a revision
        verdict = verdict | {"settings": "chosen"}
    row = StudyRow(study.name, 0, *source, arms, False, CORRECTIONS, verdict, labels=study.labels)
    row = replace(
        row,
        origin=origin_of(study, location),
        robustness=vars(study.robustness) if study.robustness else None,
    )
    return row, digest([CORRECTIONS, [(arm.name, arm.fingerprint) for arm in study.arms]])


def arm_info(study: Study, arm: Arm) -> ArmInfo:
    space: dict[str, Any] = {key: arm.values(key) for key in arm.space}
    for key, axis in arm.space.items():
        if (span := axis.range) and not axis.size:
            space[key] = {"low": span.low, "high": span.high, "log": span.log, "integer": axis.integer}
    settings, search = arm.default.settings() | dict.fromkeys(arm.required), arm.search
    tuning = Path(search.sampler).name, search.protocol, search.objective
    inferring = any(infers_task(point.spec) for point in arm.grid if point.spec.built_in)
    settings |= {key: "set by the search" if values[1:] else values[0] for key, values in arm.chosen.items()}
    info = ArmInfo(arm.name, settings, space, *tuning, "", dict(arm.condition), arm.budgets, inferring)
    return replace(info, chosen=arm.chosen)


def content_of(spec: RunSpec) -> str:
    """The fingerprint of its benchmark, which is the same for two models that take one file in two forms."""
    with suppress(CltuneError):
        return load_benchmark(
            replace(spec.data, input_options=replace(spec.data.input_options, raw=None))
        ).content
    return load_benchmark(spec.data).content


@dataclass
class TrialDescriber:
    study: Study
    _benchmarks: dict[Any, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._keys = list(dict.fromkeys(key for arm in self.study.arms for key in arm.space))

    def row(self, arm: Arm, trial: Trial) -> TrialRow:
        spec = trial.runs[0]
        settings = spec.values()
        values = {key: trial.params.get(key) if key in arm.space else settings.get(key) for key in self._keys}
        pairs = zip_longest(trial.runs, trial.references)
        cells = [
            [run.key, run.seed, order_text(run.order), scratch and scratch.key] for run, scratch in pairs
        ]
        assert trial.stage
        row = TrialRow(
            arm.name, trial.number, trial.stage, values, UNNAMED_BENCHMARK, "", None, trial.reused, cells
        )
        if not spec.has_data:
            return row
        tasks, parts = make_tasks(load_benchmark(spec.data), spec.split, spec.order), self._benchmark(spec)
        row = replace(row, benchmark=", ".join(parts.values()), parts=parts, fingerprint=content_of(spec))
        chance = fmean(tasks.chance(spec.split.tasks - 1))
        return replace(row, task_identity=spec.split.scenario == "task", chance=chance)

    def interim(self, arm: Arm, number: int, trials: list[Trial]) -> TrialRow:
        keys = dict.fromkeys(run.key for trial in trials for run in trial.runs)
        return TrialRow(arm.name, number, "probe", {}, "", "", None, 0, [[key, 0, "", None] for key in keys])

    def _benchmark(self, spec: RunSpec) -> dict[str, str]:
        """Its parts in words. Augmentation, normalisation and features are a contender's choices instead."""
        split, content = spec.split.as_benchmark(), content_of(spec)
        if (key := (content, split)) not in self._benchmarks:
            parts = {"data": f"permuted {spec.data.name}" if split.permute else spec.data.name}
            parts["scenario"] = f"{split.scenario}-incremental"
            parts["tasks"] = f"{split.tasks} tasks" if split.tasks > 1 else "1 task"
            for option in _NAMED_IF_SET:
                if getattr(split, option) != getattr(Split, option):
                    parts[option] = f"{option} {getattr(split, option)}"
            if parts in self._benchmarks.values():
                parts["content"] = f"data {content[:8]}"
            self._benchmarks[key] = parts
        return self._benchmarks[key]
