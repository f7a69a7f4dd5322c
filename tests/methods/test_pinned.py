"""Ties what runs compute to `spec.ALGORITHM`, so that one cache never mixes two sets of numerics."""

import json
from pathlib import Path

import pytest
from building import METHODS, ON_A_TRANSFORMER, make_spec, records, trained, weights
from encoders import on_images

from cltune.metrics import aaa
from cltune.spec import ALGORITHM, CORRECTIONS

PINS = Path(__file__).with_name("pinned.json")
CASES = {name: {"method.name": name, "train.lr": 0.01} for name in METHODS} | {
    **{name: {"method.name": name, "train.lr": 0.01, "lambda.penalty": 1} for name in ("l2", "si", "mas")},
    "cls-er": {"method.name": "cls-er", "train.lr": 0.01, "lambda.consistency": 2},
    "uncertainty": {"weighting.name": "uncertainty", "train.ema": 0.9, "train.momentum": 0.5},
    "balanced": {"weighting.name": "balanced", "method.name": "derpp"},
    **{name: {"weighting.name": name} for name in ("gradnorm", "dwa", "rlw", "imtl-g", "pcgrad", "famo")},
    **{f"auto {name}": {"weighting.name": "auto", "method.name": name} for name in ("derpp", "ewc", "lwf")},
    "class-balanced": {"method.memory": "class-balanced", "train.head": "growing"},
    "adam": {"train.optimizer": "adam", "train.lr": 0.003, "train.weight_decay": 0.1, "data.augment": True},
    "resnet": {"model.name": "resnet", "model.depth": 8, "model.width": 2, "data.normalize": True},
    "zenke": {"model.name": "zenke", "data.size": 12, "data.per_class": 4, "data.scenario": "domain"},
}


def measured(name):
    spec = make_spec(CASES.get(name) or on_images(name))
    (run,) = trained(spec)
    (record,) = records(spec)
    return [weights(run).abs().sum().item(), record.traces[-1].losses.get("new", [0])[-1], aaa(record.test)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CASES, *ON_A_TRANSFORMER])
def test_a_run_computes_what_its_algorithm_number_says(name):
    """If it must change, raise ALGORITHM or CORRECTIONS and add its pins. Never edit released pins."""
    stored, pins = json.loads(PINS.read_text()), {}
    for section in (str(ALGORITHM), *(f"{ALGORITHM}, correction {n}" for n in range(1, CORRECTIONS + 1))):
        pins |= stored.get(section, {})
    assert measured(name) == pytest.approx(pins.get(name), rel=1e-6)
