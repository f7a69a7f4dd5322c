import pytest
import torch

from cltune.engine.fast.tape import Tape

PROGRAMS = {
    "nested joins": lambda x: torch.cat([torch.stack([x.sum(), x.max()]), x.exp().flatten()]),
    "a part that is read later": lambda x: torch.cat([(y := x + 1), x * 2]).mul_(3) + y.sum(),
    "a part that is changed later": lambda x: (torch.cat([(y := x + 1), x * 2]), y.zero_())[0],
    "one part twice": lambda x: torch.cat([(y := x + 1), y]),
    "an input as a part": lambda x: torch.cat([x, x + 1]).mul_(2),
    "interleaved parts": lambda x: torch.cat([x + 1, x * 2], dim=-1),
    "a transposed part": lambda x: torch.cat([(x + 1).T, x * 2]),
    "half a buffer as a part": lambda x: torch.cat([(x + 1)[1:], x * 2]),
    "an accumulator": lambda x: torch.zeros(3, 3).add_(x).t_(),
    "a value that outlives others of its size": lambda x: (y := x + 1).exp().sin().cos().mul(x).add(y),
    "a view that outlives its base's last use": lambda x: (x + 1).T[0] * (x * 2).exp().sin(),
    "a literal after an unused allocation": lambda x: (
        x * (x.new_empty(3) is None or torch.tensor([1.0, 2, 3]))
    ),
    "a reduced loss": lambda x: torch.nn.functional.mse_loss(x, x.T),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replay_on_new_input_equals_running_it(name):
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(3, 3, generator=generator)
    result = PROGRAMS[name](x).clone()
    with Tape() as tape:
        result.copy_(PROGRAMS[name](x))
    replay = tape.player()
    for _ in range(2):
        new = torch.rand(3, 3, generator=generator)
        x.copy_(new)
        replay()
        assert torch.equal(result, PROGRAMS[name](new))
        assert torch.equal(x, new)


@pytest.mark.parametrize("program", [lambda x: x.sum().item(), torch.nonzero, torch.rand_like])
def test_what_cannot_be_replayed_is_named(program):
    with Tape() as tape:
        program(torch.ones(2))
    assert tape.obstacle.startswith("aten.")
