"""One training in progress, between phases."""

import json
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cltune.data.resident import load_benchmark, resident_tasks
from cltune.data.tasks import make_tasks
from cltune.engine.checks.watch import Watch
from cltune.engine.fast.stack import tree_map
from cltune.engine.fast.traits import build_network, traits_of
from cltune.engine.keys import Training, task_lambdas
from cltune.engine.replay.memory import Reservoir, first_of_each
from cltune.errors import CltuneError, OptionError
from cltune.methods.base import Method, State, Task
from cltune.methods.batch import Batch
from cltune.models.network import Net, Tensors
from cltune.results.records import Status, TaskTrace
from cltune.support.randomness import shuffled

_CARRIED = ("params", "buffers", "kept", "auxiliary", "running")


class Accuracies(NamedTuple):
    """Percent by task. task_given: by their names, the scores with the task given, in the class scenario."""

    validation: list[float]
    test: list[float]
    task_given: dict[str, float]


class Run:
    """A training in progress, and the `Learner` that methods see.

    averages: by EMA decay, as text, the averaged "params" and "buffers".
    logits: what the memory's examples remember. Row 0 takes the writes of those that do not enter.
    history: for each finished task and each decay, its trace, accuracies and costs, as JSON values.
    parameters, flops: the most values trained in a phase of this task, and each phase's operations.
    revisited: for each training example of the earlier tasks, whether this task has used it.
    """

    def __init__(self, training: Training, device: torch.device) -> None:
        self.training, self.spec, self.device = training, training.spec, device
        spec = self.spec
        benchmark = load_benchmark(spec.data)
        if benchmark.fingerprint != spec.fingerprint:
            raise CltuneError(f"data.root: this worker's copy of {spec.data.name} differs from the study's.")
        self.dtype = torch.float64 if spec.train.precision == "float64" else torch.float32
        self.data = resident_tasks(make_tasks(benchmark, spec.split, spec.order), device, self.dtype)
        self.traits = traits_of(spec.model, benchmark.input_shape)
        self.method: Method = spec.method.build()
        self.infers_task = self.method.infers_task and spec.split.scenario == "class"
        outputs = self.data.sequence.outputs
        self.module = build_network(spec.model, benchmark.input_shape, outputs, spec.seed, self.method)
        self.module.to(device, self.dtype)
        self.rows_at_once = min(self.data.rows_at_once, self.module.rows_at_once(device))
        added = (part for name, part in self.module.named_modules() if not name.startswith("backbone"))
        self.dropout = self.traits.dropout or any("Dropout" in type(part).__name__ for part in added)
        params, buffers = self.module.tensors()
        shapes = {name: tuple(value.shape) for name, value in params.items()}
        self.state = State(params, buffers, {}, shapes, self._task(0), self.place(torch.zeros(())))
        self.averages: dict[str, dict[str, Tensors]] = {}
        self.memory, self.logits = Reservoir(), self.place(torch.zeros(0))
        self.history: list[dict[str, dict[str, Any]]] = []
        self.status: Status = "complete"
        self.error: str | None = None
        self.largest_stack = 1
        self.compiled = False  # whether any of its updates were
        self.watch = Watch(spec)

    def watched(self) -> AbstractContextManager[None]:
        return self.watch.over(
            "an attribute or a global", lambda: (self.method, self.module.backbone, self.watch.modules)
        )

    @property
    def channels_last(self) -> bool:
        """Whether channels come last. On a GPU, that takes 1.7 times as long without the tensor cores."""
        suits = self.device.type != "cuda" or self.spec.train.precision in ("tf32", "bf16")
        return self.traits.channels_last and suits

    def begin(self, task: int) -> None:
        self.train = self.spec.during(task).train
        self.lambdas = task_lambdas(self.spec, task)
        self.state.task = self._task(task)
        self.state.lr = self.place(torch.tensor(self.train.lr, dtype=torch.float64))
        self.trace = TaskTrace()
        self.phases = self.parameters = 0
        self.flops: list[int | None] = []
        self.revisited = np.zeros(self.data.sequence.train.starts[task], bool)
        self.weighted: dict[str, Any] = {}  # what the weighting has learned in this task
        self.emas = [ema for ema in self.training.emas if ema] if task else []
        self.evaluations: dict[str, list[Accuracies]] = {str(ema): [] for ema in self.scored}

    @property
    def scored(self) -> list[float | None]:
        """The decays to evaluate. In the first task there is no average yet."""
        return self.training.emas if self.state.task.index else [None]

    def averaged(self, ema: float | None, state: State, averages: dict[str, dict[str, Tensors]]) -> State:
        """`state` with its average. What has none yet, such as a counter or a new tensor, stands as it is."""
        average = averages.get(str(ema), {})
        params, buffers = (
            {name: average.get(kind, {}).get(name, value) for name, value in tensors.items()}
            for kind, tensors in (("params", state.params), ("buffers", state.buffers))
        )
        return replace(state, params=params, buffers=buffers)

    def prune_averages(self) -> None:
        """Drops the average of a parameter that the method removed, should its name return."""
        for average in self.averages.values():
            average["params"] = {k: value for k, value in average["params"].items() if k in self.state.params}

    def finish(
        self,
        accuracies: dict[str, Accuracies | None],
        leads: dict[str, float],
        kept_bytes: dict[str, int | None],
    ) -> None:
        """Closes the task, with None for a model that has diverged."""
        outcomes: dict[str, dict[str, Any]] = {}
        for ema, scores in accuracies.items():
            during = self.evaluations[ema]
            evaluations = {
                "eval_validation": [own.validation for own in during],
                "eval_test": [own.test for own in during],
            }
            outcomes[ema] = {
                "trace": vars(self.trace) | evaluations,
                "accuracies": scores and [scores.validation, scores.test],
                "task_given": scores.task_given if scores else {},
            }
            outcomes[ema] |= {"lead": leads[ema]} if ema in leads else {}
            outcomes[ema] |= {
                "parameters": self.parameters,
                "flops": self.flops,
                "bytes": kept_bytes.get(ema),
            }
        self.history.append(outcomes)

    def fail(self, error: Exception) -> None:
        self.status, self.error = "failed", "".join(traceback.format_exception(error))

    def snapshot(self) -> dict[str, Any]:
        """The state between two tasks: tensors and JSON, which load without running code."""
        state, memory = self.state, self.memory
        tensors = {name: getattr(state, name) for name in _CARRIED}
        tensors = tree_map(Tensor.cpu, tensors | {"averages": self.averages, "logits": self.logits})
        facts = [self.history, self.status, self.error, self.largest_stack, memory.seen, memory.tasks]
        return {"tensors": tensors, "memory": torch.from_numpy(memory.rows), "facts": json.dumps(facts)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        tensors = tree_map(lambda value: value.to(self.device, copy=True), snapshot["tensors"])
        vars(self.state).update({name: tensors.get(name, {}) for name in _CARRIED})
        self.averages, self.logits = tensors["averages"], tensors["logits"]
        self.history, self.status, self.error, self.largest_stack, seen, tasks = json.loads(snapshot["facts"])
        self.memory = Reservoir(snapshot["memory"].numpy(), seen, tasks)

    def net(self, task: int, state: State | None = None) -> Net:
        params, buffers = self.method.weights(state or self.state, task)
        return Net(self.module, params, buffers, bf16=self.spec.train.precision == "bf16")

    def laid_out(self, x: Tensor) -> Tensor:
        """Inputs in the layout that the network trains on, whichever they are stored in."""
        return x.contiguous(
            memory_format=torch.channels_last if self.channels_last else torch.contiguous_format
        )

    def batches(
        self, limit: int | None = None, size: int | None = None, rows: Tensor | None = None
    ) -> Iterator[Batch]:
        examples, task = self.data.sequence.train, self.state.task.index
        if rows is None:
            chosen = examples.rows(task, task)
            chosen = chosen[shuffled(len(chosen), self.spec.seed, task, "sample")][:limit]
        else:
            chosen = self.known(rows)[:limit]
        size = size or self.rows_at_once
        for start in range(0, len(chosen), size):
            part = chosen[start : start + size]
            x, y = self.laid_out(self.data.inputs(examples, part)), self.data.upload(examples.label[part])
            tasks, task_given = self.data.upload(examples.task[part]), self.state.task.scenario == "task"
            mask = self.data.masks(tasks, self.state.task.outputs, task_given)
            yield Batch(x, y, {"new": len(part)}, mask, rows=self.data.upload(part), tasks=tasks)

    def known(self, rows: Tensor) -> np.ndarray:
        """Rows that a method names, checked: it must not see a later task."""
        array = torch.as_tensor(rows).cpu().numpy().copy()
        end = self.data.sequence.train.starts[self.state.task.index + 1]
        if array.ndim != 1 or (
            array.size and (array.dtype.kind != "i" or array.min() < 0 or array.max() >= end)
        ):
            raise OptionError("method.name", "rows must be a vector of `Batch.rows` from the tasks so far.")
        array = array.astype(np.int64)
        self.revisited[array[array < len(self.revisited)]] = True
        return array

    def memory_rows(self) -> Tensor:
        return self.data.upload(self.memory.rows.copy())

    def set_memory(self, rows: Tensor) -> None:
        held, chosen = self.memory, self.known(rows)
        if len(self.logits) > 1:  # examples that stay keep their logits, and the others get row 0's zeros
            slots = {row: slot for slot, row in enumerate(held.rows.tolist(), start=1)}
            moved = self.logits[[0, *(slots.get(row, 0) for row in chosen.tolist())]]
            self.logits = torch.cat([moved, torch.zeros_like(self.logits[len(moved) :])])
        self.memory = Reservoir(chosen, max(held.seen, len(chosen)), held.tasks)

    def balanced(self, rows: Tensor, capacity: int) -> Tensor:
        chosen = self.known(rows)
        return self.data.upload(chosen[first_of_each(self.data.sequence.class_numbers(chosen), capacity)])

    def place(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def reinitialize(self) -> None:
        self.state.params, self.state.buffers = self.module.tensors()
        self.averages = {}

    def note(self, name: str, value: Any) -> None:
        self.trace.notes[name] = json.loads(json.dumps(value), parse_constant=lambda _: None)

    def _task(self, index: int) -> Task:
        terms = tuple(task_lambdas(self.spec, index) or self.method.terms(index))
        split = self.spec.split
        heads, growing = (
            self.data.sequence.heads[: index + 1],
            self.spec.during(index).train.head == "growing",
        )
        scenario = "task" if self.infers_task else split.scenario
        return Task(index, index == split.tasks - 1, scenario, terms, heads, growing)
