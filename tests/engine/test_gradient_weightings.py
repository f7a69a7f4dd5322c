"""The weightings that are built on the hooks, against their rules written out in plain torch."""

import logging

import pytest
import torch
import torch.nn.functional as F
from building import METHODS, everything, make_spec, method_class, trained
from plainly import Repeat
from scipy.stats import norm

from cltune.engine.checkpoints import Checkpoints
from cltune.engine.keys import Training
from cltune.support.notices import notice

NAMES = ["gradnorm", "dwa", "rlw", "imtl-g", "pcgrad", "famo", "auto"]
LAMBDAS = torch.tensor([1, 0.4, 0.7]).double()


@pytest.fixture(autouse=True)
def no_silent_fallback(caplog):
    notice.cache_clear()
    yield
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.WARNING] == []


def follows(name, rule, tolerance=1e-9, **options):
    """rule: makes a task's update, which gets a function for the losses, their gradients and the draws."""
    settings = {"method.name": "custom.py:ThreeTerms", "weighting.name": name}
    r = Repeat(settings | {f"weighting.{key}": value for key, value in options.items()})
    for task, batches in r.batches.items():
        update = rule(r)
        for b in batches:

            def losses(b=b):
                each = F.cross_entropy(r.model(b.x)[0], b.y, reduction="none")
                return LAMBDAS[: len(b.parts)] * each.view(-1, 4).mean(1)

            gradients = torch.stack([r.gradient(loss) for loss in losses()])
            update(losses, gradients, b.drawn) if task else r.descend(gradients[0])
    r.check(tolerance=tolerance)


def test_gradnorm():
    def rule(r):
        logits, first = torch.zeros(3).double().requires_grad_(), []

        def update(losses, g, drawn):
            now, w = losses().detach(), 3 * logits.softmax(0)
            r.descend(w.detach() @ g)
            if len(first) < 4:
                return first.append(now)
            sizes, left = w * g.norm(dim=1), now / torch.stack(first).mean(0)
            gap = (sizes - (sizes.mean() * (left / left.mean()) ** 1.5).detach()).abs().sum()
            logits.data -= r.lr * torch.autograd.grad(gap, logits)[0]

        return update

    follows("gradnorm", rule, window=4)


def test_dwa():
    def rule(r):
        history = []

        def update(losses, g, drawn):
            end, w = len(history) // 3 * 3, torch.ones(3).double()
            if end >= 6:
                w = 3 * (sum(history[end - 3 : end]) / sum(history[end - 6 : end - 3]) / 2).softmax(0)
            history.append(losses().detach())
            r.descend(w @ g)

        return update

    follows("dwa", rule, window=3)


def test_rlw():
    follows("rlw", lambda r: lambda _, g, drawn: r.descend(torch.tensor(norm.ppf(drawn[:3])).softmax(0) @ g))


def test_imtl_g():
    def update(r, g):
        u = F.normalize(g)
        rest = g[0] @ (u[0] - u[1:]).T @ ((g[0] - g[1:]) @ (u[0] - u[1:]).T).inverse()
        r.descend((1 - rest.sum()) * g[0] + rest @ g[1:])

    follows("imtl-g", lambda r: lambda _, g, drawn: update(r, g), tolerance=1e-5)


def test_pcgrad():
    def update(r, g, drawn):
        copies = g.clone()
        for i, order in enumerate(drawn.view(3, 3).argsort(1).tolist()):
            for j in order:
                if j != i and copies[i] @ g[j] < 0:
                    copies[i] -= copies[i] @ g[j] / (g[j] @ g[j]) * g[j]
        r.descend(copies.sum(0))

    follows("pcgrad", lambda r: lambda _, g, drawn: update(r, g, drawn))


def test_famo():
    def rule(r):
        logits = torch.zeros(3).double().requires_grad_()
        adam = torch.optim.Adam([logits], 0.025, weight_decay=0.01)

        def update(losses, g, drawn):
            before = losses().detach() + 1e-8
            w = logits.detach().softmax(0) / before
            r.descend(w / w.sum() @ g)
            adam.zero_grad()
            logits.softmax(0).backward(before.log() - (losses().detach() + 1e-8).log())
            adam.step()

        return update

    follows("famo", rule)


def settings_of(name, method):
    short = {"weighting.window": 3} if name in ("gradnorm", "dwa") else {}
    return {"method.name": method, "weighting.name": name, "train.lr": 0.005} | short


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["derpp", "si", "hnet"]
)  # stored logits, a term that starts at 0, a lookahead
@pytest.mark.parametrize("name", NAMES)
def test_stacked_and_captured_equals_alone_and_eager(name, method):
    model = {"model.name": "custom.py:normalised", "train.optimizer": "adam", "train.lr": 0.002}
    specs = [make_spec(settings_of(name, method) | model, seed) for seed in (0, 1)]
    stacked = trained(*specs, stack=2)
    assert stacked[1].largest_stack == 2
    torch.testing.assert_close(
        everything(stacked[1]), everything(trained(specs[1], capture=False)[0]), rtol=1e-6, atol=1e-6
    )


@pytest.mark.parametrize("name", NAMES)
def test_resumed_equals_uninterrupted(name, tmp_path):
    spec = make_spec(settings_of(name, "er") | {"train.precision": "float32"})
    checkpoints = Checkpoints(tmp_path, frozenset(Training((spec,)).stages[1:2]))
    trained(spec.stopped_after(2), checkpoints=checkpoints)
    assert torch.equal(everything(trained(spec, checkpoints=checkpoints)[0]), everything(trained(spec)[0]))


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in METHODS if len(method_class(name)().terms(2)) > 1])
def test_any_method_with_several_terms_takes_any_weighting(method):
    for name in NAMES:
        (run,) = trained(make_spec(settings_of(name, method) | {"data.per_class": 4, "train.lr": 0.001}))
        assert run.status == "complete"
        assert max(run.trace.weights["new"]) > 0
