"""What is chosen for an arm, which runs speak for it, and what is said about it."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import CHANCE, LAMBDA, Planted, peak, study

from cltune.report.analysis import StudyAnalysis
from cltune.report.cautions import study_cautions
from cltune.report.questions.cost import total_cost
from cltune.report.questions.pareto import pareto_front
from cltune.report.questions.scores import search_scores
from cltune.report.questions.setting import plateau_table, plateaus
from cltune.report.questions.variance import variance_shares
from cltune.report.terminal import comparison_text
from cltune.report.wording import choice
from cltune.results.groups import group_arms

EXACT = {"seed_sd": 0, "order_sd": 0, "noise": 0, "seeds": range(3)}


def plateaus_of(arm):
    return plateaus(StudyAnalysis(study(Planted("any"))), arm)


def analysed(*args, **options):
    (group,) = group_arms(study(Planted("a", *args, **(EXACT | options))))
    return group.arms[0]


def warned(*arms):
    return " ".join(text for group in group_arms(study(*arms)) for text in study_cautions([group], 1.0))


def at(value, status):
    return lambda setting, seed, order: status if setting[LAMBDA] == value else "complete"


def test_chosen_default_average_and_worst():
    arm = analysed(peak(at=4))
    assert choice(arm) == "λ replay = 4"
    assert (
        arm.headline_score,
        search_scores(arm)["default"],
        search_scores(arm)["average"],
        search_scores(arm)["worst"],
    ) == (80, 76, 74.4, 68)


def test_test_scores_choose_nothing():
    arm = analysed(peak(at=16), validation=peak(at=0.25))
    assert choice(arm) == "λ replay = 0.25"
    assert (arm.headline_score, search_scores(arm)["worst"]) == (68, 80)
    assert (plateaus_of(arm)[0].low, plateaus_of(arm)[0].high) == (0.25, 0.25)


def test_a_tie_goes_to_the_earlier_trial_whatever_the_order_of_rows():
    results = study(Planted("a", lambda setting: 50, {LAMBDA: [4, 1, 16]}, **EXACT))
    (group,) = group_arms(replace(results, runs=results.runs.iloc[::-1]))
    assert choice(group.arms[0]) == "λ replay = 4"


@pytest.mark.parametrize("status", ["pending", "failed"])
def test_a_trial_with_a_run_missing_cannot_win(status):
    arm = analysed(
        peak(at=0.9), status=lambda s, seed, order: status if (s[LAMBDA], seed) == (1, 0) else "complete"
    )
    assert choice(arm) == "λ replay = 0.25"
    assert np.isnan(search_scores(arm)["default"])


def test_diverged_runs_count_at_chance():
    arm = analysed(status=at(16, "diverged"))
    assert search_scores(arm)["worst"] == CHANCE
    assert search_scores(arm)["average"] == pytest.approx((72 + 76 + 80 + 76 + CHANCE) / 5)


@pytest.mark.parametrize("objective", ["forgetting", "seconds", "faa", "wca"])
def test_divergence_wins_no_objective(objective):
    arm = analysed(lambda _: 5, status=at(16, "diverged"), objectives=(objective, "aaa"))
    assert arm.setting(arm.winner)[LAMBDA] != 16
    assert 16 not in set(pareto_front(arm)[LAMBDA])


def test_pruned_and_tuning_runs_stay_out_of_curves_but_cost():
    pruned = analysed(pruned=lambda setting: setting[LAMBDA] == 4)
    assert 4 not in set(pruned.along(LAMBDA)[LAMBDA])
    assert (pruned.headline_score, total_cost(pruned).steps) == (80, 9 * (4 * 200 + 100))
    restricted = analysed(protocol="first-k")
    assert restricted.trials.empty
    assert (restricted.headline_score, total_cost(restricted).steps) == (80, 9 * (5 * 100 + 200))


def test_confirmation_gives_the_headline_and_is_free():
    arm = analysed(confirm={LAMBDA: 1}, seed_sd=3)
    assert set(arm.headline["seed"]) == {100, 101, 102}
    assert arm.headline_score != pytest.approx(search_scores(arm)["default"])
    assert total_cost(arm).steps == 9 * 5 * 200


def test_confirmation_of_a_former_winner_is_not_used():
    assert not analysed(confirm={LAMBDA: 4}).confirmed
    assert "another setting" in warned(Planted("a", confirm={LAMBDA: 4}))


def test_a_key_that_some_settings_ignore_leaves_no_hole_in_a_curve():
    space = {"weighting.name": ["fixed", "uncertainty"], "weighting.lr": [0.1, 1]}
    results = study(
        Planted("a", lambda s: 50 + 10 * (s["weighting.name"] != "fixed") * s["weighting.lr"], space, **EXACT)
    )
    runs = results.runs[results.runs["trial"] > 0]
    runs = runs.assign(**{"weighting.lr": runs["weighting.lr"].mask(runs["weighting.name"] == "fixed")})
    arm = group_arms(replace(results, runs=runs))[0].arms[0]
    assert list(arm.along("weighting.name")["faa"]) == [50, 60]
    assert list(arm.along("weighting.lr")["faa"]) == [51, 60]
    assert variance_shares(arm).shares["settings"] == pytest.approx(1)


def test_the_table_around_the_chosen_weight():
    (found,) = plateaus_of(analysed(peak(slope=0.4), {LAMBDA: [0, 0.125, 0.25, 0.5, 1, 2, 4, 8]}))
    assert plateau_table([found], 1).rows[0][-1] == "0.25 to 4 (16×)"
    (edge,) = plateaus_of(analysed(peak(at=10, slope=0.2), {LAMBDA: [0.1, 1, 10]}))
    assert plateau_table([edge], 1).rows[0][-1] == "1 to 10 (10×+)"


def test_divergence_does_not_make_a_search_look_cheap():
    arm = analysed(status=at(16, "diverged"))
    cost = total_cost(arm)
    assert (cost.steps, cost.undiverged_steps) == (9 * (4 * 200 + 50), 9 * 5 * 200)


def test_the_pareto_front():
    results = study(Planted("a", objectives=("faa", "seconds"), **EXACT))
    seconds = results.runs[LAMBDA].map({0.0625: 1, 0.25: 2, 1: 3, 4: 2.5, 16: 4})
    (group,) = group_arms(replace(results, runs=results.runs.assign(seconds=seconds)))
    assert list(pareto_front(group.arms[0])[LAMBDA]) == [1, 0.25, 0.0625]


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        ([Planted("a", peak(at=50))], "the best λ replay, 16, lies on the upper edge"),
        ([Planted("a", lambda setting: 70, noise=0)], "λ replay changed nothing"),
        ([Planted("a", seeds=[0], orders=["0"])], "too few for an interval"),
        ([Planted("a"), Planted("b", space={})], "Unequal budgets: a 5 trials; b 1 trial"),
        ([Planted("a"), Planted("b", seeds=range(4))], "differ in seeds or orders"),
        ([Planted("a", status=at(4, "failed"))], "15 runs failed"),
        ([Planted("a", status=at(4, "pending"))], "15 runs still to come"),
    ],
)
def test_warnings(arms, expected):
    assert expected in warned(*arms)


def test_a_sound_study_and_a_best_weight_of_zero_earn_no_warning():
    assert warned(Planted("a"), Planted("b")) == ""
    assert warned(Planted("a", peak(at=0.01), {LAMBDA: [0, 1, 4]})) == ""


def test_arms_with_and_without_task_identity_are_never_compared():
    text = comparison_text(StudyAnalysis(study(Planted("blind"), Planted("told", task_identity=True))))
    first, second = text.split("The tables differ")[0].split("task identity given")
    assert "task identity not given" in first
    assert ("blind" in first, "told" in first, "blind" in second, "told" in second) == (
        True,
        False,
        False,
        True,
    )


def test_tuning_on_another_benchmark_is_charged_to_the_one_that_is_scored():
    results = study(Planted("a", protocol="transfer", **EXACT))
    elsewhere = results.runs["benchmark"].mask(results.runs["stage"] == "tuning", "other")
    (group,) = group_arms(replace(results, runs=results.runs.assign(benchmark=elsewhere)))
    assert group.benchmark != "other"
    assert total_cost(group.arms[0]).runs == len(results.runs)
