"""What the trainer owes a plug-in: its draws, its tensors, and one result however it is run."""

from dataclasses import replace

import pytest
import torch
from building import everything, make_spec, records, trained, weights

from cltune.metrics import faa
from cltune.support.notices import notice

HEADER = """
import random
from dataclasses import dataclass, field
import numpy as np
import torch
from torch import nn
from cltune.methods import Method, Phase, Replay
from cltune.methods.replaying.replay import ER
from cltune.weighting import Weighting
from cltune.weighting.balanced import Balanced

def scaled(terms, factor):
    return {name: value * factor for name, value in terms.items()}
"""


@pytest.fixture
def plugin(tmp_path):
    def spec(source, kind="method", seed=0, **settings):
        (tmp_path / "mine.py").write_text(HEADER + source)
        return make_spec({f"{kind}.name": f"{tmp_path}/mine.py:X"} | settings, seed)

    notice.cache_clear()
    return spec


ONE_TERM = """
class X(Method):
    def learn(self, run, task):
        yield Phase(replay=Replay(30))
"""
ALPHA_BETA = """
class X(ER):
    def terms(self, task):
        return {"new": 1.0, "alpha": 0.25, "beta": 0.75, "replay": 0.0} if task else {"new": 1.0}

    def loss(self, net, batch, state):
        parts = batch.cross_entropy(net(batch.x))
        return parts | (dict.fromkeys(("alpha", "beta"), parts["replay"]) if state.task.index else {})
"""


def test_a_method_with_one_term_replays(plugin):
    (pooled,) = trained(plugin(ONE_TERM))
    (halves,) = trained(make_spec({"lambda.new": 0.5, "lambda.replay": 0.5}))
    torch.testing.assert_close(weights(pooled), weights(halves))


@pytest.mark.parametrize(
    "source",
    [ALPHA_BETA, ALPHA_BETA.replace(', "replay": 0.0', "").replace("parts |", "{'new': parts['new']} |")],
)
def test_terms_share_a_draw_whatever_their_names_and_weights(plugin, source):
    torch.testing.assert_close(weights(trained(plugin(source))[0]), weights(trained(make_spec())[0]))


def test_auxiliary_tensors_come_back_trained(plugin):
    source = """
class X(Method):
    def learn(self, run, task):
        own = run.state.kept.setdefault("own", {"level": run.place(torch.zeros(()))})
        yield Phase(auxiliary=own, auxiliary_lr=0.01)
        run.note("level", [own["level"].item(), run.state.auxiliary["level"].item()])

    def loss(self, net, batch, state):
        return {"new": batch.losses(net(batch.x)).mean() - state.auxiliary["level"]}
"""
    spec = plugin(source)
    for record in (*records(spec), *records(spec, replace(spec, seed=1), stack=2)):
        levels = [trace.notes["level"] for trace in record.traces]
        assert levels == [pytest.approx([0.01 * steps] * 2) for steps in (20, 35, 50)]
    assert record.environment["stack"] == 2


def test_a_subclass_of_balanced_keeps_its_own_rule(plugin):
    source = "class X(Balanced):\n    def weights(self, lambdas, s):\n        return lambdas * 0 + 0.125"
    (record,) = records(plugin(source, "weighting"))
    assert set(record.traces[-1].weights["replay"]) == {0.125 * 2}  # 2 makes up for the low rate


def writing(statement, prepare="pass", top=""):
    return f"""
{top}
@dataclass(frozen=True)
class X(ER):
    capturable = True
    own: dict = field(default_factory=dict, init=False)

    def learn(self, run, task):
        kept = run.state.kept
        kept.setdefault("n", run.place(torch.zeros(())))
        {prepare}
        yield from super().learn(run, task)

    def loss(self, net, batch, state):
        terms, kept = super().loss(net, batch, state), state.kept
        {statement}
        return scaled(terms, 1 / (1 + factor))
"""


MEAN = "run.state.params['head.weight'].abs().sum().item()"
STATEFUL = {
    "a new entry of kept": writing('factor = kept["n"] = kept["n"] + terms["new"].detach() / 50'),
    "kept in place": writing('factor = kept["n"].add_(0.02).clone()'),
    "a new buffer": writing(
        'factor = state.buffers["backbone.2.running_mean"] = state.buffers["backbone.2.running_mean"] + 0.1\n'
        "        factor = factor.abs().mean()"
    ),
    "an attribute in loss": writing('factor = self.own["n"] = self.own.get("n", 0) + 0.02'),
    "an attribute in learn": writing('factor = self.own["n"]', f'self.own["n"] = {MEAN}'),
    "a global in learn": writing("factor = OWN[-1]", f"OWN.append({MEAN})", "OWN = []"),
    "a class attribute": writing("factor = X.n", f"X.n = {MEAN}"),
    "NumPy's generator": writing("factor = np.random.rand()", f"np.random.seed(int(1e4 * {MEAN}))"),
    "Python's generator": writing("factor = random.random()", f"random.seed({MEAN})"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", STATEFUL)
def test_whatever_a_method_writes_it_gives_one_result(plugin, case, caplog):
    spec = plugin(STATEFUL[case], **{"model.name": "custom.py:normalised"})
    specs = [spec, replace(spec, seed=1), replace(spec, lambdas=(("new", 1.0), ("replay", 2.0)))]
    together = trained(*specs, stack=3)
    assert "each run trains alone" in caplog.text
    for spec, mate in zip(specs, together, strict=True):
        (alone,) = trained(spec, capture=False)
        assert torch.equal(everything(mate), everything(alone))


OTHER_PARTS = {
    "model": """
class X(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * min(1, 0.5 + self.calls // 30)
""",
    "weighting": """
class X(Weighting):
    learned = True

    def weights(self, lambdas, s):
        return lambdas * s.exp()

    def gradient(self, weights, s, losses):
        return -losses

    def bounds(self, lambdas):
        return None, lambdas * 0 + 0.1 / lambdas.sum()
""",
    "method": """
def noise(x, draws):
    return x + torch.rand_like(x)

class X(ER):
    def learn(self, run, task):
        yield Phase(replay=Replay(30), transform=noise)
""",
}


@pytest.mark.parametrize("kind", OTHER_PARTS)
def test_other_hooks_couple_no_runs(plugin, kind):
    spec = plugin(OTHER_PARTS[kind], kind)
    specs = [spec, replace(spec, seed=1, lambdas=(("new", 1.0), ("replay", 2.0)))]
    for spec, mate in zip(specs, trained(*specs, stack=2), strict=True):
        torch.testing.assert_close(everything(mate), everything(trained(spec)[0]))


def test_a_plug_in_that_keeps_to_the_rules_is_stacked(plugin, caplog):
    spec = plugin(
        writing(
            'factor = kept["n"]', 'kept["n"] = kept["n"] + 1', "import logging\nLOG = logging.getLogger()"
        )
    )
    assert [run.largest_stack for run in trained(spec, replace(spec, seed=1), stack=2)] == [2, 2]
    assert not caplog.text


def test_each_evaluated_model_is_judged_by_itself():
    """The raw weights collapse without overflowing, and their average still knows something."""
    settings = {"data.tasks": 5, "data.per_class": 200, "train.epochs": 3, "lambda.replay": 300}
    raw, slow = records(make_spec(settings), make_spec(settings | {"train.ema": 1 - 1e-12}))
    assert (raw.status, faa(raw.test)) == ("diverged", 10)
    assert slow.status == "complete" and slow.test[-1][0] > 90
    assert slow.test == records(make_spec(settings | {"train.ema": 1 - 1e-12}))[0].test
