"""What an outside trainer returns or reads cannot flatter it, or go stale."""

from pathlib import Path

import pytest

import cltune

TRAINER = """
from pathlib import Path

def train(seed, order, kind="whole", config=None):
    rows = [[90], [70 + seed % 3, 90], [50, 60, float(Path(config).read_text()) if config else 70]]
    if kind == "dead":
        return {"status": "diverged", "chance": 10}
    if kind == "transposed":
        rows = [[90, 75, 60], [0, 85, 70], [0, 0, 80]]
    rows = rows[:2] if kind == "short" and seed else rows
    return {"val": rows, "test": rows}
"""


@pytest.fixture
def run(command):
    Path("train.py").write_text(TRAINER)
    Path("s.toml").write_text('seeds = [0, 1]\ntrainer.name = "train.py:train"\n[arms.a]')
    return lambda **keys: cltune.run_study("s.toml", overrides=keys, workers=1)


@pytest.mark.parametrize(
    ("kind", "statuses", "cause"),
    [("short", ["complete", "failed"], "is cut short"), ("transposed", ["failed"] * 2, "looks transposed")],
)
def test_a_misshapen_matrix_fails_its_run(run, command, kind, statuses, cause):
    assert list(run(**{"trainer.kind": kind})["status"]) == statuses
    assert cause in command("status", "s")


def test_a_diverged_run_loses_also_in_forgetting(run):
    arms = {
        "a": {"search": {"space": {"trainer.kind": ["dead", "whole"]}}},
        "dead": {"trainer": {"kind": "dead"}},
    }
    runs = run(arms=arms, search={"objective": "forgetting"}, verdict={"draws": 5})
    assert set(runs.query("status == 'diverged'")["faa"]) == {10}
    (row,) = cltune.load_verdicts("s").itertuples()
    assert (row.verdict, row.first_setting, row.difference) == ("better", "trainer.kind = whole", -65)


def test_a_file_that_an_option_names_is_part_of_the_key(run):
    for last, mean in ((70, 60), (40, 50)):
        Path("cfg.json").write_text(str(last))
        assert list(run(**{"trainer.config": "cfg.json"})["faa"]) == [mean] * 2
