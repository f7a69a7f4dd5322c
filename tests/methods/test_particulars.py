"""What each method must do beyond what all of them must."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from building import everything, make_spec, records, trained

from cltune.engine.keys import task_lambdas
from cltune.methods import Batch, Net
from cltune.methods.per_task.guidance import fit_embedding, target_distances
from cltune.methods.regularising import sensitivity
from cltune.methods.regularising.sensitivity import fisher_diagonal
from cltune.methods.replaying.replay import MIR
from cltune.metrics import bwt, faa
from cltune.models.backbones import mlp, resnet, zenke
from cltune.models.hypernetwork import Hypernetwork
from cltune.models.network import Network

BATCH_NORM = {"model.name": "custom.py:normalised"}
STIFF = {"train.momentum": 0.9, "train.weight_decay": 0.05, "train.lr": 0.01, "data.scenario": "task"}


@pytest.fixture(scope="module")
def run():
    return trained(make_spec(BATCH_NORM | {"model.dropout": 0.0}))[0]


@pytest.mark.parametrize("empirical", [False, True])
def test_fisher_ignores_the_batch_size_and_changes_nothing(run, empirical):
    before = everything(run)
    one, many = (
        fisher_diagonal(run.net(2), run.batches(size=size), slice(None), empirical) for size in (1, 17)
    )
    torch.testing.assert_close(one, many)
    assert torch.equal(everything(run), before)


def test_fisher_on_one_head_leaves_the_others_at_zero(run):
    fisher = fisher_diagonal(run.net(2), run.batches(), slice(7, 10), empirical=True)["head.bias"]
    assert (fisher > 0).tolist() == [False] * 7 + [True] * 3


def test_mir_ranks_by_the_rise_in_loss_and_leaves_the_model_alone(run):
    new, candidates, *_ = run.batches(size=12)
    before = everything(run)
    net = Net(run.module, run.state.params, run.state.buffers, training=True)
    rise = MIR().interference(net, new, candidates, run.state.lr)
    assert torch.equal(everything(run), before)

    model = copy.deepcopy(run.module).train()
    model.load_state_dict(run.state.params | run.state.buffers)
    old = F.cross_entropy(model(candidates.x)[0], candidates.y, reduction="none")
    F.cross_entropy(model(new.x)[0], new.y).backward()
    torch.optim.SGD(model.parameters(), 0.05).step()
    torch.testing.assert_close(
        rise, F.cross_entropy(model(candidates.x)[0], candidates.y, reduction="none") - old
    )

    both = Batch(
        torch.cat([new.x, candidates.x]), torch.cat([new.y, candidates.y]), {"new": 12, "replay": 12}
    )
    worst = rise.argsort(descending=True)[:3]
    expected = F.cross_entropy(
        net.probe(net.params)(torch.cat([new.x, candidates.x[worst]]))[12:], candidates.y[worst]
    )
    torch.testing.assert_close(
        MIR(replay_size=3).loss(net.probe(net.params), both, run.state)["replay"], expected
    )


def test_h_score_leaves_the_hypernet_alone():
    (run,) = trained(make_spec(BATCH_NORM | {"method.name": "h-embedding", "train.lr": 0.01}))
    before = everything(run)
    assert 0 < run.method.transferabilities(run, run.state.task)[0] <= 2
    assert torch.equal(everything(run), before)
    assert len(run.trace.notes["h_scores"]) == 2


def test_hypernet_keeps_batch_norm_statistics_for_each_task():
    spec = make_spec(BATCH_NORM | {"method.name": "hnet", "train.lr": 0.01})
    (early,), (late,) = trained(spec.stopped_after(1)), trained(spec)
    torch.testing.assert_close(late.net(0).buffers, early.net(0).buffers, rtol=0, atol=0)
    assert [int(late.net(task).buffers["backbone.2.num_batches_tracked"]) for task in range(3)] == [
        20,
        15,
        15,
    ]


@pytest.mark.parametrize(
    ("backbone", "shape", "tasks", "sizes", "generated", "trained_parameters"),
    [
        (partial(mlp, hidden=(1000, 1000)), (1, 32, 32), 10, (78000, (25, 25), 24, 8), 2_126_100, 2_029_939),
        (zenke, (3, 32, 32), 11, (5500, (100, 150, 200), 32, 80), 1_302_158, 1_181_462),
        (partial(resnet, conv_bias=True), (3, 32, 32), 11, (7000, (), 32, 32), 471_790, 457_528),
    ],
)
def test_the_papers_hypernets_have_their_sizes(backbone, shape, tasks, sizes, generated, trained_parameters):
    chunk, hidden, task_embedding, chunk_embedding = sizes
    params, _ = Network(backbone(shape), shape, 10 * tasks).tensors()
    net = Hypernetwork({name: value.shape for name, value in params.items()}, chunk, hidden, "relu")
    shared = sum(value.numel() for value in net.initial(task_embedding, chunk_embedding).values())
    assert (net.generated, shared + tasks * task_embedding) == (generated, trained_parameters)


@pytest.mark.parametrize("rows", [0, 100], ids=["by Gram matrices", "generated"])
def test_drift_is_accurate_in_float32_for_a_tiny_change(rows, monkeypatch):
    monkeypatch.setattr("cltune.models.hypernetwork._ROWS_WORTH_A_GRAM", rows)
    torch.manual_seed(0)
    net = Hypernetwork({"w": (300, 100), "head.weight": (6, 100), "head.bias": (6,)}, 2000, (10,), "elu")
    old, embeddings = net.initial(8, 8), torch.randn(3, 8)
    now = {name: value + 1e-4 * torch.randn_like(value) for name, value in old.items()}

    def generated(params):
        exact = {name: value.double() for name, value in params.items()}
        return torch.cat([w.flatten() for e in embeddings.double() for w in net.generate(exact, e).values()])

    expected = (generated(now) - generated(old)).square().sum() / 3
    assert net.drift(now, net.anchor(old, embeddings, None)).item() == pytest.approx(
        expected.item(), rel=1e-3
    )


@pytest.mark.parametrize(("distance", "nearest"), [("direct", 1), ("reciprocal", 1), ("paper", 0)])
def test_the_most_transferable_task_ends_nearest_except_by_the_papers_equation(distance, nearest):
    old = np.array([[2.0, 0, 0], [0, 2.0, 0]])
    distances = target_distances(np.array([1.0, 2.0]), distance)
    embedding, _ = fit_embedding(old, distances, np.full(3, 0.5), 2000, distance == "paper")
    assert np.linalg.norm(old - embedding, axis=1).argmin() == nearest


def test_the_authors_guidance_schedule_grows_to_one():
    spec = make_spec(
        {
            "method.name": "h-embedding",
            "method.guidance_schedule": "growing",
            "lambda.guidance": 0.3,
            "data.tasks": 5,
        }
    )
    assert [task_lambdas(spec, task)["guidance"] for task in (2, 3, 4)] == pytest.approx([0.6, 0.9, 1.0])


@pytest.mark.parametrize(
    "optimizer", [STIFF, {"train.optimizer": "adam", "train.weight_decay": 0.05, "data.scenario": "task"}]
)
@pytest.mark.parametrize("name", ["packnet", "wsn", "finetune-head"])
def test_frozen_tasks_never_change(name, optimizer):
    spec = make_spec(BATCH_NORM | optimizer | {"method.name": name})
    (early,), (late,) = trained(spec.stopped_after(1)), trained(spec)
    x = next(early.batches()).x
    assert torch.equal(late.net(0)(x)[:, :4], early.net(0)(x)[:, :4])
    assert bwt(records(spec)[0].test) == 0


@pytest.mark.parametrize(("name", "shares"), [("packnet", [0.2, 0.36, 0.488]), ("wsn", [0.5, 0.5, 0.5])])
def test_each_subnetwork_has_its_share_of_a_layer(name, shares):
    (run,) = trained(make_spec({"method.name": name}))
    used = [
        next(iter(run.net(task).params[k] for k, s in run.state.shapes.items() if len(s) > 1)) != 0
        for task in range(3)
    ]
    assert [mask.double().mean().item() for mask in used] == pytest.approx(shares, abs=0.03)


def test_rar_repeats_each_batch_but_offers_it_once():
    (rar,), (er,) = trained(make_spec({"method.name": "rar", "method.repeats": 3})), trained(make_spec())
    assert rar.trace.steps == 3 * er.trace.steps
    assert rar.memory.seen == er.memory.seen == 200
    assert rar.memory.rows.tolist() == er.memory.rows.tolist()


def test_class_incremental_bounds():
    settings = {
        "data.tasks": 5,
        "data.per_class": 100,
        "train.epochs": 3,
        "model.hidden": [32],
        "train.lr": 0.1,
    }
    finetune, er, joint = (
        faa(records(make_spec(settings | {"method.name": n}))[0].test) for n in ("finetune", "er", "joint")
    )
    assert finetune == pytest.approx(20, abs=3)
    assert 50 < er < joint


def test_scratch_forgets_the_first_task_entirely():
    settings = {"method.name": "scratch", "data.name": "custom.py:altered_digits"}
    plain, altered = (
        trained(make_spec(settings | {"data.classes": c}, order="natural"))[0] for c in ([], [0, 1])
    )
    assert torch.equal(everything(plain), everything(altered))


@pytest.mark.parametrize("hidden", [(), (7,), (7, 5)])
@pytest.mark.parametrize("measure", ["true", "empirical", "absolute"])
def test_an_mlps_importance_by_layer_is_that_from_each_examples_gradient(hidden, measure, monkeypatch):
    torch.manual_seed(0)
    network = Network(mlp((1, 2, 3), hidden), (1, 2, 3), 6).double()
    net = Net(network, *network.tensors())
    batches = [Batch(torch.randn(n, 1, 2, 3).double(), torch.randint(2, 5, (n,)), {"new": n}) for n in (9, 4)]

    def found():
        if measure == "absolute":
            return sensitivity.importance(net, batches, lambda logits, _: logits.square().sum(), torch.abs)
        return sensitivity.fisher_diagonal(net, batches, slice(2, 5), measure == "empirical")

    with monkeypatch.context() as patch:
        patch.setattr(sensitivity, "jacrev", None)
        patch.setattr(sensitivity, "_AT_ONCE_ON_A_CPU", None)
        by_layer = found()
    monkeypatch.setattr(sensitivity, "_is_an_mlp", lambda _: False)
    torch.testing.assert_close(by_layer, found(), rtol=1e-12, atol=1e-14)
