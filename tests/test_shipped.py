"""The shipped studies and benchmarks, at toy size."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import cltune
from cltune import registry
from cltune.study.definition import load_study

ROOT = Path(__file__).parents[1]
STUDIES = sorted((ROOT / "studies").glob("*.toml"))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    rng, labels = np.random.default_rng(0), np.arange(80) % 10
    path = tmp_path_factory.mktemp("images") / "images.npz"
    x = rng.integers(0, 256, (80, 8, 8, 3), np.uint8)
    np.savez(path, x_train=x[:60], y_train=labels[:60], x_test=x[60:], y_test=labels[60:])
    return path


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_a_shipped_study_runs_every_arm(study, images, tmp_path):
    given = tomllib.loads(study.read_text(encoding="utf-8"))
    toy = {"data.name": "npz", "data.root": images, "seeds": [0], "orders": [0]}
    toy |= (
        {"model.depth": 8, "model.width": 2} if given["model"]["name"] == "resnet" else {"model.hidden": [4]}
    )
    toy |= {"search.trials": 1} if "trials" in given.get("search", {}) else {}
    toy |= {"confirm.orders": [9], "search.space.lambda.replay": [0.5, 1]} if "confirm" in given else {}
    runs = cltune.run_study(study, storage=tmp_path, overrides=toy, workers=1)
    assert set(runs["arm"]) == set(given["arms"])
    assert "failed" not in set(runs["status"])


def test_one_shipped_study_has_every_method(images):
    study = load_study(ROOT / "studies" / "fashion-methods.toml", ["data.name=npz", f"data.root={images}"])
    assert {arm.default.method.name for arm in study.arms} == set(registry.BUILT_IN["method"])


def test_the_engine_and_its_gpu_check_need_no_study_library():
    """An entry of None makes an import fail, as if the package were not installed."""
    code = (
        "import sys; sys.modules |= dict.fromkeys(['optuna', 'sqlalchemy', 'plotly', 'pandas', 'sklearn']); "
        "import speed, cuda_check; sys.exit(cuda_check.main())"
    )
    command = [sys.executable, "-c", code, "--device", "cpu", "derpp", "h-embedding"]
    table = subprocess.check_output(command, cwd=ROOT / "benchmarks", text=True)
    assert [line.split()[1] for line in table.splitlines()[2:]] == ["derpp", "h-embedding"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu_for_every_method():
    table = subprocess.check_output([sys.executable, ROOT / "benchmarks" / "cuda_check.py"], text=True)
    assert len(table.splitlines()) == 2 + len(registry.BUILT_IN["method"])
