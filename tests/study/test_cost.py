"""What `plan` and `status` say a study will take."""

import re
from pathlib import Path

import numpy as np
import pytest

import cltune
from cltune.stats.power import draws_to_detect
from cltune.stats.verdicts import Rule, look_at_draws

TRAINER = """
import random

def train(seed, order, alpha=1.0, lead=0.0):
    score = 70 + lead - abs(alpha - 2) / 2 + random.Random(f"{seed} {order} {alpha} {lead}").gauss(0, 1)
    return {"val_faa": score, "faa": score}
"""
OUTSIDE = """
name = "s"
seeds = [0, 1, 2]
orders = [0]
trainer.name = "train.py:train"
search.space."trainer.alpha" = [1, 2, 8]
arms = { a = {}, b.trainer.lead = 3 }
"""
BUILT_IN = 'seeds = [0]\norders = [0]\nmethod.name = "er"\ndata = { name = "digits", tasks = 3 }\n'


@pytest.fixture
def outside(command):
    Path("train.py").write_text(TRAINER)
    Path("s.toml").write_text(OUTSIDE)
    return command


def stages(text):
    rows = re.findall(r"^(\w+) +([\d,]+) +([\d,]+)$", text.partition("least runs")[2], re.MULTILINE)
    return {stage: [int(count.replace(",", "")) for count in span] for stage, *span in rows}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["verdict.runs=12"],
        ["search.sampler=race", "verdict.draws=5"],
        ["robustness.draws=4", "verdict.draws=3"],
    ],
)
def test_a_study_takes_from_the_least_to_the_most_runs(outside, settings):
    flags = [f"--set={setting}" for setting in settings]
    planned = stages(outside("plan", "s.toml", *flags))
    outside("run", "s.toml", "--workers", "1", "--no-report", *flags)
    runs = cltune.load_runs("s").drop_duplicates("run")
    assert planned["all"][0] <= len(runs) <= planned["all"][1]
    assert planned["tuning"] == [6 if "race" in settings[0] else 18, 18]


@pytest.mark.slow
def test_an_outside_trainer_is_forecast_from_its_stored_runs(outside):
    before = " ".join(outside("plan", "s.toml", "--time").split())
    assert "no stored run" in before and "Forecast for" not in before and "to detect" not in before
    outside("run", "s.toml", "--workers", "1", "--no-report")
    assert "Forecast for 1 worker" in outside(
        "plan", "s.toml", "--time", "--workers", "1", "--set", "seeds=[0,1,2,3]"
    )
    runs = cltune.load_runs("s").query("chosen").pivot(index="seed", columns="arm", values="faa")
    sd = (runs["a"] - runs["b"]).std()
    for said in (outside("plan", "s.toml"), outside("status", "s")):
        assert re.search(rf"b − a +{sd:.2f} +3 +{draws_to_detect(1, sd, 0.05)} draws", said), said


@pytest.mark.slow
def test_a_forecast_stores_nothing(command):
    Path("s.toml").write_text(BUILT_IN)
    said = " ".join(command("plan", "s.toml", "--time", "--device", "cpu", "--workers", "1").split())
    assert re.search(r"1 worker on cpu: [\d.,]+ \w+, [\d.]+ GB of memory and \d+ MB of disk", said)
    assert not Path("storage").exists()


@pytest.mark.parametrize(("points", "comparisons"), [(1, 1), (2, 6), (5, 1)])
def test_that_many_draws_find_the_difference_four_times_in_five(points, comparisons):
    rule, random = Rule(1e-6, comparisons), np.random.default_rng(0)
    draws = draws_to_detect(points, 3, rule.level)

    def found(count):
        return np.mean(
            [look_at_draws(random.normal(points, 3, count), rule).verdict == "better" for _ in range(600)]
        )

    assert 0.76 < found(draws) < 0.93 and found(draws * 2 // 3) < 0.72
