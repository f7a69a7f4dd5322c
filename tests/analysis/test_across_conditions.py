"""Means, ranks, verdicts on the mean and transfer between conditions, on planted scores."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from synthetic import LAMBDA, Planted, peak, study

from cltune.errors import CltuneError
from cltune.report.analysis import StudyAnalysis
from cltune.report.export import export_text, paper_text
from cltune.report.questions.condition_maps import score_against_shared_loss
from cltune.report.questions.conditions import across
from cltune.results.plans import VerdictPlan


def under(buffer, name, score, **more):
    given = {"method.buffer": buffer}
    return Planted(name, score, settings=given, condition=given, **more)


def table(results, name):
    analysis = StudyAnalysis(results)
    text = paper_text([analysis], "csv", name) if name == "main" else export_text(analysis, "csv", name)
    return pd.read_csv(io.StringIO(text))


def drawn(leads, draws, runs=64, noise=1.0, seed=0):
    """Two untuned arms with fresh draws. By condition: a's lead over b, and how many draws both have."""
    arms = [under(at, name, peak(60), space={}, seeds=[0], orders=["0"]) for at in leads for name in "ab"]
    results, random = study(*arms), np.random.default_rng(seed)
    rows = [results.runs]
    for at, (arm, (_, row)) in enumerate(zip(arms, results.runs.iterrows(), strict=True)):
        buffer = arm.condition["method.buffer"]
        seeds = 1_000_000 + np.arange(draws[buffer])
        faa = 60 + leads[buffer] * (arm.name == "a") + noise * random.normal(size=len(seeds))
        fresh = {"stage": "verdict", "trial": 1, "seed": seeds, "order": seeds.astype(str), "faa": faa}
        rows.append(pd.DataFrame(row.to_dict() | fresh | {"run": [f"{at} {n}" for n in seeds]}))
    return replace(results, runs=pd.concat(rows, ignore_index=True), verdict=VerdictPlan(runs=runs))


def test_the_best_mean_need_not_have_the_best_mean_rank():
    heights = {1: {"a": 80, "b": 50}, 2: {"a": 49, "b": 52}, 3: {"a": 49, "b": 52}}
    exact = {"noise": 0, "seed_sd": 0, "order_sd": 0}
    results = study(*(under(at, n, peak(h), **exact) for at, own in heights.items() for n, h in own.items()))
    rows = table(results, "main").groupby("arm").first()
    assert rows["mean_over_conditions"].tolist() == pytest.approx([178 / 3, 154 / 3])
    assert rows["mean_rank"].tolist() == pytest.approx([5 / 3, 4 / 3])
    assert "| **59.3** | 1.7 |" in paper_text([StudyAnalysis(results)], "markdown", "main")


@pytest.mark.parametrize(("leads", "verdict"), [({1: 12, 2: -4}, "better"), ({1: 8, 2: -8}, "equivalent")])
def test_the_verdict_is_on_the_mean_and_no_single_condition(leads, verdict):
    results = drawn(leads, {1: 64, 2: 64})
    (row,) = table(results, "mean-verdicts").itertuples()
    assert table(results, "verdicts")["verdict"].tolist() == ["better", "worse"]
    assert row.verdict == verdict and row.low < sum(leads.values()) / 2 < row.high
    assert row.sentence in [text for *_, text in across(StudyAnalysis(results))]


def test_it_uses_only_shared_draws_and_takes_no_look_where_one_condition_stopped():
    results = drawn({1: 12, 2: -4}, {1: 12, 2: 64})
    (row,) = table(results, "mean-verdicts").itertuples()
    shared = results.runs.query("stage == 'verdict' and seed < 1_000_012").groupby("arm")["faa"].mean()
    assert (row.runs, row.difference) == (12, pytest.approx(shared["a"] - shared["b"]))
    assert row.verdict == "undecided" and "more draws in every condition" in row.sentence


def two_peaks(apart=4, **more):
    places = ((1, 1), (2, 1), (3, apart))
    return study(
        *(under(buffer, "er", peak(70 + buffer, at), noise=0, **more) for buffer, at in places),
        *(under(buffer, "auto", peak(60), noise=0, space={}) for buffer, _ in places),
    )


@pytest.mark.parametrize(("apart", "lost"), [(4, 4), (1, 0)])
def test_transfer_and_the_shared_setting_lose_what_was_planted(apart, lost):
    results = two_peaks(apart)
    losses = table(results, "transfer").pivot_table("loss", "tuned_on", "used_on").to_numpy()
    assert losses == pytest.approx(np.array([[0, 0, lost], [0, 0, lost], [lost, lost, 0]]))
    (figure,) = score_against_shared_loss(StudyAnalysis(results).groups)
    (tuned, untuned), scores = ([trace[side][0] for trace in figure.data] for side in "xy")
    assert (tuned, untuned, scores[0] - scores[1]) == pytest.approx((lost / 3, 0, 12))


@pytest.mark.parametrize("winner_too", [False, True])
def test_a_setting_that_a_race_dropped_gets_no_loss(winner_too):
    results = two_peaks()
    runs, arms = results.runs, [replace(arm, sampler="race") if arm.space else arm for arm in results.arms]
    cut = (runs["condition.method.buffer"] == 3) & (runs["arm"] == "er") & (runs["seed"] > 0)
    results = replace(results, arms=tuple(arms), runs=runs[~(cut & (winner_too | (runs[LAMBDA] != 4)))])
    rows, analysis = table(results, "transfer"), StudyAnalysis(results)
    dropped = rows[rows["status"] == "dropped"]
    assert set(dropped["used_on"]) == {"method.buffer = 3"} and dropped["loss"].isna().all()
    assert dropped["loss_until_dropped"].tolist() == pytest.approx([4, 4])
    assert "a race ended it after 3 runs" in str(across(analysis))
    assert "likely too high" in next(score_against_shared_loss(analysis.groups)).caption


@pytest.mark.parametrize("name", ["transfer", "mean-verdicts"])
def test_without_conditions_there_are_no_such_tables(name):
    with pytest.raises(CltuneError, match=r"needs \[conditions\]"):
        table(replace(study(Planted("a"), Planted("b")), verdict=VerdictPlan(), imported=()), name)
