"""Plug-ins for the trainer's tests."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cltune.data import Benchmark
from cltune.data.sources.standard import digits
from cltune.methods import Method, Phase, Replay
from cltune.methods.replaying.er_ace import ERACE
from cltune.methods.replaying.replay import ER


def normalised(input_shape, dropout=0.25):
    net = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 12, bias=False), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(dropout)
    )
    net.capturable = True
    return net


class TinyTransformer(nn.Module):
    """With the parts of timm's, on the rows of a digit."""

    capturable = True

    def __init__(self, input_shape):
        super().__init__()
        self.embed, self.place = nn.Linear(input_shape[-1], 64), nn.Parameter(torch.randn(8, 64))
        self.blocks, self.norm = nn.Sequential(Attending()), nn.LayerNorm(64)

    def forward(self, x):
        return self.norm(self.blocks((3 * self.embed(x[:, 0]) + self.place).sin())).mean(1)


class Attending(nn.Module):
    def forward(self, tokens):
        return tokens + 8 * (tokens @ tokens.mT / 64).softmax(-1) @ tokens


class Pooled(nn.Module):
    def forward(self, x):
        return x.mean(2)


class Recurrent(nn.Module):
    def __init__(self, input_shape):
        super().__init__()
        self.lstm = nn.LSTM(8, 6, batch_first=True)

    def forward(self, x):
        return self.lstm(x[:, 0])[0][:, -1]


class Projected(nn.Module):
    """Its projection depends on the seed, but is neither a parameter nor a buffer."""

    def __init__(self, input_shape):
        super().__init__()
        self.projection, self.linear = torch.randn(64, 12), nn.Linear(12, 12)

    def forward(self, x):
        return self.linear(x.flatten(1) @ self.projection.to(x))


class Reassigning(nn.Module):
    def __init__(self, input_shape):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.frozen = nn.Linear(64, 12).requires_grad_(False)

    def forward(self, x):
        if self.training:
            self.calls = self.calls + 1
        return self.frozen(x.flatten(1))


@dataclass(frozen=True)
class Peeking(ER):
    capturable = True

    def loss(self, net, batch, state):
        terms = super().loss(net, batch, state)
        return terms if terms["new"].item() < 1e9 else {}


@dataclass(frozen=True)
class Polling(ER):
    """Asks CUDA what it may not be asked during a capture, past torch's own check."""

    capturable = True

    def loss(self, net, batch, state):
        if batch.x.is_cuda:
            torch.cuda.current_stream().query()
        return super().loss(net, batch, state)


@dataclass(frozen=True)
class Counting(ER):
    """Claims to be capturable, but its loss depends on a counter in Python."""

    capturable = True

    def loss(self, net, batch, state):
        calls = vars(self)["calls"] = vars(self).get("calls", 0) + 1
        return {name: value * (1 + calls % 2) for name, value in super().loss(net, batch, state).items()}


@dataclass(frozen=True)
class ThreeTerms(Method):
    def terms(self, task):
        return {"new": 1.0, "first": 0.4, "second": 0.7} if task else {"new": 1.0}

    def learn(self, run, task):
        yield Phase(replay=Replay(30, (("first", 4), ("second", 4))))


def altered_digits(test_labels: bool = False, classes: tuple[int, ...] = ()):
    """Digits with shuffled test labels, or with noise for every example of some classes."""
    data, rng = digits(), np.random.default_rng(0)
    x_train, x_test = data.x_train.copy(), data.x_test.copy()
    for x, y in ((x_train, data.y_train), (x_test, data.y_test)):
        x[np.isin(y, classes)] = rng.random(x[np.isin(y, classes)].shape)
    y_test = rng.permutation(data.y_test) if test_labels else data.y_test
    return Benchmark(x_train, data.y_train, x_test, y_test, data.classes)


@dataclass(frozen=True)
class OwnACE(ERACE):
    """Inherits whatever ER-ACE does."""
