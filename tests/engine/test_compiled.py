"""Recording and compiling on a CPU: they agree with plain training, and are used by a fixed rule."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from building import TESTS, everything, make_spec, records, trained

from cltune.engine.fast import compiled
from cltune.engine.fast.stack_rule import capture_for
from cltune.engine.job import Capture
from cltune.workers.jobs import pack

LUNCH = {"method.name": "derpp", "weighting.name": "uncertainty", "train.ema": 0.9, "train.momentum": 0.5}


@pytest.mark.slow
def test_compiled_stacked_and_lone_runs_agree_and_tasks_and_jobs_share_a_function(monkeypatch, caplog):
    monkeypatch.setattr(compiled, "_functions", {})
    specs = [make_spec(LUNCH | {"data.tasks": 5, "train.epochs": 2}, seed, seed) for seed in range(4)]
    options = {"stack": 2, "capture": Capture.COMPILED}
    runs = trained(*specs[:2], **options) + trained(*specs[2:], **options)
    assert "uncaptured" not in caplog.text
    assert len(compiled._functions) == 2  # one without replay, and one with
    for spec, run in zip(specs, runs, strict=True):
        (alone,) = trained(spec)
        assert (run.compiled, alone.compiled) == (True, False)
        torch.testing.assert_close(everything(run), everything(alone), rtol=1e-9, atol=1e-9)
    assert records(*specs[:2], **options)[0].environment["kernels"] == "compiled"


@pytest.mark.parametrize("optimizer", [{"train.momentum": 0.5}, {"train.optimizer": "adamw"}])
def test_a_recording_changes_no_digit_and_needs_no_compiler(optimizer, monkeypatch, replays):
    monkeypatch.setattr(torch, "compile", None)
    settings = {"method.name": "derpp", "train.ema": 0.9, "train.epochs": 2, "train.weight_decay": 0.01}
    specs = [make_spec(settings | optimizer, seed, seed) for seed in range(2)]
    recorded = trained(*specs, stack=2, capture=Capture.RECORDED)
    assert len(replays) > 30
    for run, plain in zip(recorded, trained(*specs, stack=2), strict=True):
        assert torch.equal(everything(run), everything(plain))
        assert not run.compiled


@pytest.mark.slow
def test_without_a_compiler_training_is_plain_and_right(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "none"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    code = "from cltune.engine.job import Capture; "
    code += "run, = trained(make_spec().stopped_after(1), capture=Capture.COMPILED); "
    code += "print(run.compiled, everything(run).tolist())"
    done = subprocess.run(
        [sys.executable, "-c", f"from building import *; {code}"], cwd=TESTS, text=True, capture_output=True
    )
    assert done.stdout.strip() == f"False {everything(trained(make_spec().stopped_after(1))[0]).tolist()}"
    assert "runs uncaptured" in done.stderr


@pytest.mark.parametrize(
    ("settings", "stack", "capture"),
    [
        ({"train.epochs": 2}, 256, Capture.NEVER),
        ({"train.epochs": 200}, 32, Capture.RECORDED),
        ({"train.epochs": 2000}, 32, Capture.COMPILED),
        ({"train.epochs": 2000, "model.name": "resnet", "model.depth": 8}, 1, Capture.NEVER),
    ],
)
def test_short_runs_fill_large_stacks_and_long_ones_are_recorded_or_compiled(settings, stack, capture):
    spec = make_spec(settings)
    job = pack([replace(spec, seed=seed) for seed in range(4)], "cpu")[0]
    assert (job.stack, capture_for(job, "cpu")) == (stack, capture)


@pytest.mark.parametrize("method", ["derpp", "hnet"])
def test_runs_of_other_lengths_and_averages_share_a_stack_and_end_as_they_do_alone(method):
    settings = {"method.name": method, "data.per_class": 1000, "data.tasks": 5, "train.batch_size": 13}
    settings |= {"train.optimizer": "adam", "train.lr": 0.01, "train.epochs": 2, "data.normalize": True}
    averages = [{}, {}, {}] if method == "hnet" else [{}, {"train.ema": 0.9}, {"train.ema": 0.5}]
    specs = [make_spec(settings | own, n, n) for n, own in enumerate(averages)]
    (job,) = pack(specs, "cpu")
    together = records(*specs, stack=job.stack)
    assert any(len({record.traces[task].steps for record in together}) > 1 for task in range(5))
    for spec, record in zip(specs, together, strict=True):
        (alone,) = records(spec)
        assert record.environment["stack"] == 3
        assert (record.validation, record.test, record.reported) == (
            alone.validation,
            alone.test,
            alone.reported,
        )
        for ours, theirs in zip(record.traces, alone.traces, strict=True):
            assert (ours.steps, ours.step) == (theirs.steps, theirs.step)
            assert ours.losses["new"] == pytest.approx(theirs.losses["new"], rel=1e-3)
