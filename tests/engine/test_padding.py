"""Runs whose tasks differ in length share a stack, and give what they give alone."""

import pytest
import torch
from building import everything, make_spec, records, trained

from cltune.engine.fast.stack_rule import METHODS_THAT_PAD

# With all of their examples, these orders' tasks differ only in the last batch.
RAGGED = {"data.per_class": None, "data.tasks": 5, "train.batch_size": 100, "train.epochs": 2}
EXTRAS = [
    {"weighting.name": "uncertainty", "train.ema": 0.9},
    {"weighting.name": "auto"},
    {"weighting.name": "gradnorm"},
    {"data.augment": True, "method.name": "derpp"},
    {"train.steps": 7, "train.epochs": None},
]


def draws(settings):
    given = {key: value for key, value in (RAGGED | settings).items() if value is not None}
    return [make_spec(given | {"data.per_class": "none"}, seed=n, order=n) for n in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [*({"method.name": name} for name in METHODS_THAT_PAD), *EXTRAS], ids=str
)
def test_a_padded_run_is_the_run_alone(settings):
    specs = draws(settings)
    together = trained(*specs, stack=3)
    assert len({run.data.sequence.train.starts[1] for run in together}) > 1
    for spec, run in zip(specs, together, strict=True):
        assert run.largest_stack == 3
        torch.testing.assert_close(everything(run), everything(trained(spec)[0]), rtol=1e-7, atol=1e-7)


def test_padding_is_not_counted():
    specs = draws({})
    for spec, record in zip(specs, records(*specs, stack=3), strict=True):
        alone = records(spec)[0]
        assert record.environment["stack"] == 3 and record.test == alone.test
        assert [record.scores()[name] for name in ("flops", "steps")] == [
            alone.scores()[name] for name in ("flops", "steps")
        ]
