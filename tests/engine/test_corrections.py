"""Of the runs from before the methods were held to their sources, only those that changed are suspect."""

from dataclasses import replace

import pytest
from building import NORMALISED, make_spec, records

from cltune.engine.corrections import fault_of, is_suspect
from cltune.spec import CORRECTIONS

TIMM = {"model.name": "timm", "model.arch": "test_resnet", "data.tasks": 2, "train.steps": 1}
CASES = {
    "er-ace": ({"method.name": "er-ace"}, "cosine head"),
    "Avalanche's er-ace": ({"method.name": "er-ace", "method.variant": "avalanche"}, None),
    "a subclass": ({"method.name": "custom.py:OwnACE"}, "cosine head"),
    "si": ({"method.name": "si"}, "importance"),
    "si without a penalty": ({"method.name": "si", "lambda.penalty": 0}, None),
    "cls-er with batch norm": ({"method.name": "cls-er"} | NORMALISED, "pass of their own"),
    "cls-er": ({"method.name": "cls-er"}, None),
    "blurry simplecil": ({"method.name": "simplecil", "data.blurry": 0.5}, "recurring class"),
    "simplecil": ({"method.name": "simplecil"}, None),
    "a given ridge": ({"method.name": "ridge", "method.ridge": 1}, None),
    "er": ({}, None),
    "timm, resized": (TIMM | {"model.size": 12}, "own size"),
    "timm": (TIMM, None),
}


def fault(spec, record, corrections=1):
    record = replace(record, environment=record.environment | {"corrections": corrections})
    return fault_of(spec, record) if is_suspect(spec, record) else None


@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.slow] if "timm" in name else []) for name in CASES]
)
def test_a_run_is_trained_again_if_a_correction_reaches_it(case):
    settings, cause = CASES[case]
    (record,) = records(spec := make_spec({"data.per_class": 4} | settings))
    assert record.status != "failed" and fault(spec, record, CORRECTIONS) is None
    assert cause in fault(spec, record) if cause else fault(spec, record) is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method.name": "er-ace"}, None),
        ({"method.name": "er-ace", "train.epochs": 2}, "last epoch"),
        ({"method.name": "er-ace", "train.batch_size": 7}, "last few examples"),
        ({"method.name": "er-ace", "method.variant": "avalanche", "train.epochs": 2}, None),
        ({"method.name": "mas", "weighting.name": "balanced"}, "default λ"),
        ({"weighting.name": "balanced", "train.epochs": 2}, None),
    ],
)
def test_only_the_runs_that_a_new_default_reaches_are_trained_again(settings, cause):
    (record,) = records(spec := make_spec({"data.per_class": 4} | settings))
    assert cause in fault(spec, record, 2) if cause else fault(spec, record, 2) is None


def test_a_ridge_is_solved_again_only_if_it_was_raised():
    (record,) = records(spec := make_spec({"method.name": "ranpac", "method.ridge": 1e-3}))
    record.traces[0].notes["ridge"] = 1e-2
    assert "was raised" in fault(spec, record)
