"""Which stored runs the migration sets aside, by the corrections that they were trained with."""

from contextlib import closing
from dataclasses import replace

import pytest
from building import NORMALISED, make_spec, records

from cltune.spec import CORRECTIONS
from cltune.store.corrections import find_faults
from cltune.store.location import Location
from cltune.store.queries import Store

TIMM = {"model.name": "timm", "model.arch": "test_resnet", "data.tasks": 2, "train.steps": 1}
LEARNS = {"data.per_class": 40, "train.epochs": 3}
CASES = {
    "a plug-in": (0, NORMALISED, "plug-in"),
    "an average at chance": (0, {"train.ema": 0.9, "train.lr": 3}, "raw weights"),
    "an average that diverged": (0, {"train.ema": 0.9, "train.lr": 1e200}, "raw weights"),
    "an average that learned": (0, {"train.ema": 0.9} | LEARNS, None),
    "er": (0, {}, None),
    "a later plug-in": (1, NORMALISED, None),
    "er-ace": (1, {"method.name": "er-ace"}, "cosine head"),
    "Avalanche's er-ace": (1, {"method.name": "er-ace", "method.variant": "avalanche"}, None),
    "a subclass": (1, {"method.name": "custom.py:OwnACE"}, "cosine head"),
    "icarl": (1, {"method.name": "icarl"}, None),
    "si": (1, {"method.name": "si"}, "importance"),
    "si without a penalty": (1, {"method.name": "si", "lambda.penalty": 0}, None),
    "cls-er": (1, {"method.name": "cls-er"} | NORMALISED, "pass of their own"),
    "simplecil": (1, {"method.name": "simplecil", "data.blurry": 0.5}, "recurring class"),
    "a given ridge": (1, {"method.name": "ranpac", "method.ridge": 1}, "could be raised"),
    "a chosen ridge": (1, {"method.name": "ridge"}, None),
    "timm": (1, TIMM | {"model.size": 12}, "own size"),
    "later er-ace": (2, {"method.name": "er-ace", "train.epochs": 2}, "last epoch"),
    "a later subclass": (2, {"method.name": "custom.py:OwnACE"}, "last epoch"),
    "later si": (2, {"method.name": "si"}, None),
    "balanced mas": (2, {"method.name": "mas", "weighting.name": "balanced"}, "default λ"),
    "balanced ewc": (2, {"method.name": "ewc", "weighting.name": "balanced"}, None),
    "auto mas": (2, {"method.name": "mas", "weighting.name": "auto"}, None),
}


@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.slow] if "timm" in name else []) for name in CASES]
)
def test_a_run_is_set_aside_if_a_later_correction_may_reach_it(case, tmp_path):
    corrections, settings, cause = CASES[case]
    (new,) = records(make_spec({"data.per_class": 4} | settings))
    assert new.status != "failed" and new.environment["corrections"] == CORRECTIONS
    old = replace(new, key="old", environment=new.environment | {"corrections": corrections})
    with closing(Store(Location.of(tmp_path), create=True)) as store:
        store.add_runs([new, old, replace(new, key="imported", environment={})])
        faults = store.transact(find_faults)
    assert list(faults) == (["old"] if cause else [])
    assert all(cause in fault for fault in faults.values())
