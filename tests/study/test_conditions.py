"""[conditions]: arms are tuned and compared within each, from the study file to the paper's table."""

import io

import pandas as pd
import pytest

import cltune

BUFFERS = '[conditions]\n"method.buffer" = [4, 40]\n'
DATASETS = """
[conditions.dataset.two]
data.tasks = 2

[conditions.dataset.three]
data.tasks = 3
model.hidden = [6]
"""
ARMS = """
[search.space]
"lambda.replay" = [0.5, 2]
"train.lr" = [0.1, 0.3]

[arms]
er = {}
ace = { method.name = "er-ace" }
"""
RUN = ("--workers", 1, "--no-report")
PLACE = ["condition.dataset", "condition.method.buffer", "arm"]


def test_keys_and_groups_are_crossed_with_the_arms(arms_of):
    arms = arms_of(BUFFERS + DATASETS + ARMS)
    assert len(arms) == 2 * 2 * 2
    settings = arms["ace [dataset = three, method.buffer = 40]"].default.settings()
    assert [settings[key] for key in ("method.name", "method.buffer", "data.tasks")] == ["er-ace", 40, 3]
    assert list(settings["model.hidden"]) == [6]


def test_a_condition_leaves_the_default_grid(arms_of):
    (alone,) = arms_of("[search]").values()
    assert len(alone.grid) > 1
    assert [len(arm.grid) for arm in arms_of("[search]\n" + BUFFERS).values()] == [len(alone.grid)] * 2


def test_a_method_without_a_memory_is_trained_once_for_all_buffers(arms_of):
    arms = arms_of(BUFFERS + '[arms]\ner = {}\nlwf = { method.name = "lwf" }')
    keys = {name: {point.spec.key for point in arm.grid} for name, arm in arms.items()}
    assert keys["lwf [method.buffer = 4]"] == keys["lwf [method.buffer = 40]"]
    assert keys["er [method.buffer = 4]"] != keys["er [method.buffer = 40]"]


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ('[conditions]\n"method.buffer" = [4, 4.0]', "conditions.method.buffer: lists 4 twice"),
        ('[conditions]\n"method.buffer" = 4', "must be a list"),
        ("[conditions]\nbuffer = [4]", "conditions.buffer: is no key"),
        ("[conditions]\nepochs = [4]", 'Did you mean "train.epochs"'),
        ('[conditions]\n"method.bufer" = [4, 5]', "Did you mean 'buffer'"),
        (BUFFERS + "[arms]\na = { method.buffer = 9 }", "arms.a.method.buffer: must be the same for all"),
        (BUFFERS + '[search.space]\n"method.buffer" = [1, 2]', "cannot be tuned"),
        (f'[conditions]\n"method.buffer" = {[*range(1, 202)]}', "The limits are 200"),
    ],
)
def test_a_condition_that_would_mislead_is_refused(refusal, tables, cause):
    assert cause in refusal(tables)


def test_a_budget_is_tuned_only_against_a_cost(refusal, arms_of):
    space = '[search.space]\n"method.buffer" = [4, 40]'
    assert refusal(space).startswith("search.space.method.buffer: is a budget")
    assert "move it to [conditions]" in refusal('[arms.a]\nsearch.space."train.epochs" = [1, 2]')
    assert "is a budget" in refusal('[search.space]\n"train.lr" = [1, 2]', top='budgets = ["train.lr"]')
    (arm,) = arms_of(space, 'search.objective=["faa","memory_bytes"]').values()
    assert list(arm.space) == ["method.buffer"]


@pytest.mark.slow
def test_the_main_table_is_each_conditions_own_winner_and_more_trains_only_what_is_new(command, study_file):
    file = study_file(BUFFERS + DATASETS + ARMS, top="seeds = [0, 1]")
    command("run", file, *RUN)
    runs = cltune.load_runs("tiny")
    chosen = runs[runs["chosen"]].groupby(PLACE)
    best = runs.groupby([*PLACE, "trial"])["val_faa"].mean().groupby(PLACE).max()
    pd.testing.assert_series_equal(chosen["val_faa"].mean(), best)
    cells = pd.read_csv(io.StringIO(command("export", "tiny", "--table", "main"))).set_index(PLACE)
    assert cells["mean"].to_dict() == pytest.approx(chosen["faa"].mean().to_dict())
    assert cells["sd"].to_dict() == pytest.approx(chosen["faa"].std().to_dict())
    values = pd.read_csv(io.StringIO(command("export", "tiny", "--table", "hyperparameters")))
    rates = values[values["key"] == "train.lr"].set_index(PLACE)["chosen"]
    assert rates.to_dict() == chosen["train.lr"].first().to_dict()
    paragraph = command("export", "tiny", "--table", "methods", "--format", "markdown")
    assert "separately in each condition" in paragraph
    assert f"{len(runs)} runs in all" in paragraph

    more = ("--set", "seeds=[0,1,2,3]", "--set", 'arms.derpp={method.name="derpp"}')
    assert f"{3 * len(runs)} runs needed, {len(runs)} already stored" in command("plan", file, *more)


def test_verdicts_stay_within_a_condition_and_an_export_imports_back(command, study_file, tmp_path):
    arms = "[arms]\nslow = { train.lr = 0.01 }\nfast = {}\n[verdict]\nruns = 4"
    command("run", study_file(BUFFERS + arms), *RUN)
    verdicts, runs = cltune.load_verdicts("tiny"), cltune.load_runs("tiny")
    means = runs[runs["stage"] == "verdict"].groupby(["condition", "arm"])["faa"].mean().unstack()
    assert verdicts.set_index("condition")["difference"].to_dict() == pytest.approx(
        (means["slow"] - means["fast"]).to_dict()
    )
    (tmp_path / "runs.csv").write_text(command("export", "tiny"), encoding="utf-8")
    command("import", tmp_path / "runs.csv", "--name", "again")
    main = ("--table", "main", "--format", "markdown")
    assert command("export", "again", *main) == command("export", "tiny", *main)
