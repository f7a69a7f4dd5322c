"""A network gives the same with the kernels as without, and goes without wherever they do not apply."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from building import METHODS, everything, make_spec, records, trained, weights
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cltune.engine.checks.contracts import check_first_loss
from cltune.engine.devices import configured
from cltune.engine.fast.tape import Tape
from cltune.engine.fast.traits import CPU, traits_of
from cltune.engine.run import Run
from cltune.kernels import library
from cltune.kernels.linear import Linear
from cltune.models.backbones import ProjectingBlock, ResidualBlock, resnet
from cltune.support.notices import notice

FROZEN = ("simplecil", "ridge", "ranpac", "l2p")
RESNET = {
    "model.name": "resnet",
    "model.depth": 8,
    "data.tasks": 2,
    "data.per_class": 2,
    "train.batch_size": 16,
    "train.lr": 0.01,
    "train.precision": "float32",
}


def distance(ours, exact):
    ours, exact = (torch.cat([value.flatten() for value in side]) for side in (ours, exact))
    return ((ours - exact).norm() / exact.norm()).item()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if name not in FROZEN])
def test_every_method_learns_the_same_weights(name, called, monkeypatch):
    # Two examples are equally far from their mean, so rounding alone would order them in herding.
    settings = RESNET | {"method.name": name} | ({"data.per_class": 3} if name == "icarl" else {})

    def learned(seed, kernels, lr):
        called.clear()
        monkeypatch.setenv("CLTUNE_KERNELS", kernels)
        (run,) = trained(make_spec(settings | {"train.lr": lr}, seed))
        assert {"filter_gradient"} <= called if kernels == "on" else not called
        return weights(run)

    def share_of_the_change(seed):
        ours, torchs, start = (
            learned(seed, "on", 0.01),
            learned(seed, "Off", 0.01),
            learned(seed, "Off", 1e-12),
        )
        return (ours - torchs).norm() / (start - torchs).norm()

    # Now and then rounding flips a ReLU, which moves a run by a percent. A wrong kernel moves every run.
    assert any(share_of_the_change(seed) < 1e-3 for seed in (0, 1))


def first_order(block, x):
    return torch.autograd.grad(block(x).square().sum(), [x, *block.parameters()])


def second_order(block, x):
    gradients = torch.autograd.grad(block(x).square().sum(), list(block.parameters()), create_graph=True)
    return torch.autograd.grad(sum(g.square().sum() for g in gradients), [x, *block.parameters()])


def two_passes(block, x):
    return torch.autograd.grad(block.eval()(x).sum() * block.train()(2 * x).mean(), list(block.parameters()))


def several_gradients(block, x):
    y = block(x).mean((1, 2, 3))
    return torch.autograd.grad(y, list(block.parameters()), torch.eye(len(y)).to(y), is_grads_batched=True)


def frozen_weights(block, x):
    return torch.autograd.grad(block.requires_grad_(False)(x).square().sum(), x)


@pytest.mark.parametrize("use", [first_order, second_order, two_passes, several_gradients, frozen_weights])
def test_a_plug_in_may_differentiate_it_in_any_way(use, called):
    block, x = ResidualBlock(16, 16, bias=False), torch.randn(3, 16, 8, 8, requires_grad=True)
    exact = use(copy.deepcopy(block).double(), x.double())
    assert not called
    assert distance(use(block, x), exact) < 1e-4
    assert {"convolve"} <= called


@pytest.mark.usefixtures("avx512")
@pytest.mark.parametrize("use", [first_order, second_order, frozen_weights])
def test_and_so_the_linear_layer(use, called):
    block, x = nn.Sequential(ProjectingBlock(8, 16), nn.Flatten(), Linear(256, 5)), torch.randn(3, 8, 8, 8)
    exact = use(copy.deepcopy(block).double(), x.double().requires_grad_())
    assert distance(use(block, x.requires_grad_()), exact) < 1e-4
    assert "linear" in called


MLP = {"model.name": "mlp", "model.hidden": [500, 20]}
SLIM = {"model.name": "slim-resnet18", "model.width": 8, "data.size": 16}


@pytest.mark.usefixtures("avx512")
@pytest.mark.parametrize(
    ("model", "name"),
    [*((MLP, name) for name in ("er", "hnet", "mir", "agem")), (SLIM, "derpp"), (SLIM, "lwf")],
)
def test_a_recording_has_the_kernels_and_changes_no_bit(model, name, called, monkeypatch, caplog):
    notice.cache_clear()
    settings = {"method.name": name, "data.tasks": 2, "train.steps": 12, "train.precision": "float32"}
    spec, recorded = make_spec(model | settings | {"train.lr": 0.001}), set()
    record = Tape.record
    monkeypatch.setattr(Tape, "record", lambda *given: recorded.add(given[1]) or record(*given))
    (translated,), (plain,) = trained(spec), trained(spec, capture=False)
    torch.testing.assert_close(everything(translated), everything(plain), rtol=1e-3, atol=1e-4)
    monkeypatch.setattr(Run, "repays_c", lambda *_: False)
    (captured,) = trained(spec)
    assert ("linear_gradients" if model is MLP else "filter_gradient") in recorded and caplog.text == ""
    assert torch.equal(everything(captured), everything(plain))


@pytest.mark.usefixtures("avx512")
def test_only_a_large_mlp_has_kernels(called):
    for hidden, whose in (([100, 100], "torch"), ([500, 20], "cltune")):
        (record,) = records(make_spec({"model.hidden": hidden, "train.precision": "float32"}))
        assert (record.environment["kernels"], bool(called)) == (whose, whose == "cltune")


@pytest.mark.parametrize(("width", "height"), [(6, 8), (16, 6)])
def test_without_avx512_other_shapes_are_left_to_torch(width, height, called, monkeypatch):
    library.compiled()
    monkeypatch.setattr(library, "wide_registers", lambda: False)
    block, x = ResidualBlock(width, width, bias=False).eval(), torch.randn(3, width, height, 8)
    with torch.no_grad():
        assert distance([block(x)], [block.double()(x.double())]) < 1e-6
    assert not called


@pytest.mark.parametrize(
    ("context", "used"),
    [
        (nullcontext, True),
        (partial(configured, CPU, "float32", threads=2), False),
        (partial(torch.autocast, "cpu", torch.bfloat16), False),
        (partial(FlopCounterMode, display=False), False),
    ],
)
def test_threads_autocast_and_recording_are_left_to_torch(context, used, called):
    with context():
        ResidualBlock(16, 16, bias=False)(torch.randn(3, 16, 8, 8)).sum().backward()
    assert bool(called) == used


@pytest.mark.parametrize(
    ("settings", "stack", "kernels"),
    [
        ({}, 1, "cltune"),
        ({}, 2, "torch"),
        ({"train.precision": "float64"}, 1, "torch"),
        ({"model.width": 1}, 1, "torch"),
    ],
)
def test_a_run_records_whose_kernels_trained_it(settings, stack, kernels, called):
    found = records(*(make_spec(RESNET | settings, seed) for seed in range(stack)), stack=stack)
    assert {record.environment["kernels"] for record in found} == {kernels}
    assert ("filter_gradient" in called) == (kernels == "cltune")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true", "cc '"])
def test_without_a_working_compiler_it_trains_and_says_why(compiler, called, monkeypatch, caplog):
    notice.cache_clear()
    monkeypatch.setenv("CC", compiler)
    fresh = library.compiled.__wrapped__()
    monkeypatch.setattr(library, "compiled", lambda: fresh)
    (record,) = records(make_spec(RESNET))
    assert (record.status, record.environment["kernels"], called) == ("complete", "torch", set())
    assert "did not compile" in caplog.text


def test_weights_have_the_names_of_plain_layers():
    """Stored models and checkpoints are read by these names."""
    names = list(resnet((3, 8, 8), depth=8).state_dict())
    norm = list(nn.BatchNorm2d(1).state_dict())
    block = [name for n in "12" for name in (f"conv{n}.weight", *(f"bn{n}.{key}" for key in norm))]
    assert names == [
        "0.weight",
        *(f"1.{key}" for key in norm),
        *(f"{n}.{key}" for n in "345" for key in block),
    ]


def test_checking_a_model_compiles_nothing(monkeypatch):
    """Planning and GPU workers check a model on the CPU, and never train it there."""
    spec = make_spec(RESNET)
    monkeypatch.setattr(library, "compiled", lambda: pytest.fail("compiled"))
    assert traits_of.__wrapped__(spec.model, (1, 8, 8)).has_kernels
    check_first_loss.__wrapped__(spec)
