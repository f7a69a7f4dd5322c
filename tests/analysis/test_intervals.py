"""The statistics against SciPy, and by simulation. `pytest -s` prints the measured rates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from synthetic import stretched_t

from cltune.stats.intervals import (
    ALPHA,
    Interval,
    crossed_estimate,
    full_block,
    unpaired_difference,
)
from cltune.stats.verdicts import Rule, look_at_runs

# Standard deviations of the seed's and the order's effect, where the rest has 1.
EFFECTS = [(0, 0), (1, 1), (3, 0), (0, 3), (3, 3)]


def tables(count, seeds, orders, seed_sd, order_sd, draw=0):
    random = np.random.default_rng(draw)
    return (
        random.normal(size=(count, seeds, orders))
        + seed_sd * random.normal(size=(count, seeds, 1))
        + order_sd * random.normal(size=(count, 1, orders))
    )


@pytest.mark.parametrize("design", [(5, 3), (5, 2)], ids=str)
@pytest.mark.parametrize("effects", EFFECTS, ids=str)
def test_intervals_cover_the_truth(design, effects):
    samples = tables(4000, *design, *effects)
    covered = np.mean([not e.interval().sign for e in map(crossed_estimate, samples)])
    naive = np.mean(stats.ttest_1samp(samples.reshape(len(samples), -1), 0, axis=1).pvalue > ALPHA)
    print(f"\n{design} {effects}: {covered:.1%} covered; by a t interval over all runs {naive:.1%}")
    assert covered >= 0.945
    if effects in ((3, 0), (0, 3)) and design == (5, 3):
        assert covered <= 0.98, "needlessly wide"


@pytest.mark.parametrize("effects", EFFECTS, ids=str)
def test_four_equal_arms_are_rarely_called_different(effects):
    studies = tables(4 * 1000, 5, 3, *effects, draw=1).reshape(-1, 4, 5, 3)
    pairs = list(zip(*np.triu_indices(4, 1), strict=True))
    found = ([crossed_estimate(s[a] - s[b]) for a, b in pairs] for s in studies)
    called = [any(e.interval(ALPHA / len(pairs)).sign for e in own) for own in found]
    print(f"\n{effects}: some pair of four equal arms is called different in {np.mean(called):.1%}")
    assert np.mean(called) <= ALPHA


@pytest.mark.parametrize("shape", [(6, 1), (1, 6)])
def test_one_seed_or_order_is_students_t_stretched_on_the_side_of_the_tail(shape):
    values = np.array([1.0, 2, 2, 3, 4, 12])
    found = crossed_estimate(values.reshape(shape)).interval()
    assert (found.low, found.high) == pytest.approx(stretched_t(values, 0.05))
    assert found.high - 4 > 1.2 * (4 - found.low)


def test_the_interval_ends_where_the_test_turns():
    for table in tables(20, 5, 3, 1, 1):
        estimate = crossed_estimate(table)
        for share, verdict in ((0.999, "undecided"), (1.001, "better")):
            shifted = dict(
                np.ndenumerate(table - estimate.mean + share * (estimate.mean - estimate.interval().low))
            )
            assert look_at_runs([shifted], [1], Rule(margin=0.01)).verdict == verdict


def test_one_run_gives_no_interval_and_constant_runs_no_width():
    single = crossed_estimate(np.array([[3.0]]))
    assert np.isnan(single.interval().low)
    assert look_at_runs([dict(np.ndenumerate(np.zeros((3, 3))))], [1], Rule()).verdict == "equivalent"
    assert crossed_estimate(np.ones((3, 3))).interval() == Interval(1, 1, 1)


def test_unpaired_intervals_cover_the_truth():
    first, second = tables(1000, 5, 3, 1, 2, draw=2), tables(1000, 3, 1, 1, 0, draw=3)
    found = map(unpaired_difference, map(crossed_estimate, first), map(crossed_estimate, second))
    assert np.mean([not e.interval().sign for e in found]) >= 0.95


def test_a_missing_run_costs_the_smaller_slice():
    values = pd.Series(np.arange(15.0), pd.MultiIndex.from_product([range(5), list("abc")]))
    np.testing.assert_array_equal(full_block(values.drop((4, "b"))), np.arange(12.0).reshape(4, 3))
