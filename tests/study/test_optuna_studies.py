"""`cltune.analyse` of Optuna's studies."""

import html
import math
import re
from itertools import product

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

import cltune
from cltune.errors import CltuneError

SPACE = {
    "lr": FloatDistribution(1e-5, 1, log=True),
    "narrow": FloatDistribution(1, 4, log=True),
    "dropout": FloatDistribution(0, 1),
    "loss": CategoricalDistribution(["l1", "l2", None]),
    "seed": IntDistribution(0, 99),
    "buffer": IntDistribution(0, 999),
}


def trial(value, state=TrialState.COMPLETE, attributes=None, constraints=None, **params):
    distributions = {key: SPACE[key] for key in params}
    return create_trial(
        state=state,
        value=value,
        params=params,
        distributions=distributions,
        user_attrs=attributes,
        constraints=constraints,
    )


def study_of(name, trials, direction="minimize"):
    study = optuna.create_study(study_name=name, direction=direction)
    study.add_trials(list(trials))
    return study


def grid(name, best, step, direction="minimize", seeds=6):
    """The best rate is 0.01. Its neighbours are a step worse, and the noise is a hundredth of a step."""
    random = np.random.default_rng(len(name))
    return study_of(
        name,
        (
            trial(best + step * (abs(at) + random.normal(0, 0.01)), lr=0.01 * 4.0**at, seed=seed, buffer=size)
            for at, seed, size in product((-1, 0, 1), range(seeds), (10, 20))
        ),
        direction,
    )


def words_of(analysis, folder):
    page = re.sub(r"<(script|style).*?</\1>", "", analysis.report(folder).read_text(), flags=re.S)
    titles = [str(figure.to_plotly_json()) for figure in analysis.figures.values()]
    axes = re.findall(r"'title': \{[^}]*'text': '([^']*)'", " ".join(titles))
    assert axes
    return " ".join(" ".join([repr(analysis), html.unescape(re.sub("<[^>]+>", " ", page)), *axes]).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("best", "step", "direction", "role"),
    [
        (3e-12, 1e-12, "minimize", "order"),
        (400, 250, "minimize", "condition"),
        (-2e4, -900, "maximize", "order"),
    ],
)
@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_an_objective_keeps_its_name_scale_and_direction(best, step, direction, role, tmp_path):
    studies = [grid("worse", best + step, step, direction), grid("ours", best, step, direction)]
    studies[0].set_metric_names(["val_outcome"])
    analysis = cltune.analyse(studies, columns={role: "buffer"})
    verdict = analysis.verdicts.iloc[0]
    assert verdict["verdict"] == "worse" and verdict["second_setting"] == "lr = 0.01"
    assert verdict["difference"] / step == pytest.approx(1, abs=0.02)
    assert 0.5 < min(verdict["low"] / step, verdict["high"] / step) < 1
    words = words_of(analysis, tmp_path)
    assert f"{verdict['difference']:+.3g} in val_outcome" in words
    assert not re.findall(
        r"FAA|accuracy|in percent|\b[Pp]oints?\b|test (?:data|val)|outcome \(%|\b0\.00 ", words
    )
    losses = re.findall(r"lr 4 times off loses (\S+) \((\S+) to ([^)]+)\)", words)
    assert losses and all(0.5 < float(end) / abs(step) < 2 for loss in losses for end in loss)


def test_only_a_given_margin_makes_arms_equivalent():
    studies = [grid("a", 0.003, 0.001), grid("bb", 0.003, 0.001)]
    found = (cltune.analyse(studies, ignore="buffer", margin=margin) for margin in (None, 1e-4))
    assert [own.verdicts["verdict"].item() for own in found] == ["undecided", "equivalent"]


def test_only_complete_feasible_trials_can_win_and_repeats_are_averaged():
    trials = [
        trial(0.0, TrialState.PRUNED, lr=0.1, loss="l1"),
        trial(None, TrialState.FAIL),
        trial(None, TrialState.RUNNING, lr=0.2, loss="l1"),
        trial(-math.inf, lr=0.3, loss="l1"),
        trial(0.0, constraints={"memory": 1}, lr=0.4, loss="l1"),
        *(trial(value, lr=0.5, loss="l2") for value in (1, 9)),
        trial(4, lr=0.6, loss=None),
    ]
    analysis = cltune.analyse(study_of("mine", trials))
    best = analysis.summary.iloc[0]
    assert (best["chosen"], best["minimize:objective_mean"]) == ("lr = 0.6, loss = none", 4)
    assert best["worst_minimize:objective"] == 5
    said = " ".join(repr(analysis).split())
    for note in ("waiting: 1", "constraint: 1", "and seed: 1", "infinite value: 2", "not chosen: 1"):
        assert f"{note} trial" in said


@pytest.mark.slow
def test_a_sampled_study_gets_importances_and_its_own_scales():
    def loss(one):
        narrow, dropout = one.suggest_float("narrow", 1, 4, log=True), one.suggest_float("dropout", 0, 1)
        return 1e-3 * (math.log(narrow / 2) ** 2 + 0.01 * dropout), dropout

    study = optuna.create_study(directions=["minimize", "maximize"], sampler=optuna.samplers.RandomSampler(0))
    study.optimize(loss, 40)
    analysis = cltune.analyse(study)
    assert analysis.summary["minimize:objective_mean"].item() == min(one.values[0] for one in study.trials)
    assert "first of several objectives" in " ".join(repr(analysis).split())
    narrow, dropout = analysis.figures["importance"].data[0].x
    assert narrow > 80 and dropout < 10
    for key, scale in (("narrow", math.log10), ("dropout", float)):
        places = sorted(scale(one.params[key]) for one in study.trials)
        assert list(analysis.figures[f"sensitivity-{key}"].data[0].x) == pytest.approx(places)


def test_a_conditional_parameter_keeps_its_scale():
    rates = np.geomspace(1e-5, 0.1, 12)
    trials = [trial(0, loss="l1"), *(trial(lr, lr=lr, loss="l2") for lr in rates)]
    figure = cltune.analyse(study_of("mine", trials)).figures["sensitivity-lr"]
    without, *places = figure.data[0].x
    assert places == pytest.approx(np.log10(rates)) and without < places[0]
    assert figure.layout.xaxis.ticktext[0] == "none"


def test_attributes_can_name_arms_and_seeds():
    trials = (
        trial(base + lr + fold / 100 * base, attributes={"method": arm, "fold": fold}, lr=lr)
        for (arm, base), lr, fold in product((("a", 1), ("b", 2)), (0.1, 0.2), range(4))
    )
    analysis = cltune.analyse(study_of("both", trials), columns={"arm": "method", "seed": "fold"})
    assert analysis.verdicts[["first", "verdict", "runs"]].to_numpy().tolist() == [["a", "better", 3]]


def test_without_repeats_on_other_seeds_there_is_no_verdict():
    random = np.random.default_rng(0)
    for seeds in ({}, {"seed": 0}, None):
        studies = [
            study_of(
                name,
                (trial(base + lr, lr=lr, **({"seed": n % 5} if seeds is None else seeds)) for n, lr in lrs),
            )
            for name, base in (("a", 0), ("b", 9))
            for lrs in [enumerate(random.uniform(0.1, 1, 20))]
        ]
        verdict = cltune.analyse(studies).verdicts.iloc[0]
        assert verdict["verdict"] == "undecided" and "4 or more seeds" in verdict["sentence"]


def test_studies_that_cannot_be_read_or_compared_are_refused():
    one = study_of("a", [trial(1, lr=0.1, seed=0)])
    for studies, options, cause in (
        ([one, study_of("b", [trial(1, lr=0.1, seed=0)], "maximize")], {}, "differ in their direction"),
        ([one, one], {}, "two of the studies are called 'a'"),
        ([one, study_of("b", [trial(1, lr=0.1)])], {}, "trial 0 of 'b' has no 'seed'"),
        ([one, study_of("b", [])], {}, "'b' has no complete"),
        (study_of("b", [trial(1, attributes={"seed": "x"})]), {}, "a seed must be a whole number"),
        (one, {"columns": {"arm": "model"}}, "no parameter or user attribute is called 'model'"),
        (one, {"columns": {"faa": "lr"}}, "takes the roles"),
        (cltune.analyse(one).runs, {}, "is the export of an Optuna study"),
        ([], {}, "analyse takes"),
    ):
        with pytest.raises(CltuneError, match=cause):
            cltune.analyse(studies, **options)


def test_between_arms_a_budget_is_a_condition():
    verdicts = cltune.analyse([grid("a", 3, 1), grid("bb", 5, 1)]).verdicts
    assert verdicts["condition"].tolist() == ["buffer = 10", "buffer = 20"]
