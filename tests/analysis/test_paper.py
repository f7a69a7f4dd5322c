"""A paper's tables, and the answers across conditions, on planted scores."""

import io
from itertools import product

import pandas as pd
import pytest
from synthetic import Planted, peak, study

from cltune.report.analysis import StudyAnalysis
from cltune.report.export import paper_text
from cltune.report.questions.conditions import ONE_SETTING, RANKING, across


def under(buffer, name, score, **more):
    given = {"method.buffer": buffer}
    return Planted(name, score, settings=given, condition=given, **more)


def cells(*studies):
    table = pd.read_csv(io.StringIO(paper_text(list(map(StudyAnalysis, studies)), "csv", "main")))
    return table.set_index(["condition.method.buffer", "arm"])


def answers(*arms):
    return {(arm, question): text for arm, question, text in across(StudyAnalysis(study(*arms)))}


def test_bold_is_for_the_best_of_a_column_and_all_equivalent_to_it():
    heights = {"best": 40, "close": 39.9, "far": 30}
    arms = [
        under(b, name, peak(heights[name] + b / 10), noise=0.1) for b, name in product((50, 500), heights)
    ]
    table = cells(study(*arms))
    assert table["bold"].to_dict() == {(b, name): name != "far" for b, name in product((50, 500), heights)}
    markdown = paper_text([StudyAnalysis(study(*arms))], "markdown", "main")
    assert f"**{table.loc[(50, 'best'), 'mean']:.1f} ± {table.loc[(50, 'best'), 'sd']:.1f}**" in markdown
    assert paper_text([StudyAnalysis(study(*arms))], "latex", "main").count("\\textbf") == 4 + 2


def test_two_studies_share_a_column_only_at_the_same_budget():
    ours = study(under(50, "ours", peak(60)), under(500, "ours", peak(80)), name="first")
    theirs = study(under(50, "theirs", peak(70)), under(200, "theirs", peak(90)), name="second")
    assert cells(ours, theirs)["best"].to_dict() == {
        (50, "ours"): False,
        (50, "theirs"): True,
        (200, "theirs"): True,
        (500, "ours"): True,
    }


def test_the_loss_of_one_weight_for_all_is_the_planted_one():
    """From 1 to 4 are two doublings, at 2 points each, in one of three conditions."""
    arms = [under(buffer, "er", peak(at=at), noise=0) for buffer, at in ((50, 1), (200, 1), (500, 4))]
    said = answers(*arms)["er", ONE_SETTING]
    assert "= 1 in all 3 conditions loses 1.3 points" in said
    assert "loses most, 4.0, with buffer = 500" in said.replace("method.", "")


@pytest.mark.parametrize(
    ("lead", "said"),
    [(5, "is the same in both conditions"), (-5, "each is shown to be better somewhere")],
)
def test_it_says_whether_the_ranking_holds(lead, said):
    arms = [under(50, "a", peak(55)), under(50, "b", peak(50))]
    arms += [under(500, "a", peak(70 + lead)), under(500, "b", peak(70))]
    assert said in answers(*arms)["", RANKING]
