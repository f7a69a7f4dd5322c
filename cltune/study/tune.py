"""The first stage: what an arm may look at when it chooses, and how its choice is carried to other runs.

"first-k" and "per-task" choose for each order on its own. Another order's early tasks hold classes
that this one has yet to meet, so pooling the orders would let it see its future.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from cltune.config.arm import Arm, Point
from cltune.config.outline import Repeats
from cltune.engine.keys import Training, lambda_keys
from cltune.results.stages import Label
from cltune.spec import Pairs, RunSpec
from cltune.study.samplers import explore
from cltune.study.trial import Choose, Rounds, Trial, best_of


def tune(arm: Arm, choose: Choose = lambda winner: None) -> Rounds[None]:
    """The arm's search, and the runs of `confirm`, which need no other arm."""
    winner, transfer = None, arm.search.protocol == "transfer"

    def runs_of(point: Point) -> list[RunSpec]:
        return arm.repeats.runs(arm.point(point.params, tuning=True).spec if transfer else point.spec)

    if by_order := _BY_ORDER.get(arm.search.protocol):
        yield from together(by_order(arm, one, "tuning", "final") for one in _each_order(arm.repeats))
    else:
        trials = yield from explore(arm, runs_of, "tuning" if transfer else "search")
        if not (winner := best_of(trials, arm.search.objective[0])):
            return
        choose(winner)
    stages: dict[Label, Repeats | None] = {"final": arm.repeats if transfer else None, "confirm": arm.confirm}
    yield from together(afresh(arm, winner, [repeats], label) for label, repeats in stages.items() if repeats)


def afresh(arm: Arm, chosen: Trial | None, draws: Sequence[Repeats], label: Label) -> Rounds[None]:
    """The arm's choice on other seeds and orders. One that belongs to an order is made again for each."""
    if by_order := _BY_ORDER.get(arm.search.protocol):
        yield from together(by_order(arm, one, None, label) for own in draws for one in _each_order(own))
    elif chosen:
        spec = arm.point(chosen.params).spec
        yield [Trial(label, chosen.params, spec.repeated(draw for own in draws for draw in own.draws))]


def together(searches: Iterable[Rounds[None]]) -> Rounds[None]:
    """Takes the searches a round at a time, side by side."""
    going = list(searches)
    while rounds := [(search, trials) for search in going if (trials := next(search, None)) is not None]:
        going = [search for search, _ in rounds]
        yield [trial for _, trials in rounds for trial in trials]


def _each_order(repeats: Repeats) -> list[Repeats]:
    return [Repeats(repeats.seeds, (order,)) for order in repeats.orders]


def _first_k(arm: Arm, repeats: Repeats, tuning: Label | None, final: Label) -> Rounds[None]:
    k = arm.search.k
    trials = yield from explore(arm, lambda point: repeats.runs(point.spec.stopped_after(k)), tuning)
    if winner := best_of(trials, arm.search.objective[0]):
        yield [Trial(final, winner.params, repeats.runs(replace(winner.runs[0], until=None)), reused=k)]


def _per_task(arm: Arm, repeats: Repeats, tuning: Label | None, final: Label) -> Rounds[None]:
    schedule: tuple[Pairs, ...] = ()
    for task in range(arm.default.split.tasks):
        weighted = lambda_keys(arm.default, task)
        candidates: dict[str, Trial] = {}
        for point in arm.grid:
            params = {k: v for k, v in point.params.items() if k in weighted or k.startswith("train.")}
            rate = point.spec.train.lr  # each optimiser has its own default
            own = params | ({"train.lr": rate} if rate != arm.default.train.lr else {})
            stage = tuple((key, tuple(v) if isinstance(v, list) else v) for key, v in own.items())
            spec = replace(arm.default, schedule=(*schedule, stage)).stopped_after(task + 1)
            trial = Trial(tuning, params, repeats.runs(spec), reused=task)
            candidates.setdefault(Training((spec,)).stages[-1], trial)
        yield list(candidates.values())
        if not (winner := best_of(list(candidates.values()), arm.search.objective[0])):
            return
        schedule = winner.runs[0].schedule
    yield [Trial(final, {}, repeats.runs(replace(arm.default, schedule=schedule)), reused=len(schedule))]


_BY_ORDER: dict[str, Callable[[Arm, Repeats, Label | None, Label], Rounds[None]]] = {
    "first-k": _first_k,
    "per-task": _per_task,
}
