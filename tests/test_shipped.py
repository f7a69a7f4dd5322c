"""The shipped studies and benchmarks, at toy size, on generated files in the real data sets' layouts."""

import pickle
import runpy
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

import auto_table
import claim_tables
import encoders
import numpy as np
import pandas as pd
import pytest
import results_tables
import torch
from PIL import Image

import cltune
from cltune import registry
from cltune.config.definition import load_study
from cltune.data.sources.cifar import CIFAR10, CIFAR100
from cltune.data.sources.table import table as read_table
from cltune.study.__main__ import main

ROOT = Path(__file__).parents[1]
STUDIES = sorted(
    path for path in (ROOT / "studies").rglob("*.toml") if path.parent.name not in ("own", "outside")
)
STUDIES.remove(ROOT / "studies" / "auto.toml")
STUDIES.remove(PAPER := ROOT / "studies" / "paper.toml")
STUDIES.remove(DIGITS := ROOT / "studies" / "pretrained" / "digits.toml")
STUDIES.remove(VIT := DIGITS.with_name("vit-b16.toml"))
ON_ENCODERS = [DIGITS.with_name(f"{name}.toml") for name in ("lora", "text", "lora-or-linear")]
STUDIES = [path for path in STUDIES if path not in ON_ENCODERS]
SMALL = {
    "model.depth": 8,
    "model.width": 2,
    "model.hidden": [4],
    "method.repeats": 1,
    "method.hidden": [4],
    "method.chunk": 500,
    "method.chunk_embedding": 2,
    "train.steps": 2,
    "search.trials": 1,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name in ("MNIST", "FashionMNIST"):
        (folder := root / name / "raw").mkdir(parents=True)
        labels = np.arange(360) // 18 % 10  # so that each of 18 interleaved tasks has every class
        for split in ("train", "t10k"):
            images = struct.pack(">4I", 2051, len(labels), 28, 28) + rng.bytes(len(labels) * 784)
            (folder / f"{split}-images-idx3-ubyte").write_bytes(images)
            (folder / f"{split}-labels-idx1-ubyte").write_bytes(
                struct.pack(">2I", 2049, 360) + bytes([*labels])
            )
    for cifar, classes, copies in ((CIFAR10, 10, 1), (CIFAR100, 100, 2)):
        (folder := root / cifar.folder).mkdir()
        (folder / cifar.meta).write_bytes(
            pickle.dumps({cifar.names_key: [f"{classes}/{n}" for n in range(classes)]})
        )
        for name in (*cifar.train, cifar.test):
            pixels = rng.integers(0, 256, (classes * copies, 3072), np.uint8)
            (folder / name).write_bytes(
                pickle.dumps({"data": pixels, cifar.labels_key: [*range(classes)] * copies})
            )
    for name, classes in (("mini-imagenet", 100), ("imagenet-r", 200)):
        for label in range(classes):
            (folder := root / name / f"n{label:08}").mkdir(parents=True)
            for number in range(3):
                Image.frombytes("RGB", (8, 8), rng.bytes(192)).save(folder / f"{number}.png")
    return root


@pytest.fixture(autouse=True)
def cache(data, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(data / "cache"))


def shrunk(table, prefix=""):
    """Overrides for the keys that a study or one of its arms sets."""
    given = {
        f"{name}.{key}": v
        for name, keys in table.items()
        if isinstance(keys, dict)
        for key, v in keys.items()
    }
    # At full size these get one pass by default, which toy data would not.
    one_pass = not prefix and "train.lr" in given and "train.steps" not in given
    toy = {key: value for key, value in SMALL.items() if key in given}
    toy |= {"seeds": [0]} if "seeds" in table else {}
    toy |= {"train.epochs": 1} if "train.epochs" in given or one_pass else {}
    toy |= (
        {"train.lr_milestones": [0.5] * len(given["train.lr_milestones"])}
        if "train.lr_milestones" in given
        else {}
    )
    return {prefix + key: value for key, value in toy.items()}


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_shipped_study_is_accepted_as_it_is_and_runs_every_arm(study, data, tmp_path, capsys):
    given = tomllib.loads(study.read_text(encoding="utf-8"))
    offline = (
        {"data.features": f"{ROOT / 'tests' / 'custom.py'}:Pooled"} if "features" in given["data"] else {}
    )
    sets = [
        part for key, value in ({"data.root": data} | offline).items() for part in ("--set", f"{key}={value}")
    ]
    assert main(["plan", str(study), *sets, "--storage", str(tmp_path)]) == 0
    assert " 0 already stored" in capsys.readouterr().out

    toy = {"data.root": data, "orders": [0]} | shrunk(given) | offline
    source = given["data"].get("name", "")  # or [conditions] has it
    toy |= {"train.lr": 0.025} if "train.lr" in given.get("search", {}).get("space", {}) else {}
    toy |= {} if source.endswith(":pairs") else {"data.tasks": 3}  # it has tasks of its own
    toy |= {"arms.ranpac.method.width": 20} if "ranpac" in given.get("arms", ()) else {}
    for name, arm in given.get("arms", {}).items():
        toy |= shrunk(arm, f"arms.{name}.")
    toy |= {} if ":" in source else {"data.size": 10}
    toy |= {"model.width": 2} if "resnet" in given.get("model", {}).get("name", "") else {}
    toy |= {"confirm.orders": [9], "search.space.lambda.replay": [0.5, 1]} if "confirm" in given else {}
    toy |= {table: False for table in ("verdict", "robustness") if table in given}
    runs = cltune.run_study(study, storage=tmp_path, overrides=toy, workers=1)
    assert set(runs["arm"]) == set(given.get("arms", ["default"]))
    assert "failed" not in set(runs["status"])


@pytest.mark.slow
@pytest.mark.parametrize("study", ON_ENCODERS, ids=lambda path: path.stem)
def test_a_study_on_a_hub_model_runs_every_arm_on_a_tiny_one(study, data, tmp_path):
    text = study.read_text(encoding="utf-8")
    for real, toy in {
        "facebook/dinov2-small": encoders.vit(),
        "sentence-transformers/all-MiniLM-L6-v2": encoders.bert(),
        "fortunes.csv": encoders.table(),
        "size = 56": "size = 8",
        "epochs = 2": "epochs = 1",
    }.items():
        text = text.replace(real, toy)
    part = study.with_name("cifar_part.py").read_text(encoding="utf-8")
    part = part.replace('Path("data")', f"Path({str(data)!r})").replace(
        "= 24, held: int = 12", "= 1, held: int = 1"
    )
    (tmp_path / "cifar_part.py").write_text(part, encoding="utf-8")
    (file := tmp_path / study.name).write_text(text, encoding="utf-8")
    runs = cltune.run_study(file, storage=tmp_path, overrides={"verdict": False}, workers=1)
    assert set(runs["arm"]) == set(tomllib.loads(text)["arms"]) and "failed" not in set(runs["status"])


@pytest.mark.slow
def test_the_published_setting_runs_every_arm_on_a_tiny_transformer(data, tmp_path):
    toy = {"data.root": data, "data.tasks": 2, "train.epochs": 1, "arms.dualprompt.train.epochs": 1}
    toy |= {"model": {"name": "transformers", "arch": encoders.vit(), "lora": 2}}
    toy |= {f"arms.{name}.method.blocks": 2 for name in ("dualprompt", "coda-prompt")}
    toy |= {"arms.dualprompt.method.shared": 1, "train.precision": "bf16"}
    runs = cltune.run_study(VIT, storage=tmp_path, overrides=toy, workers=1)
    assert list(runs["status"]) == ["complete"] * 7


def test_the_table_of_sayings_has_no_authors_and_no_saying_twice(tmp_path):
    script = runpy.run_path(str(DIGITS.with_name("fortunes.py")))
    for topic in script["TOPICS"]:
        entries = [f"Saying {at % 90}, on\n{topic}.\n\t\t-- Someone {at}" for at in range(120)]
        (tmp_path / topic).write_text("\n%\n".join(entries), encoding="utf-8")
    script["main"](tmp_path, tmp_path / "sayings.csv")
    made = read_table(tmp_path / "sayings.csv")
    assert (len(made.texts), len(made.y_test), made.is_validation.sum()) == (720, 180, 180)
    assert all(text.endswith(tuple(f" on {topic}." for topic in made.classes)) for text in made.texts)


def test_the_study_for_a_paper_crosses_its_arms_with_its_conditions(data, tmp_path, capsys):
    assert main(["plan", str(PAPER), "--set", f"data.root={data}", "--storage", str(tmp_path)]) == 0
    assert f"{3 * 9 * 3 * 2 * 3} runs needed" in capsys.readouterr().out


def test_the_pages_have_the_tables_that_the_exports_give():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    tables = (*claim_tables.tables(), auto_table.summary())
    assert [table for table in tables if f"\n\n{table}\n\n" not in pages] == []


@pytest.mark.slow
def test_a_case_of_auto_is_set_against_a_search_of_lambda_and_the_rate(tmp_path):
    toy = {"data.tasks": 2, "data.per_class": 8, "model.hidden": [4], "train.epochs": 1}
    found = auto_table.measured(
        "case", toy | {"orders": [0], "verdict.draws": 3}, storage=tmp_path, workers=1
    )
    runs = cltune.load_runs("case", storage=tmp_path)
    assert runs.query("arm == 'search'")[["lambda.replay", "train.lr"]].nunique().tolist() == [5, 5]
    fresh = runs.query("stage == 'verdict'").groupby("arm")["faa"].mean()
    expected = {arm: fresh[arm] - fresh["search"] for arm in auto_table.ARMS}
    assert {row["arm"]: row["difference"] for row in found} == pytest.approx(expected)


def test_the_kept_results_of_auto_have_every_case(tmp_path):
    cases = {(*case.values(), arm) for case, _ in auto_table.cases(tmp_path) for arm in auto_table.ARMS}
    kept = results_tables.read(auto_table.KEPT)[["backbone", "method", "optimizer", "arm"]]
    assert sorted(kept.itertuples(index=False, name=None)) == sorted(cases)


def test_a_range_spans_the_values_that_do_as_well_with_another_rate():
    scores = {
        (0.25, 0.1): 70,
        (1, 0.1): 80,
        (4, 0.1): 10,
        (0.25, 0.025): 60,
        (1, 0.025): 70,
        (4, 0.025): 79.5,
    }
    runs = pd.DataFrame(
        {"lambda.replay": weight, "train.lr": rate, "val_faa": score, "status": "complete"}
        for (weight, rate), score in scores.items()
    )
    assert claim_tables.best_and_range(runs, "lambda.replay", 1) == "1 (1–4†)"


@pytest.mark.parametrize("study", sorted((ROOT / "studies" / "results").glob("*.toml")), ids=lambda p: p.stem)
def test_an_export_holds_every_setting_of_its_study(study, data):
    arms = load_study(study, [f"data.root={data}"]).arms
    runs = results_tables.read(study.stem)
    trials = runs[runs["stage"] == "search"].groupby(["arm", "benchmark", "trial"]).size()
    assert len(trials) == sum(len(arm.grid) for arm in arms)
    repeats = len(arms[0].repeats)
    assert trials.between(2 if arms[0].search.sampler == "race" else repeats, repeats).all()
    assert "failed" not in set(runs["status"])


def test_three_shipped_studies_have_every_method_and_one_the_weightings_from_multi_task_learning(data):
    study = load_study(ROOT / "studies" / "fashion-methods.toml", [f"data.root={data}"])
    arms = [arm for file in (DIGITS, VIT) for arm in tomllib.loads(file.read_text("utf-8"))["arms"].values()]
    pretrained = {arm["method"]["name"] for arm in arms}
    assert {arm.default.method.name for arm in study.arms} | pretrained == set(registry.BUILT_IN["method"])
    assert len({arm.default.weighting.name for arm in study.arms} - {"fixed"}) == 6


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="is a rehearsal for machines without a GPU")
def test_the_work_for_a_gpu_stops_in_time_and_goes_on(data, tmp_path):
    def call(*flags):
        command = [sys.executable, ROOT / "benchmarks/speed/gpu_owed.py", data, tmp_path, "--quick", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    assert "out of time" in call("--seconds", "0.5")
    assert call().endswith("All is done.\n"), [path.read_text()[-400:] for path in tmp_path.glob("*.log")]
    assert call("--seconds", "0.5") == "All is done.\n"
    assert "µs an update" in (tmp_path / "profile.log").read_text()
    assert len(cltune.load_verdicts("hypernets-permuted", storage=tmp_path / "storage")) == 3
    for study in ("lunch-cifar10-tuned", "lunch-cifar100-tuned"):
        verdicts = cltune.load_verdicts(study, storage=tmp_path / "storage")
        assert len(verdicts) == 6 and verdicts["first_setting"].str.contains("train.lr").all()


@pytest.mark.slow
def test_the_engine_and_the_benchmarks_for_a_gpu_need_no_study_library():
    """An entry of None makes an import fail, as if the package were not installed."""
    code = (
        "import sys; sys.modules |= dict.fromkeys(['optuna', 'sqlalchemy', 'plotly', 'pandas', 'sklearn'])\n"
        "import speed; from measuring import make_spec, run_alone\n"
        "for method in ('derpp', 'h-embedding'):\n"
        "    settings = {'data.name': 'gpu_ways.py:images', 'data.per_class': 20, 'data.scenario': 'task'}\n"
        "    settings |= {'method.name': method, 'train.lr': 0.003, 'model.hidden': [8]}\n"
        "    print(run_alone(make_spec(settings).stopped_after(2)).status)"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "benchmarks/speed", text=True)
    assert said.split() == ["complete", "complete"]
