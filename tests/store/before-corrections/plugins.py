"""Its text is in the keys of the runs in cltune.db, so it must not be edited."""

import torch

from cltune.methods import Method, Phase, Replay
from cltune.weighting.balanced import Balanced


class Right(Method):
    pass


class OneTerm(Method):
    def learn(self, run, task):
        yield Phase(replay=Replay(30))


class Writing(Method):
    def loss(self, net, batch, state):
        calls = state.kept["calls"] = state.kept.get("calls", torch.zeros(())) + 1
        return {"new": batch.losses(net(batch.x)).mean() / calls}


class Flat(Balanced):
    def weights(self, lambdas, s):
        return lambdas / 4
