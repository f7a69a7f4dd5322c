"""One figure or table for a paper: its name, its data and its labels."""

from dataclasses import replace

import pandas as pd
import pytest
from synthetic import Planted, peak, study

import cltune
from cltune.report.analysis import StudyAnalysis
from cltune.report.escaping import for_plotly
from cltune.report.export import export_text
from cltune.report.figures.canvas import file_name
from cltune.report.page import write_figures

RUNS = pd.DataFrame(
    {"arm": arm, "buffer": buffer, "alpha": alpha, "seed": seed}
    | dict.fromkeys(("faa", "val_faa"), 50 + buffer / 10 - abs(alpha - 0.25) + seed + len(arm))
    for arm in ("ER", "DER++")
    for buffer in (20, 100)
    for alpha in (0.125, 0.25, 1)
    for seed in range(3)
)


@pytest.fixture(scope="module")
def found():
    return cltune.analyse(RUNS, columns={"condition": "buffer"}, hyperparameters=["alpha"])


def test_a_figures_data_has_real_values(found):
    scores = found.figure_data["conditions"].set_index(["series", "buffer"]).iloc[:, 0]
    assert scores.to_dict() == {("ER", 20): 55, ("ER", 100): 63, ("DER++", 20): 58, ("DER++", 100): 66}
    assert set(found.figure_data["conditions-derpp-alpha"]["alpha"]) == {0.125, 0.25, 1}


def test_a_figure_comes_without_its_caption(found):
    assert not found.figures["conditions"].layout.annotations
    assert found.captions.keys() == found.figures.keys() and "each condition" in found.captions["conditions"]


def test_names_are_readable():
    assert file_name("matrix", "Ours (λ = 4)", "Café") == "matrix-ours-lambda-4-cafe"


@pytest.mark.slow
def test_only_the_named_figure_is_written(tmp_path):
    analysis = StudyAnalysis(study(Planted("a", peak()), Planted("b", peak(70))))
    folder = write_figures(analysis, tmp_path, ["verdicts"], ["svg"])
    assert {path.name for path in folder.iterdir()} == {
        "verdicts.svg",
        "verdicts.wide.svg",
        "verdicts.csv",
        "captions.txt",
    }
    with pytest.raises(cltune.CltuneError, match="Did you mean 'verdicts'"):
        write_figures(analysis, tmp_path, ["verdict"], ["svg"])


@pytest.mark.parametrize(
    ("label", "latex"),
    [
        (r"Ours & \(\lambda_{\mathrm{r}}^2\)", r"Ours \& $\lambda_{\mathrm{r}}^2$"),
        (r"$\alpha$", r"$\$$$\backslash$alpha$\$$"),
        (r"\(\input{x}\)", r"$\backslash$($\backslash$input"),
        (r"\(a__b\)", r"$\backslash$(a\_\_b"),
    ],
)
def test_only_marked_and_known_mathematics_is_set_as_such(label, latex):
    results = replace(study(Planted("a", peak()), Planted(r"\(q\)", peak())), labels={"a": label})
    text = export_text(StudyAnalysis(results), "booktabs")
    assert latex in text and "$q$" not in text
    assert r"\toprule" in text and r"\hline" not in text and r"\label{tab:toy-summary}" in text


def test_a_figure_has_it_as_subscripts():
    assert for_plotly(r"<i> \(\lambda_{\mathrm{r}}^2\)") == "&lt;i&gt; λ<sub>r</sub><sup>2</sup>"
