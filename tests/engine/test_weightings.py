import math

import pytest
import torch
from building import everything, make_spec, records, trained

from cltune.metrics import faa
from cltune.support.notices import notice
from cltune.weighting.balanced import Balanced


def last_weights(settings):
    (record,) = records(make_spec(settings))
    return {term: values[-1] for term, values in record.traces[-1].weights.items()}


def test_normalised_weights_sum_to_the_number_of_terms():
    assert last_weights({"weighting.normalize": True, "lambda.replay": 3}) == {"new": 0.5, "replay": 1.5}


def test_uncertainty_stays_within_its_bounds():
    settings = {"weighting.name": "uncertainty", "weighting.lr": 1, "method.name": "l2", "train.lr": 0.001}
    settings["lambda.penalty"] = 1
    bounded = last_weights(settings | {"weighting.s_min": -2, "weighting.s_max": 0.1})
    assert bounded == pytest.approx({"new": math.exp(-0.1), "penalty": math.exp(2)}, rel=1e-4)
    assert max(records(make_spec(settings))[0].traces[1].weights["penalty"]) > math.exp(2)


def test_balanced_weights_follow_the_losses():
    def weights(**losses):
        weighting = Balanced().for_terms({term: {"logits": 0.3}.get(term, 1.0) for term in losses})
        return weighting.weights(None, torch.tensor(list(losses.values())).log()).tolist()

    assert weights(new=0.2, replay=0.6) == pytest.approx([0.5, 1.5])
    assert weights(new=0.2, logits=5.0, replay=0.6) == pytest.approx([0.5, 0.1, 1.5])
    assert weights(new=0.2, logits=0.01, replay=0.6) == pytest.approx([0.5, 0.3, 1.5])


@pytest.mark.parametrize(
    ("settings", "total"),
    [
        ({"train.lr": 0.2}, 2),
        ({"train.lr": 0.02}, 10),
        ({"train.lr": 0.02, "train.momentum": 0.5}, 5),
        ({"train.lr": 1e-4}, 32),
        ({"train.lr": 0.02, "weighting.sgd_rate": "none"}, 2),
        ({"train.lr": 0.02, "train.optimizer": "adam"}, 2),
    ],
)
def test_balanced_scales_a_slow_sgd_up(settings, total):
    assert sum(last_weights(settings | {"weighting.name": "balanced"}).values()) == pytest.approx(
        total, rel=1e-3
    )


def test_balanced_forgets_its_start_where_fixed_does_not():
    base = {
        "data.per_class": 100,
        "train.epochs": 2,
        "train.batch_size": 8,
        "train.ema": 0.9,
        "model.hidden": [32],
    }

    def spread(name):
        specs = [make_spec(base | {"weighting.name": name, "lambda.replay": start}) for start in (1 / 16, 16)]
        return [faa(record.test) for record in records(*specs)]

    assert min(spread("balanced")) > max(spread("fixed"))


def test_balanced_says_where_it_cannot_replace_a_search(caplog):
    notice.cache_clear()
    make_spec({"weighting.name": "balanced", "method.name": "derpp"})
    assert not caplog.text
    make_spec({"weighting.name": "balanced", "method.name": "ewc"})
    assert "does not replace a search" in caplog.text


def test_balanced_stacks_with_a_scale_for_each_run():
    specs = [
        make_spec({"weighting.name": "balanced", "method.name": "derpp", "train.lr": lr})
        for lr in (0.01, 0.05)
    ]
    for mate, solo in zip(trained(*specs, stack=2), trained(*specs), strict=True):
        assert mate.largest_stack == 2
        torch.testing.assert_close(everything(mate), everything(solo))
