"""A run's final model as a file, and back as an ordinary module."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cltune.engine.checkpoints import from_bytes, to_bytes
from cltune.engine.fast.stack import tree_map
from cltune.engine.fast.traits import build_network
from cltune.engine.run import Run
from cltune.engine.task_inference import least_entropy
from cltune.engine.update.hooks import hook
from cltune.errors import CltuneError
from cltune.methods.base import Method, State, Task
from cltune.models.constants import constants
from cltune.models.network import Net, Network, Tensors
from cltune.plugins.plugin import find_plugin
from cltune.spec import Component


class FinalModel(nn.Module):
    """Maps inputs, scaled as in the data set, to one score for each of `classes`.

    test_accuracies: the percent on each task that these very weights scored when they were trained.
    """

    test_accuracies: list[float]

    def __init__(
        self,
        network: Network,
        classes: list[str],
        outputs: slice,
        prepare: dict[str, Tensor],
        rule: tuple[Method, State] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.classes, self.outputs = network, classes, outputs
        self.rule = rule
        for name in ("mean", "deviation", "permutation"):
            self.register_buffer(name, prepare.get(name))

    def forward(self, x: Tensor) -> Tensor:
        x = self.prepared(x)
        scores = self.ask("predict", x) if self.rule else self.network(x)[0]
        return scores[:, self.outputs]

    def prepared(self, x: Tensor) -> Tensor:
        tensors = dict(self.named_buffers(recurse=False))
        x = x.to(self.network.head.weight.dtype) if self.network.integers else x
        if "mean" in tensors:
            x = (x - tensors["mean"]) / tensors["deviation"]
        if "permutation" in tensors:
            x = x.flatten(1)[:, tensors["permutation"]].view(x.shape)
        return x

    def ask(self, question: str, x: Tensor) -> Any:
        """What a hook of the method, such as "predict", says of prepared inputs."""
        assert self.rule
        method, state = self.rule

        def placed(value: Tensor) -> Tensor:
            return value.to(x.device, x.dtype if value.is_floating_point() else None)

        own = tree_map(placed, {"kept": state.kept, "running": state.running})
        params: Tensors = dict(self.network.named_parameters())
        buffers = dict(self.network.named_buffers())
        state = replace(state, params=params, buffers=buffers, **own)
        return getattr(method, question)(Net(self.network, params, buffers, self.training), x, state)


class InferringModel(FinalModel):
    """A model for each task, of which one answers for each example. The scores are its probabilities."""

    def __init__(self, by_task: list[FinalModel]) -> None:
        classes = [name for model in by_task for name in model.classes]
        last, prepare = by_task[-1], dict(by_task[-1].named_buffers(recurse=False))
        super().__init__(last.network, classes, slice(0, len(classes)), prepare, last.rule)
        self.by_task = nn.ModuleList(by_task)

    def forward(self, x: Tensor) -> Tensor:
        chosen = self.ask("choose_task", self.prepared(x)) if self.rule else None
        return least_entropy([model(x) for model in self.by_task], chosen)


@torch.no_grad()
def export_model(run: Run, ema: float | None) -> bytes:
    sequence, model = run.data.sequence, run.spec.model
    state = run.averaged(ema, run.state, run.averages)
    tasks = range(run.spec.tasks) if run.method.needs_task_identity else [run.spec.tasks - 1]
    nets = [run.net(task, state) for task in tasks]
    prepare = dict(zip(("mean", "deviation"), run.data.statistics or (), strict=False))
    if sequence.permutations is not None:
        prepare["permutation"] = torch.from_numpy(sequence.permutations)
    ruling = hook(run.method, "predict") or (run.infers_task and hook(run.method, "choose_task"))
    shaping = ruling or hook(run.method, "extend_network")
    facts = _facts_of(model) | {
        "method": _facts_of(run.spec.method) if shaping else None,
        "task": vars(state.task),
        "test_accuracies": run.history[-1][str(ema)]["accuracies"][1],
        "input_shape": sequence.benchmark.input_shape,
        "scenario": run.spec.split.scenario,
        "infers_task": run.infers_task,
        "classes": sequence.class_names(),
        "heads": sequence.heads,
    }
    tensors = {
        "weights": {str(at): net.params | net.buffers for at, net in enumerate(nets)},
        "prepare": prepare,
        "rule": {"kept": state.kept, "running": state.running} if ruling else {},
    }
    tensors = tree_map(lambda value: value.to("cpu", copy=True), tensors)
    return to_bytes(tensors | {"facts": json.dumps(facts, default=str)})


def import_model(path: Path, task: int | None) -> FinalModel:
    if (content := from_bytes(path.read_bytes())) is None:
        raise CltuneError(f"{path} is damaged. Delete it and run the study again.")
    facts, prepare = json.loads(content["facts"]), content["prepare"]
    heads = facts["heads"]
    if task not in range(len(heads)) and (
        task is not None or facts["scenario"] != "class" or "permutation" in prepare
    ):
        raise CltuneError(f"task: give one from 0 to {len(heads) - 1}. This model's outputs depend on it.")
    if task is not None and "permutation" in prepare:
        prepare["permutation"] = prepare["permutation"][task]
    model: FinalModel
    if facts.get("infers_task"):
        model = InferringModel([_model(content, facts, own, own) for own in range(len(heads))])
    else:
        model = _model(content, facts, task, None if facts["scenario"] == "class" else task)
    model.test_accuracies = facts["test_accuracies"]
    return model.eval()


def _model(content: dict[str, Any], facts: dict[str, Any], task: int | None, head: int | None) -> FinalModel:
    """A task's network, with the outputs of one task's head, or else of all."""
    heads, classes = facts["heads"], facts["classes"]
    weights = content["weights"].get(str(task), content["weights"]["0"])
    method = _component("method", facts["method"]).build() if facts.get("method") else None
    network = build_network(_component("model", facts), tuple(facts["input_shape"]), heads[-1][1], 0, method)
    loaded = constants(network.to(weights["head.weight"].dtype))
    for name, value in (*network.named_parameters(), *network.named_buffers()):
        if name in weights or name not in loaded:  # by assignment, as a method may have grown it
            value.data = weights[name].to(value.dtype, copy=True)
    if head is None:
        start, names = 0, [name for own in classes for name in own]
    else:
        start, names = heads[head][0], classes[head]
    rule = None
    if method and content["rule"]:
        shapes = {name: tuple(value.shape) for name, value in network.named_parameters()}
        last = Task(**facts["task"])
        rule = method, State({}, {}, shapes=shapes, task=last, lr=torch.zeros(()), **content["rule"])
    return FinalModel(network, names, slice(start, start + len(names)), content["prepare"], rule)


def _facts_of(part: Component) -> dict[str, Any]:
    plugin = part.plugin
    name = f"{plugin.module or plugin.sources[-1][0]}:{plugin.attribute}" if plugin else part.name
    return {
        part.kind: name,
        "source": plugin and plugin.digest,
        "options": dict(part.options),
        "integers": part.integers,
    }


def _component(kind: str, facts: dict) -> Component:
    name = facts[kind]
    plugin = find_plugin(name, Path(), f"{kind}.name") if ":" in name else None
    if plugin and plugin.digest != facts["source"]:
        logging.getLogger("cltune").warning("%s has been edited since this model was trained.", name)
    from cltune.support.coercion import resolve  # here, so that the trainer runs without pydantic

    options = resolve(Component(kind, name, (), plugin).factory, facts["options"], kind, Path())
    return Component(kind, name, tuple(options.items()), plugin, integers=facts.get("integers", False))
