"""The stopping rule, on made-up differences. benchmarks/verdict_errors.py is the full simulation."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from verdict_errors import COLLAPSES, NOISES, false_share, fixed_size, is_false, resampled

from cltune.stats.sequential import Collapse, Rule, draws_to_decide, judge, looks

RULE = Rule(1.0, 3, COLLAPSES)


def normal(mean, sd, draws=512, seed=0):
    return np.random.default_rng(seed).normal(mean, sd, draws)


@pytest.mark.parametrize("lead", [0, 1, -1])
@pytest.mark.parametrize("noise", [name for name in NOISES if "in 1%" not in name])
def test_false_verdicts_are_rare(noise, lead):
    assert false_share(noise, 2, lead, studies=300) <= 0.05


def test_the_simulation_catches_a_rule_that_ignores_unseen_collapses(monkeypatch):
    monkeypatch.setattr("verdict_errors.COLLAPSES", ())
    assert false_share("one arm diverges in 2%", 2, 0, studies=300) > 0.2


def test_real_differences(shared):
    real = pd.read_csv(shared / "differences.csv").to_numpy().T
    centred = resampled(real - real.mean(axis=1, keepdims=True), 200, shared=[0])
    assert np.mean([any(is_false(pair, 0) for pair in study) for study in centred]) <= 0.05
    used = np.mean([sum(pair.runs for pair in study) for study in resampled(real, 200, shared=[0])])
    assert used <= 2 * sum(fixed_size(row.mean() / row.std(), 0.05 / 7) for row in real)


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
    assert found.low <= mean <= found.high


def test_the_interval_by_hand():
    found = judge(np.tile([1.0, 3.0], 24), Rule())
    # The tail of 5% for a chi-squared with 3 degrees of freedom is z = 2.7955, which is t = 2.933 at 47.
    assert (found.low, found.high) == pytest.approx((2 - 2.933 / 47**0.5, 2 + 2.933 / 47**0.5), abs=1e-3)


def test_the_interval_reaches_further_on_the_side_of_the_tail():
    found = judge(np.array([0.0] * 45 + [-30.0] * 3), Rule())
    assert found.mean - found.low > 1.4 * (found.high - found.mean)


def test_a_collapse_seen_in_tuning_makes_a_small_lead_wait_longer():
    lead = normal(0.3, 0.05, 2048)
    usual, fragile = (judge(lead, Rule(0.1, 1, (Collapse(-80, rarest),))) for rarest in (0.02, 0))
    assert usual.verdict == fragile.verdict == "better"
    assert fragile.runs > 4 * usual.runs


@pytest.mark.parametrize("draws", [6, 8, 12])
def test_a_small_budget_calls_only_a_large_consistent_lead_and_claims_less(draws):
    found = judge(normal(15, 2, draws), RULE, budget_ended=True)
    assert (found.verdict, found.basis, found.ahead) == ("better", "typical run", draws)
    assert judge(normal(15, 2, draws), RULE).verdict == "undecided"
    for differences in (normal(0.5, 0.01, draws), normal(2, 8, draws), normal(15, 2, 5)):
        assert judge(differences, RULE, budget_ended=True).verdict == "undecided"


@given(st.floats(-12, 12), st.floats(0, 8), st.integers(0, 300), st.integers(0, 99))
def test_more_draws_never_change_a_verdict_and_swapping_the_arms_mirrors_it(mean, sd, budget, seed):
    differences = normal(mean, sd, 300, seed)
    early, late, swapped = (
        judge(values, RULE) for values in (differences[:budget], differences, -differences)
    )
    assert early.verdict == "undecided" or early == late
    assert swapped.verdict == {"better": "worse", "worse": "better"}.get(late.verdict, late.verdict)
    assert (swapped.low, swapped.high) == pytest.approx((-late.high, -late.low))


def test_the_estimate_of_the_draws_needed_is_realistic():
    ratios = []
    for seed in range(60):
        differences = normal(3, 10, 2048, seed)
        needed = draws_to_decide(judge(differences[:48], RULE), RULE)
        ratios.append(judge(differences, RULE).runs / (needed or 10_000))
    assert 0.6 < np.median(ratios) < 1.6


def test_looks():
    assert list(islice(looks(), 11)) == [12, 24, 48, 64, 80, 96, 112, 128, 160, 192, 224]
