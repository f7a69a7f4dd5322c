"""Planted differences between arms come back, with the right verdicts."""

from dataclasses import replace

import pytest
from synthetic import LAMBDA, Planted, everything, four_cells, peak, study

from cltune.analysis.export import export_text
from cltune.analysis.groups import group_arms
from cltune.analysis.report.chapters import chapters
from cltune.analysis.report.terminal import comparison_text
from cltune.analysis.sentences.cautions import cautions
from cltune.analysis.sentences.differences import verdict
from cltune.analysis.stats.comparisons import ablations, pairwise
from cltune.analysis.tables.layout import TERMINAL_WIDTH


def compared(*arms):
    (group,) = group_arms(study(*arms))
    return pairwise(group)


def test_pairing_sees_through_large_shared_effects():
    luck = {"seed_sd": 5, "order_sd": 5, "noise": 0.1}
    (pair,) = compared(Planted("low", peak(60), **luck), Planted("high", peak(61), **luck))
    assert (pair.label, verdict(pair)) == ("high − low", "high is better")
    assert abs(pair.estimate.mean - 1) < pair.estimate.half_width() < 0.3


def test_equal_arms_get_no_verdict():
    (pair,) = compared(Planted("a", noise=1), Planted("b", noise=1))
    assert verdict(pair) == "no detectable difference"


def test_identical_arms_and_single_runs():
    assert verdict(compared(Planted("a", noise=0), Planted("b", noise=0))[0]) == "no difference in any run"
    one = {"seeds": [0], "orders": ["0"]}
    assert verdict(compared(Planted("a", **one), Planted("b", peak(20), **one))[0]) == "too few runs to tell"


def test_two_orders_support_a_claim_about_those_orders_only():
    two = {"orders": ["0", "2"], "noise": 0.1}
    (pair,) = compared(Planted("a", peak(80), order_sd=5, **two), Planted("b", peak(74), order_sd=0, **two))
    assert verdict(pair) == "a is better on these 2 orders; others may differ"
    assert pair.narrow.half_width() < pair.estimate.mean < pair.estimate.half_width()


def test_only_shared_seeds_are_paired_and_none_shared_is_unpaired():
    (pair,) = compared(Planted("a", seeds=range(5)), Planted("b", seeds=range(2, 9)))
    assert (pair.basis, pair.estimate.seeds) == ("search", 3)
    (pair,) = compared(Planted("a"), Planted("b", peak(40), seeds=range(5, 9)))
    assert (pair.basis, verdict(pair)) == ("unpaired", "a is better")


def test_confirmation_runs_are_compared_only_with_their_like():
    confirmed = {"confirm": {LAMBDA: 1}}
    assert compared(Planted("a", **confirmed), Planted("b", **confirmed))[0].basis == "confirmation"
    assert compared(Planted("a", **confirmed), Planted("b"))[0].basis == "search"


def test_less_is_better_for_forgetting():
    goal = {"objectives": ("forgetting",), "space": {}}
    results = study(Planted("more", **goal), Planted("less", **goal))
    forgetting = results.runs["forgetting"] - 7 * (results.runs["arm"] == "less")
    (pair,) = pairwise(group_arms(replace(results, runs=results.runs.assign(forgetting=forgetting)))[0])
    assert (pair.estimate.mean, verdict(pair)) == (-7, "less is better")


@pytest.mark.parametrize("objective", ["forgetting", "bwt", "faa"])
def test_a_dead_arm_is_neither_first_nor_called_better(objective):
    goal = {"objectives": (objective,), "space": {}, "seed_sd": 0, "order_sd": 0}
    (pair,) = compared(
        Planted("dead", status=lambda *_: "diverged", **goal), Planted("poor", peak(5), **goal)
    )
    assert (pair.label, verdict(pair)) == (
        "poor − dead",
        "not comparable, as diverged runs flatter this score",
    )


@pytest.mark.parametrize(
    ("key", "values"),
    [("train.epochs", (1, 5)), ("method.buffer", (None, 200)), ("model.name", ("mlp", "resnet"))],
)
def test_what_else_sets_arms_apart_is_said_wherever_they_are_compared(key, values):
    def texts(values):
        results = study(*(Planted(name, settings={key: v}) for name, v in zip("ab", values, strict=True)))
        (chapter,) = chapters(results)
        prose = [
            comparison_text(results),
            " ".join(chapter.findings),
            " ".join(cautions(*group_arms(results))),
        ]
        return [*prose, *(export_text(results, form, "summary") for form in ("csv", "markdown", "latex"))]

    assert all(key in text for text in texts(values))
    assert f"{key} ({str(values[0]).lower()} in a; {values[1]} in b)" in texts(values)[2]
    assert not any(key in text for text in texts(values[:1] * 2))


def test_the_ablation_recovers_both_effects_and_their_interaction():
    (group,) = group_arms(study(*four_cells(noise=0.1), Planted("other", settings={"train.lr": 1})))
    (effects,) = ablations(group)
    found = {effect.label: effect.estimate.mean for effect in effects}
    assert found == pytest.approx({"uncertainty weighting": -5, "EMA": 4, "uncertainty × EMA": 2}, abs=0.15)
    assert [verdict(effect) for effect in effects] == ["hurts", "helps", "better than their sum"]


def test_a_confounded_ablation_is_not_offered():
    arms = four_cells()
    arms[3].settings = arms[3].settings | {"train.lr": 0.5}
    assert ablations(group_arms(study(*arms))[0]) == []


def test_the_comparison_fits_a_terminal():
    text = comparison_text(everything())
    assert max(map(len, text.splitlines())) <= TERMINAL_WIDTH
    assert "8/30" in text
