"""The properties that make two numbers comparable."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from building import TESTS, everything, make_spec, records, trained, weights

from cltune.engine import fit
from cltune.engine.fast.stack_rule import stack_size, why_unstackable
from cltune.engine.keys import Training, trainings_of
from cltune.metrics import faa
from cltune.support.notices import notice


@pytest.fixture(autouse=True)
def fresh_notices():
    notice.cache_clear()


@pytest.mark.slow
def test_a_new_process_gives_the_same_numbers():
    settings = {"method.name": "h-embedding", "train.precision": "float32"}
    code = f"print(everything(trained(make_spec({settings}))[0]).tolist())"
    output = subprocess.check_output(
        [sys.executable, "-c", f"from building import *; {code}"], cwd=TESTS, text=True
    )
    (run,) = trained(make_spec(settings))
    assert output.strip() == str(everything(run).tolist())


def inputs_of(spec, monkeypatch):
    seen, fed = [], fit.fed

    def watched(*feeds):
        for size, tensors in fed(*feeds):
            seen.append(tensors["x"][0])
            yield size, tensors

    with monkeypatch.context() as patch:
        patch.setattr(fit, "fed", watched)
        trained(spec)
    return torch.stack([x[:4] for x in seen]), torch.stack([x[-4:] for x in seen])


def test_all_arms_get_the_same_draws(monkeypatch):
    base = {"data.augment": True}
    new, replayed = inputs_of(make_spec(base), monkeypatch)
    for other in (
        {"lambda.replay": 3},
        {"weighting.name": "uncertainty", "train.ema": 0.9},
        {"method.name": "derpp"},
    ):
        assert all(map(torch.equal, inputs_of(make_spec(base | other), monkeypatch), (new, replayed)))
    assert torch.equal(inputs_of(make_spec(base | {"method.name": "hnet"}), monkeypatch)[0], new)
    assert not torch.equal(inputs_of(make_spec(base, seed=1), monkeypatch)[0], new)


def test_seeds_and_orders_are_separate_axes():
    base, seed, order = trained(make_spec(), make_spec(seed=1), make_spec(order=1))
    assert base.data.sequence.classes == seed.data.sequence.classes != order.data.sequence.classes
    assert torch.equal(base.module.head.weight, order.module.head.weight)
    assert not torch.equal(base.module.head.weight, seed.module.head.weight)


@pytest.mark.parametrize("name", ["derpp", "ewc", "h-embedding"])
def test_corrupt_test_labels_change_no_weight(name):
    settings = {"method.name": name, "data.name": "custom.py:altered_digits", "train.eval_every": 10}
    clean, corrupt = (make_spec(settings | {"data.test_labels": flag}) for flag in (False, True))
    assert torch.equal(everything(trained(clean)[0]), everything(trained(corrupt)[0]))
    clean, corrupt = records(clean, corrupt)
    assert clean.validation == corrupt.validation
    assert clean.test != corrupt.test


@pytest.mark.parametrize(("scenario", "chance"), [("class", [10, 10, 10]), ("task", [25, 100 / 3, 100 / 3])])
def test_a_diverged_run_is_scored_at_chance_and_harms_no_other(scenario, chance):
    def spec(weight):
        return make_spec(
            {
                "method.name": "der",
                "lambda.logits": weight,
                "data.scenario": scenario,
                "train.precision": "float32",
            }
        )

    healthy, _ = trained(spec(0.1), spec(0.2), stack=2)
    survivor, dead = trained(spec(0.1), spec(1e30), stack=2)
    assert dead.status == "diverged"
    assert torch.equal(
        weights(trained(spec(0.1).stopped_after(2), spec(1e30).stopped_after(2), stack=2)[0]),
        weights(trained(spec(0.1).stopped_after(2), spec(0.2).stopped_after(2), stack=2)[0]),
    )
    torch.testing.assert_close(weights(survivor), weights(healthy))
    (record,) = records(spec(1e30))
    assert record.status == "diverged"
    assert record.test[-1] == record.validation[-1] == pytest.approx(chance)
    assert record.test[0] == records(spec(0.1))[0].test[0]
    assert [trace.steps for trace in record.traces] == [20, 4]


def test_an_explosion_that_never_overflows_counts_as_divergence():
    exploded, idle = records(
        make_spec({"lambda.replay": 300, "data.tasks": 5}), make_spec({"train.lr": 1e-9})
    )
    assert None not in [loss for trace in exploded.traces for loss in trace.losses["new"]]
    assert (exploded.status, faa(exploded.test)) == ("diverged", 10)
    assert idle.status == "complete"


def test_sharing_changes_no_number():
    specs = [
        make_spec(
            {"lambda.replay": weight, "weighting.name": name, "train.ema": ema, "train.precision": "float32"}
        )
        for weight in (0.5, 2)
        for name in ("fixed", "uncertainty")
        for ema in (None, 0.9, 0.5)
    ]
    trainings = trainings_of(specs)
    assert len(trainings) == 4
    assert [len({training.stages[task] for training in trainings}) for task in range(3)] == [1, 4, 4]
    for spec, shared in zip(specs, records(*specs), strict=True):
        (alone,) = records(spec)
        assert (shared.test, shared.validation) == (alone.test, alone.validation)
        assert shared.traces[-1].weights == alone.traces[-1].weights


@pytest.mark.parametrize("change", [{"train.lr": 0.06}, {"method.buffer": 31}, {"data.normalize": True}])
def test_a_first_task_is_shared_only_where_it_is_the_same(change):
    assert Training((make_spec(change),)).stages[0] != Training((make_spec(),)).stages[0]


def test_learned_weights_restart_at_each_task():
    (record,) = records(make_spec({"weighting.name": "uncertainty", "lambda.replay": 4, "train.lr": 0.002}))
    assert set(record.traces[0].weights) == {"new"}
    for trace in record.traces[1:]:
        assert trace.weights["replay"][0] == pytest.approx(4, abs=0.15)
        assert trace.weights["replay"][-1] < trace.weights["replay"][0] - 0.2


def test_a_schedule_sets_each_tasks_lambda():
    spec = replace(
        make_spec(), schedule=((), (("lambda.replay", 0.25),), (("lambda.replay", 2.0), ("train.epochs", 2)))
    )
    traces = records(spec)[0].traces
    assert [trace.weights["replay"][0] for trace in traces[1:]] == [0.25, 2]
    assert [trace.steps for trace in traces] == [20, 15, 30]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [{"model.name": "resnet", "model.depth": 8, "model.width": 4}, {"model.name": "zenke", "data.size": 16}],
)
def test_the_papers_backbones_stack(model):
    settings = model | {"data.per_class": 4, "data.tasks": 2, "train.ema": 0.9, "train.lr": 0.01}
    specs = [make_spec(settings, seed) for seed in (0, 1)]
    for mate, solo in zip(trained(*specs, stack=2), trained(*specs), strict=True):
        assert (mate.largest_stack, solo.largest_stack) == (2, 1)
        torch.testing.assert_close(everything(mate), everything(solo), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "why"), [("Recurrent", "cannot be stacked"), ("Projected", "changes its results")]
)
def test_a_module_that_cannot_stack_trains_alone_and_says_why(name, why, caplog):
    spec = make_spec({"model.name": f"custom.py:{name}", "method.name": "ewc"})
    assert stack_size(spec, (1, 8, 8), "cpu", asked=4) == 1
    assert why in caplog.text
    assert trained(spec)[0].state.kept["fisher"].sum() > 0


def test_frozen_parameters_stay_and_reassigned_buffers_count():
    spec = make_spec({"model.name": "custom.py:Reassigning", "train.weight_decay": 0.1})
    assert why_unstackable(spec.model, (1, 8, 8)) is None
    for run in trained(spec, replace(spec, seed=1), stack=2):
        assert run.state.buffers["backbone.calls"] == 50
        assert torch.equal(run.state.buffers["backbone.frozen.weight"], run.module.backbone.frozen.weight)


def test_a_method_that_reads_a_value_runs_alone_and_uncaptured(caplog, replays):
    peeking = trained(
        *(make_spec({"method.name": "custom.py:Peeking"}, seed) for seed in (0, 1)), stack=2, capture=True
    )
    assert "one at a time" in caplog.text
    assert "_local_scalar_dense" in caplog.text
    torch.testing.assert_close(everything(peeking[0]), everything(trained(make_spec())[0]))


def test_a_recording_that_differs_from_the_eager_step_is_dropped(caplog, replays):
    spec = make_spec({"method.name": "custom.py:Counting"})
    (checked,) = trained(spec, capture=True)
    assert "gave other numbers" in caplog.text
    torch.testing.assert_close(everything(checked), everything(trained(spec, capture=False)[0]))


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"train.steps": 33}, [33, 33, 33]),
        ({"train.batch_size": 59}, [2, 1, 1]),  # a last batch of one joins the one before
        ({"train.batch_size": 1000, "train.epochs": 2}, [2, 2, 2]),
        ({"method.buffer": 1}, [20, 15, 15]),
        ({"method.buffer": 10**9, "method.name": "der"}, [20, 15, 15]),
        ({"train.precision": "bf16"}, [20, 15, 15]),
        ({"data.permute": True, "data.scenario": "domain"}, [50, 50, 50]),
    ],
)
def test_the_number_of_updates(settings, steps):
    (record,) = records(make_spec(settings | {"model.name": "custom.py:normalised", "train.lr": 0.01}))
    assert (record.status, [trace.steps for trace in record.traces]) == ("complete", steps), record.error
