"""Losses off the winner in a sampled search, on surfaces whose true losses are known."""

import numpy as np
import pytest

from cltune.stats.surrogate_losses import surrogate_losses


def ridge(a, b):
    return 90 - 2 * (a + b) ** 2 - 0.5 * (a - b) ** 2


def cliff(a, b):
    return np.where(a + b > 0.7, 10, 20 + 71 / (1 + np.exp(-2.2 * (a + b + 2.1))) - 0.6 * a**2)


def sampled(surface, trials, seed=0):
    """One unit is a step. A trial's two scores share most of their luck, and a diverged one has none."""
    random = np.random.default_rng(seed)
    x = random.uniform(-2.5, 2.5, (trials, 2))
    true = surface(*x.T)
    validation, test = true + (random.normal(0, 0.7, trials) + random.normal(0, 0.4, (2, trials))) * (
        true > 10
    )
    return x, validation, test, int(validation.argmax())


def true_losses(surface, x, winner, key):
    sides = np.array([x, x])
    sides[..., key] = x[winner, key] + np.array([[-1], [1]])
    lost = surface(*x[winner]) - surface(sides[..., 0], sides[..., 1])
    return lost[:, winner].max(), lost.min(axis=1).max()


@pytest.mark.slow
@pytest.mark.parametrize(("surface", "trials", "widest"), [(ridge, 40, 8), (cliff, 100, 25)])
def test_the_intervals_cover_the_true_losses(surface, trials, widest):
    covered, widths = [], []
    for seed in range(25):
        x, *scores, winner = sampled(surface, trials, seed)
        for key, losses in enumerate(surrogate_losses(x, *scores, winner, np.ones(2))):
            if losses:
                true = true_losses(surface, x, winner, key)
                covered.append([one.low <= loss <= one.high for one, loss in zip(losses, true, strict=True)])
                widths.append(losses[1].high - losses[1].low)
    assert len(covered) > 40
    assert np.mean(covered, axis=0).min() >= 0.88
    assert np.median(widths) < widest


@pytest.mark.parametrize(("surface", "trials"), [(lambda a, b: 50 + 0 * a, 100), (ridge, 12), (cliff, 30)])
def test_it_is_withheld_for_noise_and_for_too_few_trials(surface, trials):
    assert surrogate_losses(*sampled(surface, trials), np.ones(2)) is None


def test_only_a_step_within_the_values_tried_has_a_loss():
    x, *rest = sampled(ridge, 20_000)
    x = np.column_stack([x, np.arange(len(x)) % 2])
    near, far, choice = surrogate_losses(x, *rest, np.array([1, 4, np.nan]))
    assert (far, choice) == (None, None)
    for found, true in zip(near, true_losses(ridge, x[:, :2], rest[-1], 0), strict=True):
        assert found.low < true < found.high < true + 3
