"""Bare updates against JAX, and every method's against ER's."""

import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
from measuring import Figure, Setup, make_spec

from cltune import registry
from cltune.engine import fit
from cltune.engine.runner import run_job
from cltune.errors import OptionError
from cltune.spec import RunSpec
from cltune.workers.jobs import pack

_DIGITS = {"data.name": "digits", "model.hidden": [32], "train.batch_size": 16, "train.epochs": 10}


def update_seconds(spec: RunSpec, runs: int) -> float | None:
    """Of one run's update in the last task, trained as a study would, with the gathering of its batch."""
    (job,) = pack([replace(spec, seed=seed) for seed in range(runs)], "cpu")
    train, moments = fit._Stack.train, list[float]()

    def watched(self: Any) -> Iterator[bool]:
        moments.clear()
        for going in train(self):
            moments.append(time.process_time())
            yield going

    with patch.object(fit._Stack, "train", watched):
        if error := run_job(job).records[0].error:
            raise RuntimeError(error)
    # The first two plan the task's batches, and record the step.
    return float(np.diff(moments[2:]).mean()) / runs if moments[4:] else None


def against_jax(setup: Setup) -> Iterator[Figure]:
    for name, settings, runs, shape in (
        ("built-in", _DIGITS | {"method.name": "er", "method.buffer": 100}, 256, (32, 64, 32, 10)),
        ("example", setup.example, 10, (64, 784, 100, 100, 10)),
    ):
        ours = median(update_seconds(make_spec(settings), runs) or 0 for _ in range(3))
        ratio, detail = "no --jax", f"{1e6 * ours:.1f} µs"
        if setup.jax:
            command = list(map(str, [setup.jax, Path(__file__).with_name("jax_peer.py"), runs, *shape]))
            theirs = float(subprocess.check_output(command))
            ratio, detail = f"{ours / theirs:.2f}×", f"{detail} against {1e6 * theirs:.1f} µs"
        yield Figure(f"An update of the {name} study's network, against JAX", "at most 1.5×", ratio, detail)


def every_method(setup: Setup) -> Iterator[Figure]:
    """On the built-in study's network, in stacks of 32. Methods without updates have no figure."""
    base = _DIGITS | {"data.scenario": "task", "data.tasks": 3, "train.optimizer": "adam", "train.epochs": 2}
    base |= {"method.chunk": 250, "method.task_embedding": 8, "method.chunk_embedding": 8}
    found = {}
    for name in registry.BUILT_IN["method"]:
        try:
            found[name] = update_seconds(make_spec(base | {"method.name": name}), 2 if setup.quick else 32)
        except (OptionError, ValueError):  # it needs a transformer, or runs alone
            continue
    yield from _against_er(found, "µs", 1e6)


def transformer_methods(setup: Setup) -> Iterator[Figure]:
    """On DINOv2-small from the Hugging Face hub, at 56 pixels. All but the prompts train LoRA of rank 4."""
    base = {"data.name": "digits", "data.tasks": 2, "data.per_class": 16, "data.test": 0.05}
    base |= {"model.name": "transformers", "model.arch": "facebook/dinov2-small", "model.size": 56}
    base |= {"train.batch_size": 2 if setup.quick else 16, "train.steps": 5}
    on_lora = ("er", "plain-lora", "ewc-lora", "o-lora", "inflora", "sd-lora")
    found = {
        name: update_seconds(make_spec(base | {"method.name": name, "model.lora": 4}), 1) for name in on_lora
    }
    from_timm = {"model.name": "timm", "model.arch": "vit_small_patch14_dinov2"}  # as L2P needs, untrained
    for name, model in (("dualprompt", {}), ("coda-prompt", {}), ("l2p", from_timm)):
        found[name] = update_seconds(make_spec(base | model | {"method.name": name}), 1)
    yield from _against_er(found, "ms", 1e3)


def _against_er(found: dict[str, float | None], unit: str, scale: float) -> Iterator[Figure]:
    er = found.pop("er") or 0
    for name, seconds in found.items():
        if seconds:
            detail = f"{scale * seconds:.0f} {unit} against {scale * er:.0f} {unit}"
            yield Figure(f"An update of {name}, against ER's", "none", f"{seconds / er:.1f}×", detail)
