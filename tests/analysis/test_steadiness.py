"""Planted effects and their absence, on normal and skewed scores."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cltune.stats.positions import position_fit
from cltune.stats.seeds_and_orders import from_repeats, from_table
from cltune.stats.steadiness import spread_of, steadiness

# Each has a standard deviation of 1. The second has a skewness of −2.
SHAPES = {"normal": lambda rng, n: rng.normal(size=n), "skewed": lambda rng, n: -rng.exponential(size=n)}
WORST_TENTH = {"normal": -stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1, "skewed": -1 - np.log(10)}
STUDIES = 200
FALSE_CLAIMS = 0.075  # 5%, and the error of so few studies


def coverage(intervals, truth):
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


def repeated(shape, draws, seed_sd, order_sd, luck_sd):
    rng, found = np.random.default_rng(0), []
    for _ in range(STUDIES):
        seed, order, luck = (SHAPES[shape](rng, (3, draws)) for _ in range(3))
        scores = 70 + seed_sd * seed[[0, 1, 0]] + order_sd * order[[0, 0, 1]] + luck_sd * luck
        found.append(from_repeats(*scores))
    return found


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("draws", [4, 24])
@pytest.mark.parametrize(("seed", "order", "luck"), [(3, 0, 0), (0, 3, 1), (0, 0, 3), (2, 2, 1)])
def test_the_spreads_of_repeated_draws(shape, draws, seed, order, luck):
    found = repeated(shape, draws, seed, order, luck)
    assert coverage([each.seed_sd for each in found], np.hypot(seed, luck)) >= 0.93
    assert coverage([each.order_sd for each in found], np.hypot(order, luck)) >= 0.93


def test_the_spreads_by_hand():
    found = from_repeats([50, 60, 70, 80], [52, 58, 72, 78], [50, 60, 70, 88])
    assert (found.seed_sd.value, found.order_sd.value) == pytest.approx((2**0.5, 8**0.5))
    scores = np.arange(24.0)
    assert spread_of(scores).sd.value == pytest.approx(50**0.5)
    assert spread_of(scores).worst_tenth.value == pytest.approx((0 + 1 + 0.4 * 2) / 2.4)
    assert spread_of(scores, direction=-1).worst_tenth.value == pytest.approx((23 + 22 + 0.4 * 21) / 2.4)


def test_four_ties_prove_nothing():
    same, moved = np.full(4, 99.0), np.array([99, 98.5, 99, 99.5])
    found = steadiness(same, moved)
    assert (found.steadier, found.worst_tenth) == (None, None)


@pytest.mark.parametrize("scores", [[1, 2, 3], [1, 2, 3, np.nan]])
def test_too_few_or_missing_scores_are_refused(scores):
    with pytest.raises(ValueError, match="finite score"):
        steadiness(scores, scores)


def paired(shape, draws, scale, shared=0.0):
    rng = np.random.default_rng(1)
    tables = (SHAPES[shape](rng, (3, draws)) for _ in range(STUDIES))
    return [steadiness(one + shared * both, 5 + scale * other + shared * both) for one, other, both in tables]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("draws", "shared"), [(4, 0), (24, 0), (24, 2)])
def test_arms_that_differ_only_in_their_means_are_equally_steady(shape, draws, shared):
    found = paired(shape, draws, 1, shared)
    assert np.mean([each.steadier is not None for each in found]) <= FALSE_CLAIMS
    if draws == 24:
        assert coverage([each.worst_tenth for each in found], -5) >= 0.93


@pytest.mark.parametrize("shape", SHAPES)
def test_the_steadier_arm_is_found(shape):
    found = paired(shape, 24, 3)
    assert np.mean([each.steadier == "first" for each in found]) > 0.65
    assert coverage([each.sd for each in found], -2) >= 0.92
    assert coverage([each.first.sd for each in found], 1) >= 0.92
    assert coverage([each.worst_tenth for each in found], -5 - 2 * WORST_TENTH[shape]) >= 0.88


def test_pairing_and_a_lower_level_shorten_the_interval():
    rng = np.random.default_rng(2)
    first, second = 3 * rng.normal(size=48) + rng.normal(size=(2, 48))
    found = steadiness(first, second, 0.9), steadiness(first, second), steadiness(first, second[::-1])
    widths = [each.sd.high - each.sd.low for each in found]
    assert widths[0] < widths[1] < 0.8 * widths[2]
    assert astuple(steadiness(second, first).sd) == pytest.approx(astuple(found[1].sd.negated()))


def test_coverage_on_real_orders(shared):
    table = pd.read_csv(shared / "orders.csv").set_index(["arm", "order", "seed"])["faa"].unstack()
    arms, rng = [table.loc[arm].to_numpy() for arm in ("fixed", "lunch")], np.random.default_rng(3)
    picks = [(*rng.integers(500, size=(2, 24)), rng.integers(2, size=24)) for _ in range(STUDIES)]
    for runs in arms:
        found = [from_repeats(runs[o, s], runs[o, 1 - s], runs[other, s]) for o, other, s in picks]
        assert coverage([each.seed_sd for each in found], runs.var(axis=1, ddof=1).mean() ** 0.5) >= 0.9
        assert coverage([each.order_sd for each in found], runs.var(axis=0).mean() ** 0.5) >= 0.9
    pairs = [steadiness(*(runs[o, s] for runs in arms)) for o, _, s in picks]
    worst = [np.sort(runs, axis=None)[:100].mean() for runs in arms]
    assert coverage([each.sd for each in pairs], arms[0].std() - arms[1].std()) >= 0.93
    assert coverage([each.worst_tenth for each in pairs], worst[0] - worst[1]) >= 0.93


def class_orders(rng, count):
    return [rng.permutation(list("abcdefghij")).reshape(5, 2).tolist() for _ in range(count)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("direction", [1, -1])
def test_the_classes_that_hurt_are_named(shape, direction):
    rng = np.random.default_rng(4)
    orders = class_orders(rng, 96)
    harm = np.array([6 * ("c" in order[-1]) + 4 * ("h" in order[0]) for order in orders])
    fit = position_fit(direction * (SHAPES[shape](rng, 96) - harm), orders, direction=direction)
    assert fit.predicts and 0.7 < fit.r2 < 0.95
    assert [(each.name, each.position) for each in fit.harmful] == [("c", "last"), ("h", "first")]
    assert [each.points for each in fit.harmful] == pytest.approx([6, 4], abs=1.5)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_no_class_is_named_by_chance_even_where_orders_repeat(shape):
    rng = np.random.default_rng(5)
    fits = [position_fit(np.tile(SHAPES[shape](rng, 24), 2), class_orders(rng, 24) * 2) for _ in range(40)]
    assert sum(fit.predicts for fit in fits) <= 4 and sum(bool(fit.harmful) for fit in fits) <= 2
    assert np.mean([fit.r2 for fit in fits]) < 0


def test_there_is_no_fit_without_orders_that_differ():
    rng = np.random.default_rng(6)
    orders = class_orders(rng, 24)
    assert position_fit(rng.normal(size=24), orders[:8] * 3) is None
    assert position_fit(np.full(24, 50.0), orders) is None
    assert position_fit(rng.normal(size=24), [[["a"], *order, ["b"]] for order in orders]) is None


@pytest.mark.parametrize(("seed_sd", "order_sd", "larger"), [(0, 0, None), (2, 2, None), (0, 6, "order")])
def test_a_crossed_table_gives_the_same_two_spreads(seed_sd, order_sd, larger):
    random = np.random.default_rng(0)
    shapes = {(12, 12): 1, (12, 1): seed_sd, (1, 12): order_sd}
    found = [from_table(sum(random.normal(0, sd, shape) for shape, sd in shapes.items())) for _ in range(300)]
    assert np.mean([one.larger == larger for one in found]) >= (0.8 if larger else 0.95)
    assert np.mean([one.order_sd.low < np.hypot(1, order_sd) < one.order_sd.high for one in found]) >= 0.95
    assert np.mean([one.seed_sd.value**2 for one in found]) == pytest.approx(1 + seed_sd**2, rel=0.1)
