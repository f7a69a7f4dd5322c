"""The stopping rule, on made-up differences. benchmarks/verdicts/verdict_errors.py is the full simulation."""

from dataclasses import astuple
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from verdict_errors import (
    COLLAPSES,
    NOISES,
    PLANS,
    collapsing,
    draws_over_oracle,
    false_on_crossed_runs,
    false_on_real,
    false_share,
    false_while_raising,
    false_with_collapses,
)

from cltune.stats.sequential import draws_to_decide, judge, looks
from cltune.stats.verdicts import Collapse, Rule, look_at_draws

SEQUENTIAL = PLANS["runs = 512"]
RULE = Rule(1.0, 3, COLLAPSES)


def normal(mean, sd, draws=512, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, draws)


@pytest.mark.parametrize("lead", [0, 1, -1])
@pytest.mark.parametrize("plan", ["runs = 10", "runs = 512"])
@pytest.mark.parametrize("noise", NOISES)
def test_false_verdicts_are_rare(noise, plan, lead):
    assert false_share(NOISES[noise], 2, lead, PLANS[plan], studies=300) <= 0.05


@pytest.mark.parametrize("arms", [2, 4])
@pytest.mark.parametrize("plan", ["draws = 10", "draws = 30", "runs = 64"])
def test_they_are_rare_with_collapses_at_and_above_the_stated_rate(plan, arms):
    assert false_with_collapses(PLANS[plan], arms, studies=500) <= 0.05


@pytest.mark.parametrize("tied_to", [(6, 8), (6, 1), (1, 8)])
def test_the_rate_allows_for_collapses_that_stay_with_a_seed_or_order(tied_to):
    assert false_on_crossed_runs(6, 8, tied_to, studies=500) <= 0.05


def test_the_simulation_catches_a_rate_that_is_too_low(monkeypatch):
    monkeypatch.setattr(Rule, "unseen_rate", lambda self, draws: 10)
    assert false_with_collapses(PLANS["draws = 10"], 2, studies=300) > 0.2


def test_the_sequential_rule_also_waits_for_collapses_below_its_stated_rate(monkeypatch):
    assert false_share(collapsing(0.02), 2, 0, SEQUENTIAL, studies=300) <= 0.05
    monkeypatch.setattr("verdict_errors.COLLAPSES", ())
    assert false_share(collapsing(0.02), 2, 0, SEQUENTIAL, studies=300) > 0.2


def test_a_budget_may_be_raised_again_and_again():
    assert false_while_raising(NOISES["normal"], range(6, 100, 6), studies=1000) <= 0.05


def test_real_differences(shared):
    real = pd.read_csv(shared / "differences.csv").to_numpy().T
    assert all(false_on_real(real, 0, plan, 100)[0] <= 0.05 for plan in PLANS.values())
    assert false_on_real(real, 0, SEQUENTIAL, 200)[1] <= 0.05
    assert draws_over_oracle(real, 200, shared=[0]) <= 2


@pytest.mark.parametrize(
    ("mean", "sd", "verdict", "draws"),
    [
        (75, 3, "better", 12),
        (-40, 3, "worse", 24),
        (10, 3, "better", 48),
        (0, 0, "equivalent", 48),
        (0, 0.5, "equivalent", 192),
        (0.4, 0.1, "equivalent", 192),  # it is better too
        (1, 30, "undecided", 512),
    ],
)
def test_verdicts_and_their_draws(mean, sd, verdict, draws):
    found = judge(normal(mean, sd), RULE)
    assert (found.verdict, found.runs, found.basis) == (verdict, draws, "mean")
    assert found.difference.low <= mean <= found.difference.high


def test_the_interval_by_hand():
    found = judge(np.tile([1.0, 3.0], 24), Rule()).difference
    # The tail of 4.5% for a chi-squared with 3 degrees of freedom is z = 2.8371, which is t = 2.980 at 47.
    assert (found.low, found.high) == pytest.approx((2 - 2.980 / 47**0.5, 2 + 2.980 / 47**0.5), abs=1e-3)


def test_the_interval_reaches_further_on_the_side_of_the_tail():
    found = judge(np.array([0.0] * 45 + [-30.0] * 3), Rule()).difference
    assert found.value - found.low > 1.4 * (found.high - found.value)


def test_a_collapse_seen_in_tuning_makes_a_small_lead_wait_longer():
    lead = normal(0.3, 0.05, 2048)
    usual, fragile = (judge(lead, Rule(0.1, 1, (Collapse(-80, rarest),))) for rarest in (0.02, 0))
    assert usual.verdict == fragile.verdict == "better"
    assert fragile.runs > 4 * usual.runs


@pytest.mark.parametrize(("draws", "rate"), [(6, 55), (10, 39), (20, 22)])
def test_a_budget_that_ends_undecided_gets_one_look_with_a_tenth_of_the_level(draws, rate):
    lead = normal(15, 2, draws)
    found = judge(lead, RULE, budget_ended=True)
    assert (found.verdict, found.basis, found.unseen_rate) == ("better", "one look", rate)
    assert found.difference == look_at_draws(lead, Rule(1.0, 30)).difference
    assert judge(lead, RULE).verdict == judge(normal(2, 8, draws), RULE, True).verdict == "undecided"


@given(st.floats(-12, 12), st.floats(0, 8), st.integers(0, 300), st.integers(0, 99))
def test_more_draws_never_change_a_verdict_and_swapping_the_arms_mirrors_it(mean, sd, budget, seed):
    differences = normal(mean, sd, 300, seed)
    early, late, swapped = (
        judge(values, RULE) for values in (differences[:budget], differences, -differences)
    )
    assert early.verdict == "undecided" or early == late
    assert swapped.verdict == {"better": "worse", "worse": "better"}.get(late.verdict, late.verdict)
    assert astuple(swapped.difference) == pytest.approx(astuple(late.difference.negated()))


def test_the_estimate_of_the_draws_needed_is_realistic():
    decided = []
    for seed in range(100):
        differences = normal(3, 10, 10_000, seed)
        if (early := judge(differences[:48], RULE, budget_ended=True)).verdict == "undecided":
            budget = draws_to_decide(early, RULE) or 10_000
            decided.append(judge(differences[:budget], RULE, budget_ended=True).verdict != "undecided")
    assert 0.4 < np.mean(decided) < 0.75


def test_looks():
    assert list(islice(looks(), 11)) == [12, 24, 48, 64, 80, 96, 112, 128, 160, 192, 224]
