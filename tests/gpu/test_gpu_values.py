"""Each mode of training on a real GPU, against the CPU."""

import numpy as np
import pytest
import torch
from building import EVERY_PART, everything, make_spec, trained, with_extras

from cltune.data.resident import load_benchmark
from cltune.engine.fast import capture

LONG_ENOUGH_TO_CAPTURE = {"data.per_class": 30, "train.lr": 0.003, "data.augment": True}
MODES = {"alone": {"capture": False}, "in lanes": {"lanes": 2}, "stacked": {"stack": 2}}


@pytest.fixture
def replays(monkeypatch):
    made, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: made.append(replay(graph)))
    return made


@pytest.mark.parametrize("name", EVERY_PART)
def test_every_way_ends_with_the_cpus_numbers(gpu, name, replays, caplog):
    settings = LONG_ENOUGH_TO_CAPTURE | with_extras(EVERY_PART[name], eval_every=20)
    specs = [make_spec(settings, seed) for seed in (0, 1)]
    expected = trained(*specs, capture=False)
    for mode, options in MODES.items():
        replays.clear()
        for run, reference in zip(trained(*specs, device=gpu, **options), expected, strict=True):
            torch.testing.assert_close(everything(run), everything(reference), rtol=1e-6, atol=1e-6)
            assert accuracies(run) == accuracies(reference), mode
        assert bool(replays) == (mode != "alone" and run.trace.steps > 0), mode
    assert caplog.text == ""


@pytest.mark.parametrize("together", [{"lanes": 2}, {"stack": 2}])
def test_later_tasks_and_jobs_replay_the_same_graphs(gpu, together, monkeypatch, caplog):
    graphs, graph = [], capture._cuda_graph
    monkeypatch.setattr(capture, "_cuda_graph", lambda update: graphs.append(1) or graph(update))
    settings = LONG_ENOUGH_TO_CAPTURE | EVERY_PART["resnet"] | {"data.tasks": 5, "train.ema": 0.9}
    for weight in (1, 2):
        specs = [make_spec(settings | {"lambda.replay": weight}, weight + n, n) for n in (0, 1)]
        runs = trained(*specs, device=gpu, **together)
        for run, reference in zip(runs, trained(*specs, capture=False), strict=True):
            torch.testing.assert_close(everything(run), everything(reference), rtol=1e-6, atol=1e-6)
    assert (len(graphs), caplog.text) == (2 * together.get("lanes", 1), "")


def accuracies(run):
    return [[outcome["accuracies"] for outcome in task.values()] for task in run.history]


@pytest.mark.parametrize("precision", ["float32", "tf32", "bf16"])
@pytest.mark.parametrize("model", ["mlp", "resnet", "slim-resnet18", "zenke"])
def test_a_rerun_repeats_exactly_and_lanes_change_no_bit(gpu, model, precision, caplog):
    settings = {"model.name": model, "data.size": 16, "train.precision": precision, "data.tasks": 2}
    settings |= {"method.name": "derpp", "weighting.name": "uncertainty", "train.ema": 0.9}
    specs = [make_spec(LONG_ENOUGH_TO_CAPTURE | settings, seed) for seed in range(3)]

    def numbers(**options):
        return torch.stack([everything(run) for run in trained(*specs, device=gpu, **options)])

    assert torch.equal(numbers(lanes=3), numbers())
    assert torch.equal(numbers(stack=3), numbers(stack=3))
    assert caplog.text == ""


@pytest.mark.parametrize(
    "model",
    [
        {"model.name": "torchvision", "model.arch": "resnet18", "data.size": 32},
        {"model.name": "timm", "model.arch": "test_vit", "data.size": 32},
    ],
    ids=lambda model: model["model.name"],
)
def test_a_librarys_network_trains_as_on_the_cpu(gpu, model, caplog):
    spec = make_spec(model | {"train.lr": 1e-4, "train.steps": 12, "train.batch_size": 12}).stopped_after(1)
    (run,), (expected,) = trained(spec, device=gpu), trained(spec)
    torch.testing.assert_close(everything(run), everything(expected), rtol=1e-5, atol=1e-5)
    assert caplog.text == ""


def test_frozen_features_are_the_cpus(gpu, tmp_path, monkeypatch):
    spec = make_spec({"data.features": "custom.py:normalised", "model.name": "linear"})
    found = []
    for device in ("cpu", gpu):
        monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path / device))
        found.append(load_benchmark(spec.data).frozen.encoded(torch.device(device))[0])
        assert any((tmp_path / device).iterdir())
    np.testing.assert_allclose(*found, atol=1e-5)
