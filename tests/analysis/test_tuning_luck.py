"""A quick version of benchmarks/verdicts/tuning_luck.py."""

from functools import partial

import pytest
from tuning_luck import made_up, told_apart

from cltune.results.plans import VerdictPlan


@pytest.mark.parametrize(("tuning", "crossed"), [(3, 0), (15, 1.5)])
def test_two_copies_of_a_method_are_rarely_told_apart_and_for_under_twice_the_runs(tuning, crossed):
    arms = partial(made_up, crossed=crossed)
    (before, runs_before), (now, runs_now) = (
        told_apart(arms, tuning, VerdictPlan(runs=128, settings=how), 100) for how in ("chosen", "best")
    )
    assert now <= 0.05 < 0.15 < before and runs_now < 2 * runs_before


def test_a_true_lead_is_found():
    assert told_apart(partial(made_up, lead=2), 3, VerdictPlan(runs=128), 60)[0] > 0.9
