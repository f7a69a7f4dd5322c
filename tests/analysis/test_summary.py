"""The headline, and the one screen that the terminal and the report's top share."""

from dataclasses import replace
from html import unescape
from itertools import product

import optuna
import pytest
from optuna_dashboard import get_note
from synthetic import GRID, LAMBDA, Planted, peak, study

from cltune.report.analysis import StudyAnalysis
from cltune.report.chapters import figures_of
from cltune.report.dashboard import annotate
from cltune.report.headline import headline, headline_over_conditions
from cltune.report.page import write_report
from cltune.report.questions.verdicts import sentence
from cltune.report.summary import summary_of
from cltune.report.table_text import TERMINAL_WIDTH
from cltune.report.terminal import comparison_text
from cltune.results.draws import DRAW_BLOCK
from cltune.results.plans import VerdictPlan

LEARNED = {"weighting.name": "uncertainty"}
AROUND_THE_SUMMARY = 4  # the lines that `run` adds


def drawn(name, height, draws=24, **options):
    """An arm with eight runs in tuning, and these fresh draws."""
    seeds = [*range(8), *range(DRAW_BLOCK, DRAW_BLOCK + draws)]
    return Planted(
        name, **({"score": peak(height), "seeds": seeds, "orders": ["natural"], "tasks": 2} | options)
    )


def judged(*arms, **plan):
    results = study(*arms)
    runs = results.runs
    fresh = runs["seed"] >= DRAW_BLOCK
    best = runs[~fresh].groupby(["arm", "trial"])["val_faa"].mean().groupby("arm").idxmax()
    at_best = runs.set_index(["arm", "trial"]).index.isin(best)
    runs = runs.assign(stage=runs["stage"].mask(fresh, "verdict"))[~fresh | at_best]
    plan = VerdictPlan(**({"draws": 24, "settings": "chosen"} | plan))
    return StudyAnalysis(replace(results, runs=runs, verdict=plan, finished=True))


def said(analysis):
    return " ".join(headline(analysis, analysis.groups[0]))


def test_the_headline_names_the_winner_and_what_learning_is_worth():
    untuned = {"space": {}, "settings": {"weighting.name": "auto"}}
    text = said(
        judged(drawn("fixed", 80.1), drawn("lunch", 77, settings=LEARNED), drawn("auto", 80, **untuned))
    )
    assert "It matches auto, and beats lunch." in text or "It matches fixed, and beats lunch." in text
    assert "Learning λ does not pay here: lunch trails fixed by 3." in text
    assert "Without tuning, auto matches fixed." in text and "cautions" not in text


def test_only_an_arm_that_beats_all_wins():
    assert said(judged(drawn("a", 80), drawn("b", 70))).startswith("a wins on final average accuracy")
    noisy = said(judged(*(drawn(name, 80, noise=9, space={}) for name in "ab"), drawn("c", 20)))
    assert "is not told apart from" in noisy and "wins" not in noisy
    assert "wins" not in said(StudyAnalysis(study(Planted("a"), Planted("b", peak(20)))))


def test_a_gain_from_learning_says_that_the_rate_was_not_tuned():
    rate = {"train.lr": 0.1}
    text = said(judged(drawn("fixed", 70, settings=rate), drawn("lunch", 80, settings=LEARNED | rate)))
    assert "At a rate that was not tuned, learning λ pays here: lunch beats fixed" in text


def test_a_caveat_is_marked_only_if_it_could_change_the_verdict():
    def verdict(height):
        edge = drawn("edge", height, score=peak(height, at=16))
        return summary_of(judged(drawn("inside", 70), edge)).blocks[0].tables[0].rows[0][-1]

    assert verdict(60).endswith("!") and not verdict(80).endswith("!")


def test_a_difference_from_fewer_draws_than_the_means_says_so():
    analysis = judged(drawn("a", 80, 48), drawn("b", 40, 24))
    assert summary_of(analysis).blocks[0].tables[0].rows[0][-1].endswith(", 24 draws")


def test_a_key_that_hardly_moves_the_score_earns_no_advice():
    def cautions(slope):
        arm = Planted("a", peak(at=16, slope=slope), noise=0)
        return " ".join(summary_of(StudyAnalysis(study(arm))).cautions)

    assert "edge" in cautions(1) and "edge" not in cautions(0.1 / 8)


@pytest.mark.parametrize(("margin", "advised"), [(1.0, False), (0.01, True)])
def test_the_dashboards_advice_goes_by_the_studys_margin(margin, advised):
    results = study(Planted("a", peak(at=16, slope=0.1 / 8), noise=0))
    analysis = StudyAnalysis(replace(results, verdict=VerdictPlan(margin)))
    shown = optuna.create_study()
    annotate(shown, analysis, "a")
    assert ("edge" in " ".join(summary_of(analysis).cautions)) == advised
    assert ("edge" in get_note(shown)) == advised


def test_cached_features_are_not_cheaper_than_the_backbone_that_made_them():
    def verdict(settings):
        results = study(Planted("whole"), Planted("cached", settings=settings))
        sizes = results.runs["arm"].map({"whole": 4e7, "cached": 1e4})
        analysis = StudyAnalysis(replace(results, runs=results.runs.assign(memory_bytes=sizes)))
        return sentence(analysis.comparisons[0], analysis) + comparison_text(analysis)

    assert "times the bytes kept" in verdict({})
    cached = verdict({"data.features": "resnet18"})
    assert "times the bytes kept" not in cached and "10k + backbone" in cached


def test_each_row_of_the_tuning_curves_data_is_labelled():
    table = figures_of(StudyAnalysis(study(Planted("a"), Planted("b", space={}))))["expected-best"].table()
    assert not table.duplicated(["series", "trials"]).any()
    assert set(table["series"]) == {"a", "b", "b, as a level"}


def test_with_conditions_the_first_screen_says_what_the_arms_are_and_cost(tmp_path):
    conditions = [{"method.buffer": size} for size in (20, 50)]
    results = study(
        *(
            Planted(name, settings=own | condition, condition=condition, seeds=[0, 1])
            for condition in conditions
            for name, own in (("fixed", {}), ("lunch", LEARNED))
        )
    )
    runs = results.runs.assign(parameters=2410, flops=3e8)
    page = write_report(StudyAnalysis(replace(results, runs=runs)), tmp_path).read_text(encoding="utf-8")
    first = unescape(page.partition("<main>")[2].partition("</section>")[0])
    assert all(text in first for text in ("On average over the 2", "replay, learned λ", "2.41k", "300M"))


def test_conditions_without_a_common_mean_name_each_columns_best():
    arms = [
        Planted(name, peak(height), settings=own, condition=own, task_identity=name == "told", seeds=[0])
        for own in ({"method.buffer": 20}, {"method.buffer": 50})
        for name, height in (("low", 60), ("high", 70), ("told", 90))
    ]
    first = headline_over_conditions(StudyAnalysis(study(*arms)))[0]
    assert first.count("high (") == first.count("told (") == 2 and "low" not in first


def crowded(sizes, space, told):
    """Eight arms with long names, and much to be cautious of. told: how many are given the task."""
    arms = []
    for place, size in product(range(8), sizes):
        condition = {"method.buffer": size} if size else {}
        own = [{}, LEARNED, {"train.epochs": place}][place % 3] | condition
        fates = {(1, "1"): ["complete", "failed", "diverged", "complete"][place % 4]}
        shape = {"seeds": [0, 1], "orders": ["0", "1"], "tasks": 2, "task_identity": place < told}
        shape["status"] = lambda _, *draw, fates=fates: fates.get(draw, "complete")
        score = peak(80 - place, 4.0 ** (place % 3), place)
        arms.append(Planted(f"a long name {place}", score, space, own, condition=condition, **shape))
    return StudyAnalysis(replace(study(*arms), imported=("Imported: some runs.",)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "space", "told"),
    [
        ([None], {LAMBDA: GRID}, 0),
        ([None], {LAMBDA: GRID[1:4], "train.lr": [0.0125], "lambda.logits": [0.075]}, 0),
        ([None], {LAMBDA: GRID[1:4]}, 4),
        (range(20, 28), {LAMBDA: GRID[1:3], "train.lr": [0.0125]}, 0),
    ],
)
def test_eight_arms_fit_forty_lines(sizes, space, told):
    analysis = crowded(sizes, space, told)
    lines = comparison_text(analysis).splitlines()
    assert len(lines) + AROUND_THE_SUMMARY <= 40 and max(map(len, lines)) <= TERMINAL_WIDTH
    text, cautions = " ".join(" ".join(lines).split()), summary_of(analysis).cautions
    left = sum(caution not in text for caution in cautions)
    assert cautions and (not left or f"{left} more caution" in text)
