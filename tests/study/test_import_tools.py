"""Tables as other tools write them give their right values, or a refusal with the true cause."""

import unicodedata
from itertools import product
from pathlib import Path

import optuna
import pandas as pd
import pytest

import cltune

FRACTIONS = {"columns": {"faa": "test_acc", "val_faa": "val_acc"}, "unit": "fraction"}
GRID = list(product(("er", "der"), (0.5, 1, 2), range(3)))


def means(study, score="faa"):
    return study.summary.set_index("arm")[f"{score}_mean"].round(6).to_dict()


def accuracy(method, alpha, seed):
    return 0.55 + 0.05 * (method == "der") - 0.04 * abs(alpha - 1) + 0.01 * (seed - 1)


def test_avalanches_rows_for_each_task_become_matrices():
    matrix = [[0.95, 0, 0], [0.5, 0.93, 0], [0.2, 0.4, 0.9]]
    rows = [(task, after, matrix[after][task], task / 7, 0) for after, task in product(range(3), repeat=2)]
    log = pd.DataFrame(rows, columns=["eval_exp", "training_exp", "eval_accuracy", "eval_loss", "forgetting"])
    (run,) = cltune.analyse(log).runs.itertuples()
    assert (run.faa, run.forgetting) == pytest.approx((50, 64))
    halved = log.assign(eval_accuracy=log["eval_accuracy"] / 2)
    joined = pd.concat([log.assign(method="a"), halved.assign(method="b")], ignore_index=True)
    assert means(cltune.analyse(joined)) == {"a": 50, "b": 25}


@pytest.mark.parametrize("column", ["random_seed", "fold", "Run Seed"])
def test_a_seed_under_another_name_is_not_tuned(column):
    rows = [(lr, seed, 60 + 4 * (seed - 2) - 5 * (lr < 0.1)) for lr in (0.1, 0.01) for seed in range(5)]
    assert means(cltune.analyse(pd.DataFrame(rows, columns=["lr", column, "faa"]))) == {"default": 60}


@pytest.mark.parametrize(
    ("column", "flag"), [("rep", "--column seed=rep"), ("epoch", "--column after=epoch")]
)
def test_a_doubtful_column_names_the_flag_that_settles_it(column, flag):
    with pytest.raises(cltune.CltuneError, match=flag):
        cltune.analyse(pd.DataFrame({column: [1, 2, 3], "faa": [50, 60, 70]}))


def test_optunas_pruned_trials_cannot_win():
    def objective(trial):
        alpha, seed = trial.suggest_float("alpha", 0.5, 2), trial.suggest_int("seed", 0, 2)
        if alpha == 2:
            trial.report(92, 0)
            raise optuna.TrialPruned
        return 100 * accuracy("der", alpha, seed)

    study = optuna.create_study(
        sampler=optuna.samplers.GridSampler({"alpha": [0.5, 1, 2], "seed": [0, 1, 2]})
    )
    study.optimize(objective)
    trials = study.trials_dataframe()
    assert means(cltune.analyse(trials, columns={"faa": "value"})) == {"default": 60}
    with pytest.raises(cltune.CltuneError, match="would count as complete"):
        cltune.analyse(trials, columns={"faa": "value"}, ignore=["state"])


def test_rays_trials_that_stopped_early_cannot_win():
    rows = []
    for number, (method, alpha, seed) in enumerate(GRID):
        early = (method, alpha) == ("er", 2)
        score = 0.95 if early else accuracy(method, alpha, seed)
        rows.append(
            {"trial_id": f"t{number}", "status": "TERMINATED", "training_iteration": 1 if early else 5}
            | {"timestamp": number, "test_acc": score, "val_acc": score}
            | {"config/method": method, "config/alpha": alpha, "config/seed": seed}
        )
    assert means(cltune.analyse(pd.DataFrame(rows), **FRACTIONS)) == {"er": 55, "der": 60}


def test_mlflows_parents_and_empty_failures_are_skipped_and_counted():
    rows = [
        {"run_id": str(number), "status": "FINISHED", "tags.mlflow.parentRunId": "p"}
        | dict.fromkeys(("metrics.test_acc", "metrics.val_acc"), accuracy(*point))
        | dict(zip(("params.method", "params.alpha", "params.seed"), point, strict=True))
        for number, point in enumerate(GRID)
    ]
    rows += [{"run_id": "p", "status": "FINISHED"}, {"run_id": "f", "status": "FAILED"}]
    study = cltune.analyse(pd.DataFrame(rows), **FRACTIONS)
    assert means(study) == {"er": 55, "der": 60} and " ".join(repr(study).split()).count("Skipped, as") == 2


def test_mammoths_log_is_read_and_never_run(command):
    lines = (
        f"{{'dataset': 'toy', 'model': '{model}', 'seed': {seed}, 'device': open('ran', 'w'), "
        f"'accmean_task1': 99.0, 'accmean_task2': np.float64({score + seed})}}"
        for (model, score), seed in product({"er": 70, "der": 73}.items(), range(3))
    )
    Path("logs.pyd").write_text("\n".join(lines))
    assert "This is on toy." in " ".join(command("import", "logs.pyd").split())
    assert means(cltune.load_study("logs")) == {"er": 71, "der": 74} and not Path("ran").exists()


@pytest.mark.parametrize("content", [b'[{"faa": 1}]', b"<table>", b"\x80\x04\x95", b"PK\3\4\x14\0\xa8"])
def test_another_format_is_refused_with_those_that_are_read(command, content):
    Path("runs.csv").write_bytes(content)
    assert "must be a CSV or Parquet file" in " ".join(command("import", "runs.csv", status=2).split())


def test_a_budget_can_be_a_condition():
    scores = {("er", 200): 45, ("er", 5000): 80, ("der", 200): 48}
    rows = [(*place, seed, score + seed) for place, score in scores.items() for seed in range(3)]
    table = pd.DataFrame(rows, columns=["arm", "buffer_size", "seed", "faa"])
    assert any("--column condition=buffer_size" in text for text in cltune.analyse(table).cautions)
    (row,) = cltune.analyse(table, columns={"condition": "buffer_size"}).verdicts.itertuples()
    assert (row.condition, row.difference) == ("buffer_size = 200", -3)


@pytest.mark.parametrize("score", ["faa", "forgetting"])
def test_diverged_rows_count_as_diverged(score):
    table = pd.DataFrame(
        {"seed": range(4), "status": ["ok", "ok", "ok", "diverged"], score: [70, 70, 70, None]}
    )
    table = table.assign(faa=table[score])
    with pytest.raises(cltune.CltuneError, match="--chance 10"):
        cltune.analyse(table)
    study = cltune.analyse(table, chance=10)
    assert means(study) == {"default": 55} and study.summary["diverged"].tolist() == [1]


def test_runs_without_a_partner_are_named_beside_the_verdict(command):
    rows = [("a", seed, 73 + seed / 9 if seed < 3 else 40) for seed in range(5)]
    rows += [("b", seed, 70) for seed in range(3)]
    pd.DataFrame(rows, columns=["arm", "seed", "faa"]).to_csv("t.csv", index=False)
    command("import", "t.csv")
    for form in ("csv", "markdown"):
        assert "2 runs of a with no partner" in command(
            "export", "t", "--table", "verdicts", "--format", form
        )


def test_two_imports_share_a_column_only_if_they_name_one_benchmark(command):
    def columns(more):
        for name in "ab":
            Path(f"{name}.csv").write_text(f"arm,faa{more and ',dataset'}\n{name},70{more}")
            command("import", f"{name}.csv")
        return (
            command("export", "a", "b", "--table", "main", "--format", "markdown").splitlines()[2].count("|")
            - 2
        )

    assert (columns(""), columns(",cifar")) == (2, 1)


def test_two_spellings_of_an_accent_are_one_arm_and_a_formulas_error_is_no_value():
    arms = [unicodedata.normalize(form, "é") for form in ("NFC", "NFD")]
    assert means(cltune.analyse(pd.DataFrame({"arm": arms, "seed": [0, 1], "faa": [60, 70]}))) == {"é": 65}
    with pytest.raises(cltune.CltuneError, match="spreadsheet's error"):
        cltune.analyse(pd.DataFrame({"alpha": ["0.5", "#DIV/0!"], "faa": [60, 70]}))
