"""The three answers, on studies with planted effects."""

from dataclasses import replace

import pytest
from synthetic import LAMBDA, Planted, peak, study

from cltune.report.analysis import StudyAnalysis
from cltune.report.answers import answers
from cltune.report.questions.transfer import moved
from cltune.results.groups import group_arms

EXACT = {"seed_sd": 0, "order_sd": 0, "noise": 0}


def arm_of(results):
    return group_arms(results)[0].arms[0]


def said(results):
    analysis = StudyAnalysis(results)
    return list(answers(analysis, analysis.groups[0].arms[0]).values())


def test_the_winner_its_plateau_and_the_losses_around_it():
    table = {0.0625: 60, 0.25: 70, 1: 77, 4: 80, 16: 79.5}
    which, matters, _ = said(study(Planted("a", lambda setting: table[setting[LAMBDA]], **EXACT)))
    assert which.startswith("λ replay = 4, with a test FAA of 80.0") and "λ from 4 to 16 is within" in which
    assert "edge" not in which
    for part in ("Yes.", "λ 4 times off loses 3.0", "the default, λ = 1, loses 3.0"):
        assert part in matters


def test_a_winner_at_the_edge_names_the_values_to_add():
    which, matters, _ = said(study(Planted("a", peak(at=64))))
    assert "upper edge of the search: add 64 and 256" in which and "λ = 64 was not tried" in matters


def test_a_grid_without_steps_of_four_names_its_step():
    matters = said(study(Planted("a", space={LAMBDA: [0.1, 1, 10]})))[1]
    assert "λ 10 times off loses" in matters


@pytest.mark.slow
def test_losses_have_intervals_around_the_planted_value():
    covered = 0
    for draw in range(20):
        matters = said(study(Planted("a", peak(at=4), noise=1), draw=draw))[1]
        low, high = map(float, matters.partition("(")[2].partition(")")[0].split(" to "))
        covered += low <= 4 <= high < low + 20
    assert covered >= 18


def with_one_odd_order(validation, test):
    """λ = 1 is 4 points ahead of λ = 4, until order 2 gives λ = 4 these points more."""
    results = study(Planted("a", **EXACT))
    runs = results.runs.copy()
    odd = (runs["order"] == "2") & (runs[LAMBDA] == 4)
    runs.loc[odd, ["val_faa", "faa"]] += [validation, test]
    runs.loc[runs["order"] == "1", ["val_faa", "faa"]] -= 5
    return replace(results, runs=runs)


def test_transfer_by_hand():
    results = with_one_odd_order(10, 10)
    # Of six pairs of orders, two lose 4 by the odd order's choice, and two lose 6 on the odd order.
    assert moved(arm_of(results), "order").value == pytest.approx((2 * 4 + 2 * 6) / 6)
    assert moved(arm_of(results), "seed").value == 0
    survives = said(results)[2]
    assert "one order and used on another, it loses 3.3 points of test FAA (" in survives
    assert "Order 1 (1-0 | 1-1 | 1-2 | 1-3) did worst, and is shown to be worse than the rest." in survives


def test_transfer_chooses_on_validation_data_alone():
    assert moved(arm_of(with_one_odd_order(0, 10)), "order").value == 0


def test_one_order_cannot_show_transfer():
    survives = said(study(Planted("a", orders=["0"])))[2]
    assert "there is only one order" in survives and "Tuned on one seed" in survives
    assert "on one order" not in survives
