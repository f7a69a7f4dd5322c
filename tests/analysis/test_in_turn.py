"""Where one number both chooses and scores, the choice must not flatter a verdict."""

from itertools import product

import pandas as pd
import pytest
from chosen_on_test import CURVES, false_verdicts

import cltune


@pytest.mark.parametrize("first", ["30 equal", "29 close behind"])
def test_arms_whose_best_settings_are_equal_are_told_apart_in_at_most_5_percent(first):
    assert false_verdicts(CURVES[first], CURVES["untuned"], seeds=10, tables=300) <= 0.05


def verdict(rows):
    table = pd.DataFrame(rows, columns=["arm", "alpha", "seed", "faa"])
    return cltune.analyse(table, hyperparameters=["alpha"]).verdicts.set_index("first").iloc[0]


def test_a_seed_scores_the_setting_that_led_before_it():
    scores = {1: [75, 72, 72, 72, 72], 2: [74, 79, 79, 79, 79]}
    tuned = [("tuned", alpha, seed, own[seed]) for alpha, own in scores.items() for seed in range(5)]
    found = verdict([*tuned, *(("plain", None, seed, 60) for seed in range(5))])
    assert (found["runs"], found["difference"]) == (4, (12 + 19 + 19 + 19) / 4)
    assert "no partner" not in found["sentence"] and "This compares" not in found["sentence"]


def test_a_poor_early_choice_does_not_make_an_arm_the_worse():
    """The setting 2 equals the plain arm, but a lucky first seed keeps 1 in the lead until the last."""
    scores = {1: [91, 65, 65.1, 64.9, 65, 65.1, 64.9, 65], 2: [60, 70, 70.2, 69.8, 70, 70.2, 69.8, 73]}
    tuned = [("tuned", alpha, seed, own[seed]) for alpha, own in scores.items() for seed in range(8)]
    found = verdict([*tuned, *(("plain", None, seed, 70 + seed % 2 / 10) for seed in range(8))])
    assert found["difference"] < -5 and found["verdict"] == "undecided"


def test_the_seed_that_picked_the_finalists_scores_nothing():
    screened = [("tuned", alpha, 42, 60 + 3 * alpha) for alpha in range(10)]
    again = [("tuned", alpha, seed, 62 - alpha % 2) for alpha, seed in product((8, 9), range(3))]
    found = verdict([*screened, *again, *(("plain", None, seed, 60) for seed in (0, 1, 2, 42))])
    assert (found["runs"], found["difference"]) == (3, 1)
