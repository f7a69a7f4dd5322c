"""Planted sources of variance are recovered. `pytest -s` prints the measured shares."""

import numpy as np
import pytest
from scipy import stats
from synthetic import LAMBDA, Planted, study

from cltune.report.questions.variance import surrogate_of, variance_shares
from cltune.results.groups import group_arms
from cltune.stats.variance import decompose

RANGES = {key: {"low": 0.0, "high": 1.0} for key in ("a.big", "a.small", "a.idle")}


def arm_of(*args, **options):
    return group_arms(study(Planted("a", *args, tasks=1, **options)))[0].arms[0]


def test_planted_shares_are_recovered():
    random = np.random.default_rng(0)
    planted = {(0,): 0.5, (1,): 0.2, (2,): 0.1, (0, 2): 0.15}

    def effect(axes):
        values = random.normal(size=[size if axis in axes else 1 for axis, size in enumerate((5, 5, 3))])
        for axis in axes:
            values -= values.mean(axis, keepdims=True)
        return values / values.std() * planted[axes] ** 0.5

    found = [
        decompose(sum(map(effect, planted)) + random.normal(0, 0.05**0.5, (5, 5, 3))) for _ in range(500)
    ]
    means = {axes: np.mean([shares[axes] for shares in found]) for axes in planted}
    print("\n" + ", ".join(f"{planted[axes]:.0%} came back as {mean:.1%}" for axes, mean in means.items()))
    assert means == pytest.approx(planted, abs=0.01)
    assert all(sum(shares.values()) == pytest.approx(1) for shares in found)


def test_a_main_effect_is_scipys_one_way_anova():
    table = np.random.default_rng(1).normal(size=(4, 5, 3))
    share = decompose(table)[(0,)]
    assert (share / 3) / ((1 - share) / 56) == pytest.approx(stats.f_oneway(*table.reshape(4, -1)).statistic)


def test_a_key_ten_thousand_times_stronger_takes_the_variance():
    space = {"a.big": [0, 1, 2], "a.small": [0, 1, 2]}
    arm = arm_of(lambda s: 10 * s["a.big"] + s["a.small"] / 1000, space, seed_sd=0, order_sd=0, noise=0)
    shares = variance_shares(arm).shares
    assert shares["a.big"] == pytest.approx(1)
    assert shares["a.small"] == pytest.approx(1e-8, rel=1e-3)


def test_seeds_and_orders_are_told_apart_and_gaps_are_cut_out():
    def one_pending(setting, seed, order):
        return "pending" if (setting[LAMBDA], seed, order) == (1, 0, "0") else "complete"

    found = variance_shares(arm_of(lambda s: 50, seed_sd=0, order_sd=5, noise=0.01, status=one_pending))
    assert found.shares["order"] > 0.99
    assert found.runs == 60


def test_the_surrogate_finds_the_keys_that_matter():
    small = {"sampler": "random", "trials": 120, "seeds": [0], "orders": ["0"]}
    found = surrogate_of(arm := arm_of(lambda s: 40 * s["a.big"] + 20 * s["a.small"], RANGES, **small))
    print(f"\nR² {found.fit:.2f}; 80%, 20% and 0% came back as", [f"{v:.0%}" for v in found.importance])
    assert found.importance == pytest.approx((0.8, 0.2, 0), abs=0.1)
    ranks, scores = found.dependence[0]
    assert np.polyfit(np.sort(arm.trials["a.big"].astype(float))[ranks], scores, 1)[0] == pytest.approx(
        40, rel=0.1
    )


@pytest.mark.parametrize(("trials", "reason"), [(40, "R²"), (5, "15 whole trials")])
def test_a_poor_surrogate_is_withheld(trials, reason):
    found = surrogate_of(arm_of(lambda s: 50, RANGES, sampler="tpe", trials=trials, seeds=[0]))
    assert reason in found.withheld
    assert not found.importance
