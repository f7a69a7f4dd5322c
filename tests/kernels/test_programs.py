"""A recorded step that C carries out gives torch's values."""

import pytest
import torch
import torch.nn.functional as F
from building import everything, make_spec, trained
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cltune import registry
from cltune.engine.fast import tape as taping
from cltune.engine.fast.tape import Tape
from cltune.kernels import library

aten = torch.ops.aten
# x and y are (runs, rows, columns). None of these may call torch when it is replayed.
TRANSLATED = {
    "arithmetic": lambda x, y: (1 - x) * y / (y * y + 2) - x.add(y, alpha=3).neg(),
    "broadcasts": lambda x, y: x[:, :1] * y[:, :, :1] + x[:, :1, :1],
    "a transposed input": lambda x, y: x.mT.contiguous() + y.mT,
    "Adam": lambda x, y: x.clone().lerp_(y, 0.1).lerp_(x, 0.9).addcmul_(y, y, value=-2) / (y * y + 1).sqrt_(),
    "ReLU": lambda x, y: aten.threshold_backward(y, x.relu(), 0),
    "joins": lambda x, y: torch.stack([torch.cat([x, y], 2), torch.cat([y + 1, x], -1)], 1),
    "padding": lambda x, y: F.pad(F.pad(x, (0, 3), value=2.0), (0, -1)),
    "a selection's gradient": lambda x, y: aten.select_backward(x[:, 0], list(x.shape), 1, 0),
    "products": lambda x, y: (x @ y.mT) @ x + x @ (x.mT @ y),
    "sums": lambda x, y: x.sum(1, keepdim=True) + y.mean(-1, keepdim=True) + x.sum((1, 2), keepdim=True),
    "softmax": lambda x, y: aten._log_softmax_backward_data(y, (30 * x).log_softmax(-1), -1, x.dtype),
}
# Here one run reads what another has written, or torch has to do a part.
MIXED = {
    "the runs' order is turned": lambda x, y: (x + 1).flip(0) * (y + 1),
    "all read the last run": lambda x, y: (x + 1)[-1:] * (y * 2),
    "a neighbour is read": lambda x, y: (z := torch.cat([x + 1, y * 2]))[1 : len(x) + 1] + z[: len(x)],
    "a read value is overwritten": lambda x, y: ((z := x + 1)[:1] * y) + z.mul_(2),
    "a sum over the runs": lambda x, y: (x * y).sum(0) + (x - y).sum(),
    "runs on another axis": lambda x, y: (x * 2).transpose(0, 1).contiguous() + 1,
    "torch in between": lambda x, y: (z := x * y).exp() + z + y.sin(),
    "a constant that is added to": lambda x, y: x.new_zeros(x.shape).add_(y) * x.new_full((1,), 3.0),
    "other types": lambda x, y: (x.double() * 2).float() + (y > 0) * x,
    "softmax along another axis": lambda x, y: (x + y).log_softmax(1),
}


def replayed(program, shape, monkeypatch):
    """Sets two replays on new values against torch, and returns what was left to torch."""
    x, y = torch.randn(2, *shape)
    result, left, call = program(x, y).clone(), [], taping._call
    with Tape() as tape:
        result.copy_(program(x, y))
    with monkeypatch.context() as patch:
        patch.setattr(taping, "_call", lambda kernel: left.append(str(kernel.func)) or call(kernel))
        replay = tape.player_in_c(runs=shape[0])
    for _ in range(2):
        expected = program(x.normal_().double(), y.normal_().double())
        replay()
        assert (result - expected).abs().max() <= 2e-5 * max(expected.abs().max(), 1)
    return left


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.tuples(st.integers(1, 4), st.integers(1, 9), st.sampled_from([1, 2, 7, 8, 10, 16, 17, 64, 70, 300]))
)
def test_any_shape(registers, monkeypatch, shape):
    for name, program in (TRANSLATED | MIXED).items():
        left = replayed(program, shape, monkeypatch)
        assert not left or name in MIXED or 1 in shape or shape[2] > 100, name


def test_masked_and_broken_values_end_as_in_torch(registers):
    def program(x):
        logs = x.log_softmax(-1)
        return torch.stack([logs, aten._log_softmax_backward_data(x.relu(), logs, 1, x.dtype), x.relu()], 1)

    x, inf, nan = torch.randn(6, 3), torch.inf, torch.nan
    result = program(x)
    with Tape() as tape:
        result.copy_(program(x))
    replay = tape.player_in_c(runs=6)
    x.copy_(torch.tensor([[0, -inf, 1], [nan, 0, 1], [0, nan, 1], [inf, 0, 1], [-inf] * 3, [-3e38, 80, -9]]))
    replay()
    torch.testing.assert_close(result, program(x), equal_nan=True)


def test_tiny_numbers_are_flushed_only_during_a_program():
    x = torch.ones(2)
    with Tape() as tape:
        x.mul_(1)
    tape.player_in_c(runs=1)()
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.fixture
def always_in_c(monkeypatch):
    """Lists the recordings that fell back to torch's kernels."""
    fallen, player = [], Tape.player
    monkeypatch.setattr("cltune.engine.run._UPDATES_WORTH_COMPILING", 0)
    monkeypatch.setattr(Tape, "player", lambda tape: fallen.append(tape) or player(tape))
    return fallen


def specs(name):
    given = {"method.name": name, "data.scenario": "task", "data.tasks": 3, "data.per_class": 40}
    given |= {"train.precision": "float32", "train.lr": 0.02, "train.momentum": 0.5, "train.steps": 14}
    return [make_spec(given, seed, seed) for seed in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(registry.BUILT_IN["method"].keys() - {"simplecil", "ridge", "ranpac", "l2p"})
)
def test_every_method_trains_as_it_does_in_torch(name, always_in_c):
    in_c = trained(*specs(name), stack=3)
    assert in_c[0].in_c and not always_in_c
    with library.torch_kernels():
        in_torch = trained(*specs(name), stack=3)
    assert always_in_c
    for ours, theirs in zip(in_c, in_torch, strict=True):
        torch.testing.assert_close(ours.state.params, theirs.state.params, rtol=1e-2, atol=2e-3)


def test_a_program_that_disagrees_gives_way_to_torchs_kernels(always_in_c, monkeypatch, caplog):
    monkeypatch.setattr(Tape, "player_in_c", lambda *_: lambda: None)
    (recorded,), (plain,) = (trained(specs("er")[0], capture=capture) for capture in (True, False))
    torch.testing.assert_close(everything(recorded), everything(plain), rtol=0, atol=0)
    assert always_in_c and "uncaptured" not in caplog.text
