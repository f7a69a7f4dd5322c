"""Which stored runs an earlier cltune may have got wrong. They are trained again, and the others stand."""

from dataclasses import replace

from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.checks.rehearsal import rehearse, stand_in
from cltune.engine.evaluate import collapsed, pooled_scores
from cltune.results.records import Outcome, RunRecord
from cltune.spec import CORRECTIONS, RunSpec
from cltune.weighting.balanced import Balanced


def is_suspect(spec: RunSpec, outcome: Outcome) -> bool:
    """Whether its record is worth reading."""
    exposed = spec.train.ema or spec.method.plugin or spec.weighting.plugin or spec.model.plugin
    return bool(exposed) and outcome.environment.get("corrections", 0) < CORRECTIONS


def lacks_pooled_scores(spec: RunSpec, outcome: Outcome) -> bool:
    return "pooled" not in outcome.scores and spec.built_in


def with_pooled_scores(spec: RunSpec, outcome: Outcome, record: RunRecord) -> Outcome:
    sequence = make_tasks(load_benchmark(spec.data), spec.split, spec.order)
    return replace(outcome, scores=outcome.scores | pooled_scores(sequence, record.validation, record.test))


def fault_of(spec: RunSpec, record: RunRecord) -> str | None:
    if spec.train.ema and len(record.traces) > 1:
        losses = [trace.losses for trace in record.traces]
        finite = all(None not in curve for curve in losses[-1].values())
        sequence = make_tasks(load_benchmark(spec.data), spec.split, spec.order)
        if finite if record.status == "diverged" else collapsed(sequence, losses, record.validation[-1]):
            return "divergence was judged on the raw weights, and not on their average"
    if spec.weighting.plugin and isinstance(spec.weighting.build(), Balanced):
        return "a subclass of the balanced weighting was ignored"
    if not (spec.method.plugin or spec.weighting.plugin or spec.model.plugin):
        return None
    found = rehearse(stand_in(spec))
    if found.unnamed_draws:
        return "a replay draw was left out when no term had its name"
    if found.auxiliary and spec.method.plugin:
        return "a phase's auxiliary tensors were thrown away"
    if found.hidden_state and record.environment["stack"] > 1:
        return "what a plug-in wrote during training was lost in a stack"
    return None
