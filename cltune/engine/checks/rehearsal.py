"""Takes a plug-in through its first tasks on a few examples, to see what it does before it costs anything."""

from dataclasses import dataclass, replace
from functools import lru_cache

from cltune.engine.devices import configured, seeded
from cltune.engine.fast.traits import CPU
from cltune.engine.fit import fit
from cltune.engine.job import Capture
from cltune.engine.keys import Training
from cltune.engine.run import Run
from cltune.errors import OptionError
from cltune.plugins.guard import describe
from cltune.spec import RunSpec, Train


@dataclass
class Rehearsal:
    """fault: why it stopped. in_update: and not in `learn`, which may want more data."""

    fault: str | None = None
    in_update: bool = False


def stand_in(spec: RunSpec) -> RunSpec:
    """One small run for all those that differ only in seed, order, rates and the size of their λ."""
    split = replace(spec.split, per_class=min(spec.split.per_class or 64, 64))
    train = Train(lr=1e-6, batch_size=spec.train.batch_size, steps=4)
    lambdas = tuple((term, float(value > 0)) for term, value in spec.lambdas)
    return replace(
        spec,
        split=split,
        train=train,
        lambdas=lambdas,
        seed=0,
        order="natural",
        schedule=(),
        until=None,
        first=(),
    )


@lru_cache
def rehearse(spec: RunSpec) -> Rehearsal:
    """Trains the first tasks, until the terms have stopped changing."""
    found = Rehearsal()
    with configured(CPU, "float32", 1), seeded(CPU, "rehearsal"):
        run = Run(Training((spec,)), CPU)
        terms = [list(run.method.terms(task)) for task in range(spec.tasks)]
        try:
            for task in range(min(max(map(terms.index, terms)) + 2, spec.tasks)):
                run.begin(task)
                with run.watched():
                    for phase in run.method.learn(run, run.state.task):
                        run.phases += 1
                        found.in_update = True
                        fit([run], [replace(phase, epochs=None)], stack=1, capture=Capture.NEVER)
                        found.in_update = False
        except Exception as error:
            cause = error.cause if isinstance(error, OptionError) else f"it raised {describe(error)}"
            found.fault = f"in a trial of task {task + 1} on a few examples, {cause}"
    return found
