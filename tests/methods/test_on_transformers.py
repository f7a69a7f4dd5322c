"""The methods for a frozen transformer, against plain loops on a transformer that is written out here."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from building import BASE, ON_A_TRANSFORMER, ON_LORA, everything, make_spec, method_class, trained, weights
from encoders import on_images, on_text, vit
from plainly import Repeat
from safetensors.torch import load_file
from second_device import second_device

from cltune.config.settings import Reader
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.final_model import export_model, import_model
from cltune.engine.keys import Training
from cltune.engine.update.step import Step
from cltune.errors import OptionError

PLACES = [(block, role) for block in (0, 1) for role in ("query", "value")]
UNCHANGED = ("er", "derpp", "ewc", "lwf", "hnet", "h-embedding")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path / "cache"))


class Written:
    """The tiny ViT from its file. updates: added to the weights. prefixes: by block, keys and values."""

    def __init__(self):
        self.w = {name: value.double() for name, value in load_file(f"{vit()}/model.safetensors").items()}

    def __call__(self, images, updates=None, prefixes=None):
        w, self.inputs = self.w, []
        x = (images.expand(-1, 3, -1, -1) - 0.5) / 0.5
        patch = [w[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias")]
        x = F.conv2d(x, *patch, stride=4).flatten(2).mT
        x = torch.cat([w["embeddings.cls_token"].expand(len(x), 1, 16), x], 1)
        x = x + w["embeddings.position_embeddings"]

        def linear(x, name, update=0):
            return x @ (w[f"{name}.weight"] + update).T + w[f"{name}.bias"]

        def norm(x, name):
            return F.layer_norm(x, (16,), w[f"{name}.weight"], w[f"{name}.bias"], 1e-12)

        for block in (0, 1):
            at = f"encoder.layer.{block}"
            self.inputs.append(h := norm(x, f"{at}.layernorm_before"))
            q, k, v = (
                linear(h, f"{at}.attention.attention.{role}", (updates or {}).get((block, role), 0))
                for role in ("query", "key", "value")
            )
            if prefixes:
                k, v = (torch.cat(pair, 1) for pair in zip(prefixes[block], (k, v), strict=True))
            heads = [
                (q[..., own] @ k[..., own].mT / 8**0.5).softmax(-1) @ v[..., own]
                for own in (slice(0, 8), slice(8, 16))
            ]
            x = x + linear(torch.cat(heads, -1), f"{at}.attention.output.dense")
            wide = F.gelu(linear(norm(x, f"{at}.layernorm_after"), f"{at}.intermediate.dense"))
            x = x + linear(wide, f"{at}.output.dense")
        return norm(x, "layernorm")[:, 0]


class Loop:
    """A run to repeat. starts: its parameters as each task began, from which the random ones are taken."""

    def __init__(self, monkeypatch, method, **more):
        self.starts, begin = {}, Step.__init__

        def noting(step, runs, *rest):
            self.starts[runs[0].state.task.index] = copy.deepcopy(runs[0].state.params)
            begin(step, runs, *rest)

        monkeypatch.setattr(Step, "__init__", noting)
        self.r, self.vit = Repeat(on_images(method, **more)), Written()
        self.head = [self.starts[0][f"head.{part}"].clone().requires_grad_() for part in ("weight", "bias")]

    def downs(self, task):
        return dict(zip(PLACES, (v for k, v in self.starts[task].items() if "lora_A" in k), strict=True))

    def own_loss(self, features, y, task):
        start, stop = self.r.heads[task]
        return F.cross_entropy(F.linear(features, *self.head)[:, start:stop], y - start)

    def train(self, task, leaves, loss):
        groups = [{"params": [leaf.requires_grad_() for leaf in leaves]}]
        groups += [{"params": self.head, "lr": self.r.spec.train.head_lr or self.r.lr}]
        optimizer = torch.optim.SGD(groups, self.r.lr)
        for batch in self.r.batches[task]:
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
        for leaf in leaves:
            leaf.requires_grad_(False)

    def check(self, features):
        x = torch.cat([self.r.examples(task, split="test")[0] for task in range(3)])
        torch.testing.assert_close(self.r.run.net(2)(x), F.linear(features(x), *self.head), rtol=0, atol=1e-7)


def fresh(loop, task):
    return loop.downs(task), {place: torch.zeros(16, 2).double() for place in PLACES}


@pytest.mark.parametrize("method", ["plain-lora", "o-lora", "ewc-lora"])
def test_the_methods_that_merge_and_penalise(method, monkeypatch):
    options = {"o-lora": {"method__norms": True}, "ewc-lora": {"method__decay": 0.5}}.get(method, {})
    loop = Loop(monkeypatch, method, train__head_lr=0.02, **options)
    merged, earlier = {place: torch.zeros(16, 16).double() for place in PLACES}, []
    fisher = dict(merged)
    for task in range(3):
        a, b = fresh(loop, task)

        def loss(batch, task=task, a=a, b=b, merged=merged, fisher=fisher):
            total = loop.own_loss(
                loop.vit(batch.x, {p: merged[p] + b[p] @ a[p] for p in PLACES}), batch.y, task
            )
            for p in PLACES if method == "o-lora" else ():
                total = total + 0.5 * sum((old[p] @ a[p].T).abs().sum() for old in earlier)
                total = total + 0.1 * (torch.linalg.norm(a[p]) + torch.linalg.norm(b[p]))
            for p in PLACES if method == "ewc-lora" else ():
                total = total + 20 * (fisher[p] * (b[p] @ a[p]) ** 2).sum()
            return total

        loop.train(task, [*a.values(), *b.values()], loss)
        merged = {p: merged[p] + b[p] @ a[p] for p in PLACES}
        earlier.append(a)
        x, y, _ = loop.r.examples(task)
        fisher = {p: 0.5 * fisher[p] for p in PLACES}
        for row in range(len(x)):
            leaves = {p: merged[p].clone().requires_grad_() for p in PLACES}
            own = loop.own_loss(loop.vit(x[row, None], leaves), y[row, None], task)
            for p, gradient in zip(PLACES, torch.autograd.grad(own, list(leaves.values())), strict=True):
                fisher[p] += gradient**2 / len(x)
    assert not torch.equal(*(loop.downs(task)[PLACES[0]] for task in (1, 2)))
    loop.check(lambda x: loop.vit(x, merged))


def test_sd_lora(monkeypatch):
    loop, directions = Loop(monkeypatch, "sd-lora"), []
    for task in range(3):
        (a, b), sizes = fresh(loop, task), torch.full((task + 1,), 0.8, dtype=torch.float64)

        def features(x, a=a, b=b, sizes=sizes, old=tuple(directions)):
            parts = [*old, {p: b[p] @ a[p] for p in PLACES}]
            return loop.vit(
                x, {p: sum(s * part[p] for s, part in zip(sizes, parts, strict=True)) for p in PLACES}
            )

        leaves = [*a.values(), *b.values(), sizes]
        loop.train(task, leaves, lambda batch, f=features, t=task: loop.own_loss(f(batch.x), batch.y, t))
        directions.append({p: b[p] @ a[p] / (a[p].norm() * b[p].norm()) for p in PLACES})
    loop.check(features)


def test_inflora(monkeypatch):
    loop = Loop(monkeypatch, "inflora", method__energy=0.98)
    merged = {place: torch.zeros(16, 16).double() for place in PLACES}
    protected = [torch.zeros(16, 16).double()] * 2  # each block's projector

    def moments(task):
        loop.vit(loop.r.examples(task)[0], merged)
        return [torch.einsum("nti,ntj->ij", x, x) for x in loop.vit.inputs]

    def directions(block, moment):
        rest = moment - protected[block] @ moment
        return torch.linalg.eigh(rest @ rest.T).eigenvectors.flip(1).T

    for task in range(3):
        tops = [directions(block, moment)[:2] for block, moment in enumerate(moments(task))]
        b = fresh(loop, task)[1]

        def updates(b=b, tops=tops, merged=merged):
            return {p: merged[p] + b[p] @ tops[p[0]] / 3**0.5 for p in PLACES}

        loop.train(
            task, list(b.values()), lambda s, u=updates, t=task: loop.own_loss(loop.vit(s.x, u()), s.y, t)
        )
        for p in PLACES:
            assert ((updates()[p] - merged[p]) @ protected[p[0]]).abs().max() < 1e-9
        merged, wanted = updates(), 0.98 + 0.02 * loop.r.heads[task][0] / 10
        for block, moment in enumerate(moments(task)):
            stages = [protected[block]]
            for direction in directions(block, moment):
                if (stages[-1] @ moment).square().sum() < wanted * moment.square().sum():
                    stages.append(stages[-1] + torch.outer(direction, direction))
            protected[block] = stages[-1] if task else stages[max(len(stages) - 2, 1)]
    assert min(own.trace() for own in protected) > 2
    loop.check(lambda x: loop.vit(x, merged))


def test_dualprompt(monkeypatch):
    loop = Loop(monkeypatch, "dualprompt")
    general = loop.starts[0]["backbone.general"][0].clone()
    experts, keys = [], []

    def features(x, expert):
        return loop.vit(x, None, [general[:, None].expand(2, len(x), 5, 16), expert.transpose(0, 1)])

    for task in range(3):
        experts.append((experts[-1] if task else loop.starts[0]["backbone.experts"][0, 0]).clone())
        keys.append(loop.starts[task]["backbone.keys"][task].clone())

        def loss(batch, task=task):
            own = loop.own_loss(features(batch.x, experts[-1].expand(len(batch.x), 2, 5, 16)), batch.y, task)
            return own - 0.1 * F.cosine_similarity(loop.vit(batch.x), keys[-1][None]).mean()

        loop.train(task, [general, experts[-1], keys[-1]], loss)
    torch.testing.assert_close(loop.r.run.state.params["backbone.keys"], torch.stack(keys))

    def picked(x):
        return torch.stack([F.cosine_similarity(loop.vit(x), key[None]) for key in keys]).argmax(0)

    assert len(set(picked(loop.r.examples(0, split="test")[0]).tolist())) > 1
    loop.check(lambda x: features(x, torch.stack(experts)[picked(x)]))


def test_coda_prompt(monkeypatch):
    loop, tasks = Loop(monkeypatch, "coda-prompt", lambda__orthogonality=2), []

    def pools(block):
        return [torch.cat([own[kind][:, block] for own in tasks]) for kind in range(3)]

    def features(x):
        query, prefixes = loop.vit(x), []
        for block in (0, 1):
            prompt = sum(
                F.cosine_similarity(query * attention, key[None])[:, None, None] * part.view(8, 16)
                for part, key, attention in zip(*pools(block), strict=True)
            )
            prefixes.append((prompt[:, :4], prompt[:, 4:]))
        return loop.vit(x, None, prefixes)

    for task in range(3):
        tasks.append(
            [loop.starts[task][f"backbone.{n}"][-2:].clone() for n in ("prompts", "keys", "attention")]
        )
        identity = torch.eye(2 * task + 2).double()
        for pool in pools(0) + pools(1):
            torch.testing.assert_close(pool[-2:] @ pool.T, identity[-2:], rtol=0, atol=1e-6)

        def loss(batch, task=task, identity=identity):
            bent = sum(((pool @ pool.T - identity) ** 2).mean() for pool in pools(0) + pools(1))
            return loop.own_loss(features(batch.x), batch.y, task) + 2 * bent

        loop.train(task, tasks[-1], loss)
    loop.check(features)


def weighted(name):
    return {"weighting.name": "uncertainty"} if len(method_class(name)().terms(2)) > 1 else {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ON_A_TRANSFORMER, *UNCHANGED])
def test_on_text_a_run_ignores_padding_resumes_and_is_kept(name, tmp_path, caplog):
    extras = weighted(name) | ({} if method_class(name).no_ema else {"train.ema": 0.8})
    extras |= {"method.task_from": "features", "data.scenario": "class"} if name == "hnet" else {}
    spec, wider = (make_spec(on_text(name, data__tokens=count) | extras) for count in (10, 30))
    checkpoints = Checkpoints(tmp_path, frozenset(Training((spec,)).stages[1:2]))
    trained(spec.stopped_after(2), checkpoints=checkpoints)
    (run,), (padded,) = trained(spec, checkpoints=checkpoints), trained(wider)
    assert torch.equal(everything(run), everything(padded))
    assert caplog.messages == []

    (tmp_path / "model").write_bytes(export_model(run, spec.train.ema))
    model, test = import_model(tmp_path / "model", 2), run.data.sequence.test
    x, first = run.data.inputs(test, test.rows(2, 2)), 4 * (spec.split.scenario == "task")
    right = model(x.long()).argmax(1) + first == torch.tensor(test.label[test.rows(2, 2)])
    assert 100 * right.double().mean().item() == pytest.approx(model.test_accuracies[2])
    alone = torch.cat([model(row[row >= 0][None]) for row in x])
    torch.testing.assert_close(model(x), alone)


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_A_TRANSFORMER)
def test_it_trains_on_another_device_as_on_the_cpu(name):
    spec = make_spec(on_images(name, train__head_lr=0.01, train__batch_size=16))
    with second_device():
        found = everything(trained(spec, device="meta")[0])
    torch.testing.assert_close(found, everything(trained(spec)[0]), rtol=1e-6, atol=1e-6)


def test_inflora_leaves_padding_out_of_its_subspaces():
    (run,) = trained(spec := make_spec(on_text("inflora")))
    with pytest.MonkeyPatch.context() as patch:
        batches = type(run).batches
        patch.setattr(type(run), "batches", lambda run: batches(run, size=1))
        (unpadded,) = trained(spec)
    x = run.data.inputs(run.data.sequence.test, run.data.sequence.test.rows(0, 2))
    torch.testing.assert_close(run.net(2)(x), unpadded.net(2)(x))


@pytest.mark.parametrize("name", ["o-lora", "ewc-lora", "dualprompt", "coda-prompt"])
def test_another_weighting_applies(name):
    (fixed,) = trained(make_spec(on_images(name)))
    (learned,) = trained(make_spec(on_images(name) | weighted(name)))
    assert learned.status == "complete" and not torch.equal(weights(fixed), weights(learned))


def test_weight_decay_leaves_what_earlier_tasks_learned():
    spec = make_spec(on_images("coda-prompt", train__weight_decay=0.5))
    first, last = (trained(own)[0].state.params for own in (spec.stopped_after(1), spec))
    assert torch.equal(first["head.weight"][:4], last["head.weight"][:4])
    assert torch.equal(first["backbone.keys"], last["backbone.keys"][:2])


def test_a_hypernet_adds_to_the_initial_matrices_and_picks_the_task_by_frozen_features():
    options = {"method.residual": True, "method.task_from": "features", "data.scenario": "class"}
    r = Repeat(on_images("hnet") | options)
    run, frozen = r.run, Written()
    assert all("lora_" in name or name.startswith("head.") for name in run.state.shapes)
    x, y, _ = r.examples(rows=run.data.sequence.train.rows(0, 2))
    means = torch.stack([frozen(x[y == label]).mean(0) for label in range(10)])
    task_of = torch.tensor([task for task, head in enumerate(r.heads) for _ in range(*head)])
    for task, accuracy in enumerate(run.history[-1]["None"]["accuracies"][1]):
        x, y, _ = r.examples(task, split="test")
        chosen = task_of[F.cosine_similarity(frozen(x)[:, None], means, dim=2).argmax(1)]
        within = run.net(task)(x)[:, slice(*r.heads[task])].argmax(1) + r.heads[task][0]
        assert accuracy == pytest.approx(100 * ((chosen == task) & (within == y)).double().mean().item())
    told = Reader(Path()).configure(BASE | on_images("hnet") | options | {"data.scenario": "task"})
    assert "method.task_from" in told.unused and told.spec.settings()["method.task_from"] == "entropy"
    (idle,) = trained(make_spec(on_images("hnet", train__lr=1e-30) | options))
    torch.testing.assert_close(idle.net(1).logits_and_features(x)[1], frozen(x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"method.name": name}, "model.lora: this method needs") for name in ON_LORA),
        ({"method.name": "dualprompt"}, "model.name: prompts need a plain transformer"),
        (lambda: on_images("coda-prompt", method__blocks=3), "method.blocks: is 3, but the model has only 2"),
        (lambda: on_images("dualprompt", model__lora=2), "model.lora: would be ignored"),
        (lambda: on_images("o-lora", train__ema=0.9), "train.ema: o-lora cannot have an EMA"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(OptionError, match=message):
        make_spec(settings() if callable(settings) else settings)
