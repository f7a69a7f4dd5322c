"""The main table, the terminal, the report and the dashboard give the same verdicts."""

import io
import re
import tempfile
from dataclasses import replace
from html import unescape
from pathlib import Path

import optuna
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna_dashboard import get_note
from synthetic import Planted, study

from cltune.report import dashboard
from cltune.report.analysis import StudyAnalysis
from cltune.report.escaping import for_markdown
from cltune.report.export import export_text, paper_text
from cltune.report.page import write_report
from cltune.report.terminal import comparison_text
from cltune.results.draws import DRAW_BLOCK
from cltune.results.plans import VerdictPlan

NAMES = ("ant", "bee", "cat")
MIRRORED = {"better": "worse", "worse": "better"}


@st.composite
def studies(draw):
    count = draw(st.sampled_from([5, 12, 48]))
    budget = draw(st.sampled_from(["runs", "draws"]))
    plan = VerdictPlan(against=draw(st.sampled_from([None, *NAMES])), **{budget: count})
    arms = []
    for condition in draw(st.sampled_from([[{}], [{"method.buffer": 20}, {"method.buffer": 50}]])):
        for name in NAMES:
            height = draw(st.sampled_from([30, 78, 80, 80.2]))
            fate = draw(st.sampled_from(["complete"] * 4 + ["failed", "diverged"]))
            arms.append(
                Planted(
                    name,
                    lambda _, height=height: height,
                    {},
                    condition,
                    seeds=[0, *range(DRAW_BLOCK, DRAW_BLOCK + count)],
                    orders=["natural"],
                    noise=draw(st.sampled_from([0.2, 3])),
                    status=lambda _, seed, order, fate=fate: fate if seed == DRAW_BLOCK + 3 else "complete",
                    tasks=2,
                    condition=condition,
                )
            )
    results = study(*arms)
    results.runs.loc[results.runs["seed"] > 0, ["stage", "trial"]] = "verdict", 1
    return StudyAnalysis(replace(results, verdict=plan, finished=True))


def read(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


def check_main_table(analysis):
    verdicts = read(export_text(analysis, "csv", "verdicts"))
    assert set(verdicts.query("failed > 0")["verdict"]) <= {"undecided"}
    cells = read(paper_text([analysis], "csv", "main"))
    lines = paper_text([analysis], "markdown", "main").splitlines()
    shown = {row[0]: row[1:] for line in lines if (row := line.strip("| ").split(" | "))[0] in NAMES}
    for place, own in enumerate(cells[at : at + len(NAMES)] for at in range(0, len(cells), len(NAMES))):
        rows = verdicts[place * len(verdicts) * len(NAMES) // len(cells) :][: len(verdicts) * 3 // len(cells)]
        said = {(row.first, row.second): row.verdict for row in rows.itertuples()}
        said |= {(second, first): MIRRORED.get(word, word) for (first, second), word in said.items()}
        best = own.loc[own["mean"].idxmax()]
        for cell in own.itertuples():
            word, text = said.get((cell.arm, best["arm"]), ""), shown[cell.arm][place]
            bold = not cell.failed if cell.arm == best["arm"] else word in ("equivalent", "better")
            assert (cell.against_best, cell.bold) == (word, bold)
            assert ("**" in text, "°" in text) == (bold, word == "undecided")
    return verdicts


def check_ranking(analysis, verdicts):
    said = {(row.first, row.second): row.verdict for row in verdicts.itertuples()}
    said |= {(second, first): MIRRORED.get(word, word) for (first, second), word in said.items()}
    table = comparison_text(analysis).partition("\n---")[2].splitlines()[1 : 1 + len(NAMES)]
    names = [line.split()[0] for line in table]
    for line, name, below in zip(table, names, [*names[1:], None], strict=True):
        word = said.get((name, analysis.results.verdict.against or below))
        assert re.findall("better|worse|equivalent|undecided", line) == ([word] if word else [])


@settings(max_examples=4)
@given(studies())
def test_each_mark_follows_from_a_row_of_the_verdicts(analysis):
    check_main_table(analysis)


@pytest.mark.slow
@settings(max_examples=16)
@given(studies())
def test_every_output_gives_the_same_verdicts(analysis):
    verdicts = check_main_table(analysis)
    if not analysis.results.has_conditions:  # or else the terminal has the main table
        check_ranking(analysis, verdicts)
    with tempfile.TemporaryDirectory() as folder:
        page = unescape(write_report(analysis, Path(folder)).read_text(encoding="utf-8"))
    notes = dict.fromkeys(NAMES, "")
    for arm in analysis.results.arms:
        dashboard.annotate(shown := optuna.create_study(), analysis, arm.name)
        notes[arm.contender] += get_note(shown)
    for row in verdicts.itertuples():
        assert row.sentence in page
        assert all(for_markdown(row.sentence) in notes[name] for name in (row.first, row.second))
