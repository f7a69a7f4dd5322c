"""What must hold for every registered method. A new one is tested here without a line being added."""

import logging

import pytest
import torch
from building import METHODS, everything, make_spec, method_class, records, trained, weights

from cltune.engine.checkpoints import Checkpoints
from cltune.engine.evaluate import evaluate
from cltune.engine.keys import Training
from cltune.metrics import faa
from cltune.support.notices import notice

TERMS = [(name, term) for name in METHODS for term in list(method_class(name)().terms(2))[1:]]
WEIGHTED = list(dict(TERMS))
CLOSED_FORM = ("simplecil", "ridge", "ranpac")
# Batch norm and dropout, so that buffers and random masks are covered too.
DEMANDING = {
    "model.name": "custom.py:normalised",
    "train.optimizer": "adam",
    "train.lr": 0.003,
    "data.augment": True,
}


@pytest.fixture(autouse=True)
def no_silent_fallback(caplog):
    """Otherwise a stack that fell back to single runs would be compared with itself."""
    notice.cache_clear()
    yield
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.WARNING] == []


def demanding(name, **extra):
    lunch = {"weighting.name": "uncertainty"} if name in WEIGHTED else {}
    ema = {} if method_class(name).no_ema else {"train.ema": 0.9}
    return DEMANDING | lunch | ema | {"method.name": name} | extra


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_it_learns(name):
    settings = {"method.name": name, "data.scenario": "task", "data.per_class": 100, "model.hidden": [48]}
    settings |= {"train.optimizer": "adam", "train.lr": 0.01, "train.epochs": 4, "train.batch_size": 16}
    (record,) = records(make_spec(settings | ({"lambda.penalty": 0.01} if name in ("l2", "mas") else {})))
    assert min(row[-1] for row in record.test) > 70  # chance is 25 to 33
    if name not in ("finetune", "scratch"):
        assert faa(record.test) > 70


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if name not in CLOSED_FORM])
def test_stacked_equals_solo_and_captured_equals_eager(name, replays):
    term = dict(TERMS).get(name)
    specs = [
        make_spec(
            demanding(name) | {"train.lr": lr} | ({f"lambda.{term}": weight} if term else {}), seed, order
        )
        for seed, order, lr, weight in ((0, 0, 0.003, 0.1), (1, 0, 0.002, 0.5), (0, 1, 0.003, 0.2))
    ]
    stacked = trained(*specs, stack=3)
    assert [run.largest_stack for run in stacked] == [3, 3, 3]
    for spec, mate in zip(specs, stacked, strict=True):
        replays.clear()
        (solo,) = trained(spec, capture=spec.seed == 1)
        assert len(replays) >= 30 if spec.seed == 1 else not replays
        assert mate.history[-1].keys() == solo.history[-1].keys()
        assert all(
            own["accuracies"] == solo.history[-1][ema]["accuracies"] for ema, own in mate.history[-1].items()
        )
        torch.testing.assert_close(everything(mate), everything(solo), rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_resumed_equals_uninterrupted(name, tmp_path):
    spec = make_spec(demanding(name, **{"train.precision": "float32"}))
    checkpoints = Checkpoints(tmp_path, frozenset(Training((spec,)).stages[1:2]))
    (first,) = trained(spec.stopped_after(2), checkpoints=checkpoints)
    (resumed,) = trained(spec, checkpoints=checkpoints)
    assert resumed.history[:2] == first.history  # the seconds too, so those tasks were not trained again
    assert torch.equal(everything(resumed), everything(trained(spec)[0]))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "term"), TERMS)
def test_a_term_counts_unless_its_lambda_is_zero(name, term):
    def result(weight):
        (run,) = trained(make_spec({"method.name": name, f"lambda.{term}": weight, "train.lr": 0.01}))
        assert (term in run.trace.losses) == (weight > 0)
        return weights(run)

    without = result(0)
    torch.testing.assert_close(result(1e-30), without, rtol=0, atol=1e-10)
    assert (result(0.1) - without).abs().max() > 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "term", "simpler", "settings"),
    [
        *(
            (name, dict(TERMS)[name], "finetune", {})
            for name in ("er", "mir", "der", "ewc", "l2", "si", "mas", "lwf")
        ),
        ("derpp", "replay", "der", {}),
        ("derpp", "logits", "er", {"lambda.replay": 0.5}),
        ("predkd-featkd", "features", "lwf", {"lambda.predictions": 1}),
        ("h-embedding", "guidance", "hnet", {}),
        ("hnet-random", "guidance", "hnet", {}),
    ],
)
def test_lambda_zero_is_the_simpler_method(name, term, simpler, settings):
    (zero,) = trained(make_spec(DEMANDING | {"method.name": name, f"lambda.{term}": 0}))
    (plain,) = trained(make_spec(DEMANDING | settings | {"method.name": simpler}))
    torch.testing.assert_close(weights(zero), weights(plain), rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHTED)
def test_uncertainty_at_rate_zero_is_fixed_lambda(name):
    settings = DEMANDING | {"method.name": name, "train.precision": "float32"}
    (fixed,) = trained(make_spec(settings))
    (frozen,) = trained(make_spec(settings | {"weighting.name": "uncertainty", "weighting.lr": 0}))
    (learned,) = trained(make_spec(settings | {"weighting.name": "uncertainty"}))
    assert torch.equal(weights(frozen), weights(fixed))
    assert not torch.equal(weights(learned), weights(fixed))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if not method_class(name).no_eval_every])
def test_evaluating_changes_nothing(name):
    (watched,) = trained(make_spec(demanding(name, **{"train.eval_every": 7})))
    (unwatched,) = trained(make_spec(demanding(name)))
    assert watched.trace.eval_step[:2] == [7, 14]
    evaluate([watched], [watched.state])
    assert torch.equal(everything(watched), everything(unwatched))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_tensor_is_made_on_the_runs_device(name):
    """With a default device that holds no data, a tensor made without naming a device spoils the step."""
    from cltune.engine import fit

    class Elsewhere(fit.Step):
        def __init__(self, *arguments):
            with torch.device("meta"):
                super().__init__(*arguments)

        def __call__(self, *arguments):
            with torch.device("meta"):
                super().__call__(*arguments)

    (usual,) = trained(make_spec(demanding(name)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "Step", Elsewhere)
        assert torch.equal(everything(trained(make_spec(demanding(name)))[0]), everything(usual))
