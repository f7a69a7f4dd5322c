"""Planted differences between arms come back, with the right verdicts."""

from dataclasses import astuple, replace

import pytest
from synthetic import LAMBDA, Planted, everything, four_cells, peak, study

from cltune.report.analysis import StudyAnalysis
from cltune.report.cautions import study_cautions
from cltune.report.export import export_text
from cltune.report.questions.verdicts import claim, sentence
from cltune.report.table_text import TERMINAL_WIDTH
from cltune.report.terminal import comparison_text
from cltune.results.groups import group_arms


def compared(*arms):
    """The one comparison of two arms, and its sentence."""
    analysis = StudyAnalysis(study(*arms))
    (pair,) = analysis.comparisons
    return pair, sentence(pair, analysis)


def effects(*arms):
    return [found for found in StudyAnalysis(study(*arms)).comparisons if found.arms[2:]]


def test_pairing_sees_through_large_shared_effects():
    luck = {"seed_sd": 5, "order_sd": 5, "noise": 0.1}
    pair, _ = compared(Planted("low", peak(60), **luck), Planted("high", peak(61), **luck))
    _, low, high = astuple(pair.difference)
    assert (pair.label, claim(pair)) == ("high − low", "high is better than low")
    assert low < 1 < high < low + 0.6


def test_equal_arms_are_not_told_apart():
    pair, _ = compared(Planted("a", noise=2), Planted("b", noise=2))
    assert pair.judgement.verdict == "undecided"


def test_identical_arms_and_single_runs():
    pair, _ = compared(Planted("a", noise=0), Planted("b", noise=0))
    assert (pair.judgement.verdict, astuple(pair.difference)) == ("equivalent", (0, 0, 0))
    one = {"seeds": [0], "orders": ["0"]}
    pair, said = compared(Planted("a", **one), Planted("b", peak(20), **one))
    assert pair.judgement.verdict == "undecided" and "no interval yet" in said


def test_two_orders_say_too_little_about_others():
    two = {"orders": ["0", "2"], "noise": 0.1}
    pair, said = compared(
        Planted("a", peak(80), order_sd=5, **two), Planted("b", peak(74), order_sd=0, **two)
    )
    assert "More seeds and orders, the same for both, would narrow it." in said
    assert pair.judgement.verdict == "undecided" and pair.difference.low < 0


def test_only_shared_seeds_are_paired_and_none_shared_is_unpaired():
    pair, _ = compared(Planted("a", seeds=range(5)), Planted("b", seeds=range(2, 9)))
    assert (pair.stage, pair.judgement.runs, pair.judgement.paired) == ("search", 9, True)
    pair, said = compared(Planted("a"), Planted("b", peak(40), seeds=range(5, 9)))
    assert "12 unpaired runs" in said and claim(pair) == "a is better than b"


def test_confirmation_runs_are_compared_only_with_their_like():
    confirmed = {"confirm": {LAMBDA: 1}}
    assert compared(Planted("a", **confirmed), Planted("b", **confirmed))[0].stage == "confirm"
    pair, said = compared(Planted("a", **confirmed), Planted("b"))
    assert pair.stage == "search" and "from the runs of the search" in said


def test_less_is_better_for_forgetting():
    goal = {"objectives": ("forgetting",), "space": {}}
    results = study(Planted("more", **goal), Planted("less", **goal))
    forgetting = results.runs["forgetting"] - 7 * (results.runs["arm"] == "less")
    (pair,) = StudyAnalysis(replace(results, runs=results.runs.assign(forgetting=forgetting))).comparisons
    assert (pair.difference.value, claim(pair)) == (-7, "less is better than more")


@pytest.mark.parametrize(
    ("objective", "verdict"), [("forgetting", "better"), ("bwt", "better"), ("faa", "undecided")]
)
def test_a_dead_arm_is_neither_first_nor_called_better(objective, verdict):
    goal = {"objectives": (objective,), "space": {}, "seed_sd": 0, "order_sd": 0}
    pair, said = compared(
        Planted("dead", status=lambda *_: "diverged", **goal), Planted("poor", peak(5), **goal)
    )
    assert (pair.label, pair.judgement.verdict) == ("poor − dead", verdict)
    assert ("Diverged runs flatter this score" in said) == (verdict == "undecided")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "values"),
    [("train.epochs", (1, 5)), ("method.buffer", (None, 200)), ("model.name", ("mlp", "resnet"))],
)
def test_what_else_sets_arms_apart_is_said_wherever_they_are_compared(key, values):
    def texts(values):
        results = study(*(Planted(name, settings={key: v}) for name, v in zip("ab", values, strict=True)))
        prose = [
            comparison_text(StudyAnalysis(results)),
            sentence(*(analysis := StudyAnalysis(results)).comparisons, analysis),
            " ".join(study_cautions(group_arms(results), 1.0)),
        ]
        return [
            *prose,
            *(export_text(StudyAnalysis(results), form, "summary") for form in ("csv", "markdown", "latex")),
        ]

    assert all(key in text for text in texts(values))
    assert f"{key} ({str(values[0]).lower()} in a; {values[1]} in b)" in texts(values)[2]
    assert not any(key in text for text in texts(values[:1] * 2))


def test_the_ablation_recovers_both_effects_and_their_interaction():
    found = effects(*four_cells(noise=0.1), Planted("other", settings={"train.lr": 1}))
    means = {effect.label: effect.difference.value for effect in found}
    assert means == pytest.approx({"uncertainty weighting": -5, "EMA": 4, "uncertainty × EMA": 2}, abs=0.15)
    assert [claim(effect).removeprefix("Ablation: ") for effect in found] == [
        "uncertainty weighting hurts",
        "EMA helps",
        "uncertainty × EMA is better than their sum",
    ]


def test_a_confounded_ablation_is_not_offered():
    arms = four_cells()
    arms[3].settings = arms[3].settings | {"train.lr": 0.5}
    assert effects(*arms) == []


def test_the_comparison_fits_a_terminal():
    text = comparison_text(StudyAnalysis(everything()))
    assert max(map(len, text.splitlines())) <= TERMINAL_WIDTH
    assert "two keys" in text and "hypernet" in text
