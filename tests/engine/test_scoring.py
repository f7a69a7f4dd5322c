"""Runs of one order are scored on one copy of their inputs, and large products go through oneDNN."""

from unittest.mock import Mock

import pytest
import torch
from building import make_spec, records

from cltune.engine import evaluate
from cltune.engine.fast import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("method", ["er", "hnet"])
def test_runs_that_share_their_first_product_score_as_they_do_alone(method, monkeypatch, caplog):
    settings = {"method.name": method, "train.precision": "float32", "data.scenario": "class"}
    settings |= {"train.ema": 0.9, "train.eval_ahead": True} if method == "er" else {}
    specs = [make_spec(settings, seed, order) for seed, order in enumerate((0, 0, 0, 1, 1, 2))]
    expected = [records(spec)[0] for spec in specs]
    monkeypatch.setattr(evaluate, "_WORTH_SHARING", 0)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(products.F, "linear", linear := Mock(side_effect=torch.nn.functional.linear))
    for found, alone in zip(records(*specs, stack=6), expected, strict=True):
        assert (found.validation, found.test, found.reported) == (
            alone.validation,
            alone.test,
            alone.reported,
        )
    widths = {len(call.args[1]) for call in linear.call_args_list if call.args[0].is_mkldnn}
    assert widths >= {36, 24, 12}  # the hidden units of three runs, of two and of one
    assert not caplog.text
