"""After any merge, both sides' exports are still there."""

import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cltune

TRAINER = """
import os, random

def train(seed, order, alpha=1, lead=0):
    score = 60 + lead + alpha + random.Random(f"{os.environ['SITE']} {seed} {alpha}").random()
    return {"val_faa": score, "faa": score}
"""
STUDY = """
seeds = [0, 1]
trainer.name = "train.py:train"
search.space."trainer.alpha" = [1, 9]
arms = { a = { trainer.lead = 5 }, b = {} }
verdict.runs = 3
"""
EDITS = [{}, {"verdict.runs": 5}, {"verdict": False}, {"seeds": [0, 2]}, {"robustness.draws": 4}]
SIDE = st.tuples(st.sampled_from("12"), st.lists(st.sampled_from(EDITS), min_size=1, max_size=2))


def exports(storage):
    """By revision, its rows."""
    found = []
    while True:
        try:
            runs = cltune.load_runs("s", storage=storage, revision=len(found) + 1)
        except cltune.CltuneError:
            return found
        found.append(
            {*runs[["arm", "stage", "trainer.alpha", "seed", "order", "faa"]].itertuples(False, None)}
        )


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ours=SIDE, theirs=SIDE)
def test_a_merge_loses_no_export_and_changes_no_number(command, monkeypatch, ours, theirs):
    Path("train.py").write_text(TRAINER)
    Path("s.toml").write_text(STUDY)
    for storage, (site, edits) in {"A": ours, "B": theirs}.items():
        shutil.rmtree(storage, ignore_errors=True)
        monkeypatch.setenv("SITE", site)
        for overrides in edits:
            cltune.run_study("s.toml", storage=storage, overrides=overrides, workers=1)
    own, other = exports("A"), exports("B")
    command("merge", "B", "--storage", "A")
    merged = exports("A")
    assert own[-1] <= merged[-1]
    assert all(any(rows <= now for now in merged) for rows in (*own, *other))
    command("merge", "B", "--storage", "A")
    assert exports("A") == merged


def test_another_study_of_the_same_name_needs_a_new_one(command):
    for storage, score in {"A": 70, "B": 60}.items():
        Path("s.csv").write_text(f"arm,faa\na,{score}")
        command("import", "s.csv", "--storage", storage)
    assert "cltune rename s NEW" in command("merge", "B", "--storage", "A", status=2)
    assert list(cltune.load_runs("s", storage="A")["faa"]) == [70]
