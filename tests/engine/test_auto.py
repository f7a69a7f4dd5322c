"""The weighting `auto`, against its rules written out in plain torch."""

import pytest
import torch
import torch.nn.functional as F
from building import everything, make_spec, records, trained
from plainly import Repeat

from cltune.weighting.auto import Auto

AUTO = {"weighting.name": "auto"}
ADAM = {"train.optimizer": "adam", "train.lr": 0.003}


@pytest.mark.parametrize("largest", [16, 1])
def test_with_replay_a_step_aims_at_a_share_of_the_loss(largest):
    r, factors = Repeat(AUTO | {"weighting.largest_step": largest}), []
    for task, batches in r.batches.items():
        for b in batches:
            each = F.cross_entropy(r.model(b.x)[0], b.y, reduction="none").view(-1, 4).mean(1)
            if not task:
                r.descend(r.gradient(each[0]))
                continue
            loss = 0.5 * each[0] + 1.5 * each[1]
            gradient = r.gradient(loss)
            factors.append(min(0.4 * loss.item() / (r.lr * gradient @ gradient), largest))
            r.descend(factors[-1] * gradient)
    r.check()
    assert min(factors) < 16


def test_a_penalty_takes_the_implicit_step_at_a_weight_set_by_its_curvature():
    r, importance = Repeat(AUTO | {"method.name": "si"}), None
    for batches in r.batches.values():
        anchor, credit = r.vector().detach(), 0
        for b in batches:
            before = r.vector().detach()
            gradient = r.gradient(F.cross_entropy(r.model(b.x)[0], b.y))
            after = before - r.lr * gradient
            if importance is not None:  # the minimum of the penalty plus |θ − after|² / (2 lr)
                pull = r.lr * 0.2 * importance / importance.mean()
                after = (after + pull * anchor) / (1 + pull)
            r.descend((before - after) / r.lr)
            credit = credit + gradient * (before - after)
        gained = credit / ((r.vector().detach() - anchor) ** 2 + 0.1)
        importance = (gained if importance is None else importance + gained).clamp(min=0)
    r.check(tolerance=1e-7)


@pytest.mark.parametrize(
    ("method", "weights"),
    [("derpp", {"new": 0.5, "replay": 1.5, "logits": 0.15}), ("lwf", {"new": 1, "predictions": 1.5})],
)
def test_under_adam_and_without_a_penalty_it_is_a_fixed_weighting(method, weights):
    settings = ADAM | {"method.name": method}
    (auto,) = records(make_spec(settings | AUTO))
    (fixed,) = records(make_spec(settings | {f"lambda.{term}": value for term, value in weights.items()}))
    assert {term: values[-1] for term, values in auto.traces[-1].weights.items()} == pytest.approx(weights)
    assert auto.traces[-1].losses["new"] == pytest.approx(fixed.traces[-1].losses["new"])


def test_a_penalty_that_is_not_diagonal_gets_three_times_its_default():
    (run,) = trained(make_spec(AUTO | ADAM | {"method.name": "hnet"}))
    assert run.trace.weights["drift"][-1] == pytest.approx(3 * run.lambdas["drift"])


def test_the_implicit_step_holds_where_the_same_fixed_weight_diverges(monkeypatch):
    monkeypatch.setattr(Auto, "stiffness", 1000.0)
    settings = {"method.name": "ewc", "data.scenario": "task"}
    (auto,) = records(make_spec(settings | AUTO))
    (fixed,) = records(make_spec(settings | {"lambda.penalty": auto.traces[1].weights["penalty"][-1]}))
    assert (auto.status, fixed.status) == ("complete", "diverged")


@pytest.mark.parametrize("method", ["er", "ewc"])
def test_runs_with_other_rates_share_a_stack(method):
    specs = [make_spec(AUTO | {"method.name": method, "train.lr": lr}) for lr in (0.01, 0.1)]
    for stacked, spec in zip(trained(*specs, stack=2), specs, strict=True):
        assert stacked.largest_stack == 2
        torch.testing.assert_close(everything(stacked), everything(trained(spec)[0]), rtol=1e-6, atol=1e-6)
