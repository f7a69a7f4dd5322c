"""The trainer against a plain torch loop, which shares only the data and the named random numbers."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from building import make_spec, records, trained
from torch.func import functional_call

from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.devices import seeded
from cltune.engine.fast.traits import CPU, build_network
from cltune.support.randomness import shuffled, stream


class Oracle:
    def __init__(self, spec):
        self.spec, self.train, self.options = spec, spec.train, dict(spec.method.options)
        self.data = load_benchmark(spec.data)
        self.tasks = make_tasks(self.data, spec.split, spec.order)
        self.model = build_network(spec.model, self.data.input_shape, 10, spec.seed).double()
        self.average, self.memory, self.seen, self.anchors = None, [], 0, []

    def examples(self, rows, split="train"):
        table = getattr(self.tasks, split)
        x = (self.data.x_test if split == "test" else self.data.x_train)[table.index[rows]]
        return torch.tensor(x).double(), torch.tensor(table.label[rows]), table.task[rows].tolist()

    def cross_entropy(self, logits, labels, tasks):
        if self.spec.split.scenario != "task":
            return F.cross_entropy(logits, labels)
        heads = [self.tasks.heads[task] for task in tasks]
        return sum(
            F.cross_entropy(z[a:b], y - a) for z, y, (a, b) in zip(logits, labels, heads, strict=True)
        ) / len(labels)

    def optimizer(self, groups):
        t = self.train
        if t.optimizer == "adam":
            return torch.optim.Adam(groups, t.lr, t.betas, weight_decay=t.weight_decay)
        return torch.optim.SGD(groups, t.lr, t.momentum, weight_decay=t.weight_decay)

    def batches(self, task, epoch):
        rows = self.tasks.train.rows(task, task)
        rows = rows[shuffled(len(rows), self.spec.seed, task, 1, "shuffle", epoch)]
        return [
            rows[start : start + self.train.batch_size]
            for start in range(0, len(rows), self.train.batch_size)
        ]

    def draw(self, rng):
        slots = []
        for top in range(len(self.memory) - self.train.batch_size, len(self.memory)):
            slot = int(rng.random() * (top + 1))
            slots.append(top if slot in slots else slot)
        return [self.memory[slot] for slot in slots]

    def offer(self, rows, logits, rng):
        for entry in zip(rows, logits, strict=True):
            self.seen += 1
            slot = int(rng.random() * self.seen)
            if len(self.memory) < self.options["buffer"]:
                self.memory.append(entry)
            elif slot < len(self.memory):
                self.memory[slot] = entry

    def terms(self, task, rows, streams):
        drawn = {term: self.draw(rng) for term, rng in streams.items()}
        parts = {"new": list(rows)} | {term: [row for row, _ in entries] for term, entries in drawn.items()}
        outputs = self.model(self.examples([row for part in parts.values() for row in part])[0])[0]
        logits = dict(zip(parts, outputs.split([len(part) for part in parts.values()]), strict=True))
        terms = {term: self.cross_entropy(logits[term], *self.examples(parts[term])[1:]) for term in parts}
        if "logits" in terms:
            terms["logits"] = (
                (logits["logits"] - torch.stack([z for _, z in drawn["logits"]])).square().mean()
            )
        if self.anchors:
            terms["penalty"] = sum(
                (f * (p - old).square()).sum()
                for anchor in self.anchors
                for p, (f, old) in zip(self.model.parameters(), anchor, strict=True)
            )
        return terms, logits["new"].detach()

    def consolidate(self, task):
        rows = self.tasks.train.rows(task, task)
        rows = rows[shuffled(len(rows), self.spec.seed, task, "sample")][: self.options["fisher_samples"]]
        params = list(self.model.eval().parameters())
        fisher = [torch.zeros_like(p) for p in params]
        for x in self.examples(rows)[0]:
            for log_p in self.model(x[None])[0][0].log_softmax(0):
                for f, g in zip(fisher, torch.autograd.grad(log_p, params, retain_graph=True), strict=True):
                    f += log_p.exp().item() * g.square() / len(rows)
        self.anchors.append([(f, p.detach().clone()) for f, p in zip(fisher, params, strict=True)])

    def learn(self, task):
        seed, lambdas = self.spec.seed, dict(self.spec.lambdas) if task else {"new": 1}
        learned = task and self.spec.weighting.name == "uncertainty"
        s = {
            term: torch.tensor(-math.log(v), dtype=torch.float64, requires_grad=bool(learned))
            for term, v in lambdas.items()
        }
        optimizer = self.optimizer(
            [{"params": self.model.parameters()}, {"params": list(s.values()), "weight_decay": 0}]
        )
        schedule = torch.optim.lr_scheduler.MultiStepLR(
            optimizer, self.train.lr_milestones, self.train.lr_decay[0]
        )
        reservoir = stream(seed, task, 1, "reservoir")
        self.model.train()
        for epoch in range(self.train.epochs):
            streams = {
                t: stream(seed, task, 1, f"draw {t}", epoch) for t in lambdas if t in ("logits", "replay")
            }
            for rows in self.batches(task, epoch):
                terms, logits = self.terms(task, rows, streams)
                optimizer.zero_grad()
                sum(torch.exp(-s[term]) * value + s[term] for term, value in terms.items()).backward()
                if task and (clip := dict(self.spec.weighting.options)["clip"]):
                    torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip)
                optimizer.step()
                if "buffer" in self.options and epoch == self.train.epochs - 1:
                    self.offer(rows, logits, reservoir)
                self.update_average()
            schedule.step()
        if self.spec.method.name == "ewc":
            self.consolidate(task)
        if self.train.ema and not task:
            self.average = copy.deepcopy(self.model)

    def update_average(self):
        for name, old in self.average.state_dict().items() if self.average else ():
            if old.is_floating_point():
                old.copy_(self.train.ema * old + (1 - self.train.ema) * self.model.state_dict()[name])

    def accuracies(self, trained_task):
        row = []
        for task in range(trained_task + 1):
            x, y, _ = self.examples(self.tasks.test.rows(task, task), "test")
            start, stop = self.tasks.heads[task]
            if self.spec.split.scenario == "class":
                start, stop = 0, self.tasks.heads[trained_task][1]
            predicted = (self.average or self.model).eval()(x)[0][:, start:stop].argmax(1) + start
            row.append(100 * (predicted == y).double().mean().item())
        return row


BATCH_NORM = {"model.name": "custom.py:normalised", "model.dropout": 0.0}
LUNCH = {"weighting.name": "uncertainty", "train.ema": 0.9}


@pytest.mark.parametrize(
    "settings",
    [
        {"lambda.replay": 0.4, "lambda.new": 1.5, "train.batch_size": 7},
        {"data.scenario": "task", "train.optimizer": "adam", "train.lr": 0.01},
        LUNCH
        | BATCH_NORM
        | {"lambda.replay": 2, "train.lr": 0.01, "train.momentum": 0.9, "train.weight_decay": 0.01},
        {"method.name": "derpp", "train.epochs": 3, "train.lr_milestones": [1, 2], "weighting.clip": 0.5},
        LUNCH
        | {"method.name": "derpp", "train.optimizer": "adam", "train.lr": 0.01, "train.weight_decay": 0.01},
        {"method.name": "ewc", "train.ema": 0.8} | BATCH_NORM,
        LUNCH | {"method.name": "ewc"},
    ],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_trainer_equals_a_plain_loop(settings):
    spec = make_spec(settings, seed=3, order=1)
    oracle, matrix = Oracle(spec), []
    for task in range(3):
        oracle.learn(task)
        matrix.append(oracle.accuracies(task))
    (run,) = trained(spec)
    state = run.averaged(spec.train.ema, run.state, run.averages)
    for name, expected in (oracle.average or oracle.model).state_dict().items():
        if expected.is_floating_point():
            torch.testing.assert_close((state.params | state.buffers)[name], expected, rtol=0, atol=1e-9)
    for row, expected in zip(records(spec)[0].test, matrix, strict=True):
        assert row == pytest.approx(expected)


class HypernetOracle(Oracle):
    """One hidden layer. It generates every old task's weights, and looks ahead with a copy of Adam."""

    def generate(self, theta, embedding):
        chunks, w1, b1, output = theta
        hidden = F.relu(torch.cat([embedding.expand(len(chunks), -1), chunks], 1) @ w1.T + b1)
        flat, weights = (hidden @ output[:-1] + output[-1]).flatten(), {}
        for name, p in self.model.named_parameters():
            weights[name], flat = flat[: p.numel()].view(p.shape), flat[p.numel() :]
        return weights, hidden

    def drift(self, theta, before, embeddings):
        total = 0
        for embedding, (start, stop) in zip(embeddings, self.tasks.heads, strict=False):
            now, then = self.generate(theta, embedding)[0], self.generate(before, embedding)[0]
            total += sum(
                (now[k] - then[k])[slice(start, stop) if "head" in k else ...].square().sum() for k in now
            )
        return total / len(embeddings)

    def learn_all(self, hypernetwork):
        embeddings, lambdas = [], dict(self.spec.lambdas)
        for task in range(3):
            with seeded(CPU, self.spec.seed, task, 0, "method"):
                if task == 0:
                    theta = [p.double().requires_grad_() for p in hypernetwork.initial(4, 4).values()]
                embedding = torch.randn(4).double().requires_grad_()
                layers = torch.nn.Linear(5 * len(theta[0]), 8), torch.nn.ReLU(), torch.nn.Linear(8, 4)
                decoder, target = torch.nn.Sequential(*layers).double(), torch.randn(4).double()
            before = [p.detach().clone() for p in theta]
            optimizer, own = self.optimizer([*theta, embedding]), torch.optim.Adam(decoder.parameters(), 1e-3)
            for rows in self.batches(task, 0):
                x, y, tasks = self.examples(rows)
                weights, hidden = self.generate(theta, embedding)
                loss = self.cross_entropy(functional_call(self.model, weights, x)[0], y, tasks)
                if task == 2:
                    loss += lambdas["guidance"] * (
                        1 - F.cosine_similarity(decoder(hidden.flatten()), target, dim=0)
                    )
                optimizer.zero_grad()
                own.zero_grad()
                loss.backward()
                if task:
                    self.add_drift(theta, optimizer, before, embeddings, lambdas["drift"])
                optimizer.step()
                own.step()
            embeddings.append(embedding.detach())
        return [self.generate(theta, embedding)[0] for embedding in embeddings]

    def add_drift(self, theta, optimizer, before, embeddings, weight):
        point = theta
        if self.options["lookahead"]:
            ahead = copy.deepcopy(optimizer)
            ahead.step()
            point = ahead.param_groups[0]["params"][:-1]
        gradients = torch.autograd.grad(weight * self.drift(point, before, embeddings), point)
        for p, gradient in zip(theta, gradients, strict=True):
            p.grad += gradient


@pytest.mark.parametrize("rows", [0, 100], ids=["by Gram matrices", "generated"])
@pytest.mark.parametrize("lookahead", [False, True])
def test_guided_hypernet_equals_a_plain_loop(lookahead, rows, monkeypatch):
    monkeypatch.setattr("cltune.models.hypernetwork._ROWS_WORTH_A_GRAM", rows)
    options = {"method.name": "hnet-random", "method.hidden": [5], "method.lookahead": lookahead}
    spec = make_spec(options | {"train.optimizer": "adam", "train.lr": 0.01, "lambda.guidance": 0.5})
    (run,) = trained(spec)
    for task, expected in enumerate(HypernetOracle(spec).learn_all(run.method.hypernetwork(run.state))):
        torch.testing.assert_close(run.net(task).params, expected, rtol=0, atol=1e-8)
