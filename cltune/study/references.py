"""The reference for forward transfer: a fresh model for each task, tuned once for a benchmark and backbone.

Were it trained as each arm is, a poor rate would weaken an arm's own reference, and pass for transfer.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from statistics import fmean

from cltune.config.arm import Arm
from cltune.config.defaults import RATES, fitted
from cltune.methods.base import GRID_FACTORS
from cltune.results.records import Outcome
from cltune.spec import Component, Order, RunSpec, digest
from cltune.study.trial import Trial

Round = list[tuple[Arm, Trial]]


class References:
    """A study's. Each way in which an arm is trained is tried, at that arm's rates and at five more."""

    def __init__(self, arms: Sequence[Arm]) -> None:
        self._candidates: dict[str, dict[str, RunSpec]] = {}
        self._draws: dict[str, set[tuple[int, Order]]] = {}
        self._best: dict[str, RunSpec] = {}
        self.is_tuning = False  # during a round of its own
        for arm in (arm for arm in arms if arm.fwt):
            for point in arm.grid:
                self._add(arm, point.spec)

    def afresh(self) -> "References":
        """The same, with nothing tuned yet."""
        other = copy(self)
        other._best = {}
        return other

    def around(self, rounds: Iterable[Round]) -> Iterator[Round]:
        """The rounds with each result given its references, after any round that it takes to tune those."""
        for trials in rounds:
            wanting = [(arm, trial) for arm, trial in trials if arm.fwt and trial.is_result and trial.runs]
            yield from self._tuning(wanting)
            for _, trial in wanting:
                if best := self._best.get(_family(trial.runs[0])):
                    trial.references = best.repeated((run.seed, run.order) for run in trial.runs)
            yield trials

    def tuning_runs(self, arm: Arm) -> int:
        families = {_family(point.spec) for point in arm.grid}
        return sum(len(self._candidates[family]) * len(self._draws[family]) for family in families)

    def _tuning(self, wanting: Round) -> Iterator[Round]:
        tried: dict[tuple[str, str], Round] = {}
        for arm, trial in wanting:
            if (family := _family(trial.runs[0])) not in self._best and (family, arm.name) not in tried:
                if family not in self._candidates:  # a sampler has drawn this backbone
                    self._add(arm, trial.runs[0])
                draws, specs = sorted(self._draws[family], key=str), sorted(self._candidates[family].items())
                tried[family, arm.name] = [(arm, Trial(None, {}, spec.repeated(draws))) for _, spec in specs]
        if tried:
            self.is_tuning = True
            yield [pair for own in tried.values() for pair in own]
            self.is_tuning = False
        for (family, _), own in tried.items():
            if all(trial.outcomes for _, trial in own):
                best = max(
                    (trial for _, trial in own), key=lambda trial: fmean(map(_learned, trial.outcomes))
                )
                self._best[family] = best.runs[0]

    def _add(self, arm: Arm, spec: RunSpec) -> None:
        family, own = _family(spec), _from_scratch(arm, spec)
        self._draws.setdefault(family, set()).update(arm.repeats.draws)
        for rate in (own.train.lr, *(RATES[own.train.optimizer] * factor for factor in GRID_FACTORS)):
            candidate = replace(own, train=replace(own.train, lr=rate))
            self._candidates.setdefault(family, {})[candidate.key] = candidate


def _family(spec: RunSpec) -> str:
    return digest([spec.fingerprint, vars(spec.split.as_benchmark()), spec.model.identity()])


def _from_scratch(arm: Arm, spec: RunSpec) -> RunSpec:
    """The same training of a fresh model on each task alone, with as many updates."""
    repeats = spec.method.build().updates_per_batch
    train = replace(spec.train, ema=None, eval_every=None, eval_ahead=False)
    if repeats > 1:
        train = replace(train, epochs=train.epochs * repeats, steps=train.steps and train.steps * repeats)
    own = replace(spec, method=Component("method", "scratch"), weighting=arm.reader.unweighted, lambdas=())
    own = arm.reader.marked(replace(own, train=train, schedule=(), first=(), seed=0, order="natural"))
    if repeats:
        return own
    return fitted(own, arm.settings, (), arm.repeats.orders[0], arm.reader.batch_size)[0]


def _learned(outcome: Outcome) -> float:
    """The mean validation accuracy on each task just after it was learned."""
    if outcome.status != "complete":
        return -1.0
    tasks = len(outcome.curve)
    return outcome.scores["val_faa"] - outcome.scores.get("val_bwt", 0) * (tasks - 1) / tasks
