"""[robustness], on an outside trainer with planted effects."""

import io
import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cltune

TRAINER = """
import math, random
from cltune import class_order

def train(seed, order, alpha=1.0, lead=0.0, by_seed=0.0, by_class=0.0, slope=0.0, size=10, breaks=None):
    if seed == breaks:
        raise ValueError("broken")
    score = 70 + lead - slope * abs(math.log(alpha / 2, 4)) + by_seed * random.Random(seed).gauss(0, 1)
    score -= by_class * (3 in class_order(order, 10)[5:])
    score += random.Random(f"{seed} {order} {alpha} {lead}").gauss(0, 0.2)
    return {"val_faa": score, "faa": score - 1, "parameters": size}
"""
STUDY = """
name = "s"
seeds = [0, 1]
orders = [0, 1]
data = { name = "digits", tasks = 2 }
trainer = { name = "train.py:train", alpha = 1.0 }
search.space."trainer.alpha" = [0.5, 2, 8]
verdict = { draws = 6, settings = "chosen" }
arms.seeds.trainer = { lead = 9, by_seed = 3, slope = 5, size = 100 }
arms.orders.trainer = { lead = 4, by_class = 12, slope = 0.3 }
arms.steady.trainer = { lead = -6, slope = 5 }
[robustness]
"""
SMALL = ("--set", "robustness.draws=4", "--unset", "arms.orders")


@pytest.fixture
def run(command):
    Path("train.py").write_text(TRAINER)
    Path("s.toml").write_text(STUDY)
    return lambda *flags, **how: command("run", "s.toml", "--workers", "1", *flags, **how)


@pytest.mark.slow
def test_planted_effects_are_found_and_absent_ones_are_not(run, command):
    printed = run()
    table = pd.read_csv(io.StringIO(command("export", "s", "--table", "robustness")), index_col="arm")
    assert table["larger"].fillna("").to_dict() == {"seeds": "seed", "orders": "order", "steady": ""}
    assert table["lambda_matters"].to_dict() == {"seeds": "yes", "orders": "no", "steady": "yes"}
    assert table["harmful_classes"].fillna("").to_dict() == {"seeds": "", "orders": "3 last", "steady": ""}
    for name, truths in {"seed_sd": (3, 0.2, 0.2), "order_sd": (0.2, 6, 0.2), "sd": (3, 6, 0.2)}.items():
        assert ((table[f"{name}_low"] < list(truths)) & (table[f"{name}_high"] > list(truths))).all()
    assert table.at["orders", "worst_order_score"] == pytest.approx(61, abs=0.5)
    assert table.at["orders", "best_order_score"] == pytest.approx(73, abs=0.5)
    assert "3" in json.loads(table.at["orders", "worst_order_classes"])[-1]

    runs = cltune.load_runs("s")
    assert runs.query("stage == 'verdict'").groupby("arm").size().tolist() == [6] * 3
    own = dict(list(runs.query("arm == 'seeds'").groupby("stage")))
    base = own["robustness"]
    assert base["faa"].std() == pytest.approx(table.at["seeds", "sd"])
    crossed = pd.concat([base[:12], own["other-seed"], own["other-order"]]).pivot(
        index="seed", columns="order", values="faa"
    )
    assert crossed.shape == (12, 12) and crossed.notna().all(axis=None)
    for arm, source in {"seeds": "seed", "orders": "order", "steady": "luck"}.items():
        assert table.at[arm, f"{source}_share_high"] > 99 and table.at[arm, f"{source}_share"] > 80
    assert table["worst_order"].notna().to_dict() == {"seeds": False, "orders": True, "steady": False}
    assert set(own["other-setting"]["trainer.alpha"]) == {
        0.5,
        1,
        8,
    }  # with the default, which is off the grid
    again = runs.query("arm == 'orders' and stage == 'extreme-order'")
    again = again[again["order"] == f"{table.at['orders', 'worst_order']:.0f}"]
    assert again["faa"].mean() == pytest.approx(table.at["orders", "worst_order_score"])
    assert not {*again["seed"]} & {*runs.query("stage != 'extreme-order'")["seed"]}

    assert printed.count("\n") < 40 and "times the parameters of" in printed
    assert re.search(r"seeds +yes: trainer.alpha (4.9|5.0|5.1) .* mostly seeds", printed)
    page = unescape(next(Path("storage/reports").glob("*/index.html")).read_text(encoding="utf-8"))
    assert "steady is steadier than seeds and orders." in page
    assert "The ranking does not hold there: steady leads orders" in page
    assert "seeds has 10.0 times the parameters of orders." in page
    assert {"distribution", "relative-sensitivity"} <= cltune.load_study("s").figures.keys()
    back = cltune.analyse(runs).robustness.set_index("arm")
    np.testing.assert_allclose(
        back[["sd", "seed_sd", "worst_order_score"]], table[["sd", "seed_sd", "worst_order_score"]]
    )
    assert "0 runs trained" in run("--no-report")


def test_a_failed_run_withholds_its_arms_answers(run):
    run(*SMALL, "--set", "arms.seeds.trainer.breaks=1000002", "--no-report", status=1)
    study = cltune.load_study("s")
    assert study.robustness["sd"].isna().tolist() == [True, False]
    assert any(text.startswith("seeds: its robustness is withheld") for text in study.cautions)


@pytest.mark.parametrize("orders", ["['natural']", "['natural', 'standard']"])
def test_fixed_orders_stay_fixed(run, orders):
    run(*SMALL, "--set", f"orders={orders}", "--no-report")
    study, one = cltune.load_study("s"), "standard" not in orders
    assert set(study.runs["order"]) <= {"natural", "standard"}
    assert study.robustness["order_sd"].isna().all() == one and study.robustness["seed_sd"].notna().all()


def test_the_report_says_where_the_variance_is_from(run, tmp_path):
    run(*SMALL)
    (page,) = tmp_path.rglob("index.html")
    assert "Seeds explain most of the variance of seeds." in page.read_text(encoding="utf-8")


def test_each_condition_has_its_answers_in_the_report(run, tmp_path):
    printed = run(*SMALL, "--set", 'conditions={"trainer.by_class" = [0, 12]}')
    assert "On average over the 2 conditions, seeds wins" in printed
    (page,) = tmp_path.rglob("index.html")
    assert page.read_text(encoding="utf-8").count("Seeds, orders or luck?</h2>") == 1
    assert len(cltune.load_study("s").answers.query("question == 'Does it survive?'")) == 4


def test_fewer_draws_make_a_new_revision_and_none_give_no_table(run, command):
    run(*SMALL, "--no-report")
    before = len(cltune.load_runs("s"))
    run(*SMALL[2:], "--set", "robustness=false", "--no-report")
    assert len(cltune.load_runs("s")) < len(cltune.load_runs("s", revision=1)) == before
    assert "[robustness]" in command("export", "s", "--table", "robustness", status=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[robustness]\ndraws = 3", "robustness.draws: must be greater than or equal to 4"),
        ("[robustness]\ndraw = 9", "Did you mean 'draws'"),
        ("[arms.a]\nrobustness.draws = 9", "belongs to the whole study"),
    ],
)
def test_refusals(refusal, text, message):
    assert message in refusal(text)


@pytest.mark.slow
def test_each_side_is_trained_held_and_retuned_and_a_fixed_rate_is_tried(command):
    Path("s.toml").write_text("""
        name = "s"
        seeds = [0, 1]
        data = { name = "digits", tasks = 2, per_class = 20 }
        model.hidden = [16]
        method = { name = "er", buffer = 40 }
        train = { batch_size = 8, epochs = 4 }
        robustness.draws = 6
        arms.tuned.search.space = { "lambda.replay" = [0.5, 1], "train.lr" = [0.05, 0.2] }
        arms.slow = { train.lr = 0.01 }
    """)
    printed = " ".join(command("run", "s.toml", "--workers", "1", "--no-report").split())
    study = cltune.load_study("s")
    runs, row = study.runs.query("arm == 'tuned'"), study.sensitivity.set_index("key").loc["lambda.replay"]
    best = runs.query("stage == 'robustness'")
    means = (
        runs.query("stage == 'other-setting'")
        .groupby(["lambda.replay", "train.lr"])[["val_faa", "faa"]]
        .mean()
    )
    sides = [means.loc[row["chosen"] * factor] for factor in (0.25, 4)]
    held = min(side.at[best["train.lr"].iloc[0], "faa"] for side in sides)
    retuned = min(side.at[side["val_faa"].idxmax(), "faa"] for side in sides)
    assert [row["held_loss"], row["retuned_loss"]] == pytest.approx(
        best["faa"].mean() - np.array([held, retuned])
    )

    assert set(study.runs.query("stage == 'higher-rate'")[["arm", "train.lr"]].itertuples(False, None)) == {
        ("slow", 0.04)
    }
    assert [
        text for text in study.cautions if re.match(r"slow: train.lr = 0.04 gains .* search the rate", text)
    ]
    assert "train.lr = 0.01 for slow" in " ".join(repr(study).split()) and "runs trained" in printed
    pd.testing.assert_frame_equal(cltune.analyse(study.runs).sensitivity, study.sensitivity)
