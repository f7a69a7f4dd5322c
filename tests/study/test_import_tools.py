"""Tables as other tools write them give their right values, or a refusal with the true cause."""

import unicodedata
from itertools import product
from pathlib import Path

import optuna
import pandas as pd
import pytest
from proposals import as_proposed

import cltune

SCORE = {"columns": {"faa": "test_acc"}}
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
    joined = pd.concat([trials.assign(setting="a"), trials.assign(setting="b")], ignore_index=True)
    with pytest.raises(cltune.CltuneError, match=r"proposes:\n  setting \(a, b\): condition"):
        cltune.analyse(joined, columns={"faa": "value"})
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
    assert means(as_proposed(pd.DataFrame(rows), **SCORE)) == {"er": 55, "der": 60}


def test_mlflows_parents_and_empty_failures_are_skipped_and_counted():
    rows = [
        {"run_id": str(number), "status": "FINISHED", "tags.mlflow.parentRunId": "p"}
        | dict.fromkeys(("metrics.test_acc", "metrics.val_acc"), accuracy(*point))
        | dict(zip(("params.method", "params.alpha", "params.seed"), point, strict=True))
        for number, point in enumerate(GRID)
    ]
    rows += [{"run_id": "p", "status": "FINISHED"}, {"run_id": "f", "status": "FAILED"}]
    study = as_proposed(pd.DataFrame(rows), **SCORE)
    assert means(study) == {"er": 55, "der": 60} and " ".join(repr(study).split()).count("Skipped, as") == 2


def test_mammoths_log_is_read_and_never_run(command):
    lines = (
        f"{{'dataset': 'toy', 'model': '{model}', 'seed': {seed}, 'device': open('ran', 'w'), "
        f"'accmean_task1': 99.0, 'accmean_task2': np.float64({score + seed})}}"
        for (model, score), seed in product({"er": 70, "der": 73}.items(), range(3))
    )
    Path("logs.pyd").write_text("\n".join(lines))
    assert "toy" in command("import", "logs.pyd").splitlines()
    assert means(cltune.load_study("logs")) == {"er": 71, "der": 74} and not Path("ran").exists()


def mammoth_line(dataset, lr, seed, evaluations):
    logged = {"dataset": dataset, "model": "er", "seed": seed, "lr": lr, "validation": None}
    logged |= {"conf_jobnum": f"job-{lr}-{seed}", "n_epochs": 1, "eval_epochs": None}
    for after, own in enumerate(evaluations, 1):
        logged[f"accmean_task{after}"] = sum(own) / len(own)
        if dataset != "perm-mnist":
            logged |= {f"accuracy_{task}_task{after}": value for task, value in enumerate(own, 1)}
    return str(logged)


@pytest.mark.parametrize(("dataset", "tasks"), [("perm-mnist", 20), ("seq-cifar10", 2)])
@pytest.mark.parametrize("validated", [True, False])
def test_mammoths_validation_scores_choose(command, dataset, tasks, validated):
    lines = []
    for (lr, val, test), seed in product([(0.1, 80, 70), (0.01, 60, 75)], range(2)):
        during = [[(val if validated else test) + seed] * task for task in range(1, tasks + 1)]
        lines.append(mammoth_line(dataset, lr, seed, during + [[test + seed] * tasks] * validated))
    Path("logs.pyd").write_text("\n".join(lines))
    command("import", "logs.pyd", "--hyperparameters", "lr")
    study = cltune.load_study("logs")
    assert means(study) == {"er": 70.5 if validated else 75.5}
    assert study.runs["val_faa"].max() == 81 if validated else study.runs["val_faa"].isna().all()


def test_the_dictionaries_of_weights_and_biases_become_columns():
    rows = [
        {"name": f"run {n}", "config": str({"method": method, "opt": {"alpha": alpha}, "seed": seed})}
        | {"summary": {"test_acc": accuracy(method, alpha, seed)}}
        for n, (method, alpha, seed) in enumerate(GRID)
    ]
    study = as_proposed(pd.DataFrame(rows), **SCORE)
    assert means(study) == {"er": 55, "der": 60} and "opt/alpha = 1" in study.summary["chosen"][0]


@pytest.mark.parametrize("content", [b'[{"faa": 1}]', b"<table>", b"\x80\x04\x95", b"PK\3\4\x14\0\xa8"])
def test_another_format_is_refused_with_those_that_are_read(command, content):
    Path("runs.csv").write_bytes(content)
    assert "must be a CSV or Parquet file" in " ".join(command("import", "runs.csv", status=2).split())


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
        cltune.analyse(pd.DataFrame({"alpha": ["0.5", "#DIV/0!"], "faa": [60, 70]}), hyperparameters="alpha")
