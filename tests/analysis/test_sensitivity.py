"""Planted losses, shares and bad orders come back, and absent ones do not. `pytest -s` prints the rates."""

import io

import numpy as np
import pandas as pd
import pytest
from synthetic import LAMBDA, Planted, peak, study

import cltune
from cltune.report.analysis import StudyAnalysis
from cltune.report.export import export_text
from cltune.report.notebook import Analysis
from cltune.report.questions.sensitivity import on_pairs
from cltune.stats.seeds_and_orders import SOURCES, from_table, shares, stands_out
from cltune.stats.verdicts import Rule, look_at_draws
from cltune.stats.worse_side import larger_minus_larger, larger_of

RATE = "train.lr"
SPACE = {LAMBDA: [0.25, 1, 4], RATE: [0.025, 0.1, 0.4]}
QUIET = {"seed_sd": 0, "order_sd": 0, "noise": 0.05}
SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "skewed": lambda random, size: 1 - random.exponential(size=size),
    "heavy-tailed": lambda random, size: random.standard_t(4, size) / 2**0.5,
}


def ridge(setting):
    """Only the step, λ × rate, matters much. λ itself costs 1 point for 4 times off."""
    step, ratio = (
        np.log(value) / np.log(4) for value in (setting[LAMBDA] * setting[RATE] / 0.1, setting[LAMBDA])
    )
    return 80 - (20 if step > 0 else 5) * abs(step) - abs(ratio)


def losses(*arms):
    return Analysis(StudyAnalysis(study(*arms))).sensitivity.set_index(["arm", "key"])


def test_a_loss_that_the_rate_undoes_is_told_from_one_that_stays():
    found = losses(Planted("step", ridge, SPACE, **QUIET), Planted("balance", peak(slope=3), SPACE, **QUIET))
    expected = {"step": [21, 1], "balance": [6, 6]}
    for arm, both in expected.items():
        assert list(found.loc[(arm, LAMBDA), ["held_loss", "retuned_loss"]]) == pytest.approx(both, abs=0.1)


def test_retuning_goes_by_validation_data_alone():
    def flattering(setting):
        return ridge(setting) + 50 * (setting == {LAMBDA: 4, RATE: 0.4})

    found = losses(Planted("a", flattering, SPACE, validation=ridge, **QUIET))
    assert found.at[("a", LAMBDA), "retuned_loss"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("values", [[0.25, 1], [0.1, 1, 10]])
def test_there_is_no_figure_unless_both_sides_were_tried(values):
    assert losses(Planted("a", space={LAMBDA: values}))[["held_loss", "retuned_loss"]].isna().all(axis=None)


@pytest.mark.parametrize(("slope", "said"), [(6, ["calm is less sensitive to λ than other."]), (1, [])])
def test_arms_are_compared_in_pairs(slope, said):
    analysis = StudyAnalysis(study(Planted("calm", peak(slope=1)), Planted("other", peak(70, slope=slope))))
    assert list(on_pairs(analysis, analysis.groups[0])) == said


def test_a_default_that_loses_by_its_rate_does_not_make_lambda_matter():
    flat = Planted(
        "a", lambda s: 80 - 9 * (s[RATE] != 0.1) - 0.2 * (s[LAMBDA] != 1), SPACE, {RATE: 0.4}, **QUIET
    )
    said = Analysis(StudyAnalysis(study(flat))).answers["answer"][1]
    assert said.startswith("Not by 1 point.") and "the default, train.lr = 0.4, loses 9.0" in said


def test_a_sampled_search_is_answered_by_a_surrogate_only_if_that_predicts():
    ranges = {LAMBDA: {"low": 0.03, "high": 30, "log": True}, RATE: {"low": 0.003, "high": 3, "log": True}}
    sampled = {"sampler": "random", "trials": 150, "seeds": [0], "orders": ["0"], "tasks": 1} | QUIET

    def bowl(setting):
        return 80 - 2 * (np.log(setting[LAMBDA]) / np.log(4)) ** 2 - np.log(setting[RATE] / 0.1) ** 2

    found = losses(
        Planted("smooth", bowl, ranges, **sampled), Planted("noise", lambda _: 50, ranges, **sampled)
    )
    assert 2 <= found.at[("smooth", LAMBDA), "held_loss"] < 4
    assert "surrogate" in found.at[("smooth", LAMBDA), "source"]
    assert found.loc["noise", "held_loss"].isna().all()


def test_lunchs_table_has_three_scores_at_three_values():
    analysis = StudyAnalysis(study(Planted("a", ridge, SPACE, **QUIET)))
    table = pd.read_csv(io.StringIO(export_text(analysis, "csv", "lambda")))
    assert list(table["value"]) == [0.25, 1, 4] and list(table["faa"]) == pytest.approx([74, 80, 59], abs=0.1)
    assert table[["wca", "aaa"]].notna().all(axis=None)
    assert r"4$\lambda$" in export_text(analysis, "latex", "lambda").replace(
        r"\ensuremath{\lambda}", r"$\lambda$"
    )


@pytest.mark.parametrize("sides", [(2, 2), (0, 5)])
def test_the_intervals_of_the_worse_side_cover_it(sides):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        ours, theirs = (np.array(own)[:, None] + random.normal(0, 3, (2, 24)) for own in (sides, (3, 3)))
        one = larger_of([look_at_draws(own, Rule(comparisons=2)).difference for own in ours])
        gaps = [[look_at_draws(a - b, Rule(comparisons=4)).difference for b in theirs] for a in ours]
        gap = larger_minus_larger(gaps)
        covered.append((one.low <= max(sides) <= one.high, gap.low <= max(sides) - 3 <= gap.high))
    assert (np.mean(covered, axis=0) >= 0.95).all()


def test_real_surfaces(shared):
    runs = pd.read_csv(shared / "surfaces.csv").query("data == 'digits' and arm in ('fixed', 'lunch')")
    analysis = cltune.analyse(runs.drop(columns="data"), hyperparameters=["lr", "lambda"], chance=10)
    found = analysis.sensitivity.query("key == 'lambda'").set_index("arm")
    assert list(found.loc["fixed", ["held_loss", "retuned_loss"]]) == pytest.approx([81.3, 1.8], abs=0.06)
    assert list(found.loc["lunch", ["held_loss", "retuned_loss"]]) == pytest.approx([3.1, 3.1], abs=0.06)
    assert found.at["lunch", "held_less_than"] == "fixed"


def crossed(random, shape, planted, side=12):
    sizes = (side, 1), (1, side), (side, side)
    return sum(share**0.5 * SHAPES[shape](random, size) for share, size in zip(planted, sizes, strict=True))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
@pytest.mark.parametrize("planted", [(0, 0, 100), (0, 20, 80), (30, 30, 40), (5, 85, 10)])
def test_the_intervals_of_the_shares_cover_them(shape, planted):
    random = np.random.default_rng(0)
    found = [shares(crossed(random, shape, planted)) for _ in range(600)]
    truths = dict(zip(SOURCES, planted, strict=True))
    covered = [
        np.mean([one[name].low <= truth <= one[name].high for one in found]) for name, truth in truths.items()
    ]
    print(f"\n{shape} {planted}: {np.round(covered, 3)}")
    assert min(covered) >= 0.92


def test_real_shares(shared):
    runs = pd.read_csv(shared / "crossed.csv")
    expected = {"ema": (1, 24, 75), "fixed": (0, 15, 85), "hnet": (2, 17, 81), "lunch": (0, 7, 93)}
    for arm, whole in (expected | {"uncertainty": (1, 0, 100)}).items():
        found = from_table(runs.pivot(index="seed", columns="order", values=arm).to_numpy()).shares
        assert [found[name].value for name in SOURCES] == pytest.approx(whole, abs=0.8)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_order_is_named_only_if_it_is_worse(shape):
    random, named = np.random.default_rng(0), []
    for _ in range(400):
        table = crossed(random, shape, (1, 0, 1))
        planted = table - 3 * (np.arange(12) == 5)
        named.append([stands_out(own, own.mean(axis=0).argmin()) < 0 for own in (table, planted)])
    absent, present = np.mean(named, axis=0)
    assert absent <= 0.05 and present > 0.9


def test_an_unlucky_order_is_not_named_in_the_answer():
    results = study(Planted("a", order_sd=0, noise=3))
    said = Analysis(StudyAnalysis(results)).answers["answer"][2]
    assert "No order is shown to be worse than the rest" in said and " | " not in said
