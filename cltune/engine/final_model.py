"""A run's final model as a file, and back as an ordinary module."""

import json
import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from cltune.engine.checkpoints import from_bytes, to_bytes
from cltune.engine.run import Run
from cltune.engine.stack import tree_map
from cltune.engine.traits import build_network
from cltune.errors import CltuneError
from cltune.models.network import Network
from cltune.plugins.plugin import find_plugin
from cltune.spec import Component


class FinalModel(nn.Module):
    """Maps inputs, scaled as in the data set, to one logit for each of `classes`.

    test_accuracies: the percent on each task that these very weights scored when they were trained.
    """

    test_accuracies: list[float]

    def __init__(
        self, network: Network, classes: list[str], outputs: slice, prepare: dict[str, Tensor]
    ) -> None:
        super().__init__()
        self.network, self.classes, self.outputs = network, classes, outputs
        for name in ("mean", "deviation", "permutation"):
            self.register_buffer(name, prepare.get(name))

    def forward(self, x: Tensor) -> Tensor:
        tensors = dict(self.named_buffers(recurse=False))
        if "mean" in tensors:
            x = (x - tensors["mean"]) / tensors["deviation"]
        if "permutation" in tensors:
            x = x.flatten(1)[:, tensors["permutation"]].view(x.shape)
        return self.network(x)[0][:, self.outputs]


@torch.no_grad()
def export_model(run: Run, ema: float | None) -> bytes:
    sequence, model = run.data.sequence, run.spec.model
    state = run.averaged(ema, run.state, run.averages)
    tasks = range(run.spec.tasks) if run.method.needs_task_identity else [run.spec.tasks - 1]
    nets = [run.net(task, state) for task in tasks]
    prepare = dict(zip(("mean", "deviation"), run.data.statistics or (), strict=False))
    if sequence.permutations is not None:
        prepare["permutation"] = torch.from_numpy(sequence.permutations)
    plugin = model.plugin
    facts = {
        "model": f"{plugin.module or plugin.sources[-1][0]}:{plugin.attribute}" if plugin else model.name,
        "source": plugin and plugin.digest,
        "test_accuracies": run.history[-1][str(ema)]["accuracies"][1],
        "options": dict(model.options),
        "input_shape": sequence.benchmark.input_shape,
        "scenario": run.spec.split.scenario,
        "classes": sequence.class_names(),
        "heads": sequence.heads,
    }
    tensors = {
        "weights": {str(at): net.params | net.buffers for at, net in enumerate(nets)},
        "prepare": prepare,
    }
    tensors = tree_map(lambda value: value.to("cpu", copy=True), tensors)
    return to_bytes(tensors | {"facts": json.dumps(facts, default=str)})


def import_model(path: Path, task: int | None) -> FinalModel:
    if (content := from_bytes(path.read_bytes())) is None:
        raise CltuneError(f"{path} is damaged. Delete it and run the study again.")
    facts, prepare = json.loads(content["facts"]), content["prepare"]
    heads, classes = facts["heads"], facts["classes"]
    if task not in range(len(heads)) and (
        task is not None or facts["scenario"] != "class" or "permutation" in prepare
    ):
        raise CltuneError(f"task: give one from 0 to {len(heads) - 1}. This model's outputs depend on it.")
    if task is not None and "permutation" in prepare:
        prepare["permutation"] = prepare["permutation"][task]
    weights = content["weights"].get(str(task), content["weights"]["0"])
    network = build_network(_component(facts), tuple(facts["input_shape"]), heads[-1][1], seed=0)
    network.to(weights["head.weight"].dtype)
    with torch.no_grad():
        for name, value in (*network.named_parameters(), *network.named_buffers()):
            value.copy_(weights[name])
    if task is None or facts["scenario"] == "class":
        start, names = 0, [name for own in classes for name in own]
    else:
        start, names = heads[task][0], classes[task]
    model = FinalModel(network, names, slice(start, start + len(names)), prepare)
    model.test_accuracies = facts["test_accuracies"]
    return model.eval()


def _component(facts: dict) -> Component:
    name = facts["model"]
    plugin = find_plugin(name, Path(), "model.name") if ":" in name else None
    if plugin and plugin.digest != facts["source"]:
        logging.getLogger("cltune").warning("%s has been edited since this model was trained.", name)
    from cltune.checking import resolve  # here, so that the trainer runs without pydantic

    options = resolve(Component("model", name, (), plugin).factory, facts["options"], "model", Path())
    return Component("model", name, tuple(options.items()), plugin)
