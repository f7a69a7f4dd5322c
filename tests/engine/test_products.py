"""Runs with the same inputs share their first product, in scoring and in training."""

import pytest
import torch
from building import everything, make_spec, records, trained

from cltune.engine import evaluate
from cltune.engine.fast import products
from cltune.engine.job import Capture

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def shared_widths(monkeypatch):
    """Has the smallest products shared, and collects their numbers of units."""
    widths, forward = set(), products._Product.forward

    def watched(weight, inputs, groups_in):
        widths.add(len(weight))
        return forward(weight, inputs, groups_in)

    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(products._Product, "forward", staticmethod(watched))
    return widths


@pytest.mark.parametrize("method", ["er", "hnet"])
def test_runs_that_share_their_first_product_score_as_they_do_alone(method, monkeypatch, caplog):
    settings = {"method.name": method, "train.precision": "float32", "data.scenario": "class"}
    settings |= {"train.ema": 0.9, "train.eval_ahead": True} if method == "er" else {}
    specs = [make_spec(settings, seed, order) for seed, order in enumerate((0, 0, 0, 1, 1, 2))]
    expected = [records(spec)[0] for spec in specs]
    monkeypatch.setattr(evaluate, "_WORTH_SHARING", 0)
    widths = shared_widths(monkeypatch)
    for found, alone in zip(records(*specs, stack=6), expected, strict=True):
        assert (found.validation, found.test, found.reported) == (
            alone.validation,
            alone.test,
            alone.reported,
        )
    assert widths >= {36, 24, 12}  # the hidden units of three runs, of two and of one
    assert not caplog.text


def in_groups(name, monkeypatch, **options):
    """Three rates on one seed, two on another and one on a third, with and without sharing."""
    settings = {"method.name": name, "train.precision": "float32", "data.tasks": 2, "train.steps": 12}
    specs = [
        make_spec(settings | {"train.lr": 0.002 * rate}, seed, seed)
        for seed, rates in enumerate([(1, 2, 3), (1, 2), (1,)])
        for rate in rates
    ]
    expected = trained(*specs, stack=6, capture=Capture.NEVER)
    widths = shared_widths(monkeypatch)
    runs = trained(*specs, stack=6, **options)
    for run, apart in zip(runs, expected, strict=True):
        torch.testing.assert_close(everything(run), everything(apart), rtol=1e-3, atol=1e-4)
    return runs, widths


@pytest.mark.parametrize("name", ["er", "derpp", "er-ace", "mir", "a-gem", "lwf", "si", "wsn", "h-embedding"])
def test_runs_that_see_the_same_batch_share_their_first_product_in_training(name, monkeypatch, caplog):
    _, widths = in_groups(name, monkeypatch, capture=Capture.NEVER)
    assert widths >= {36, 24, 12}
    assert not caplog.text


@pytest.mark.parametrize(
    "capture", [Capture.RECORDED, pytest.param(Capture.COMPILED, marks=pytest.mark.slow)]
)
def test_shared_products_can_be_recorded_and_compiled(capture, monkeypatch, caplog):
    runs, widths = in_groups("er", monkeypatch, capture=capture)
    assert 36 in widths
    assert runs[0].compiled == (capture == Capture.COMPILED)
    assert "uncaptured" not in caplog.text
