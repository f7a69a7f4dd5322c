"""Each method that is built on the hooks, against its rule written out in plain torch."""

import ast
import copy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from building import make_spec, method_class, records, trained
from plainly import Repeat
from sklearn.linear_model import Ridge
from torchvision.models import VisionTransformer

from cltune import registry
from cltune.errors import OptionError
from cltune.methods.pretrained.l2p import L2P, Prompted
from cltune.methods.replaying.scr import distorted
from cltune.models.from_timm import timm_model
from cltune.support.randomness import shuffled

NORMALISED = {"model.name": "custom.py:normalised", "model.dropout": 0.0}


def nearest(r, rows):
    x, y, _ = r.examples(rows=rows)
    unit = F.normalize(r.model.eval()(x)[1])
    labels = y.unique()
    means = F.normalize(torch.stack([unit[y == label].mean(0) for label in labels]))
    scores = torch.full((1, 10), -torch.inf).double()
    return lambda x: scores.repeat(len(x), 1).index_copy(
        1, labels, -torch.cdist(F.normalize(r.model(x)[1]), means)
    )


@pytest.mark.parametrize("variant", ["paper", "avalanche"])
def test_er_ace(variant):
    r, seen = (
        Repeat(NORMALISED | {"method.name": "er-ace", "method.variant": variant, "lambda.replay": 0.7}),
        set(),
    )

    def scores(x):
        if variant == "avalanche":
            return r.model(x)[0]
        h, w = r.model(x)[1], r.model.head.weight
        return 10 * (h @ w.T) / ((h.norm(dim=1) + 1e-5).outer(w.norm(dim=1) + 1e-5))

    assert ("head.bias" in r.run.state.params) == (variant == "avalanche")
    for task, batches in r.batches.items():
        for b in batches:
            x, y = b.x[: b.parts["new"]], b.y[: b.parts["new"]]
            seen |= set(y.tolist())
            allowed = set(y.tolist()) | set(range(max(seen), 10) if variant == "paper" else ())
            logits = scores(x)
            logits[:, [c for c in range(10) if (task or variant == "paper") and c not in allowed]] = -1e9
            loss = F.cross_entropy(logits, y)
            loss = loss + 0.7 * F.cross_entropy(scores(b.x[len(x) :]), b.y[len(x) :]) if task else loss
            r.descend(r.gradient(loss))
    r.check(scores)


def test_a_gem():
    r, projected = Repeat({"method.name": "a-gem", "method.replay_size": 8}), 0
    for task, batches in r.batches.items():
        for b in batches:
            n = b.parts["new"]
            g = r.gradient(F.cross_entropy(r.model(b.x[:n])[0], b.y[:n]))
            if task:
                assert b.y[n:].max() < r.heads[task][0]
                reference = r.gradient(F.cross_entropy(r.model(b.x[n:])[0], b.y[n:]))
                if g @ reference < 0:
                    g, projected = g - (g @ reference) / (reference @ reference) * reference, projected + 1
            r.descend(g)
    assert 0 < projected < len(r.batches[1] + r.batches[2])
    r.check()


def test_si():
    """Weight decay moves some weights against the task's gradient, which earns them a negative credit."""
    settings = {"method.name": "si", "lambda.new": 0.7, "lambda.penalty": 20, "train.weight_decay": 0.3}
    r, omega, clipped = Repeat(settings), 0, 0
    for task, batches in r.batches.items():
        anchor, w = r.vector().detach(), 0
        for b in batches:
            before = r.vector()
            g = r.gradient(F.cross_entropy(r.model(b.x)[0], b.y))
            weighted = 0.7 * g + 20 * 2 * omega * (before - anchor).detach() if task else g
            r.descend(weighted + 0.3 * before.detach())
            w = w - g * (r.vector() - before).detach()
        omega = omega + w / ((r.vector().detach() - anchor) ** 2 + 0.1)
        omega, clipped = omega.clamp(min=0), clipped + (omega < 0).sum()
    torch.testing.assert_close(r.run.state.kept["importance"], omega)
    assert clipped
    r.check()


def test_mas():
    r, omega = Repeat({"method.name": "mas", "method.samples": 1000, "lambda.penalty": 0.1}), 0
    for task, batches in r.batches.items():
        anchor = r.vector().detach()
        for b in batches:
            penalty = (omega * (r.vector() - anchor) ** 2).sum()
            r.descend(r.gradient(F.cross_entropy(r.model(b.x)[0], b.y) + 0.1 * penalty))
        own = torch.stack(
            [r.gradient(r.model(x[None])[0].norm() ** 2).abs() for x in r.examples(task)[0]]
        ).mean(0)
        omega = (omega + own) / 2 if task else own
    r.check()


@pytest.mark.parametrize("outputs", ["sigmoid", "softmax"])
def test_icarl(outputs):
    r, exemplars, old = (
        Repeat({"method.name": "icarl", "method.outputs": outputs, "method.buffer": 140}),
        {},
        None,
    )
    for task, batches in r.batches.items():
        (start, seen), (x, y, rows) = r.heads[task], r.examples(task)
        stored = [row for own in exemplars.values() for row in own]
        assert sorted(torch.cat([b.rows for b in batches]).tolist()) == sorted([*stored, *rows])
        for b in batches:
            logits, targets = r.model(b.x)[0][:, :seen], F.one_hot(b.y, seen).double()
            taught = old(b.x)[0][:, :start].detach() if task else logits[:, :0].detach()
            targets[:, :start] = taught.sigmoid()
            loss = F.binary_cross_entropy_with_logits(logits, targets)
            if outputs == "softmax":
                kd = F.cross_entropy(logits[:, :start] / 2, (taught / 2).softmax(1)) if task else 0
                loss = F.cross_entropy(logits, b.y) + kd
            r.descend(r.gradient(loss))
        for label in range(start, seen):
            unit, picks = F.normalize(r.model(x[y == label])[1]).detach(), []
            while len(picks) < len(unit):
                rest = [i for i in range(len(unit)) if i not in picks]
                picks.append(min(rest, key=lambda i: (unit[[*picks, i]].mean(0) - unit.mean(0)).norm()))
            exemplars[label] = rows[y == label][picks].tolist()
        exemplars, old = (
            {label: own[: 140 // seen] for label, own in exemplars.items()},
            copy.deepcopy(r.model),
        )
    stored = [row for own in exemplars.values() for row in own]
    assert sorted(r.run.memory.rows) == sorted(stored) and len(stored) == 140
    r.check(nearest(r, np.array(stored)))


def test_gdumb():
    r, first = Repeat({"method.name": "gdumb", "method.buffer": 30, "train.epochs": 2}), {}
    for task in range(3):
        _, y, rows = r.examples(task)
        for position in shuffled(len(rows), 0, task, "sample"):
            first.setdefault(int(y[position]), []).append(rows[position])
    stored = [row for own in first.values() for row in own[:3]]
    assert Counter(torch.cat([b.rows for b in r.batches[2]]).tolist()) == Counter(stored * 2)
    for b in r.batches[2]:
        r.descend(r.gradient(F.cross_entropy(r.model(b.x)[0], b.y)))
    r.check()


@pytest.mark.parametrize(
    ("settings", "first", "later"),
    [
        ({"method.decay": 0.97, "method.plastic_decay": 0.8}, (0.8, 0.97), (0.8, 0.97)),
        ({}, (0.99, 0.99), (0.8, 0.8)),  # a quarter of the first task's 20 updates
    ],
)
def test_cls_er(settings, first, later):
    r, steps = Repeat(NORMALISED | {"method.name": "cls-er", "method.stable": 0.3} | settings), 0
    plastic, stable = r.fresh(), r.fresh()
    for task, batches in r.batches.items():
        for b in batches:
            n, loss = b.parts["new"] if task else 0, 0
            taught = [model(b.x[n:])[0].detach() for model in (plastic, stable)]
            if task:
                sure = [z.softmax(1)[range(len(z)), b.y[n:]] for z in taught]
                teacher = torch.where((sure[1] > sure[0])[:, None], *taught[::-1])
                loss = 0.5 * F.mse_loss(r.model(b.x[n:])[0], teacher)
            r.descend(r.gradient(loss + F.cross_entropy(r.model(b.x)[0], b.y)))
            steps += 1
            for model, chance, draw, most in zip(
                (plastic, stable), (1, 0.3), b.noise, later if task else first, strict=True
            ):
                decay = min(1 - 1 / (steps + 1), most) if draw < chance else 1
                for mean, p in zip(model.parameters(), r.trainable, strict=True):
                    mean.data = decay * mean.data + (1 - decay) * p.data
    for name, value in stable.named_parameters():
        torch.testing.assert_close(r.run.state.running["stable"]["params"][name], value.data)
    r.check(lambda x: stable.eval()(x)[0])


@pytest.mark.parametrize("name", ["h-embedding", "hnet-random"])
def test_a_guided_embedding_ends_at_its_target_and_a_decoder_leaves_it_where_it_was(name):
    def ended(guided, weight):
        settings = {"method.name": name, "method.guided": guided, "lambda.guidance": weight, "train.lr": 0.01}
        (run,) = trained(make_spec(settings))
        return run, (run.state.kept["task 2"]["embedding"] - run.state.kept["target"]).norm()

    (_, decoded), (_, loose), (run, held) = (
        ended("decoder", 50),
        ended("embedding", 1e-6),
        ended("embedding", 50),
    )
    assert held < loose < decoded / 10
    assert run.trace.losses["guidance"][-1] > 0 and not run.state.auxiliary


def test_scr():
    r = Repeat({"method.name": "scr", "method.replay_size": 6, "train.lr": 0.005})
    for b in (b for batches in r.batches.values() for b in batches):
        (view,) = b.views
        assert torch.equal(b.x, r.examples(rows=b.rows.numpy())[0]) and not torch.equal(b.x, view)
        z, y = F.normalize(r.model.projection(r.model(torch.cat([b.x, view]))[1])), b.y.repeat(2)
        losses = []
        for i in range(len(z)):
            others = torch.arange(len(z)) != i
            losses.append(-(z[others] @ z[i] / 0.07).log_softmax(0)[y[others] == y[i]].mean())
        r.descend(r.gradient(torch.stack(losses).mean()))
    r.check(nearest(r, r.run.memory.rows))


def test_scr_distorts_at_the_published_rates():
    draws, x = torch.rand(4000, 16, generator=torch.Generator().manual_seed(0)), torch.zeros(4000, 3, 4, 4)
    x[:, 0], x[:, 1], x[..., 2, :, :] = 0.6, 0.3, torch.linspace(0.1, 0.4, 4)
    made = distorted(x, draws)
    assert made.min() >= 0 and made.max() <= 1
    grey = (made[:, 0] == made[:, 1]).flatten(1).all(1)
    jittered, mirrored = (made[~grey, 0, 0, 0] - 0.6).abs() > 1e-5, made[:, 2, 0, 0] > made[:, 2, 0, -1]
    assert [float(v.double().mean()) for v in (grey, jittered, mirrored)] == pytest.approx(
        [0.2, 0.8, 0.5], abs=0.03
    )
    draws[:, 3:8], draws[:, 8:] = torch.tensor([1, 0.5, 0, 0, 1]), 0.5  # the whole image, and neutral jitter
    torch.testing.assert_close(distorted(x, draws), x)


def test_simplecil():
    r = Repeat({"method.name": "simplecil"})
    x, y, _ = r.examples(rows=np.arange(200))
    means = torch.stack([r.model(x[y == label])[1].mean(0) for label in range(10)])
    r.check(lambda x: F.cosine_similarity(r.model(x)[1][:, None], means, dim=2))


def test_simplecil_counts_every_example_alike_where_classes_recur():
    r = Repeat({"method.name": "simplecil", "data.blurry": 0.5, "data.disjoint": 0.0})
    x, y, rows = r.examples(rows=np.arange(200))
    assert len(set(zip(r.run.data.sequence.train.task[rows], y.tolist(), strict=True))) > 10
    means = torch.stack([r.model(x[y == label])[1].mean(0) for label in range(10)])
    torch.testing.assert_close(F.normalize(r.run.state.kept["means"]), F.normalize(means))


def test_a_given_ridge_is_used_as_it_is_though_float32_would_lose_it():
    settings = {"method.name": "ridge", "method.ridge": 1e-8, "model.name": "linear", "data.per_class": 5}
    r = Repeat(settings | {"train.precision": "float32"})
    x, y, _ = r.examples(rows=np.arange(50))
    expected = Ridge(1e-8, fit_intercept=False, solver="svd").fit(x.flatten(1).double(), F.one_hot(y)).coef_
    assert r.run.trace.notes["ridge"] == 1e-8
    np.testing.assert_allclose(r.run.state.kept["solution"].T, expected, atol=1e-4)
    (lost,) = records(make_spec(settings | {"method.ridge": 1e-30}))
    assert lost.status == "failed" and "method.ridge: 1e-30 is lost in rounding" in lost.error


@pytest.mark.parametrize(("name", "settings"), [("ridge", {}), ("ranpac", {"method.width": 1100})])
def test_ridge_and_ranpac(name, settings):
    r = Repeat({"method.name": name, "data.augment": False} | settings)
    projection = r.run.state.kept.get("projection")
    assert projection is None or (float(projection.mean()), float(projection.std())) == pytest.approx(
        (0, 1), abs=0.03
    )

    def features(x):
        h = r.model(x)[1].detach()
        return h if projection is None else (h @ projection).relu()

    def fitted(x, y, ridge):
        weights = Ridge(ridge, fit_intercept=False, solver="svd").fit(features(x), F.one_hot(y, 10)).coef_
        return lambda x: features(x) @ torch.tensor(weights).T

    x, y, _ = (v[shuffled(60, 0, 2, "sample")] for v in r.examples(2))
    errors = {
        p: (fitted(x[:48], y[:48], 10.0**p)(x[48:]) - F.one_hot(y[48:], 10)).norm() for p in range(-8, 9)
    }
    assert r.run.trace.notes["ridge"] == 10.0 ** min(errors, key=errors.get)
    r.check(fitted(*r.examples(rows=np.arange(200))[:2], r.run.trace.notes["ridge"]))


def test_l2p():
    r = Repeat({"method.name": "l2p", "method.chosen": 2, "method.length": 3})
    pool, vit = r.model.backbone, r.model.backbone.transformer

    def forward(x):
        similarity = F.cosine_similarity(vit(x)[:, None], pool.keys, dim=2)
        best = similarity.argsort(1, descending=True)[:, :2]
        tokens = torch.cat([pool.prompts[best].flatten(1, 2), (3 * vit.embed(x[:, 0]) + vit.place).sin()], 1)
        return r.model.head(vit.norm(vit.blocks(tokens))[:, :6].mean(1)), similarity.gather(
            1, best
        ).sum() / len(x)

    assert len(r.trainable) == 4
    for task, batches in r.batches.items():
        for b in batches:
            (logits, similarity), (start, stop) = forward(b.x), r.heads[task]
            r.descend(r.gradient(F.cross_entropy(logits[:, start:stop], b.y - start) - 0.1 * similarity))
    r.check(lambda x: forward(x)[0])


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_l2p_finds_its_way_into_real_transformers(library):
    vit = timm_model((3, 32, 32), "test_vit") if library == "timm" else VisionTransformer(32, 16, 1, 2, 64, 8)
    vit.heads = torch.nn.Identity()
    features, distance = (pool := Prompted(vit, 64, L2P()))(torch.rand(2, 3, 32, 32), True)
    (features.square()[:, 0].sum() + distance.sum()).backward()
    assert features.shape == (2, 64)
    assert {name for name, p in pool.named_parameters() if p.grad is not None and p.grad.any()} == {
        "keys",
        "prompts",
    }


def test_what_a_method_cannot_do_is_refused():
    with pytest.raises(OptionError, match="l2p needs a vision transformer"):
        make_spec({"method.name": "l2p", "model.name": "timm", "model.arch": "test_resnet", "data.size": 40})
    with pytest.raises(OptionError, match="eval_every: icarl cannot be scored during a task"):
        make_spec({"method.name": "icarl", "train.eval_every": 5})
    with pytest.raises(OptionError, match="a-gem has one loss term"):
        make_spec({"method.name": "a-gem", "weighting.name": "pcgrad"})


def test_a_growing_head_leaves_later_classes_out_of_the_softmax():
    r = Repeat({"method.name": "finetune", "train.head": "growing"})
    for task, batches in r.batches.items():
        for b in batches:
            r.descend(r.gradient(F.cross_entropy(r.model(b.x)[0][:, : r.heads[task][1]], b.y)))
    r.check()


@pytest.mark.parametrize("name", ["er", "derpp"])
def test_a_class_balanced_memory_ends_level(name):
    (run,) = trained(make_spec({"method.name": name, "method.memory": "class-balanced", "method.updates": 2}))
    assert np.bincount(run.data.sequence.train.label[run.memory.rows]).tolist() == [3] * 10
    assert run.trace.steps == 30


HOOKED = [
    "er-ace",
    "a-gem",
    "si",
    "mas",
    "icarl",
    "gdumb",
    "cls-er",
    "scr",
    "simplecil",
    "ridge",
    "ranpac",
    "l2p",
]


def test_they_use_nothing_that_a_plug_in_could_not():
    weightings = [r for name, r in registry.BUILT_IN["weighting"].items()][3:]
    modules = [method_class(name).__module__ for name in HOOKED] + [r.partition(":")[0] for r in weightings]
    modules.append("cltune.methods.pretrained.own_head")
    for module in modules:
        source = (Path(registry.__file__).parents[1] / f"{module.replace('.', '/')}.py").read_text(
            encoding="utf-8"
        )
        for node in ast.walk(ast.parse(source)):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("cltune")
                and node.module not in modules
            ):
                public = registry.import_attribute(f"{node.module.removesuffix('.errors')}:__all__")
                assert {alias.name for alias in node.names} <= set(public)
