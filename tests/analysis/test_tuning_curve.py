"""What tuning buys: the expected score by budget, and when a fixed λ overtakes an adaptive arm."""

import io
import json
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from synthetic import LAMBDA, Planted, peak, study

import cltune
from cltune.errors import CltuneError
from cltune.report.analysis import StudyAnalysis
from cltune.report.export import export_text
from cltune.report.questions.tuning_curve import on_tuning, tuning_frame, tuning_in_brief, tuning_tables
from cltune.stats.tuning import expected_scores
from cltune.study.racing import diagonal_order, heats

EXACT = {"seed_sd": 0, "order_sd": 0, "noise": 0, "seeds": range(3)}
DRAWS = [divmod(n, 5) for n in diagonal_order(list(product(range(3), range(5))))]
AUTO = {"space": {}, "settings": {"weighting.name": "auto"}}


def curve_of(*args, **options):
    analysis = StudyAnalysis(study(Planted("a", *args, **(EXACT | options))))
    return tuning_frame(analysis).set_index("trials")["score"], analysis.groups[0].arms[0]


def said(*arms):
    analysis = StudyAnalysis(study(*arms))
    return " ".join(on_tuning(analysis, analysis.groups[0])), tuning_in_brief(analysis, analysis.groups[0])


def test_it_is_the_mean_over_all_subsets_chosen_on_validation_data():
    curve, arm = curve_of(peak(at=3), validation=peak(at=0.4))
    assert list(curve.index) == [1, 3, 5]
    for size, score in curve.items():
        winners = [arm.trials.loc[list(s), "val_faa"].idxmax() for s in combinations(arm.trials.index, size)]
        assert score == pytest.approx(arm.trials.loc[winners, "faa"].mean())


def test_a_sequential_search_is_taken_in_its_order():
    curve, arm = curve_of(space={LAMBDA: {"low": 0.1, "high": 10, "log": True}}, sampler="tpe", trials=12)
    np.testing.assert_allclose(curve, arm.trials["faa"].cummax().iloc[[0, 2, 9, 11]])


def test_a_pruned_trial_is_spent_and_never_chosen():
    curve, _ = curve_of(peak(at=1), pruned=lambda setting: setting[LAMBDA] == 1)
    assert curve.to_dict() == {1: 72, 3: 76, 5: 76}


def test_the_whole_search_is_scored_on_fresh_draws_of_its_own_choice():
    for confirmed, score in ((1, 83), (4, 80)):
        results = study(Planted("a", confirm={LAMBDA: confirmed}, **EXACT))
        runs = results.runs.assign(faa=results.runs["faa"] + 3 * (results.runs["stage"] == "confirm"))
        assert tuning_frame(StudyAnalysis(replace(results, runs=runs)))["score"].iloc[-1] == score


def test_one_run_of_each_setting_cannot_both_choose_and_score():
    analysis = StudyAnalysis(study(Planted("a", seeds=[0], orders=["0"])))
    assert list(tuning_frame(analysis)["trials"]) == [1]
    (table,) = tuning_tables(analysis, analysis.groups[0])
    assert "only with two runs of every setting" in table.note


def searched(means, random, raced):
    """25 settings on 3 seeds × 5 orders. A run's validation and test scores share all their luck."""
    orders = np.array([order for _, order in DRAWS])
    scores = means[:, None] + random.normal(0, 2, 5)[orders] + random.normal(0, 3, (len(means), 15))
    given, rule = np.full(len(means), 15), heats(len(means), 15, 1.0)
    heat = next(rule) if raced else None
    while heat:
        given[heat[0]] = heat[1]
        try:
            heat = rule.send(scores[heat[0], : heat[1]])
        except StopIteration:
            break
    settings, draws = np.nonzero(np.arange(15) < given[:, None])
    test = pd.Series(scores[settings, draws], pd.MultiIndex.from_tuples([DRAWS[n] for n in draws]))
    return expected_scores(settings, test.to_numpy(), test, [1, 3, 10, 25])


@pytest.mark.slow
@pytest.mark.parametrize("raced", [False, True])
@pytest.mark.parametrize("spread", [0, 30])
def test_it_is_unbiased_and_its_intervals_cover(raced, spread):
    random, means = np.random.default_rng(0), 80 - spread * np.linspace(0, 1, 25) ** 2
    offered = random.permuted(np.tile(means, (20_000, 1)), axis=1)
    seen = offered + random.normal(0, 3, offered.shape)
    true = [offered[np.arange(len(seen)), seen[:, :n].argmax(axis=1)].mean() for n in (1, 3, 10)]
    # The whole search chooses on all its draws but one, of which a race has two.
    seen = offered + (seen - offered) / (1 if raced else 14**0.5)
    true.append(offered[np.arange(len(seen)), seen.argmax(axis=1)].mean())
    found = [[one.interval() for one in searched(means, random, raced).values()] for _ in range(120)]
    value, low, high = (
        np.array([[getattr(one, part) for one in row] for row in found]) for part in vars(found[0][0])
    )
    assert (abs(value.mean(axis=0) - true) < 3 * value.std(axis=0) / len(value) ** 0.5).all()
    assert ((low < true) & (true < high)).mean(axis=0).min() > 0.9


def test_a_fixed_weight_overtakes_only_where_the_intervals_show_it():
    auto, better = Planted("auto", lambda _: 76.5, **AUTO), Planted("better", lambda _: 85, **AUTO)
    learned = Planted("learned", peak(70), settings={"weighting.name": "uncertainty"})
    full, brief = said(Planted("fixed"), auto, better, learned)
    assert brief == (
        "Tuned, fixed overtakes tuned learned at the first trial and untuned auto after 2 "
        "trials, and is not shown to overtake untuned better within 5 trials."
    )
    assert "After 5 trials it is behind by 5." in full
    level = Planted("auto", lambda _: 79.5, noise=4, **AUTO)
    assert "is not shown to overtake" in said(Planted("fixed"), level)[1]
    assert said(Planted("fixed"), Planted("other", peak(70))) == ("", "")


def test_an_outside_trainers_untuned_arm_is_its_adaptive_one():
    results = study(Planted("tuned"), Planted("plain", lambda _: 76.5, space={}))
    arms = tuple(replace(arm, settings={"trainer.name": "mine.py:train"}) for arm in results.arms)
    analysis = StudyAnalysis(replace(results, arms=arms))
    assert "tuned overtakes untuned plain after 2 trials" in tuning_in_brief(analysis, analysis.groups[0])


def test_the_table_in_each_format():
    analysis = StudyAnalysis(study(Planted("fixed"), Planted("auto", **AUTO)))
    table = pd.read_csv(io.StringIO(export_text(analysis, "csv", "tuning-curve")))
    assert list(zip(table["arm"], table["trials"], strict=True)) == [
        *product(["fixed"], (1, 3, 5)),
        ("auto", 1),
    ]
    assert table["space"][0] == "λ replay: 0.0625 to 16 (5 values)"
    assert json.loads(export_text(analysis, "json", "tuning-curve"))[1]["low"] == pytest.approx(
        table["low"][1]
    )
    for format in ("markdown", "latex"):
        assert "{:.1f} ({:.1f} to {:.1f})".format(*table.loc[1, "score":"high"]) in export_text(
            analysis, format, "tuning-curve"
        )
    with pytest.raises(CltuneError, match="no tuning curve"):
        export_text(StudyAnalysis(study(Planted("auto", **AUTO))), "latex", "tuning-curve")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "fixed", "lunch"),
    [("digits", [53.9, 79.1, 88.8], [54.6, 72.9, 81.1]), ("cifar10", [27.5, 33.7, 36.5], [26.8, 28.9, 29.0])],
)
def test_an_import_of_real_surfaces_agrees_with_a_direct_simulation(shared, data, fixed, lunch):
    runs = pd.read_csv(shared / "surfaces.csv").query("data == @data").drop(columns="data")
    curves = cltune.analyse(runs, hyperparameters=["lr", "lambda"]).tuning_curve.set_index(["arm", "trials"])[
        "score"
    ]
    np.testing.assert_allclose(
        [curves[arm][[1, 3, 10]] for arm in ("fixed", "lunch")], [fixed, lunch], atol=0.5
    )
