"""A run that fails gives its arm, or its setting, no advantage and costs it no place."""

import io
from pathlib import Path

import pandas as pd
import pytest

import cltune

TRAINER = """
def train(seed, order, alpha=1, fragile=False, unlucky=None):
    if fragile and seed > 99 and seed % 1000 % 4 == 3:
        return {"val_faa": float("nan"), "faa": float("nan")}
    if alpha == unlucky and seed == 0:
        raise MemoryError
    score = 40 + 20 * alpha + 3 * fragile + (seed * (1 + fragile) % 7) / 10
    return {"val_faa": score, "faa": score}
"""
STUDY = 'name = "s"\ntrainer.name = "train.py:train"\n'


def run(command, text):
    Path("train.py").write_text(TRAINER)
    Path("s.toml").write_text(STUDY + text)
    command("run", "s.toml", "--workers", "1", "--no-report", status=1)


@pytest.mark.slow
def test_a_trainer_that_ignores_the_seed_gets_no_verdict_and_no_more_draws(command):
    Path("train.py").write_text("def train(seed, order, level):\n    return {'faa': level}")
    Path("s.toml").write_text(STUDY + "arms = { a.trainer.level = 70, b.trainer.level = 72 }\n[verdict]")
    command("run", "s.toml", "--workers", 1, "--no-report")
    (row,) = cltune.load_verdicts("s").itertuples()
    assert row.verdict == "undecided" and row.runs == 48 and "the seed changed nothing" in row.sentence


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["runs", "draws"])
def test_a_failed_draw_blocks_the_verdict_and_every_export_says_so(command, budget):
    run(command, f"arms = {{ fragile = {{ trainer.fragile = true }}, sturdy = {{}} }}\nverdict.{budget} = 12")
    (row,) = cltune.load_verdicts("s").itertuples()
    assert (row.verdict, row.failed) == ("undecided", 3) and pd.isna(row.difference)
    assert "no verdict after 3 failed draws of fragile" in row.sentence
    for table in ("summary", "verdicts", "main", "hyperparameters", "methods"):
        for format in ("markdown", "latex"):
            assert "3 runs of fragile failed" in command("export", "s", "--table", table, "--format", format)
    main = pd.read_csv(io.StringIO(command("export", "s", "--table", "main", "--format", "csv")))
    assert not main["bold"].any() and list(main["failed"]) == [3, 0]
    assert (cltune.load_runs("s")["status"] == "failed").sum() == 3


def test_one_failed_run_does_not_drop_the_best_value_from_a_race(command):
    search = 'search = { sampler = "race", space."trainer.alpha" = [0, 1, 2] }'
    run(command, f"seeds = [0, 1, 2, 3]\ntrainer.unlucky = 2\n{search}")
    assert set(cltune.load_runs("s").query("chosen")["trainer.alpha"]) == {2}
    assert "1 run of default failed" in command("export", "s", "--table", "methods", "--format", "markdown")
