"""A study and its trials in the form in which they are stored."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from cltune.spec import RunSpec, Split, digest, order_text
from cltune.store.rows import StudyRow, TrialRow
from cltune.study.config.arm import Arm
from cltune.study.config.definition import Study
from cltune.study.search.trial import Trial


def study_row(study: Study) -> tuple[StudyRow, str]:
    """The row, and an identity that changes with anything that changes its trials."""
    infos = [arm.info(study.name) for arm in study.arms]
    parts = [
        [
            arm.name,
            arm.identity(),
            info.space,
            vars(arm.search),
            [point.spec.key for point in arm.grid],
            repr((arm.outline.repeats, arm.outline.confirm)),
            arm.outline.fwt,
        ]
        for arm, info in zip(study.arms, infos, strict=True)
    ]
    arms = json.loads(json.dumps([vars(info) for info in infos]))
    return StudyRow(study.name, 0, study.file.text, list(study.file.overrides), arms), digest(parts)


@dataclass
class TrialDescriber:
    study: Study
    _benchmarks: dict[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._keys = list(dict.fromkeys(key for arm in self.study.arms for key in arm.space))

    def row(self, arm: Arm, trial: Trial) -> TrialRow:
        spec = trial.runs[0]
        settings = {key.lower(): value for key, value in spec.settings().items()}
        values = {key: trial.params.get(key) if key in arm.space else settings.get(key) for key in self._keys}
        references: list[Any] = [reference.key for reference in trial.references]
        references = references or [None] * len(trial.runs)
        cells = [
            [run.key, run.seed, order_text(run.order), ref]
            for run, ref in zip(trial.runs, references, strict=True)
        ]
        identity = spec.split.scenario == "task"
        return TrialRow(
            arm.name,
            trial.number,
            trial.stage,
            values,
            self._benchmark(spec),
            spec.fingerprint,
            identity,
            trial.reused,
            cells,
        )

    def _benchmark(self, spec: RunSpec) -> str:
        """Augmentation and normalisation are a contender's choices. All else makes another benchmark."""
        split = replace(spec.split, augment=False, normalize=False)
        if (key := (spec.fingerprint, split)) not in self._benchmarks:
            name = f"{'permuted ' * split.permute}{spec.data.name}"
            label = f"{name}, {split.scenario}-incremental, {split.tasks} task{'s' * (split.tasks > 1)}"
            for option in ("validation", "per_class", "split_seed"):
                if getattr(split, option) != getattr(Split, option):
                    label += f", {option} {getattr(split, option)}"
            if label in self._benchmarks.values():
                label += f", data {spec.fingerprint[:8]}"
            self._benchmarks[key] = label
        return self._benchmarks[key]
