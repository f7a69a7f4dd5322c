"""Settles the keys that pretrained networks bring."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltune.errors import OptionError
from cltune.models.hub import Checkpoint
from cltune.models.lora import DEFAULT_LAYERS
from cltune.options import options_of
from cltune.spec import Component, Split


def settled_options(
    model: Component, options: dict[str, Any], given: Collection[str], folder: Path, unused: dict[str, str]
) -> dict[str, Any]:
    """With the revision that the weights have now, and without what would be ignored."""
    idle = {} if options["lora"] else {"lora_layers": "without model.lora"}
    if options["lora_layers"] == ():
        raise OptionError("model.lora_layers", "names no layer.")
    options = options | {"lora_layers": tuple(sorted(set(options["lora_layers"] or DEFAULT_LAYERS)))}
    if model.name == "transformers":
        checkpoint = Checkpoint.find(options["arch"], options["revision"], folder)
        options = options | vars(checkpoint)
        idle |= dict.fromkeys(("size", "normalize"), "on text") if checkpoint.reads_text() else {}
    unused |= {f"model.{name}": f"would be ignored {why}." for name, why in idle.items() if name in given}
    return options | {name: options_of(model.factory)[name].default for name in idle}


def without_idle_inference(method: Component, split: Split, unused: dict[str, str]) -> Component:
    options = dict(method.options)
    if method.plugin or split.scenario == "class" or options.get("task_from") != "features":
        return method
    unused["method.task_from"] = "would be ignored: the task is given at test time."
    return replace(method, options=tuple((options | {"task_from": "entropy"}).items()))
