"""What runs have in common: one training for all EMAs, and the tasks on which their settings agree."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from cltune.spec import RunSpec, digest


@dataclass(frozen=True)
class Training:
    """Runs that differ only in their EMA. It never feeds back, so one training serves them all."""

    runs: tuple[RunSpec, ...]

    @cached_property
    def spec(self) -> RunSpec:
        return _without_ema(self.runs[0])

    @property
    def emas(self) -> list[float | None]:
        return [run.train.ema for run in self.runs]

    @cached_property
    def stages(self) -> tuple[str, ...]:
        """For each task, a key for the state after it: its parent's, plus the settings then in force."""
        keys: list[str] = []
        for task in range(self.spec.tasks):
            active = self.spec.during(task).identity()
            active["lambdas"] = task_lambdas(self.spec, task)
            if active["lambdas"] is None:
                del active["weighting"]
            # Averaging starts when the first task ends.
            keys.append(digest([keys[-1:], active, sorted(map(str, self.emas)) if task else None]))
        return tuple(keys)


def trainings_of(runs: Iterable[RunSpec]) -> list[Training]:
    groups: dict[str, dict[str, RunSpec]] = {}
    for run in runs:
        groups.setdefault(_without_ema(run).key, {})[run.key] = run
    return [Training(tuple(group.values())) for group in groups.values()]


def task_lambdas(spec: RunSpec, task: int) -> dict[str, float] | None:
    """The λ of each term that counts in a task, or None where there is one term, which is not weighted."""
    method = spec.method.build()
    terms = method.terms(task)
    if len(terms) == 1:
        return None
    given = dict(spec.during(task).lambdas)
    lambdas = method.rescheduled({term: given[term] for term in terms}, task)
    return {term: value for term, value in lambdas.items() if value}


def lambda_keys(spec: RunSpec, task: int) -> set[str]:
    """The `lambda.*` keys that have an effect in a task, whatever their values."""
    terms = spec.method.build().terms(task)
    return {f"lambda.{term}" for term in terms} if len(terms) > 1 else set()


def _without_ema(run: RunSpec) -> RunSpec:
    return replace(run, train=replace(run.train, ema=None)) if run.train.ema else run
