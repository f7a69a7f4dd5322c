"""Small runs for the trainer's tests."""

from dataclasses import replace
from pathlib import Path

import torch

from cltune import registry
from cltune.config.data_fit import with_data
from cltune.config.settings import Reader
from cltune.engine.fast.stack import leaves
from cltune.engine.keys import trainings_of
from cltune.engine.runner import Job, run_job, train

TESTS = Path(__file__).parent
# These need a loaded transformer, and have tests of their own.
ON_LORA = ("plain-lora", "ewc-lora", "o-lora", "inflora", "sd-lora")
ON_A_TRANSFORMER = (*ON_LORA, "dualprompt", "coda-prompt")
METHODS = [name for name in registry.BUILT_IN["method"] if name not in ON_A_TRANSFORMER]
BASE = {
    "data.name": "digits",
    "data.tasks": 3,
    "data.per_class": 20,
    "model.hidden": [12],
    "method.name": "er",
    "train.optimizer": "sgd",
    "train.lr": 0.05,
    "train.batch_size": 4,
    "train.precision": "float64",
}
# Sizes that suit a tiny network. Each applies to the methods that have the option.
SMALL = {
    "method.buffer": 30,
    "method.repeats": 2,
    "method.candidates": 12,
    "method.fisher_samples": 30,
    "method.retrain_epochs": 1,
    "method.chunk": 150,
    "method.task_embedding": 4,
    "method.chunk_embedding": 4,
    "method.decoder_hidden": 8,
    "method.fit_steps": 20,
    "method.samples": 30,
    "method.width": 40,
    "method.projection": 8,
}

NORMALISED = {"model.name": "custom.py:normalised"}
EVERY_PART = {
    **{name: NORMALISED | {"method.name": name, "train.optimizer": "adam"} for name in METHODS},
    **{
        f"weighting {name}": {"method.name": "derpp", "weighting.name": name, "train.momentum": 0.5}
        for name in registry.BUILT_IN["weighting"]
    },
    "resnet": {"model.name": "resnet", "model.depth": 8, "model.width": 2, "data.normalize": True},
    "zenke": {"model.name": "zenke", "data.size": 10, "data.scenario": "task", "train.weight_decay": 0.1},
    "permuted": {"data.permute": True, "data.scenario": "domain", "train.schedule": "cosine"},
    "growing": {"train.head": "growing", "method.memory": "class-balanced", "train.eval_ahead": True},
}


def method_class(name):
    return registry.import_attribute(registry.BUILT_IN["method"][name])


def with_extras(settings, eval_every=2):
    """An average and evaluations during training, where the method has them."""
    method = method_class(settings.get("method.name", "er"))
    extras = {} if method.no_ema else {"train.ema": 0.9}
    return extras | ({} if method.no_eval_every else {"train.eval_every": eval_every}) | settings


def make_spec(settings=None, seed=0, order=0, **fields):
    settings = settings or {}
    name = settings.get("method.name", "er")
    by_task = name in METHODS and method_class(name).needs_task_identity
    defaults = BASE | SMALL | ({"data.scenario": "task"} if by_task else {})
    defaults |= {"method.buffer": 60} if name == "gdumb" else {}  # which is all that it trains on
    if name == "l2p" and "timm" not in settings.values():  # it needs a transformer, whatever else is asked
        settings = {k: v for k, v in settings.items() if not k.startswith("model.")}
        settings["model.name"] = "custom.py:TinyTransformer"
    configuration = Reader(TESTS).configure(defaults | settings)
    assert not configuration.unused.keys() & settings.keys()
    return replace(with_data(configuration.spec, (order,)), seed=seed, order=order, **fields)


def trained(*specs, stack=1, device="cpu", **options):
    runs = train(Job(tuple(trainings_of(specs)), stack, **options), device)
    assert [run.error for run in runs] == [None] * len(runs), next(run.error for run in runs if run.error)
    return runs


def records(*specs, stack=1, **options):
    found = {r.key: r for r in run_job(Job(tuple(trainings_of(specs)), stack, **options)).records}
    return [found[spec.key] for spec in specs]


def everything(run):
    """All of a run's tensors as one vector."""
    return torch.cat([value.flatten().double().cpu() for value in leaves(run.snapshot()["tensors"])])


def weights(run):
    """The network's parameters and buffers for each task, as one vector."""
    nets = [run.net(task) for task in range(len(run.history))]
    return torch.cat([v.flatten().double() for net in nets for v in (net.params | net.buffers).values()])
