"""Parameters, bytes and FLOPs, against counts by hand."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from building import make_spec, records
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import cltune
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.costs import flops
from cltune.engine.keys import Training
from cltune.errors import OptionError
from cltune.outside.returned import checked_results
from cltune.results.ranking import ranking_value
from cltune.results.records import Outcome
from cltune.results.scores import FOOTPRINT

# Five tasks of 2 × 20 digits, in float32, on a network 64-12-10.
PLAIN = {"data.tasks": 5, "train.precision": "float32", "train.batch_size": 16}
WEIGHTS = 64 * 12 + 12 + 12 * 10 + 10
EXAMPLE_BYTES = 64 * 4 + 8
FORWARD = 2 * (64 * 12 + 12 * 10)
# The forward pass, the weights' gradients, and the hidden layer's. The inputs need none.
EXAMPLE_FLOPS = 2 * FORWARD + 2 * 12 * 10
# Seven chunks of 150 from embeddings of 4 + 4, with a bias.
HYPERNET = 7 * 4 + 9 * 150


def costs(record):
    return {name: record.scores().get(name) for name in FOOTPRINT}


def costs_of(settings):
    return costs(records(make_spec(PLAIN | settings))[0])


@pytest.mark.parametrize(
    ("settings", "parameters", "kept"),
    [
        ({"method.name": "finetune"}, WEIGHTS, 4 * WEIGHTS),
        ({"method.name": "er"}, WEIGHTS, 4 * WEIGHTS + 30 * EXAMPLE_BYTES),
        ({"method.name": "er", "train.ema": 0.9}, WEIGHTS, 8 * WEIGHTS + 30 * EXAMPLE_BYTES),
        ({"method.name": "der", "method.buffer": 999}, WEIGHTS, 4 * WEIGHTS + 200 * (EXAMPLE_BYTES + 40)),
        ({"method.name": "l2"}, WEIGHTS, 8 * WEIGHTS),
        ({"method.name": "joint"}, WEIGHTS, 4 * WEIGHTS + 160 * EXAMPLE_BYTES),
        ({"method.name": "hnet"}, HYPERNET + 4, 4 * (HYPERNET + 5 * 4)),
        ({"method.name": "hnet-random"}, HYPERNET + 4 + 57 * 8 + 9 * 4, 4 * (HYPERNET + 6 * 4)),
        # A score for each of the 768 masked weights. Each task has a mask, 142 biases and head weights.
        ({"method.name": "wsn"}, WEIGHTS + 768, 4 * (WEIGHTS + 768) + 5 * (768 + 4 * 142) + 768),
    ],
)
def test_parameters_and_bytes(settings, parameters, kept):
    found = costs_of(settings)
    assert (found["parameters"], found["memory_bytes"]) == (parameters, kept)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method.name": "finetune", "train.epochs": 2}, 400 * EXAMPLE_FLOPS),
        ({"method.name": "finetune", "train.steps": 4}, 5 * (16 + 16 + 8 + 16) * EXAMPLE_FLOPS),
        ({"method.name": "er"}, (200 + 4 * 3 * 16) * EXAMPLE_FLOPS),
        ({"method.name": "lwf"}, 200 * EXAMPLE_FLOPS + 160 * FORWARD),
        ({"method.name": "finetune-head"}, 40 * EXAMPLE_FLOPS + 160 * (FORWARD + 2 * 12 * 10)),
        ({"method.name": "simplecil"}, None),
    ],
)
def test_flops(settings, expected):
    assert costs_of(settings)["flops"] == expected


def counted(counter, layer, x):
    with counter:
        layer(x.requires_grad_())[0].sum().backward()
    return counter


@pytest.mark.slow
def test_convolutions_count_as_in_torch_and_their_groups_divide_the_work():
    x, dense = torch.ones(2, 4, 9, 9), nn.Conv2d(4, 8, 3, stride=2)
    expected = counted(FlopCounterMode(display=False), dense, x).get_total_flops()
    assert counted(flops._Counter(), dense, x).flops == expected == 3 * 2 * 2 * 8 * 16 * 4 * 9
    assert counted(flops._Counter(), nn.Conv2d(4, 8, 3, stride=2, groups=4), x).flops == expected / 4


def test_fused_layers_are_counted():
    recurrent, attending = nn.LSTM(3, 5), nn.MultiheadAttention(4, 2, batch_first=True).eval()
    x = torch.ones(1, 6, 4)
    with torch.no_grad(), flops._unfused(recurrent), flops._Counter() as counter:
        recurrent(torch.ones(7, 1, 3))
        assert counter.flops == (of_lstm := 7 * 2 * 4 * 5 * (3 + 5))
        attending(x, x, x, need_weights=False)
    assert counter.flops - of_lstm == 4 * 2 * 6 * 4 * 4 + 2 * 2 * 6 * 6 * 4
    assert torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["derpp", "h-embedding"])
def test_they_do_not_depend_on_how_a_run_was_trained(name, tmp_path):
    settings = {"method.name": name, "train.optimizer": "adam", "train.lr": 0.003, "train.batch_size": 16}
    spec, averaged = make_spec(settings), make_spec(settings | {"train.ema": 0.9})
    sibling = replace(spec, lambdas=tuple((term, value / 2) for term, value in spec.lambdas))
    checkpoints = Checkpoints(tmp_path, frozenset(Training((spec,)).stages[1:2]))

    def last(*specs, **options):
        flops._counted.clear()
        return costs(records(*specs, **options)[-1])

    alone = last(spec)
    assert all(alone.values())
    assert last(replace(spec, seed=1), sibling, spec, stack=3) == alone
    assert last(spec.stopped_after(2), checkpoints=checkpoints)["flops"] < alone["flops"]
    assert last(spec, checkpoints=checkpoints) == alone
    assert last(averaged, make_spec(settings | {"train.ema": 0.5}), spec) == alone
    assert last(make_spec(settings | {"train.ema": 0.5}), averaged) == last(averaged) != alone


def test_a_plugin_is_measured_unless_its_state_is_hidden():
    assert (
        costs_of({"method.name": "custom.py:ThreeTerms"})["memory_bytes"] == 4 * WEIGHTS + 30 * EXAMPLE_BYTES
    )
    hidden = costs_of({"method.name": "custom.py:Counting"})
    assert hidden == {"parameters": WEIGHTS, "memory_bytes": None, "flops": None}


@pytest.mark.parametrize("cost", FOOTPRINT)
def test_a_diverged_run_is_dearer_than_a_large_one(cost):
    assert ranking_value(cost, [("diverged", 1.0)]) > ranking_value(cost, [("complete", 1e13)])


def test_an_objective_that_a_run_lacks_is_refused():
    with pytest.raises(OptionError, match="a run has no flops"):
        Outcome("complete", {"val_faa": 50.0}, [], [], {}).for_choosing("flops")


def test_an_outside_trainer_may_give_them():
    given = {"faa": 50, "flops": 3e20, "memory_bytes": 1000, "parameters": {"lr": 0.1}}
    assert checked_results(given, None)["reported"] == {"faa": 50, "flops": 3e20, "memory_bytes": 1000}


def test_a_table_may_give_them():
    table = pd.DataFrame({"arm": "a", "seed": [0, 1], "faa": [50, 60], "FLOPs": [2e12, 3e12]})
    runs = cltune.analyse(table).runs
    assert runs["flops"].tolist() == [2e12, 3e12] and runs["parameters"].isna().all()


@pytest.mark.slow
def test_a_study_stores_them_and_chooses_by_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text("""
        name = "costs"
        seeds = [0]
        orders = [0]
        data = { name = "digits", per_class = 20 }
        model = { name = "mlp", hidden = [12] }
        method.name = "er"
        search = { objective = ["memory_bytes", "faa"], space = { "method.buffer" = [30, 10] } }
    """)
    runs = cltune.run_study("study.toml", workers=1)
    assert runs["memory_bytes"].tolist() == [4 * WEIGHTS + size * EXAMPLE_BYTES for size in (30, 10)]
    assert cltune.load_study("costs").summary["faa_mean"].tolist() == [runs["faa"][1]] != [runs["faa"][0]]
