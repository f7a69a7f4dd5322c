"""Where one number both chooses and scores, the choice must not flatter a verdict."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import cltune
from cltune.stats.in_turn import leaders
from cltune.stats.verdicts import Rule, look_at_draws


def in_turn(scores):
    return np.array([scores[row, turn] for turn, row in leaders(scores, np.arange(scores.shape[1])).items()])


@pytest.mark.parametrize(("settings", "seeds"), [((20, 1), 5), ((20, 20), 10)])
def test_equal_arms_are_told_apart_in_at_most_5_percent(settings, seeds):
    random, tables, told = np.random.default_rng(0), 2000, 0
    for _ in range(tables):
        first, second = (in_turn(random.normal(size=(count, seeds))) for count in settings)
        told += look_at_draws(first - second, Rule(margin=0)).verdict != "undecided"
    assert told <= 0.05 * tables


def verdict(rows):
    table = pd.DataFrame(rows, columns=["arm", "alpha", "seed", "faa"])
    return cltune.analyse(table, hyperparameters=["alpha"]).verdicts.set_index("first").iloc[0]


def test_a_seed_scores_the_setting_that_led_before_it():
    scores = {1: [75, 72, 72, 72, 72], 2: [74, 79, 79, 79, 79]}
    tuned = [("tuned", alpha, seed, own[seed]) for alpha, own in scores.items() for seed in range(5)]
    found = verdict([*tuned, *(("plain", None, seed, 60) for seed in range(5))])
    assert (found["runs"], found["difference"]) == (4, (12 + 19 + 19 + 19) / 4)
    assert "no partner" not in found["sentence"] and "This compares" not in found["sentence"]


def test_the_seed_that_picked_the_finalists_scores_nothing():
    screened = [("tuned", alpha, 42, 60 + 3 * alpha) for alpha in range(10)]
    again = [("tuned", alpha, seed, 62 - alpha % 2) for alpha, seed in product((8, 9), range(3))]
    found = verdict([*screened, *again, *(("plain", None, seed, 60) for seed in (0, 1, 2, 42))])
    assert (found["runs"], found["difference"]) == (3, 1)
