"""Which stored runs an earlier cltune may have got wrong. They are trained again, and the others stand."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.checks.rehearsal import rehearse, stand_in
from cltune.engine.evaluate import collapsed, pooled_scores
from cltune.engine.fast.traits import build_network, traits_of
from cltune.methods.pretrained.ridge import Ridge
from cltune.methods.pretrained.simplecil import SimpleCIL
from cltune.methods.regularising.mas import MAS
from cltune.methods.regularising.penalty import L2
from cltune.methods.regularising.si import SI
from cltune.methods.replaying.cls_er import CLSER
from cltune.methods.replaying.er_ace import ERACE
from cltune.results.records import Outcome, RunRecord
from cltune.spec import Component, RunSpec
from cltune.weighting.balanced import Balanced


def is_suspect(spec: RunSpec, outcome: Outcome) -> bool:
    """Whether its record is worth reading."""
    since = outcome.environment.get("corrections", 0)
    plugin = spec.method.plugin or spec.weighting.plugin or spec.model.plugin
    if since < 1 and (spec.train.ema or plugin):
        return True
    if since >= 3 or not spec.built_in:
        return False
    method = spec.method.build()
    if isinstance(method, ERACE) or isinstance(spec.weighting.build(), Balanced):
        return True
    return since < 2 and (spec.model.name == "timm" or isinstance(method, SI | CLSER | SimpleCIL | Ridge))


def lacks_pooled_scores(spec: RunSpec, outcome: Outcome) -> bool:
    return "pooled" not in outcome.scores and spec.built_in


def with_pooled_scores(spec: RunSpec, outcome: Outcome, record: RunRecord) -> Outcome:
    sequence = make_tasks(load_benchmark(spec.data), spec.split, spec.order)
    return replace(outcome, scores=outcome.scores | pooled_scores(sequence, record.validation, record.test))


def fault_of(spec: RunSpec, record: RunRecord) -> str | None:
    """The first fault that was corrected after this run was stored, and that reached it."""
    faults = _fault_in_the_trainer, _departure_from_the_source, _poor_default
    pending = faults[record.environment.get("corrections", 0) :]
    return next(filter(None, (fault(spec, record) for fault in pending)), None)


def _poor_default(spec: RunSpec, record: RunRecord) -> str | None:
    method = spec.method.build()
    if isinstance(method, ERACE) and method.variant == "paper":
        starts = make_tasks(load_benchmark(spec.data), spec.split, spec.order).train.starts
        for task in range(len(record.traces)):
            train = spec.during(task).train
            whole, rest = divmod(starts[task + 1] - starts[task], train.batch_size)
            if task and (train.steps >= 2 * whole if train.steps else train.epochs > 1):
                return "ER-ACE's memory took a task's examples only in its last epoch"
            if whole and 1 < rest < train.batch_size / 2:
                return "ER-ACE took a whole step on an epoch's last few examples"
    if isinstance(method, L2 | MAS | SI | CLSER) and isinstance(spec.weighting.build(), Balanced):
        return "the default λ, which limits the balanced weighting, has changed"
    return None


def _departure_from_the_source(spec: RunSpec, record: RunRecord) -> str | None:
    """Goes by the method's class, as a plug-in inherits the faults of the one that it extends."""
    method, data = spec.method.build(), load_benchmark(spec.data)
    terms = {term for trace in record.traces for term in trace.losses}
    if isinstance(method, ERACE) and method.variant == "paper":
        return "ER-ACE lacked its cosine head"
    if isinstance(method, SI) and "penalty" in terms:
        return "SI's importance included the penalty's gradient, and could be negative"
    if isinstance(method, CLSER) and "consistency" in terms and _passes_differ(spec.model, data.input_shape):
        return "CLS-ER's replayed examples had no pass of their own"
    if isinstance(method, SimpleCIL):
        train = make_tasks(data, spec.split, spec.order).train
        if len(set(zip(train.task, train.label, strict=True))) > len(set(train.label)):
            return "SimpleCIL weighted the tasks of a recurring class alike"
    given = method.ridge if isinstance(method, Ridge) else None
    if given and any(trace.notes.get("ridge", given) != given for trace in record.traces):
        return "the given method.ridge was raised"
    if spec.model.name == "timm" and _resizes(spec.model, data.input_shape):
        return "a timm model did not get its own size, filter and crop"
    return None


@lru_cache
def _passes_differ(model: Component, shape: tuple[int, ...]) -> bool:
    """Whether an example's logits can depend on its batch, as with batch norm, or on the pass."""
    return traits_of(model, shape).dropout or bool([*build_network(model, shape, 2, seed=0).buffers()])


@lru_cache
def _resizes(model: Component, shape: tuple[int, ...]) -> bool:
    backbone: Any = build_network(model, shape, 2, seed=0).backbone
    return backbone.resize.changes(shape)


def _fault_in_the_trainer(spec: RunSpec, record: RunRecord) -> str | None:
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
